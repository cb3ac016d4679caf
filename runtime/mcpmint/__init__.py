"""MCP servers and clients for every revision of the protocol."""
