"""Tools that a model may call: MCP servers, and how their results are treated."""
