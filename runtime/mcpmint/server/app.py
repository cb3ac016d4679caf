"""The `Server`: its settings, its parts, and how it is run."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import mcpmint_types
from mcpmint.functions.threads import SyncCalls
from mcpmint.limits import Limits
from mcpmint.protocol.subscriptions import FILTERS
from mcpmint.protocol.tables import Table, chosen_revisions, params_to_wire, to_wire
from mcpmint.server import lifecycle
from mcpmint.server.catalog import CacheHint, Catalog
from mcpmint.server.lifespan import Lifespan
from mcpmint.server.parking import Parking
from mcpmint.server.registry import Registry
from mcpmint.server.router import Offer
from mcpmint.server.subscriptions import SubscriptionManager
from mcpmint.utils.ids import IdIssuer
from mcpmint.utils.usage_checks import Done, check_no_running_loop, check_type
from mcpmint_types import METHODS
from mcpmint_types.names import NOTIFICATIONS_RESOURCES_UPDATED

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
    from contextlib import AbstractAsyncContextManager

    from mcpmint.auth.server import ServerAuth, Verify
    from mcpmint.checker.recorder import Recorder
    from mcpmint.cluster.replica import Replica
    from mcpmint.extensions.apps import Apps
    from mcpmint.extensions.tasks.server import Tasks
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams
    from mcpmint.protocol.tables import Extensions
    from mcpmint.server.router import Step
    from mcpmint.store import Backend, Store
    from mcpmint.transports.http.server import HttpApp
    from mcpmint_types import Icon, Revision, ServerCapabilities

MIN_SECRET = 16


class Server(Registry):
    """An MCP server for every revision at once, or for those in `revisions`.

    `lifespan(server)` is an async context manager, and what it yields is `ctx.state`. `cache` is the hint on lists and
    discovery. `capabilities` adds to those that follow from what is registered. `secret` (or MCPMINT_SECRET) seals
    `requestState`: several, separated by commas, all open it and the first seals. `store` (or MCPMINT_STORE) is the
    URL of a Redis or Valkey that the server's replicas share.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        description: str | None = None,
        website_url: str | None = None,
        icons: Sequence[Icon | Mapping[str, Any]] | None = None,
        instructions: str | None = None,
        lifespan: Callable[[Server], AbstractAsyncContextManager[Any]] | None = None,
        revisions: str | Iterable[str] | None = None,
        capabilities: ServerCapabilities | Mapping[str, Any] | None = None,
        extensions: Extensions = (),
        page_size: int | None = None,
        cache: CacheHint | None = None,
        auth: ServerAuth | Verify | None = None,
        store: str | Backend | None = None,
        secret: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        for option, text in (("name", name), ("version", version), ("instructions", instructions)):
            check_type(option, text, str)
        check_type("cache", cache, CacheHint)
        check_type("limits", limits, Limits)
        self.limits = limits or Limits()
        super().__init__(Table(extensions), Catalog(self._list_changed, page_size, cache, self.limits))
        self.name = name
        self.instructions = instructions
        self.revisions = chosen_revisions(revisions)
        self.extra_capabilities = to_wire(capabilities or {})
        self.state: Any = None
        self.auth = auth
        """What checks the token of each HTTP request."""
        self._backend = _backend(os.environ.get("MCPMINT_STORE", "") if store is None else store, self.limits)
        self.replicated = self._backend is not None
        """Whether it has a store that other replicas may share."""
        self.recorder: Recorder | None = None
        self.ids = IdIssuer()
        self.changes = SubscriptionManager(self.limits, self.table.methods)
        self.changes.guards[NOTIFICATIONS_RESOURCES_UPDATED] = self.catalog.may_watch
        self.parking = Parking(self, _secrets(secret or os.environ.get("MCPMINT_SECRET", "")))
        self.steps: dict[str, Step] = {**lifecycle.STEPS, **self.catalog.steps, **self.changes.steps}
        """What the server answers by itself, where it has the method's capability and no handler takes it."""
        self.fallback: Step | None = None
        """The step for all other methods."""
        self.on_stop: list[Callable[[], Awaitable[None]]] = []
        """Awaited as each run ends, while listeners, parked calls and the store are still there."""
        self._identity: Json = {"name": name, "version": version, "title": title, "description": description}
        self._identity |= {"websiteUrl": website_url, "icons": icons and [to_wire(icon) for icon in icons]}
        bare: Any = lifespan
        self._user_lifespan = contextlib.asynccontextmanager(bare) if inspect.isasyncgenfunction(bare) else lifespan
        self._lifespan = Lifespan(self._live)
        self.sync_calls = SyncCalls()

    @cached_property
    def info(self) -> Json:
        return mcpmint_types.Implementation.model_validate(self._identity).to_wire()

    @cached_property
    def store(self) -> Store:
        """The state that outlives a request."""
        from mcpmint.store import Store

        return Store(self.name, self._backend)

    @cached_property
    def replica(self) -> Replica:
        """This process among those that share the store."""
        from mcpmint.cluster.replica import Replica

        return Replica(self.store, self.limits)

    @cached_property
    def tasks(self) -> Tasks:
        """Made when the first tool that can be a task is registered."""
        from mcpmint.extensions.tasks.server import Tasks

        return Tasks(self)

    @cached_property
    def _apps(self) -> Apps:
        from mcpmint.extensions.apps import Apps

        return Apps(self)

    def offer(self, revision: Revision) -> Offer:
        offers = self.offers
        if revision not in offers:
            offers[revision] = Offer(self, revision)
        return offers[revision]

    def _identify(self, identity: Json) -> None:
        self._identity = identity
        vars(self).pop("info", None)
        self.forget_offers()

    def header_params(self, tool: str) -> HeaderParams:
        """The arguments of a tool that an HTTP request must mirror in headers."""
        entry = self.catalog.tools.entries.get(tool)
        try:
            return {} if entry is None else entry.function.header_params
        except (TypeError, ValueError):  # a tool without a usable schema fails when it is called
            return {}

    # Telling clients of changes, from any thread

    def resource_updated(self, uri: str) -> Done:
        return self.announce(NOTIFICATIONS_RESOURCES_UPDATED, {"uri": uri})

    def announce(self, method: str, params: Any = None) -> Done:
        """Send a change notification to whoever listens for it. Registering and removing do so by themselves."""
        wire = params_to_wire(self.table.row(method, "notification"), params)
        self.changes.announce((method, wire["uri"] if method == NOTIFICATIONS_RESOURCES_UPDATED else None), wire)
        return Done()

    def _list_changed(self, list_method: str, first: bool) -> None:
        if first:
            self.forget_offers()
        if self.changes.loop is not None:
            for method, _ in FILTERS.values():
                if list_method in METHODS[method].invalidates:
                    self.changes.announce((method, None), {})

    # Running

    @contextlib.asynccontextmanager
    async def _live(self) -> AsyncIterator[None]:
        async with self._user_lifespan(self) if self._user_lifespan else contextlib.nullcontext() as self.state:
            self.changes.loop = asyncio.get_running_loop()
            if self.replicated:
                from mcpmint.cluster.broadcast import ChangeBroadcaster

                self.changes.spread = ChangeBroadcaster(self.replica, self.limits, self.changes.deliver)
            try:
                yield
            finally:
                for stop in self.on_stop:
                    await stop()
                await self.changes.stop()
                if parked := self.parking.cancel_all():
                    await asyncio.wait(parked, timeout=self.limits.drain)
                await self.sync_calls.drain(self.limits.drain)
                if "store" in vars(self):  # or asking for it would load it
                    await self.replica.leave()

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

    async def serve_stdio(self) -> None:
        """`run()`, for a program that has its own event loop."""
        from mcpmint.transports.stdio import serve_stdio

        await serve_stdio(self)

    def http_app(
        self, *, path: str = "/mcp", allowed_hosts: str | Iterable[str] = (), allowed_origins: str | Iterable[str] = ()
    ) -> HttpApp:
        """An ASGI app, to run by itself or to mount. `allowed_origins` are those of pages that may call it by CORS."""
        from mcpmint.transports.http.server import HttpApp

        return HttpApp(self, path=path, allowed_hosts=allowed_hosts, allowed_origins=allowed_origins)

    async def serve_http(self, **options: Any) -> None:
        """`run("http")`, for a program that has its own event loop."""
        from mcpmint.transports.http.server.hosting import serve_http

        await serve_http(self, **options)

    def run(self, transport: Literal["stdio", "http"] = "stdio", **options: Any) -> None:
        """Serve on standard input and output until input ends, or over HTTP until SIGTERM or Ctrl-C.

        HTTP takes `host` (127.0.0.1), `port` (8000), the keywords of `http_app`, and any other setting of uvicorn's.
        """
        if transport not in ("stdio", "http"):
            raise ValueError(f'The transport is "stdio" or "http"; got {transport!r}')
        if options and transport == "stdio":
            raise TypeError(f'Only run("http") takes options; got {", ".join(options)}')
        check_no_running_loop(f"use `await server.serve_{transport}()` in place of run()")
        from mcpmint.transports.process import run_until_interrupted

        run_until_interrupted(self.serve_stdio() if transport == "stdio" else self.serve_http(**options))


def _backend(store: str | Backend, limits: Limits) -> Backend | None:
    if store == "":
        return None
    from mcpmint.store.urls import backend_of

    return backend_of(store, limits.store)


def _secrets(text: str) -> list[str]:
    secrets = [secret.strip() for secret in text.split(",") if secret.strip()]
    if any(len(secret) < MIN_SECRET for secret in secrets):
        raise ValueError(f"A secret needs at least {MIN_SECRET} characters; make one with `openssl rand -hex 32`")
    return secrets
