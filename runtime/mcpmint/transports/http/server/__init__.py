"""A server over HTTP, in both eras: a plain ASGI app."""

from mcpmint.transports.http.server.app import HttpApp

__all__ = ["HttpApp"]
