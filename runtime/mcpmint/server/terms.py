"""The revision and client details that apply to one request: from its `_meta`, or from its session's handshake."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcpmint.errors import InvalidParams, InvalidRequest, McpError, MethodNotFound
from mcpmint.jsonrpc.codec import meta_of
from mcpmint.protocol.tables import newest
from mcpmint_types import (
    META_CLIENT_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_PROTOCOL_VERSION,
    UNSUPPORTED_PROTOCOL_VERSION,
    revision,
)
from mcpmint_types.names import INITIALIZE, PING

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import Revision


class Terms:
    __slots__ = ("capabilities", "client_info", "log_level", "revision")

    def __init__(
        self, revision: Revision, capabilities: Json, client_info: Json | None = None, log_level: str | None = None
    ) -> None:
        self.revision = revision
        self.capabilities = capabilities
        self.client_info = client_info
        self.log_level = log_level
        """None means that no log message is sent."""


def terms_for(method: str, params: Json, session: Terms | None, served: list[str]) -> Terms:
    """Return the terms of a request, or raise an error that tells the client what to send. `served` is newest first."""
    if session is not None and "_meta" not in params:
        return session
    meta = meta_of(params)
    version = meta.get(META_PROTOCOL_VERSION)
    if version in served and (asked := revision(version)).request_terms:
        capabilities = meta.get(META_CLIENT_CAPABILITIES)
        if type(capabilities) is not dict:
            raise InvalidParams(f"_meta needs an object at {META_CLIENT_CAPABILITIES}")
        return Terms(asked, capabilities, meta.get(META_CLIENT_INFO), meta.get(META_LOG_LEVEL))
    if session is not None and (version is None or version == session.revision.name):
        return session

    stateless = newest(served, handshake=False)
    if stateless is not None and isinstance(version, str):
        # Listing a handshake revision in answer to a request for it would send the client round in circles.
        usable = [name for name in served if revision(name).request_terms] if version in served else served
        raise unsupported(version, usable)
    if session is not None:
        return session
    handshake = newest(served, handshake=True)
    if method == INITIALIZE:
        offer = params.get("protocolVersion")
        if handshake is None:
            raise unsupported(str(offer), served)
        return Terms(revision(offer) if offer in served and revision(offer).handshake else handshake, {})
    if handshake is not None and method == PING:
        return Terms(handshake, {})
    if stateless is not None:
        hint = ", or send initialize first" if handshake is not None else ""
        raise InvalidParams(f"Put {META_PROTOCOL_VERSION} and {META_CLIENT_CAPABILITIES} in params._meta{hint}")
    assert handshake is not None
    refusal = InvalidRequest if method in handshake.methods else MethodNotFound
    raise refusal("Only ping is served before initialize: send initialize first")


def unsupported(requested: str, supported: list[str]) -> McpError:
    message = f"Unsupported protocol version; this server supports {', '.join(supported)}"
    return McpError(UNSUPPORTED_PROTOCOL_VERSION, message, {"supported": supported, "requested": requested})
