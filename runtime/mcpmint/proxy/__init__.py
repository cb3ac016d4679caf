"""Presents any server, the upstream, as a server of every revision. The clients of the bridge are downstream."""

from mcpmint.proxy.bridge import Bridge

__all__ = ["Bridge"]
