"""The upstream connections: which one a call gets, how many there are, and when they are closed."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from typing import TYPE_CHECKING

from mcpmint.bridge.link import ASKED, Link
from mcpmint.bridge.owner import Kind, Owner
from mcpmint.errors import McpError
from mcpmint.waiting import wait_for
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.client.app import Client
    from mcpmint.server.terms import Terms

log = logging.getLogger("mcpmint")

STARTING = 4
"""Links that anonymous calls may be opening at once: a burst of short calls is over before more would be ready."""
GRACE = 10.0
"""Seconds for which an unused link that may hold state is kept, when another client needs its place."""
TICK = 1.0


class Pool:
    def __init__(self, make_client: Callable[[Kind, Terms], Client], size: int, idle: float) -> None:
        self.links: set[Link] = set()
        self._make_client = make_client
        self._size = size
        self._idle = idle
        self._closing: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._timers: dict[Link, asyncio.TimerHandle] = {}

    async def find(self, owner: Owner, terms: Terms, exclusive: bool) -> Link:
        """A link that may still be connecting. The caller must take its place there before it next waits."""
        turn = owner.turns[exclusive]
        if not turn.locked() and (link := self._free(owner, terms, exclusive)):
            return link
        async with turn:
            began = time.monotonic()
            while (link := self._free(owner, terms, exclusive)) is None:
                if self._full and not self._closing and not self._make_room(began):
                    log.warning("Refused a client: all %d connections to the upstream are in use", self._size)
                    message = f"All {self._size} of the bridge's connections to its server are in use; try again later"
                    raise McpError(INTERNAL_ERROR, message)
                self._changed.clear()
                await wait_for(self._changed, TICK)
            return link

    @property
    def _full(self) -> bool:
        return len(self.links) + len(self._closing) >= self._size

    def _free(self, owner: Owner, terms: Terms, exclusive: bool) -> Link | None:
        for link in owner.links:
            if link.has_room(exclusive):
                return link
        if self._full or sum(not link.started.done() for link in owner.links) >= STARTING:
            return None
        return self._open(owner, terms)

    def _make_room(self, began: float) -> bool:
        """Close the link that will be missed least. False if there is no hope of one."""
        now = time.monotonic()
        spare = [link for link in self.links if link.last_used + self._grace(link, now) <= now]
        if not spare:
            return now <= began + GRACE or any(link.working and link.owner.is_stateless for link in self.links)
        link = min(spare, key=lambda link: (_is_attended(link), link.last_used))
        if link.owner.standing is None:
            self.drop(link)
        else:
            link.owner.standing.session.close()  # its client is told to begin another
        return True

    def _grace(self, link: Link, now: float) -> float:
        """Seconds after its last use for which a link keeps its place. Its client may have left without a word."""
        if link.working or link.owner.kind is Kind.CONNECTION or not link.started.done():
            return math.inf
        if any(until > now and not key.startswith(ASKED) for key, until in link.held.items()):
            return self._idle  # closing it would lose a task
        holds_nothing = link.owner.is_stateless and link.idle and link.held_until <= now
        return 0 if holds_nothing and not (link.used and link.revision.handshake) else GRACE

    def release(self, link: Link) -> None:
        """A call or a stream has left the link."""
        link.last_used = time.monotonic()
        if link.owner.kind is Kind.CALL and link.idle:
            self.drop(link)
        self._changed.set()

    def drop(self, link: Link) -> None:
        if link in self.links:
            self.links.remove(link)
            link.owner.links.remove(link)
            if (timer := self._timers.pop(link, None)) is not None:
                timer.cancel()
            closing = asyncio.create_task(link.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closed)

    async def close(self) -> None:
        for link in list(self.links):
            self.drop(link)
        await asyncio.gather(*self._closing)

    def _open(self, owner: Owner, terms: Terms) -> Link:
        link = Link(self._make_client(owner.kind, terms), owner, terms)
        self.links.add(link)
        owner.links.append(link)
        link.started.add_done_callback(
            lambda started: self.drop(link) if started.cancelled() or started.exception() else self._changed.set()
        )
        if owner.is_stateless:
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


def _is_attended(link: Link) -> bool:
    """Whether its client has a stream open or a question to answer, and so may well still be there."""
    standing = link.owner.standing
    return not link.idle or (standing is not None and standing.session.busy)
