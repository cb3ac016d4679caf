"""Tasks: tool calls that outlive their request. One implementation serves the extension and the core protocol."""
