"""The bounds on what tasks make one replica hold."""

from __future__ import annotations

import heapq
import itertools
import time
from typing import TYPE_CHECKING

from mcpmint.server.shares import Shares

if TYPE_CHECKING:
    from mcpmint.limits import Limits


class Room:
    """Nothing is dropped before its time to make room: a new task is refused instead."""

    def __init__(self, limits: Limits) -> None:
        self._per_principal = limits.tasks_per_principal
        self._running, self._kept, self._bytes = map(Shares, (limits.tasks, limits.tasks_kept, limits.task_bytes))
        self._expiries: list[tuple[float, int, str | None, int]] = []
        self._tie_breakers = itertools.count()

    def take(self, principal: str | None) -> str | None:
        """Take a place for a new task, or say why there is none."""
        now = time.monotonic()
        while self._expiries and self._expiries[0][0] <= now:
            *_, holder, size = heapq.heappop(self._expiries)
            self._kept.give_back(holder)
            self._bytes.give_back(holder, size)
        if principal is not None and self._running.held[principal] >= self._per_principal:
            return f"You have {self._per_principal} tasks running already"
        if not self._running.has_room(principal):
            return "Too many tasks are running"
        if not (self._kept.has_room(principal) and self._bytes.has_room(principal)):
            return "Too many results of tasks are being kept"
        self._running.take(principal)
        self._kept.take(principal)
        return None

    def leave(self, principal: str | None, keep: float = 0, size: int = 0) -> None:
        """The task has ended, and its outcome of `size` bytes stays for `keep` seconds."""
        self._running.give_back(principal)
        self._bytes.take(principal, size)
        heapq.heappush(self._expiries, (time.monotonic() + keep, next(self._tie_breakers), principal, size))
