"""What a server offers in one revision: its capabilities, and a route for each method."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from mcpmint.errors import MethodNotFound
from mcpmint.jsonrpc.codec import Json, encode, parse, without_json
from mcpmint.protocol.capabilities import declare, declare_changes, has, needed_extension, owner_of, shape_capabilities
from mcpmint.protocol.dialect import dialect_of
from mcpmint.server.call import Route, ask_by_request
from mcpmint.server.catalog import COMPONENT_METHODS, Catalog, as_tool_result, only_if_known
from mcpmint.server.extension import ANY_METHOD, Extension, joined
from mcpmint.shaping import Shaper, shaper
from mcpmint_types.names import INITIALIZE, TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Awaitable, Sequence

    from mcpmint.protocol.tables import MethodTable
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.parking import ParkedCalls
    from mcpmint_types import Method, Revision


@dataclass
class Registrations:
    """Everything that a route can be built from."""

    catalog: Catalog
    parking: ParkedCalls
    builtins: dict[str, Handler]
    """The built-in handlers. Each is served only if its method's capability is declared."""
    extensions: list[Extension]
    capabilities: Json
    """What the user declared beyond what follows from the rest."""
    handlers: dict[str, Handler] = field(default_factory=dict)
    """The handlers that the user registered with `server.on`."""
    middlewares: list[Middleware] = field(default_factory=list)


