"""A model may call the tools of MCP servers, and each result is treated according to its category."""
