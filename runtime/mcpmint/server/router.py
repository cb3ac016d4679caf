"""What a server offers in one revision: its capabilities and a route for each method, both from the method table."""

from __future__ import annotations

import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from mcpmint.errors import MethodNotFound, ToolError
from mcpmint.functions.tools import failure
from mcpmint.jsonrpc.codec import encode, parse
from mcpmint.protocol.capabilities import declare, declare_changes, has, needed_extension, owner_of, shape_capabilities
from mcpmint.protocol.tables import is_unasked
from mcpmint.shaping import shape_type, shaper
from mcpmint_types import META_SERVER_INFO
from mcpmint_types.names import COMPLETION_COMPLETE, PROMPTS_GET, RESOURCES_READ, TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.app import Server
    from mcpmint.server.context import Context
    from mcpmint_types import Method, Revision

    Step: TypeAlias = Callable[[Context], Awaitable[Json]]
    Middleware: TypeAlias = Callable[[Context, Step], Awaitable[Any]]
    Handler: TypeAlias = Callable[[Any, Context], Awaitable[Any]]

ANY_METHOD = "*"
SCOPED = (TOOLS_CALL, PROMPTS_GET, RESOURCES_READ, COMPLETION_COMPLETE)
"""The requests that name something which may need scopes."""


class Route:
    """`serve` gives JSON that is valid for the merged result type: our own steps build it so, a user's is checked."""

    def __init__(self, method: Method[Any, Any], offer: Offer, serve: Step) -> None:
        self.method = method
        self.serve = serve
        self.offer = offer

    @cached_property
    def shape(self) -> Callable[[Json, Any], Json]:
        return self.offer.result_shaper(self.method)


class Offer:
    """Valid until something more is registered; the server then makes a new one."""

    def __init__(self, server: Server, revision: Revision) -> None:
        self._server = server
        self.revision = revision
        self.requests: dict[str, Route] = {}
        self.declared = self._declare()

    @cached_property
    def capabilities(self) -> Json:
        return shape_capabilities(self.revision, "ServerCapabilities", self.declared)

    @cached_property
    def signature(self) -> Json:
        """The `_meta` that names the server in a result."""
        return {META_SERVER_INFO: shape_type(self.revision, "Implementation", self._server.info)}

    def result_shaper(self, method: Method[Any, Any]) -> Callable[[Json, Any], Json]:
        return shaper(self.revision, method, "result", self._server.table.result_outlines)

    def _declare(self) -> Json:
        server, revision = self._server, self.revision
        declared = copy.deepcopy(server.extra_capabilities)
        server.table.declare(declared, revision)
        rows = server.table.rows(revision)
        for name in (*server.catalog.offered(), *server.handlers):
            row = rows.get(name)
            if row and row.capability and "client" in row.senders and owner_of(row, "client") == "server":
                declare(declared, row.capability, revision)
        declare(declared, "logging", revision)  # any handler can log
        declare_changes(declared, (row for row in rows.values() if "server" in row.senders), revision)
        return declared

    def route(self, name: str, kind: Literal["request", "notification"] = "request") -> Route:
        server = self._server
        method = server.table.find(name, self.revision, "client", kind)
        if method is None:
            raise MethodNotFound(f"Method not found: revision {self.revision.name} has no client {kind} {name}")
        step: Step | None = None
        if name in server.handlers:
            step = partial(self._run_handler, server.handlers[name])
        elif method.capability is None or has(self.declared, method.capability, self.revision):
            step = server.steps.get(name)
        known = step is not None
        if step is None and ANY_METHOD in server.handlers:
            step = partial(self._run_handler, server.handlers[ANY_METHOD])
        elif step is None:
            if server.fallback is None:
                raise MethodNotFound(f"Method not found: {name[:200]}")
            step, known = server.fallback, name in self.revision.methods
        if kind == "notification":
            return Route(method, self, step)
        if server.middlewares and name in server.steps and not server.table.row(name, kind).asks:
            step = partial(_copied, step)
        if capability := needed_extension(method, "client"):
            step = partial(_require, capability, step)
        for middleware in reversed(server.middlewares):
            step = partial(self._run_middleware, middleware, step)
        if name in SCOPED and step is not server.steps.get(name):
            step = partial(_with_scopes, partial(_as_tool, step) if name == TOOLS_CALL else step)
        route = Route(method, self, step)
        if known:  # names that a client makes up must not fill the cache
            self.requests[name] = route
        return route

    async def _run_handler(self, handler: Handler, ctx: Context) -> Json:
        result = await handler(ctx.params, ctx)
        return {} if ctx.request.id is None else self._checked(ctx, result)

    async def _run_middleware(self, middleware: Middleware, call_next: Step, ctx: Context) -> Json:
        return self._checked(ctx, await middleware(ctx, call_next))

    def _checked(self, ctx: Context, result: Any) -> Json:
        table = self._server.table
        wire = table.result_to_wire(ctx.route.method, result)
        if is_unasked(ctx.route.method, ctx.request.params, wire.get("resultType")):
            raise ValueError(f"This {ctx.method} request did not ask for a {wire['resultType']!r} result")
        if capability := table.result_needs.get(wire.get("resultType", "")):
            ctx.require(capability)
        return wire


async def _copied(call_next: Step, ctx: Context) -> Json:
    """Listings and capabilities are kept and shared, and what middleware does to them is meant for one caller."""
    result: Json = parse(encode(await call_next(ctx)))
    return result


async def _as_tool(call_next: Step, ctx: Context) -> Json:
    """A result or a ToolError from middleware or a handler goes out as the tool's own would."""
    ctx.server.catalog.expect_tool_result(ctx)
    try:
        return await call_next(ctx)
    except ToolError as error:
        return failure(str(error))


def _with_scopes(call_next: Step, ctx: Context) -> Awaitable[Json]:
    ctx.server.catalog.check_scopes(ctx)
    return call_next(ctx)


def _require(capability: str, call_next: Step, ctx: Context) -> Awaitable[Json]:
    ctx.require(capability)
    return call_next(ctx)
