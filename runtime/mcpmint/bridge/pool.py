"""The upstream connections: which one a call gets, how many there are, and when they are closed."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from mcpmint.bridge.link import Link, Need, Tenant
from mcpmint.errors import McpError
from mcpmint.waiting import wait_for
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.client.app import Client
    from mcpmint.server.terms import Terms

log = logging.getLogger("mcpmint")

STARTING = 4
"""Links that one crowd may be opening at once: a burst of short calls is over before more would be ready."""
GRACE = 10.0
"""Seconds for which a session whose client is not there keeps its link, when another client needs the place."""
TICK = 1.0


class Pool:
    def __init__(self, make_client: Callable[[Terms], Client], size: int, idle: float) -> None:
        self.links: set[Link] = set()
        self._make_client = make_client
        self._size = size
        self._idle = idle
        self._closing: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._timers: dict[Link, asyncio.TimerHandle] = {}

    async def find(self, tenant: Tenant, terms: Terms, need: Need, handshake: bool) -> Link:
        """A link that may still be connecting. The caller must take its place there before it next waits."""
        turn = tenant.turns[need]
        if not turn.locked() and (link := self._free(tenant, terms, need, handshake)):
            return link
        async with turn:
            began = time.monotonic()
            while (link := self._free(tenant, terms, need, handshake)) is None:
                if self._full and not self._closing and not self._make_room(began):
                    log.warning("Refused a client: all %d connections to the upstream are held", self._size)
                    message = f"All {self._size} of the bridge's connections to its server are held; try again later"
                    raise McpError(INTERNAL_ERROR, message)
                self._changed.clear()
                await wait_for(self._changed, TICK)
            return link

    @property
    def _full(self) -> bool:
        return len(self.links) + len(self._closing) >= self._size

    def _free(self, tenant: Tenant, terms: Terms, need: Need, handshake: bool) -> Link | None:
        for link in tenant.links:
            if not tenant.crowd or link.suits(need, handshake):
                return link
        if self._full or sum(not link.started.done() for link in tenant.links) >= STARTING:
            return None
        return self._open(tenant, terms)

    def _make_room(self, began: float) -> bool:
        """Close the link that will be missed least. False if there is no hope of one."""
        now = time.monotonic()
        idle = sorted((link for link in self.links if link.idle), key=lambda link: link.last_used)
        for link in idle:
            if link.tenant.crowd and link.held_until <= now:
                self.drop(link)
                return True
        # Many clients never end their sessions. One that does come back is told to begin another.
        for link in idle:
            standing = link.tenant.standing
            if standing is not None and not standing.session.busy and link.last_used + GRACE <= now:
                standing.session.close()
                return True
        # A parked call waits for a person, who may have left.
        working = (not ctx.request.settled for link in self.links if link.tenant.crowd for ctx in link.calls)
        return now <= began + GRACE or any(working)

    def release(self, link: Link) -> None:
        """A call or a stream has left the link."""
        link.last_used = time.monotonic()
        if link.retired and link.idle:
            self.drop(link)
        self._changed.set()

    def drop(self, link: Link) -> None:
        if link in self.links:
            self.links.remove(link)
            link.tenant.links.remove(link)
            if (timer := self._timers.pop(link, None)) is not None:
                timer.cancel()
            closing = asyncio.create_task(link.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closed)

    async def close(self) -> None:
        for link in list(self.links):
            self.drop(link)
        await asyncio.gather(*self._closing)

    def _open(self, tenant: Tenant, terms: Terms) -> Link:
        link = Link(self._make_client(terms), tenant, terms)
        self.links.add(link)
        tenant.links.append(link)
        link.started.add_done_callback(
            lambda started: self.drop(link) if started.cancelled() or started.exception() else self._changed.set()
        )
        if tenant.crowd:
            self._expire(link)
        return link

    def _expire(self, link: Link) -> None:
        left = max(link.last_used + self._idle, link.held_until) - time.monotonic() if link.idle else self._idle
        if left <= 0:
            self.drop(link)
        else:
            self._timers[link] = asyncio.get_running_loop().call_later(min(left, self._idle), self._expire, link)

    def _closed(self, closing: asyncio.Task[None]) -> None:
        self._closing.discard(closing)
        self._changed.set()
