"""A `Server` that is mounted in another of the same process. Its calls pass its own routes, and no transport."""

from __future__ import annotations

import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError
from mcpmint.functions.current import as_current
from mcpmint.protocol.capabilities import merge_capabilities
from mcpmint.protocol.tables import decode
from mcpmint.server.catalog import COMPONENT_METHODS, check_scopes, run_component
from mcpmint.server.extension import ANY_METHOD, Extension, SharedExtension, joined
from mcpmint.server.mounts import Mount
from mcpmint.server.provider import LIST_METHODS, Component, Kind, Provider
from mcpmint_types import revision
from mcpmint_types.calls import Paginator
from mcpmint_types.names import RESOURCES_READ

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.call import Route
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.dispatch import Dispatcher
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")


class HandlerComponent(Component):
    """What a list handler or middleware lists by itself. Only the mounted server's route knows how to run it."""

    trusted = True

    def run(self, ctx: Context) -> Awaitable[Json]:
        return run_component(ctx)


class LocalMount(Mount, Provider, Extension):
    """Gives the outer server the inner one's components, and its other methods, capabilities and routes.

    The outer server holds the connection, so its revisions, limits, store and auth apply.
    """

    def __init__(
        self, outer: Dispatcher, inner: Dispatcher, prefix: str | None, tags: Iterable[str], scopes: Iterable[str]
    ) -> None:
        super().__init__(f"the mounted server {inner.name!r}", prefix, tags, scopes)
        self._outer, self._inner = outer, inner

    def attach(self) -> None:
        outer, inner = self._outer, self._inner
        outer.check_not_running()
        self._check()
        inner.functions.index.include_in(outer.functions.index, self.present)
        inner.subscriptions.relays.append(outer.subscriptions.announce)
        inner.on_refresh.append(self._update)
        outer.add_provider(self)
        outer.add_extension(self)
        self._update()

    def _check(self) -> None:
        outer, inner = self._outer, self._inner
        if inner.auth is not None and inner.auth is not outer.auth:
            raise ValueError(
                f"The server {inner.name!r} has auth, which mounting it in {outer.name!r} would bypass. "
                "Give both the same auth, or serve it by itself and mount its URL"
            )
        for path, route in inner.http_routes.items():
            if (taken := outer.http_routes.get(path, route)) is not route:
                raise ValueError(f"The route {path!r} is in both the server {taken.server.name!r} and {self.source}")
        others = [each for each in outer.registered.extensions if each is not self]
        for served in map(revision, outer.revisions if others and self._has_own_methods else ()):
            requests = {name for name in self.handlers(served) if not name.startswith(("notifications/", ANY_METHOD))}
            requests = {name for name in requests if self.join(name, ()) is None}
            for other in others:
                if both := requests & other.handlers(served).keys():
                    holder = other.source if isinstance(other, Mount) else f"the server {outer.name!r}"
                    raise ValueError(f"The method {min(both)!r} is in both {holder} and {self.source}")

    def _update(self) -> None:
        """Take on whatever the inner server has gained."""
        outer, inner = self._outer, self._inner
        self._check()
        handled = {kind for kind, method in LIST_METHODS.items() if method in inner.registered.handlers}
        self.kinds = inner.catalog.kinds | handled
        outer.catalog.filters.in_use |= inner.catalog.filters.in_use
        outer.table.include(inner.table)
        outer.http_routes.update(inner.http_routes)
        for extension in inner.registered.extensions:
            if isinstance(extension, SharedExtension):
                outer.shared(type(extension))
            else:
                outer.add_subscribables(extension.subscribables())
        outer.refresh()

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._check()  # Either server's auth may have been set since.
        async with self._inner.running():
            yield

    # Calls

    def context(self, ctx: Context) -> Context:
        inner = ctx.__copy__()
        inner.state, inner.mounted_server = self._inner.state, self._inner.name
        return inner

    def _route(self, ctx: Context) -> Route:
        call = ctx.call
        router, name = self._inner.router(call.terms.revision), call.request.method
        return router.routes.get(name) or router.route(name, call.route.method.kind)

    def run(self, ctx: Context) -> Awaitable[Json]:
        route = self._route(ctx)
        return run_component(ctx) if route.is_plain else as_current(route.handler, ctx)

    def complete(self, ctx: Context) -> Awaitable[Json]:
        return as_current(self._route(ctx).handler, ctx)

    # As a provider

    async def list(self, kind: Kind, ctx: Context) -> Sequence[Component]:
        if ctx.method != LIST_METHODS[kind]:
            ctx = ctx.call.aside(LIST_METHODS[kind])
        row, lister = ctx.call.route.method, self._inner.catalog.lister

        def asking(cursor: str | None = None) -> Context:
            (inner := self.context(ctx)).params = decode(row, {"cursor": cursor, "_meta": ctx.meta or None})
            return inner

        if (route := self._route(ctx)).is_plain:
            return [self.present(kind, *entry) for entry in await lister.visible(kind, asking())]
        try:
            pages = Paginator().pages(row.name, lambda cursor: as_current(route.handler, asking(cursor)))
            listed = [HandlerComponent(listing) async for page in pages for listing in page[str(row.items)]]
        except McpError as refusal:
            log.info("Left %s out of %s, which it refused: %s", self.source, row.name, refusal)
            return []
        # The listings are middleware's to change, but the tags and scopes are the components' own.
        known = await lister.known(kind, asking())
        return [self.present(kind, known.get(each.key, each), each.listing) for each in listed]

    async def get(self, kind: Kind, key: str, ctx: Context) -> Component | None:
        if (name := self.inner_key(kind, key)) is None:
            return None
        if (found := await self._inner.catalog.find(kind, name, self.context(ctx))) is not None:
            return self.present(kind, found)
        handlers = self._inner.registered.handlers
        if LIST_METHODS[kind] in handlers and (listed := await super().get(kind, key, ctx)) is not None:
            return listed
        if kind == "resource" and RESOURCES_READ in handlers:
            unlisted = HandlerComponent({"uri": key, "name": key})
            unlisted.is_listed = False
            return self.present(kind, unlisted)
        return None

    async def has_scopes(self, ctx: Context) -> bool:
        return bool(self.scopes) or await self._inner.catalog.has_scopes(self.context(ctx))

    # As an extension

    @property
    def _extensions(self) -> Sequence[Extension]:
        return [each for each in self._inner.registered.extensions if not isinstance(each, SharedExtension)]

    @property
    def _has_own_methods(self) -> bool:
        return bool(self._extensions or self._inner.registered.handlers)

    def declare(self, capabilities: Json, revision: Revision) -> None:
        merge_capabilities(capabilities, self._inner.declared(revision))

    def handlers(self, revision: Revision) -> Mapping[str, Handler]:
        registered = self._inner.registered
        names = {*registered.handlers, *(name for each in self._extensions for name in each.handlers(revision))}
        return dict.fromkeys(names - registered.builtins.keys(), self._handle)

    def join(self, method: str, handlers: Sequence[Handler]) -> Handler | None:
        return joined(self._extensions, method, handlers)

    def _handle(self, ctx: Context) -> Awaitable[Json]:
        check_scopes(self.scopes, ctx)
        return as_current(self._route(ctx).handler, self.context(ctx))

    def wrap(self, method: str, revision: Revision) -> Middleware | None:
        """The inner extensions' part in the requests that the outer server answers, such as the handshake."""
        if method in (*COMPONENT_METHODS, *LIST_METHODS.values(), *self.handlers(revision)):
            return None
        wraps = [wrap for each in self._extensions if (wrap := each.wrap(method, revision)) is not None]
        return partial(self._wrapped, wraps) if wraps else None

    def _wrapped(self, wraps: Sequence[Middleware], ctx: Context, call_next: Handler) -> Awaitable[Any]:
        def go_on(inner: Context) -> Awaitable[Any]:
            ctx.params = inner.params  # The extension may have changed them.
            return self._wrapped(wraps[1:], ctx, call_next)

        return wraps[0](self.context(ctx), go_on) if wraps else call_next(ctx)
