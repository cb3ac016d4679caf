"""One connection to the upstream, and whom its messages are for: questions and logs name no call."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from mcpmint.bridge.carrying import client_capabilities
from mcpmint.bridge.relay import Relay
from mcpmint.bridge.tools import Tools
from mcpmint_types import META_CLIENT_CAPABILITIES, META_CLIENT_INFO

if TYPE_CHECKING:
    from mcpmint.bridge.watching import Watch
    from mcpmint.client.app import Client
    from mcpmint.client.session import Agreement, ClientSession
    from mcpmint.context import Context
    from mcpmint.server.terms import Terms
    from mcpmint.wire import Json
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")

MOST_HELD = 10_000


class Need(NamedTuple):
    """What a call of a crowd needs of its link."""

    alone: bool = False
    """No other call runs beside it."""
    fresh: bool = False
    """None has run before it either, and none will after."""


class Tenant:
    """Those who may use the same links: one client, or a crowd of stateless HTTP clients that look alike.

    Invariant: one client has at most one link, and all that comes over it is theirs.
    """

    def __init__(self, *, crowd: bool) -> None:
        self.crowd = crowd
        self.links: list[Link] = []
        self.turns: defaultdict[Need, asyncio.Lock] = defaultdict(asyncio.Lock)
        """The queues for a link. Only the first in each looks for one."""
        self.watches: set[Watch] = set()
        self.standing: Context | None = None
        """Speaks to a session outside any call."""
        self.ready = asyncio.Event()
        """Clear while a session's handshake is under way."""
        self.ready.set()


class Link:
    def __init__(self, client: Client, tenant: Tenant, terms: Terms) -> None:
        self.client = client
        self.tenant = tenant
        self.terms = terms
        """Those of the client that it was opened for."""
        self.calls: dict[Context, set[asyncio.Task[Any]]] = {}
        """The calls in flight, oldest first, each with the questions that it carries."""
        self.streams = 0
        self.watched = False
        """It feeds every stream of its tenant."""
        self.need = Need()
        self.used = False
        """It has run something that may have left state or work behind."""
        self.private = False
        """Its one call is the only one that it was used for."""
        self.muddled = False
        """A call was given up, or has asked since it ended: its work may still be running."""
        self.retired = False
        """It is closed when its call ends."""
        self.last_used = time.monotonic()
        self.held: dict[str, float] = {}
        """A stateless server's tasks and calls that asked, oldest first, each with the time until which it may last."""
        self.tools = Tools(client)
        self._session: ClientSession | None = None
        self.relay = client.answers = Relay(self)
        self.started = asyncio.create_task(client.connect())

    @property
    def agreement(self) -> Agreement:
        return self.client.agreement

    @property
    def revision(self) -> Revision:
        assert self.client.session is not None
        return self.client.session.revision

    @property
    def idle(self) -> bool:
        return not self.calls and not self.streams

    @property
    def held_until(self) -> float:
        return max(self.held.values(), default=0.0)

    async def connected(self) -> bool:
        """Wait for the first connection, or make another if it was lost. True for the first caller on each."""
        if not self.started.done():
            await asyncio.wait([self.started])
        if not self.started.cancelled():
            self.started.result()
        session, last = await self.client.connected(), self._session
        if session is last:
            return False
        if last is not None:
            log.warning("Connected to the upstream again, after: %s", last.closed)
            self.tools.forget()
        self._session = session
        return True

    async def close(self) -> None:
        self.started.cancel()
        await asyncio.wait([self.started])
        await self.client.close()

    def terms_of(self, ctx: Context) -> Json:
        """For a stateless upstream, the `_meta` that puts the caller's terms in place of the link's."""
        if self.revision.handshake:
            return {}
        terms = ctx.terms
        meta = {META_CLIENT_CAPABILITIES: client_capabilities(terms, self.revision, self.client.table.settings)}
        return meta if terms.client_info is None else {**meta, META_CLIENT_INFO: terms.client_info}

    def hold(self, key: str, seconds: float) -> None:
        """Requests that continue `key` must come here, and for `seconds` the link is not to be closed."""
        if self.tenant.crowd:
            self.held[key] = time.monotonic() + seconds
            if len(self.held) > MOST_HELD:
                del self.held[next(iter(self.held))]

    def enter(self, ctx: Context, need: Need) -> None:
        self.private = not self.used and not self.calls
        if not self.calls:
            self.need = need
        self.calls[ctx] = set()

    async def feed_streams(self) -> None:
        """What a call changes here must reach the tenant's streams, unless nothing of this link outlasts the call."""
        if self.need.fresh:
            self.watched = False
        elif not self.watched:
            self.watched = True
            await asyncio.gather(*(watch.follow(self) for watch in self.tenant.watches))

    def suits(self, need: Need, handshake: bool) -> bool:
        """Whether a crowd's call may run here now."""
        if self.retired:
            return False
        if not need.alone:
            return not (self.calls and self.need.alone)
        # An old server's link may be retired after the call, which would end a stream.
        return not (self.calls or self.muddled or (handshake and self.streams) or (need.fresh and self.used))

    def audience(self, *, question: bool = False) -> list[Context]:
        """The calls that may be given a message that names none, newest first."""
        if not self.tenant.crowd:
            return [ctx for ctx in reversed(self.calls) if ctx.request.id is not None]
        if len(self.calls) != 1 or self.muddled or next(iter(self.calls)).request.id is None:
            return []
        # An old server may speak of a call long after it has ended.
        certain = not self.revision.handshake or self.private or (question and self.need.alone)
        return [*self.calls] if certain else []
