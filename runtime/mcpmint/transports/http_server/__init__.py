"""A server over HTTP, in both eras: a plain ASGI app."""

from mcpmint.transports.http_server.app import HttpApp

__all__ = ["HttpApp"]
