"""These modules turn JSON Schemas as people write them into schemas that providers take."""
