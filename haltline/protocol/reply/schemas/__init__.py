"""JSON Schemas as people write them, and as providers take them."""
