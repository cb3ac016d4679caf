"""The methods that every server answers by itself: the handshake, discovery, ping and the log level."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from mcpmint.errors import InvalidRequest
from mcpmint.jsonrpc.codec import with_meta
from mcpmint.protocol.capabilities import shape_capabilities
from mcpmint.server.catalog import CacheHint
from mcpmint.server.terms import Terms
from mcpmint_types.names import INITIALIZE, LOGGING_SET_LEVEL, PING, SERVER_DISCOVER

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context
    from mcpmint.server.router import Step

log = logging.getLogger("mcpmint")

DEFAULT_LOG_LEVEL = "info"
UNCACHED = CacheHint(0).to_wire()
META_PROTECTED = "mcpmint/protected"


def with_protection(ctx: Context, introduction: Json) -> Json:
    """Only HTTP checks `auth` and scopes. Elsewhere a server says that it has them, so that no bridge exposes it."""
    unchecked = not ctx.headers and (ctx.server.auth is not None or ctx.server.catalog.has_scopes)
    return with_meta(introduction, {META_PROTECTED: True}) if unchecked else introduction


def _introduction(ctx: Context) -> Json:
    server = ctx.server
    result: Json = {"capabilities": server.offer(ctx.terms.revision).capabilities}
    if server.instructions is not None:
        result["instructions"] = server.instructions
    return with_protection(ctx, result)


async def initialize(ctx: Context) -> Json:
    if ctx.session.terms is not None:
        raise InvalidRequest("This session is already initialized")
    params, revision = ctx.request.params, ctx.terms.revision
    log.debug("Handshake sent by the client, offering %r", params["protocolVersion"])
    ctx.session.begin(Terms(revision, params["capabilities"], params["clientInfo"], DEFAULT_LOG_LEVEL))
    log.debug("Handshake answered with %s", revision.name)
    shape = ctx.shape
    # Shaping alone would drop the extensions.
    ctx.shape = lambda result, losses: {
        **shape(result, losses),
        "capabilities": shape_capabilities(revision, "ServerCapabilities", result["capabilities"]),
    }
    return {"protocolVersion": revision.name, **_introduction(ctx), "serverInfo": ctx.server.info}


async def discover(ctx: Context) -> Json:
    return {"supportedVersions": ctx.server.revisions, **_introduction(ctx), **(ctx.server.catalog.hint or UNCACHED)}


async def ping(ctx: Context) -> Json:
    return {}


async def set_level(ctx: Context) -> Json:
    ctx.terms.log_level = ctx.params.level
    return {}


STEPS: dict[str, Step] = {
    INITIALIZE: initialize,
    SERVER_DISCOVER: discover,
    PING: ping,
    LOGGING_SET_LEVEL: set_level,
}
