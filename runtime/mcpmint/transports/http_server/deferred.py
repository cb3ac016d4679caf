"""Answers and cancellations that come while the store is down. Few clients send them twice, and a call waits."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

from mcpmint.store import StoreError
from mcpmint.store.presence import RETRY_SECONDS
from mcpmint.transports.http_server.request import Refused

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.server.app import Server


class Deferred:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._waiting: deque[tuple[Callable[[], Awaitable[None]], int, float]] = deque()
        self._size = 0

    def keep(self, deliver: Callable[[], Awaitable[None]], size: int) -> bool:
        """Try `deliver` until the store is back, or no question can still be open. False if there is no room."""
        limits = self._server.limits
        if self._size + size > limits.output_bytes:
            return False
        if not self._waiting:
            self._server.replica.spawn(self._work())
        self._waiting.append((deliver, size, time.monotonic() + limits.question))
        self._size += size
        return True

    async def _work(self) -> None:
        while self._waiting:
            deliver, size, deadline = self._waiting[0]
            try:
                await deliver()
            except Refused:
                pass  # its session has ended, or was never the sender's
            except StoreError:
                if time.monotonic() < deadline:
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
            self._waiting.popleft()
            self._size -= size
