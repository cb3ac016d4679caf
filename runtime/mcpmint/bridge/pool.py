"""The upstream connections: which one a call gets, how many there are, and when they are closed."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from mcpmint.bridge.link import Link, Need, Tenant
from mcpmint.errors import McpError
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.client.app import Client
    from mcpmint.server.terms import Terms

STARTING = 4
"""Links that one crowd may be opening at once: a burst of short calls is over before more would be ready."""
PATIENCE = 30.0
"""Seconds that a call waits for a link while none at all comes free."""


class Pool:
    def __init__(self, make_client: Callable[[Terms], Client], size: int, idle: float) -> None:
        self.links: set[Link] = set()
        self._make_client = make_client
        self._size = size
        self._idle = idle
        self._closing: set[asyncio.Task[None]] = set()
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._timers: dict[Link, asyncio.TimerHandle] = {}

    async def find(self, tenant: Tenant, terms: Terms, need: Need, handshake: bool) -> Link:
        """A link that may still be connecting. The caller must take its place there before it next waits."""
        while True:
            for link in tenant.links:
                if not tenant.crowd or link.suits(need, handshake):
                    return link
            if sum(not link.started.done() for link in tenant.links) >= STARTING:
                await self._change(None)
            elif len(self.links) + len(self._closing) < self._size:
                return self._open(tenant, terms)
            else:
                if not self._closing and (spare := self._spare()) is not None:
                    self.drop(spare)
                await self._change(PATIENCE)

    def release(self, link: Link) -> None:
        """A call or a stream has left the link."""
        link.last_used = time.monotonic()
        if link.retired and link.idle:
            self.drop(link)
        elif self._waiters:
            self._wake()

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
            lambda started: self.drop(link) if started.cancelled() or started.exception() else self._wake()
        )
        if tenant.crowd:
            self._expire(link)
        return link

    def _spare(self) -> Link | None:
        now = time.monotonic()
        spare = (link for link in self.links if link.tenant.crowd and link.idle and link.pinned_until <= now)
        return min(spare, key=lambda link: link.last_used, default=None)

    def _expire(self, link: Link) -> None:
        left = max(link.last_used + self._idle, link.pinned_until) - time.monotonic() if link.idle else self._idle
        if left <= 0:
            self.drop(link)
        else:
            self._timers[link] = asyncio.get_running_loop().call_later(min(left, self._idle), self._expire, link)

    async def _change(self, patience: float | None) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await asyncio.wait_for(waiter, patience)
        except TimeoutError:
            message = f"All {self._size} of the bridge's connections to the upstream server are in use; try again later"
            raise McpError(INTERNAL_ERROR, message) from None
        finally:
            del self._waiters[waiter]

    def _closed(self, closing: asyncio.Task[None]) -> None:
        self._closing.discard(closing)
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
