"""The client's side of HTTP: Streamable HTTP in both eras, and the older HTTP+SSE transport."""

from mcpmint.transports.http.client.transport import Http

__all__ = ["Http"]
