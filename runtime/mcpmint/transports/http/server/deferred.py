"""Answers and cancellations that come while the store is down. Few clients send them twice, and a call waits."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

from mcpmint.cluster.replica import RETRY_SECONDS
from mcpmint.store import StoreError
from mcpmint.transports.http.server.request import HttpRefusal
from mcpmint.utils.budget import Allocation

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.server.app import Server
    from mcpmint.transports.http.server.request import HttpRequest


class Redelivery:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._waiting: deque[tuple[Callable[[], Awaitable[None]], Allocation, float]] = deque()

    def keep(self, deliver: Callable[[], Awaitable[None]], request: HttpRequest) -> bool:
        """Try `deliver` until the store is back, or no question can still be open. False if there is no room."""
        assert request.allocation is not None
        allocation = Allocation("kept", request.caller)
        if not allocation.resize(request.allocation.size + sum(map(len, request.headers.values())), if_room=True):
            return False
        self._waiting.append((deliver, allocation, time.monotonic() + self._server.limits.question))
        if len(self._waiting) == 1:
            self._server.replica.spawn(self._work()).add_done_callback(self._stopped)
        return True

    async def _work(self) -> None:
        while self._waiting:
            deliver, allocation, deadline = self._waiting[0]
            try:
                await deliver()
            except HttpRefusal:
                pass  # its session has ended, or was never the sender's
            except StoreError:
                if time.monotonic() < deadline:
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
            self._waiting.popleft()
            allocation.release()

    def _stopped(self, work: asyncio.Task[None]) -> None:
        while work.cancelled() and self._waiting:
            self._waiting.popleft()[1].release()
