"""The bounds on what tasks make one replica hold."""

from __future__ import annotations

import heapq
import time
from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpmint.limits import Limits


class Room:
    """Nothing is dropped before its time to make room: a new task is refused instead."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._running = 0
        self._by_principal: Counter[str] = Counter()
        self._kept: list[tuple[float, int]] = []
        self._kept_bytes = 0

    def take(self, principal: str | None) -> str | None:
        """Take a place for a new task, or say why there is none."""
        limits, now = self._limits, time.monotonic()
        while self._kept and self._kept[0][0] <= now:
            self._kept_bytes -= heapq.heappop(self._kept)[1]
        if self._running >= limits.tasks:
            return "Too many tasks are running"
        if principal is not None and self._by_principal[principal] >= limits.tasks_per_principal:
            return f"You have {limits.tasks_per_principal} tasks running already"
        if self._running + len(self._kept) >= limits.tasks_kept or self._kept_bytes >= limits.task_bytes:
            return "Too many results of tasks are being kept"
        self._running += 1
        if principal is not None:
            self._by_principal[principal] += 1
        return None

    def leave(self, principal: str | None, keep: float = 0, size: int = 0) -> None:
        """The task has ended, and its result of `size` bytes stays for `keep` seconds."""
        self._running -= 1
        if principal is not None:
            self._by_principal[principal] -= 1
            if not self._by_principal[principal]:
                del self._by_principal[principal]
        heapq.heappush(self._kept, (time.monotonic() + keep, size))
        self._kept_bytes += size
