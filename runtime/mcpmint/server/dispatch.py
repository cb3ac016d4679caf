"""Dispatches every request of both eras to its handler, and owns the parts of a server that this needs."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from mcpmint.errors import InvalidParams, McpError, MethodNotFound
from mcpmint.functions.current import as_current, current_call, restore_call
from mcpmint.jsonrpc.dialect import PLAIN
from mcpmint.jsonrpc.incoming import Incoming
from mcpmint.protocol.subscriptions import FILTERS
from mcpmint.protocol.tables import decode, newest, params_to_wire
from mcpmint.server.call import ServerCall
from mcpmint.server.catalog import Catalog
from mcpmint.server.change_filter import ChangeFilter
from mcpmint.server.context import Context
from mcpmint.server.core import ServerCore
from mcpmint.server.lifecycle import LifecycleHandlers
from mcpmint.server.lifespan import SharedLifespan
from mcpmint.server.listening import ListenHandlers
from mcpmint.server.parking import ParkedCalls
from mcpmint.server.provider import LIST_METHODS, CacheHint, Component, Kind, Provider
from mcpmint.server.questions import handle_input_required
from mcpmint.server.registered import FunctionProvider
from mcpmint.server.router import Registrations, Router
from mcpmint.server.terms import Terms, terms_for
from mcpmint_types import METHODS, Revision
from mcpmint_types.names import NOTIFICATIONS_INITIALIZED, RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

    from mcpmint.jsonrpc.channel import Channel
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits
    from mcpmint.server.extension import Extension, Subscribable
    from mcpmint.server.routes import HttpRoute
    from mcpmint.server.session import ServerSession

log = logging.getLogger("mcpmint")

T = TypeVar("T")


class Dispatcher(ServerCore):
    """The implementation of a `Server`. Transports start it, and give it the messages of their sessions."""

    def __init__(
        self,
        identity: Json,
        *,
        instructions: str | None,
        revisions: list[str],
        capabilities: Json,
        page_size: int | None,
        cache: CacheHint | None,
        secrets: Sequence[str],
        limits: Limits,
        lifespan: Callable[[], AbstractAsyncContextManager[Any]],
    ) -> None:
        super().__init__(identity, revisions, limits)
        self.parking = ParkedCalls(self, secrets)
        self.functions = FunctionProvider(limits)
        extensions: list[Extension] = []
        self.catalog = catalog = Catalog(self.functions, extensions, page_size, cache)
        self._listening = ListenHandlers(self.subscriptions, catalog.may_watch)
        lifecycle = LifecycleHandlers(self, catalog, instructions)
        builtins = {**lifecycle.handlers, **catalog.handlers, **self._listening.handlers}
        self.registered = Registrations(catalog, self.parking, builtins, extensions, capabilities)
        self._routers: dict[Revision, Router] = {}
        self.on_refresh: list[Callable[[], None]] = []
        """Called whenever what the server can do has changed, for the servers that it is mounted in."""
        self.http_routes: dict[str, HttpRoute] = {}
        self._shared: dict[object, Any] = {}
        self._kinds: set[Kind] = set()
        self._user_lifespan = lifespan
        self._lifespan = SharedLifespan(self._run)
        self.add_provider(self.functions)

    # One message

    async def dispatch(self, session: ServerSession, incoming: Incoming) -> Json | None:
        if incoming.id is None:
            await self._notified(session, incoming)
            return None
        name, params = incoming.method, incoming.params
        try:
            terms = terms_for(name, params, session.terms, self.revisions)
        except McpError:
            incoming.dialect = PLAIN  # The request is not the session's, so the session's error codes do not apply.
            raise
        router = self._routers.get(terms.revision) or self.router(terms.revision)
        dialect = incoming.dialect = router.dialect
        if dialect.rewrites and terms is not session.terms:
            params = incoming.params = dialect.read(name, "params", params)
            terms = terms_for(name, params, session.terms, self.revisions)
        route = router.routes.get(name) or router.route(name)
        call = ServerCall(session, incoming, terms, route)
        if route.precheck(params):
            ctx = Context(call, None, self.state, wire=params)
        else:
            # Answers are the costliest params to read, since each is tried against a union of results.
            if type(answers := params.get("inputResponses")) is dict and len(answers) > self.limits.queued:
                raise InvalidParams(f"inputResponses has over {self.limits.queued} answers (Limits.queued)")
            ctx = Context(call, decode(route.method, params), self.state)
        if params.get("requestState") is not None and await as_current(self._resumed, ctx):
            return None
        token = current_call.set(ctx)
        try:
            result = await route.handler(ctx)
            if result.get("resultType") == RESULT_INPUT_REQUIRED:
                result = await handle_input_required(ctx, result, self.parking)
        except BaseException as error:
            if call.deferred is None:
                raise
            call.deferred.finish(error)
        else:
            if call.deferred is None:
                return call.shape(result)
            call.deferred.finish(result)
        finally:
            restore_call(token)
        return None

    async def _resumed(self, ctx: Context) -> bool:
        await self.catalog.check_headers(ctx)
        return await self.parking.resume(ctx)

    async def _notified(self, session: ServerSession, incoming: Incoming) -> None:
        terms = session.terms
        if terms is not None and incoming.method == NOTIFICATIONS_INITIALIZED:
            session.confirm()
            assert session.listener is not None
            await session.listener.gate.start()
        if terms is None:
            # A stateless notification does not say which revision it is in, so the newest is assumed.
            if (revision := newest(self.revisions, handshake=False)) is None:
                return
            terms = Terms(revision, {})
        router = self.router(terms.revision)
        try:
            route = router.route(incoming.method, "notification")
        except MethodNotFound:
            return log.debug("No handler for %r", incoming.method)
        incoming.dialect = router.dialect
        call = ServerCall(session, incoming, terms, route)
        await as_current(route.handler, Context(call, decode(route.method, incoming.params), self.state))

    # What the server offers

    def router(self, revision: Revision) -> Router:
        routers = self._routers  # Another thread may refresh meanwhile, and must not be left with an old router.
        if revision not in routers:
            routers[revision] = Router(revision, self.table, self.registered)
        return routers[revision]

    def declared(self, revision: Revision) -> Json:
        return self.router(revision).declared

    def refresh(self) -> None:
        self._routers = {}
        for callback in self.on_refresh:
            callback()

    @property
    def is_filtered(self) -> bool:
        return self.catalog.filters.in_use

    def context_for(self, session: ServerSession, channel: Channel, terms: Terms, method: str) -> Context:
        route = self.router(terms.revision).unserved_route(method)
        call = ServerCall(session, Incoming(session, channel, None, method, {}, session.handle), terms, route)
        return Context(call, decode(route.method, {}), self.state)

    def find(self, call: ServerCall, kind: Kind, key: str) -> Awaitable[Component | None]:
        return self.catalog.find_usable(kind, key, Context(call, None, self.state))

    def change_filter(self, context_for: Callable[[str], Context]) -> ChangeFilter:
        return ChangeFilter(self.catalog, context_for)

    def check_not_running(self) -> None:
        if self.subscriptions.loop is not None:
            raise RuntimeError("Add providers and mounts before the server runs, so that their lifespans are entered")

    def add_provider(self, provider: Provider) -> None:
        self.check_not_running()
        self.catalog.providers.append(provider)
        self.catalog.providers.sort(key=lambda each: each.is_remote)
        provider.watch(self._list_changed)
        self.refresh()

    def add_extension(self, extension: Extension) -> None:
        if extension.types is not None:
            self.table.add_types(extension.types)
        if extension.id is not None:
            self.table.add(extension.id, dict(extension.settings) or self.table.settings.get(extension.id))
        for provider in extension.providers:
            self.add_provider(provider)
        self.add_subscribables(extension.subscribables())
        self.registered.extensions.append(extension)
        self.refresh()

    def add_subscribables(self, subscribables: Iterable[Subscribable]) -> None:
        for subscribable in subscribables:
            self._listening.add(subscribable)

    def shared(self, extension: Callable[[Any], T]) -> T:
        if extension not in self._shared:
            self._shared[extension] = extension(self)
            self.add_extension(self._shared[extension])
        instance: T = self._shared[extension]
        return instance

    def announce(self, method: str, params: Any) -> None:
        wire = params_to_wire(self.table.row(method, "notification"), params)
        self.subscriptions.announce(self._listening.topic_of(method, wire), wire)

    def _list_changed(self, kind: Kind) -> None:
        if kind not in self._kinds:
            self._kinds.add(kind)
            self.refresh()
        if self.subscriptions.loop is not None:
            for method, _ in FILTERS.values():
                if LIST_METHODS[kind] in METHODS[method].invalidates:
                    self.subscriptions.announce((method, None), {})

    # Running

    async def start(self) -> None:
        """Enter the lifespan, unless another transport has. Pair it with `stop`."""
        await self._lifespan.acquire()

    async def stop(self) -> None:
        await self._lifespan.release()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    @contextlib.asynccontextmanager
    async def _run(self) -> AsyncIterator[None]:
        async with self._user_lifespan() as self.state, contextlib.AsyncExitStack() as providers:
            for provider in self.catalog.providers:
                await providers.enter_async_context(provider.lifespan())
            self.subscriptions.start(self.replicas)
            try:
                yield
            finally:
                for extension in self.registered.extensions:
                    await extension.stop()
                await self.subscriptions.stop()
                if parked := self.parking.cancel_all():
                    await asyncio.wait(parked, timeout=self.limits.drain)
                await self.sync_calls.drain(self.limits.drain)
                await self.replicas.leave()
