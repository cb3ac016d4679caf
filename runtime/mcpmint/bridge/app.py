"""The `Bridge`: a Server whose every request is answered by another."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary

from mcpmint.bridge.carrying import introduction, know_tasks
from mcpmint.bridge.forwarding import Forwarding, continued
from mcpmint.bridge.link import Link, Need, Tenant
from mcpmint.bridge.pool import Pool
from mcpmint.bridge.relay import CHANGES
from mcpmint.bridge.watching import Watch
from mcpmint.capabilities import has
from mcpmint.channel import Transport
from mcpmint.client.app import Client
from mcpmint.context import Context
from mcpmint.errors import McpError, MethodNotFound, MissingCapability, ProtocolError, RequestTimeout, TransportError
from mcpmint.inbound import Incoming
from mcpmint.names import DISCOVER, INITIALIZE, INITIALIZED, LISTEN, PING, SET_LEVEL
from mcpmint.server import lifecycle
from mcpmint.server.app import Server
from mcpmint.server.terms import Terms
from mcpmint.tables import to_wire
from mcpmint.wire import encode
from mcpmint_types import INTERNAL_ERROR, LATEST, METHODS, revision

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable

    from mcpmint.client.session import Agreement
    from mcpmint.client.targets import Target
    from mcpmint.server.routing import Step
    from mcpmint.wire import Json

log = logging.getLogger("mcpmint")

ASKED_FOR = {row.capability for row in METHODS.values() if row.embedded and row.capability}
"""The capabilities by which a client invites questions."""
TELLING_HEADERS = ("authorization", "x-forwarded-for", "x-real-ip", "user-agent")


class Bridge(Server):
    """Presents `upstream` as a server of every revision, with its name, instructions and capabilities.

    `upstream` is a Client's target, or a function that makes a new, unconnected Client for each connection. There are
    at most `max_connections`, and those of stateless HTTP clients are closed after `idle` seconds without a call. With
    `isolate`, each of their calls to an old server has a connection that no other call ever uses. `options` are a
    Server's, such as `auth`, `revisions` and `limits`.
    """

    def __init__(
        self,
        upstream: Target | Callable[[], Client],
        *,
        max_connections: int = 32,
        idle: float = 600.0,
        isolate: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(upstream, Client | Transport):
            raise TypeError("A bridge opens several connections: give it a target, or a function that makes a Client")
        if max_connections < 1 or idle <= 0:
            raise ValueError("max_connections must be at least 1, and idle more than 0")
        super().__init__("mcpmint-bridge", lifespan=self._connections, **options)
        self._new_client = upstream if callable(upstream) else partial(Client, upstream, limits=self.limits)
        self._new_client()  # a target that cannot be used is refused now
        self._new_pool = partial(Pool, self._client_for, max_connections, idle)
        self._isolate = isolate
        self._tenants: WeakValueDictionary[object, Tenant] = WeakValueDictionary()
        self._probed: Agreement | None = None
        """What the upstream last agreed to on a connection for stateless clients."""
        know_tasks(self.table)
        steps = {INITIALIZE: self._initialize, DISCOVER: self._discover, LISTEN: self._listen, SET_LEVEL: self._level}
        self.steps = {PING: lifecycle.ping, **{name: partial(_reporting, step) for name, step in steps.items()}}
        self.fallback = partial(_reporting, self._pass_on)

    def _list_changed(self, list_method: str, first: bool) -> NoReturn:
        raise TypeError("A bridge has no tools, resources or prompts of its own; register them on the upstream")

    async def check(self) -> None:
        """Connect once, to learn the upstream's era. Raises what a Client's `connect` does."""
        async with self._client_for(Terms(revision(LATEST), {})) as client:
            self._learn(client.agreement, probed=True)

    @contextlib.asynccontextmanager
    async def _connections(self, _: Server) -> AsyncIterator[None]:
        self.pool, self._checking = self._new_pool(), asyncio.Lock()
        try:
            yield
        finally:
            await self.pool.close()

    def _client_for(self, terms: Terms) -> Client:
        client = self._new_client()
        client.answer_questions = client.follows_tasks = client.check_capabilities = False
        # A server of both eras is spoken to in the client's own, where nothing is lost.
        known_old = self._probed is not None and revision(self._probed.revision).handshake
        client.expect_handshake = terms.revision.handshake or known_old
        client.log_level = None
        client.info = terms.client_info or client.info
        know_tasks(client.table)
        return client

    def _learn(self, agreement: Agreement, *, probed: bool) -> None:
        if probed:
            self._probed = agreement
        # Each client is introduced by its own link. These only allow what any link may send.
        self.extra_capabilities = self.extra_capabilities | agreement.capabilities
        self.forget_offers()
        if agreement.server_info:
            self._identify(agreement.server_info)

    # Which link

    def _one_client(self, ctx: Context) -> Tenant:
        session = ctx.session
        if (tenant := self._tenants.get(session)) is None:
            tenant = self._tenants[session] = Tenant(crowd=False)
            session.on_close.append(partial(self._close_links, tenant))
        return tenant

    def _close_links(self, tenant: Tenant) -> None:
        for link in list(tenant.links):
            self.pool.drop(link)

    async def _place(self, ctx: Context) -> tuple[Link, Need]:
        terms = ctx.terms
        # A connection is one client's. Only over HTTP do requests come that belong to none.
        if terms is ctx.session.terms or not ctx.headers:
            tenant = self._one_client(ctx)
            if tenant.links and _is_outgrown(tenant.links[0], ctx):
                self._close_links(tenant)
            return await self.pool.find(tenant, terms, Need(), False), Need()

        if self._probed is None:
            async with self._checking:
                if self._probed is None:
                    await self.check()
        assert self._probed is not None
        upstream = revision(self._probed.revision)
        # An old server is told who its client is once, in the handshake.
        key = (
            ctx.principal and ctx.principal.key,
            upstream.handshake and encode([terms.capabilities, terms.client_info, _marks(ctx)]),
        )
        if (crowd := self._tenants.get(key)) is None:
            crowd = self._tenants[key] = Tenant(crowd=True)
        need = Need()
        if ctx.method not in (DISCOVER, LISTEN):
            logs = terms.log_level is not None and has(self._probed.capabilities, "logging", upstream)
            asked = upstream.handshake and any(map(ctx.supports, ASKED_FOR))
            fresh = upstream.handshake and (logs or self._isolate)
            need = Need(logs or asked or fresh, fresh)
        opening = terms if upstream.handshake else Terms(upstream, {})
        return _holder(crowd, ctx) or await self.pool.find(crowd, opening, need, upstream.handshake), need

    @contextlib.asynccontextmanager
    async def _leased(self, ctx: Context) -> AsyncIterator[Link]:
        link, need = await self._place(ctx)
        link.enter(ctx, need)
        questions, sent, given_up = link.calls[ctx], False, False
        try:
            if await link.connected():
                self._learn(link.agreement, probed=not link.terms.revision.handshake)
            sent = True
            link.used |= not (ctx.route.method.paginated or ctx.method in (INITIALIZE, DISCOVER, SET_LEVEL))
            yield link
        except (asyncio.CancelledError, TransportError):
            given_up = sent
            raise
        finally:
            del link.calls[ctx]
            link.muddled |= given_up
            if need.alone and sent and link.revision.handshake:
                link.retired |= given_up or (need.fresh and link.used)
            self.pool.release(link)
            try:
                # A question may be another call's, and its answer comes with this one's retry.
                if questions and not given_up:
                    await asyncio.wait(questions)
            finally:
                for question in questions:
                    question.cancel()

    # The steps

    async def _initialize(self, ctx: Context) -> Json:
        session = ctx.session
        await lifecycle.initialize(ctx)
        assert session.terms is not None and session.listener is not None
        ctx.terms, session.listener.declared = session.terms, None
        tenant = self._one_client(ctx)
        tenant.ready.clear()
        outside = Incoming(session, session.channel, None, INITIALIZE, {}, session.handle)
        tenant.standing = Context(session, outside, ctx.terms, ctx.route, ctx.params)
        try:
            async with self._leased(ctx) as link:
                upstream = await link.client.connected()
                await link.client.subscriptions.watch_lists(upstream, CHANGES)
        except BaseException:
            session.terms = session.revision = tenant.standing = None
            tenant.ready.set()
            raise
        introduced = introduction(upstream.introduction, upstream.revision, ctx.terms.revision)
        return {"protocolVersion": ctx.revision, **introduced, "serverInfo": self.info}

    async def _discover(self, ctx: Context) -> Json:
        async with self._leased(ctx) as link:
            upstream = await link.client.connected()
            # A stateless server's answer may depend on who asks.
            said = upstream.introduction if upstream.revision.handshake else await Forwarding(ctx, link).run()
        introduced = introduction(said, upstream.revision, ctx.terms.revision)
        return {"supportedVersions": self.revisions, **lifecycle.UNCACHED, **introduced}

    async def _level(self, ctx: Context) -> Json:
        result = await self._pass_on(ctx)
        await lifecycle.set_level(ctx)
        return result

    async def _listen(self, ctx: Context) -> Json:
        async with self._leased(ctx) as link:
            link.streams += 1
        try:
            return await Watch(ctx, link).serve()
        finally:
            link.streams -= 1
            self.pool.release(link)

    async def _pass_on(self, ctx: Context) -> Json:
        if ctx.method == INITIALIZED and ctx.terms.revision.handshake:
            self._one_client(ctx).ready.set()
            return {}
        async with self._leased(ctx) as link:
            link.tenant.ready.set()  # some clients never confirm the handshake
            await link.feed_streams()
            if ctx.request.id is not None:
                return await Forwarding(ctx, link).run()
            with contextlib.suppress(MethodNotFound, MissingCapability):  # the upstream's revision has no use for it
                await link.client.notify(ctx.method, to_wire(ctx.params))
            return {}


async def _reporting(step: Step, ctx: Context) -> Json:
    try:
        return await step(ctx)
    except (TransportError, ProtocolError, RequestTimeout) as error:
        log.warning("The upstream failed during %.200s: %s", ctx.method, error)
        # The reason may quote the upstream's stderr, which is for whoever runs the bridge.
        reason = "the bridge's log has the reason" if ctx.headers else str(error)
        raise McpError(INTERNAL_ERROR, f"The upstream server did not answer {ctx.method[:200]}: {reason}") from None


def _marks(ctx: Context) -> list[str | None]:
    """What tells callers apart where no principal does. It proves nothing, so it only ever keeps them apart."""
    return [] if ctx.principal else [ctx.request.channel.address, *map(ctx.headers.get, TELLING_HEADERS)]


def _is_outgrown(link: Link, ctx: Context) -> bool:
    """Whether one client's link, which holds no state yet, was opened under terms that no longer do."""
    if link.used or link.terms is ctx.terms:
        return False
    wider = not _covers(link.terms.capabilities, ctx.terms.capabilities)
    if not link.started.done():  # a client that tires of waiting for discovery goes on to the handshake
        return wider and ctx.method == INITIALIZE
    return link.idle and (ctx.method == INITIALIZE or (wider and link.revision.handshake))


def _covers(known: Any, wanted: Any) -> bool:
    if isinstance(known, dict) and isinstance(wanted, dict):
        return all(key in known and _covers(known[key], value) for key, value in wanted.items())
    return bool(known == wanted)


def _holder(crowd: Tenant, ctx: Context) -> Link | None:
    key = continued(ctx)
    return None if key is None else next((link for link in crowd.links if key in link.held), None)
