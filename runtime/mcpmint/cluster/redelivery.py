"""Retries answers and cancellations that arrive while the store is down, since few clients send them twice."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

from mcpmint.cluster.cluster import cluster_of
from mcpmint.cluster.replica import RETRY_SECONDS
from mcpmint.store import StoreError
from mcpmint.utils.budget import Allocation

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.server.core import ServerCore
    from mcpmint.utils.principal import Caller


class Redelivery:
    def __init__(self, server: ServerCore) -> None:
        self._replica, self._lifetime = cluster_of(server).replica, server.limits.question
        self._waiting: deque[tuple[Callable[[], Awaitable[None]], Allocation, float]] = deque()

    def keep(self, deliver: Callable[[], Awaitable[None]], caller: Caller, size: int) -> bool:
        """Try `deliver` until the store is back, or no question can still be open. False if there is no room."""
        allocation = Allocation("kept", caller)
        if not allocation.resize(size, if_room=True):
            return False
        self._waiting.append((deliver, allocation, time.monotonic() + self._lifetime))
        if len(self._waiting) == 1:
            self._replica.spawn(self._work()).add_done_callback(self._stopped)
        return True

    async def _work(self) -> None:
        while self._waiting:
            deliver, allocation, deadline = self._waiting[0]
            try:
                await deliver()
            except StoreError:
                if time.monotonic() < deadline:
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
            self._waiting.popleft()
            allocation.release()

    def _stopped(self, work: asyncio.Task[None]) -> None:
        while work.cancelled() and self._waiting:
            self._waiting.popleft()[1].release()
