"""The `Bridge`: a Server whose every request is answered by another."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary

from mcpmint.client.app import Client
from mcpmint.client.transport import Transport
from mcpmint.errors import (
    CALL_FAILURES,
    McpError,
    MethodNotFound,
    MissingCapability,
    ProtocolError,
    RemoteError,
    TransportError,
)
from mcpmint.jsonrpc.codec import meta_of
from mcpmint.jsonrpc.scheduling import Incoming
from mcpmint.protocol.capabilities import has
from mcpmint.protocol.tables import to_wire
from mcpmint.proxy.callbacks import CHANGES
from mcpmint.proxy.capabilities import introduction, know_tasks
from mcpmint.proxy.forwarding import ForwardedCall, continued
from mcpmint.proxy.owner import Owner, OwnerKind
from mcpmint.proxy.pool import UpstreamPool
from mcpmint.proxy.subscriptions import ProxiedStream
from mcpmint.server import lifecycle
from mcpmint.server.app import Server
from mcpmint.server.context import Context
from mcpmint.server.terms import Terms
from mcpmint_types import INTERNAL_ERROR, LATEST, UNSUPPORTED_PROTOCOL_VERSION, revision
from mcpmint_types.names import (
    INITIALIZE,
    LOGGING_SET_LEVEL,
    NOTIFICATIONS_INITIALIZED,
    PING,
    SERVER_DISCOVER,
    SUBSCRIPTIONS_LISTEN,
)

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable

    from mcpmint.client.session import Agreement, ClientSession
    from mcpmint.client.targets import Target
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.proxy.upstream import UpstreamConnection
    from mcpmint.server.router import Step
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")

NEEDS_SESSION = (
    "The server behind this bridge keeps state for each client, and anonymous stateless callers cannot be told apart. "
    "Connect with the handshake, or start the bridge with --shared (all callers are one user) or --isolate "
    "(a connection for each call)"
)
PROTECTED = (
    "The server behind this bridge has auth or scopes, which a bridge would bypass. "
    "Serve it over HTTP by itself, as with `mcpmint run --http FILE`"
)


class Bridge(Server):
    """Presents `upstream` as a server of every revision, with its name, instructions and capabilities.

    `upstream` is a Client's target, or a function that makes a new, unconnected Client for each connection. There are
    at most `max_connections`, and those of stateless HTTP clients are closed after `idle` seconds without a call.
    `options` are a Server's, such as `auth`, `revisions` and `limits`.

    In front of a handshake upstream, anonymous HTTP callers must open a session. They may be stateless with `shared`,
    which takes all stateless callers for one user, or with `isolate`, which gives each such call its own connection.
    """

    def __init__(
        self,
        upstream: Target | Callable[[], Client],
        *,
        max_connections: int = 32,
        idle: float = 600.0,
        shared: bool = False,
        isolate: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(upstream, Client | Transport):
            raise TypeError("A bridge opens several connections: give it a target, or a function that makes a Client")
        if max_connections < 1 or idle <= 0:
            raise ValueError("max_connections must be at least 1, and idle more than 0")
        if shared and isolate:
            raise ValueError("shared and isolate exclude each other")
        super().__init__("mcpmint-bridge", lifespan=self._connections, **options)
        self._new_client = upstream if callable(upstream) else partial(Client, upstream, limits=self.limits)
        self._new_client()  # a target that cannot be used is refused now
        self._new_pool = partial(UpstreamPool, self._client_for, max_connections, idle)
        self._shared, self._isolate = shared, isolate
        self._owners: WeakValueDictionary[object, Owner] = WeakValueDictionary()
        self._probed: Agreement | None = None
        """What the upstream last agreed to on a connection for stateless clients."""
        know_tasks(self.table)
        steps = {
            INITIALIZE: self._initialize,
            SERVER_DISCOVER: self._discover,
            SUBSCRIPTIONS_LISTEN: self._listen,
            LOGGING_SET_LEVEL: self._level,
        }
        self.steps = {PING: lifecycle.ping, **{name: partial(_reporting, step) for name, step in steps.items()}}
        self.fallback = partial(_reporting, self._pass_on)

    def _list_changed(self, list_method: str, first: bool) -> NoReturn:
        raise TypeError("A bridge has no tools, resources or prompts of its own; register them on the upstream")

    async def check(self, *, http: bool = False) -> None:
        """Connect once. Raises what a Client's `connect` does, and with `http`, an McpError for a protected server."""
        async with self._client_for(OwnerKind.CALL, Terms(revision(LATEST), {})) as client:
            self._learn(client.agreement, probed=True)
            if http:
                _refuse_if_protected(await client.connected())

    @contextlib.asynccontextmanager
    async def _connections(self, _: Server) -> AsyncIterator[None]:
        self.pool, self._checking = self._new_pool(), asyncio.Lock()
        try:
            yield
        finally:
            await self.pool.close()

    def _client_for(self, kind: OwnerKind, terms: Terms) -> Client:
        client = self._new_client()
        client.answer_questions = client.follows_tasks = client.check_capabilities = client.check_output = False
        # The upstream is spoken to in the client's own era and revision, where nothing is lost.
        known_old = self._probed is not None and revision(self._probed.revision).handshake
        client.expect_handshake = terms.revision.handshake or known_old
        if not terms.revision.handshake:
            client.revisions.sort(key=lambda name: name != terms.revision.name)
        if kind is OwnerKind.ANYONE:  # even if the upstream is replaced, callers never share a handshake session
            client.revisions = [name for name in client.revisions if not revision(name).handshake]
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

    def _session_owner(self, ctx: Context) -> Owner:
        session = ctx.session
        if (owner := self._owners.get(session)) is None:
            owner = self._owners[session] = Owner(OwnerKind.SESSION if ctx.headers else OwnerKind.CONNECTION)
            session.on_close.append(partial(self._close_connections, owner))
        return owner

    def _stateless_owner(self, ctx: Context, upstream: Revision) -> Owner:
        if self._isolate and upstream.handshake:
            return Owner(OwnerKind.CALL)
        if self._shared:
            kind, name = OwnerKind.USER, None
        elif ctx.principal is not None:
            kind, name = OwnerKind.USER, ctx.principal.key
        elif not upstream.handshake:
            kind, name = OwnerKind.ANYONE, ctx.revision
        else:
            supported = [name for name in self.revisions if revision(name).handshake]
            versions = {"supported": supported, "requested": ctx.revision}
            raise McpError(UNSUPPORTED_PROTOCOL_VERSION, NEEDS_SESSION, versions)
        return self._owners.get((kind, name)) or self._owners.setdefault((kind, name), Owner(kind))

    def _close_connections(self, owner: Owner) -> None:
        for connection in list(owner.connections):
            self.pool.drop(connection)

    async def _probe(self) -> Agreement:
        async with self._checking:
            if self._probed is None:
                await self.check()
        assert self._probed is not None
        return self._probed

    async def _place(self, ctx: Context) -> tuple[UpstreamConnection, bool]:
        """The link for a call, and whether no other call may run beside it there."""
        # Only over HTTP do requests come that belong to no connection or session.
        if ctx.terms is ctx.session.terms or not ctx.headers:
            owner = self._session_owner(ctx)
        else:
            probed = self._probed or await self._probe()
            upstream = revision(probed.revision)
            owner = self._stateless_owner(ctx, upstream)
            if owner.is_anyone:
                wants_logs = ctx.terms.log_level is not None and ctx.method not in (
                    SERVER_DISCOVER,
                    SUBSCRIPTIONS_LISTEN,
                )
                exclusive = wants_logs and has(probed.capabilities, "logging", upstream)
                return _holder(owner, ctx) or await self.pool.find(
                    owner, Terms(ctx.terms.revision, {}), exclusive
                ), exclusive
        if owner.connections and _is_outgrown(owner.connections[0], ctx):
            self._close_connections(owner)
        return await self.pool.find(owner, ctx.terms, False), False

    @contextlib.asynccontextmanager
    async def _leased(self, ctx: Context) -> AsyncIterator[UpstreamConnection]:
        connection, exclusive = await self._place(ctx)
        connection.enter(ctx, exclusive)
        questions, sent, given_up = connection.calls[ctx], False, False
        try:
            await self._connect(connection)
            if ctx.headers:
                _refuse_if_protected(await connection.client.connected())
            sent = True
            connection.used |= not (
                ctx.route.method.paginated or ctx.method in (INITIALIZE, SERVER_DISCOVER, LOGGING_SET_LEVEL)
            )
            yield connection
        except (asyncio.CancelledError, TransportError):
            given_up = sent
            raise
        finally:
            del connection.calls[ctx]
            connection.tainted |= given_up or connection.is_behind
            self.pool.release(connection)
            try:
                # A question may be another call's, and its answer comes with this one's retry.
                if questions and not given_up:
                    await asyncio.wait(questions)
            finally:
                for question in questions:
                    question.cancel()

    async def _connect(self, connection: UpstreamConnection) -> None:
        try:
            if await connection.connected():
                self._learn(connection.agreement, probed=not connection.terms.revision.handshake)
        except ProtocolError:
            self._probed = None  # the upstream may have been replaced by one of the other era
            raise

    # The steps

    async def _initialize(self, ctx: Context) -> Json:
        session = ctx.session
        await lifecycle.initialize(ctx)
        assert session.terms is not None and session.listener is not None
        ctx.terms, session.listener.declared = session.terms, None
        owner = self._session_owner(ctx)
        owner.ready.clear()
        outside = Incoming(session, session.channel, None, INITIALIZE, {}, session.handle)
        owner.standing = Context(session, outside, ctx.terms, ctx.route, ctx.params)
        try:
            async with self._leased(ctx) as connection:
                upstream = await connection.client.connected()
                await connection.client.subscriptions.watch_lists(upstream, CHANGES)
        except BaseException:
            session.terms = session.revision = owner.standing = None
            owner.ready.set()
            raise
        introduced = introduction(upstream.introduction, upstream.revision, ctx.terms.revision)
        return lifecycle.with_protection(ctx, {"protocolVersion": ctx.revision, **introduced, "serverInfo": self.info})

    async def _discover(self, ctx: Context) -> Json:
        async with self._leased(ctx) as connection:
            upstream = await connection.client.connected()
            # A stateless server's answer may depend on who asks.
            said = upstream.introduction if upstream.revision.handshake else await ForwardedCall(ctx, connection).run()
        introduced = introduction(said, upstream.revision, ctx.terms.revision)
        return lifecycle.with_protection(ctx, {"supportedVersions": self.revisions, **lifecycle.UNCACHED, **introduced})

    async def _level(self, ctx: Context) -> Json:
        result = await self._pass_on(ctx)
        await lifecycle.set_level(ctx)
        return result

    async def _listen(self, ctx: Context) -> Json:
        async with self._leased(ctx) as connection:
            connection.streams += 1
        try:
            return await ProxiedStream(ctx, connection).serve()
        finally:
            connection.streams -= 1
            self.pool.release(connection)

    async def _pass_on(self, ctx: Context) -> Json:
        if ctx.method == NOTIFICATIONS_INITIALIZED and ctx.terms.revision.handshake:
            self._session_owner(ctx).ready.set()
            return {}
        async with self._leased(ctx) as connection:
            connection.owner.ready.set()  # some clients never confirm the handshake
            await connection.feed_streams()
            if ctx.request.id is not None:
                try:
                    result = await ForwardedCall(ctx, connection).run()
                except RemoteError:
                    await connection.catch_up(ctx)
                    raise
                await connection.catch_up(ctx)
                return result
            with contextlib.suppress(MethodNotFound, MissingCapability):  # the upstream's revision has no use for it
                await connection.client.notify(ctx.method, to_wire(ctx.params))
            return {}


