"""JSON-RPC for either role, with no knowledge of any MCP revision."""