class Router:
    """Makes every choice that depends only on the revision. It is replaced when something more is registered."""

    def __init__(self, revision: Revision, table: MethodTable, registered: Registrations) -> None:
        self.revision = revision
        self.dialect = dialect_of(revision)
        self.routes: dict[str, Route] = {}
        """The routes of requests that have been built so far."""
        self._table = table
        self._registered = registered
        self._ask = ask_by_request if revision.server_requests else registered.parking.ask
        self._extension_handlers: dict[str, list[Handler]] = {}
        for extension in registered.extensions:
            for name, handler in extension.handlers(revision).items():
                checked = handler if extension.trusted else partial(_validated, handler)
                self._extension_handlers.setdefault(name, []).append(checked)
        self.declared = self._declare()

    def _declare(self) -> Json:
        registered, revision = self._registered, self.revision
        declared = copy.deepcopy(registered.capabilities)
        self._table.declare(declared, revision)
        for extension in registered.extensions:
            extension.declare(declared, revision)
        rows = self._table.rows(revision)
        for name in (*registered.catalog.offered(), *self._extension_handlers, *registered.handlers):
            row = rows.get(name)
            if row and row.capability and "client" in row.senders and owner_of(row, "client") == "server":
                declare(declared, row.capability, revision)
        declare(declared, "logging", revision)  # Any handler can log.
        declare_changes(declared, (row for row in rows.values() if "server" in row.senders), revision)
        return declared

    def route(self, name: str, kind: Literal["request", "notification"] = "request") -> Route:
        """Build the route of a method, or raise MethodNotFound."""
        method = self._table.find(name, self.revision, "client", kind)
        if method is None:
            raise MethodNotFound(f"Method not found: revision {self.revision.name} has no client {kind} {name}")
        own = self._handler(name, method)
        if (handler := own or self._handler(ANY_METHOD, method)) is None:
            raise MethodNotFound(f"Method not found: {name[:200]}")
        if kind == "notification":
            return Route(method, self.revision, handler, _unshaped, self._ask)
        wraps = [
            (wrap, each.trusted) for each in self._registered.extensions if (wrap := each.wrap(name, self.revision))
        ]
        is_plain = handler is self._registered.builtins.get(name) and not (wraps or self._registered.middlewares)
        chain = self._chain(method, handler, wraps)
        route = Route(method, self.revision, chain, self._shaper(method), self._ask, is_plain)
        if own is not None or name in self.revision.methods:  # Names that a client makes up must not fill the cache.
            self.routes[name] = route
        return route

    def unserved_route(self, name: str) -> Route:
        """The route of a call that has no request, whether or not the method is served."""
        return Route(self._table.row(name, "request"), self.revision, partial(_each, ()), _unshaped, self._ask)

    def _handler(self, name: str, method: Method[Any, Any]) -> Handler | None:
        registered = self._registered
        if name in registered.handlers:
            return partial(_validated, registered.handlers[name])
        if handlers := self._extension_handlers.get(name):
            if method.kind == "notification":
                return partial(_each, handlers)
            return (handlers[1:] and joined(registered.extensions, name, handlers)) or handlers[-1]
        is_declared = method.capability is None or has(self.declared, method.capability, self.revision)
        return registered.builtins.get(name) if is_declared else None

    def _chain(self, method: Method[Any, Any], innermost: Handler, wraps: list[tuple[Middleware, bool]]) -> Handler:
        """Put the steps around a request's handler. From the outside: find the component, middleware, extensions."""
        registered, name, handler = self._registered, method.name, innermost
        catalog, middlewares = registered.catalog, registered.middlewares
        is_builtin = innermost is registered.builtins.get(name)
        is_intercepted = bool(middlewares) or not all(trusted for _, trusted in wraps)
        if is_intercepted and is_builtin and not self._table.row(name, "request").asks:
            handler = partial(_copied, handler)
        elif (middlewares or wraps) and name == TOOLS_CALL:
            handler = partial(_editable, handler)
        for wrap, trusted in reversed(wraps):
            handler = (
                partial(_around, wrap, handler) if trusted else partial(_validated, partial(_around, wrap, handler))
            )
        if capability := needed_extension(method, "client"):
            handler = partial(_requiring, capability, handler)
        if middlewares and is_builtin and name in COMPONENT_METHODS:
            handler = partial(catalog.find_then, handler, False)  # Middleware may have named another component.
        for middleware in reversed(middlewares):
            handler = partial(_validated, partial(_around, middleware, handler))
        if catalog.filters.in_use and is_builtin and name in COMPONENT_METHODS:
            handler = partial(only_if_known, handler)
        if name == TOOLS_CALL:
            return partial(
                catalog.call_tool, handler if is_builtin and not is_intercepted else partial(as_tool_result, handler)
            )
        if name in COMPONENT_METHODS:
            return partial(catalog.find_then, handler, is_intercepted or not is_builtin)
        return handler

    def _shaper(self, method: Method[Any, Any]) -> Shaper:
        shape = shaper(self.revision, method, "result", self._table.result_outlines)
        if method.name != INITIALIZE:
            return shape
        # Shaping alone would drop the extensions, which hosts do expect in a handshake.
        return lambda result, losses=None: {
            **shape(result, losses),
            "capabilities": shape_capabilities(self.revision, "ServerCapabilities", result["capabilities"]),
        }


async def _validated(handler: Handler, ctx: Context) -> Json:
    result = await handler(ctx)
    return {} if ctx.call.route.method.kind == "notification" else ctx.call.validate(result)


async def _each(handlers: Sequence[Handler], ctx: Context) -> Json:
    """Give a notification to every extension that takes it."""
    for handler in handlers:
        await handler(ctx)
    return {}


def _around(middleware: Middleware, call_next: Handler, ctx: Context) -> Awaitable[Any]:
    return middleware(ctx, call_next)


async def _copied(call_next: Handler, ctx: Context) -> Any:
    """Copy a result before middleware sees it.

    Listings and capabilities are shared, and must not be changed in place.
    """
    return parse(encode(await call_next(ctx)))


async def _editable(call_next: Handler, ctx: Context) -> Any:
    """Part a tool's structured content from the JSON that was written for it, since middleware may change it."""
    return {key: without_json(value) for key, value in (await call_next(ctx)).items()}


def _requiring(capability: str, call_next: Handler, ctx: Context) -> Awaitable[Any]:
    ctx.require(capability)
    return call_next(ctx)


def _unshaped(value: Json, losses: object = None) -> Json:
    return value
