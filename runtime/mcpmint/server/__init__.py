"""The server side: what is registered, and how a request reaches it."""