async def _reporting(step: Step, ctx: Context) -> Json:
    try:
        return await step(ctx)
    except RemoteError as error:
        raise error.forwarded() from None
    except CALL_FAILURES as error:
        if isinstance(error, McpError) and error.public:
            raise
        log.warning("The upstream failed during %.200s: %s", ctx.method, error)
        # The reason may quote the upstream's stderr, which is for whoever runs the bridge.
        reason = "the bridge's log has the reason" if ctx.headers else str(error)
        raise McpError(INTERNAL_ERROR, f"The upstream server did not answer {ctx.method[:200]}: {reason}") from None


def _refuse_if_protected(upstream: ClientSession) -> None:
    if meta_of(upstream.introduction).get(lifecycle.META_PROTECTED):
        raise McpError(INTERNAL_ERROR, PROTECTED)


def _is_outgrown(connection: UpstreamConnection, ctx: Context) -> bool:
    """Whether an owner's one link, which holds no state yet, was opened under terms that no longer do."""
    if connection.used or connection.terms is ctx.terms:
        return False
    wider = not _covers(connection.terms.capabilities, ctx.terms.capabilities)
    if not connection.started.done():  # a client that tires of waiting for discovery goes on to the handshake
        return wider and ctx.method == INITIALIZE
    return connection.idle and (ctx.method == INITIALIZE or (wider and connection.revision.handshake))


def _covers(known: Any, wanted: Any) -> bool:
    if isinstance(known, dict) and isinstance(wanted, dict):
        return all(key in known and _covers(known[key], value) for key, value in wanted.items())
    return bool(known == wanted)


def _holder(owner: Owner, ctx: Context) -> UpstreamConnection | None:
    key = continued(ctx)
    return (
        None if key is None else next((connection for connection in owner.connections if key in connection.held), None)
    )
