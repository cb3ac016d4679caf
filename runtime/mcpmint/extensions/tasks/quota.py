"""The bounds on what tasks make one replica hold."""

from __future__ import annotations

import heapq
import itertools
import time
from typing import TYPE_CHECKING

from mcpmint.utils.budget import BUDGET
from mcpmint.utils.fair_share import FairShareLimiter, to_evict

if TYPE_CHECKING:
    from mcpmint.extensions.tasks.running import RunningTask
    from mcpmint.jsonrpc.incoming import Incoming
    from mcpmint.limits import Limits
    from mcpmint.utils.principal import Caller


class TaskQuota:
    """Enforces the limits on tasks.

    Stored outcomes are never dropped to make room. A task that waits for an answer may be, since its client may have
    left.
    """

    def __init__(self, limits: Limits, *, stored_here: bool) -> None:
        self._stored_here = stored_here
        self._per_principal = limits.tasks_per_principal
        self._running, self._kept, self._bytes = map(
            FairShareLimiter, (limits.tasks, limits.tasks_kept, limits.task_bytes)
        )
        self._expiries: list[tuple[float, int, Caller, int]] = []
        self._by_caller: dict[Caller, dict[str, RunningTask]] = {}
        self._tie_breakers = itertools.count()

    def take(self, request: Incoming) -> str | None:
        """Take a place for a new task, or say why there is none."""
        now, caller = time.monotonic(), request.caller
        while self._expiries and self._expiries[0][0] <= now:
            *_, holder, size = heapq.heappop(self._expiries)
            self._kept.give_back(holder)
            self._bytes.give_back(holder, size)
        if isinstance(caller, str) and self._running.held.get(caller, 0) >= self._per_principal:
            return f"You have {self._per_principal} tasks running already"
        if not (self._kept.has_room(caller) and self._bytes.has_room(caller)):
            return "Too many results of tasks are being kept"
        # A refusal now is better than a lost result later, so there must be room for a large one.
        if not (BUDGET.within_share(caller, BUDGET.limit // 8) and request.allocation.keep()):
            return "The memory budget (set_memory_budget) has no room for a task's result"
        if not self._running.has_room(caller):
            if (oldest := to_evict(self._by_caller, caller, lambda task: task.waits_for_answer)) is None:
                return "Too many tasks are running"
            oldest.stop("The task was ended to make room for another, while it waited for an answer (Limits.tasks)")
        self._running.take(caller)
        self._kept.take(caller)
        return None

    def started(self, caller: Caller, task: RunningTask) -> None:
        self._by_caller.setdefault(caller, {})[task.id] = task

    def leave(self, caller: Caller, task: RunningTask | None = None, keep: float = 0) -> None:
        """The task has ended, or never began. Its outcome stays for `keep` seconds."""
        size = 0
        if task is not None:
            size = task.outcome_bytes
            task.allocation.release_after(keep if self._stored_here else 0)
            del self._by_caller[caller][task.id]
            if not self._by_caller[caller]:
                del self._by_caller[caller]
        self._running.give_back(caller)
        self._bytes.take(caller, size)
        heapq.heappush(self._expiries, (time.monotonic() + keep, next(self._tie_breakers), caller, size))
