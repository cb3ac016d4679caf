"""How many of a peer's requests run at once, and what happens to the rest."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from mcpmint.errors import McpError
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from mcpmint.jsonrpc.incoming import Incoming
    from mcpmint.jsonrpc.notifications import NotificationQueue
    from mcpmint.limits import Limits


class Scheduler:
    """Runs one peer's handlers, and queues those over the limit.

    A full queue pauses reading. But answers and cancellations arrive on the same connection, and handlers may be
    waiting for them. So reading resumes when an answer is awaited or no handler ends for `Limits.stall`, and requests
    that overflow the queue are then refused. If every handler is still waiting for an answer at that point, the queued
    requests are refused too, since the other side's answers may depend on them.
    """

    __slots__ = (
        "_ended",
        "_first",
        "_limits",
        "_notifications",
        "_paused",
        "_places",
        "_queue",
        "_shedding",
        "_timer",
        "active",
        "loop",
    )

    def __init__(self, limits: Limits, notifications: NotificationQueue | None = None) -> None:
        self.active: set[Incoming] = set()
        self.loop = asyncio.get_running_loop()  # Asking for it costs a system call in Python 3.11.
        self._limits = limits
        self._notifications = notifications
        self._places = limits.in_flight
        self._first: Incoming | None = None
        self._queue: deque[Incoming] | None = None
        self._paused: Incoming | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ended = False
        self._shedding = False

    def admit(self, incoming: Incoming) -> None:
        if incoming.id is None and self._first is None and self._notifications is not None:
            return self._notifications.put(incoming)  # It takes no slot, or it could deadlock with a later message.
        if len(self.active) < self._places:
            self.active.add(incoming)
            incoming.start()
            return
        if self._queue is None:
            self._queue = deque()
        if len(self._queue) >= self._limits.queued and self._paused is None:
            if self._shedding or incoming.peer.pending or not incoming.peer.pause_input(incoming.channel):
                return _reject_overflow(incoming)
            self._paused = incoming
        self._queue.append(incoming)
        if self._timer is None:
            self._watch()

    def run_alone(self, incoming: Incoming) -> None:
        """Start nothing else until this job has ended: what is piped in behind it depends on it."""
        if incoming in self.active:
            self._first, self._places = incoming, 0

    def release(self, incoming: Incoming) -> None:
        """Free the job's slot, because it has ended or will wait for long under a limit of its own."""
        self.active.discard(incoming)
        if incoming is self._first:
            self._first, self._places = None, self._limits.in_flight
        while self._queue and len(self.active) < self._places:
            self._ended, self._shedding = True, False
            self.admit(self._queue.popleft())
            if len(self._queue) <= self._limits.queued // 2:
                self.resume_reading()

    def resume_reading(self) -> None:
        if self._paused is not None:
            paused, self._paused = self._paused, None
            paused.peer.resume_input(paused.channel)

    def clear(self) -> None:
        queue, self._queue = self._queue, None
        for incoming in queue or ():
            incoming.cancel()
        if self._timer is not None:
            self._timer.cancel()
        self.resume_reading()

    def _watch(self) -> None:
        self._ended = False
        self._timer = self.loop.call_later(self._limits.stall, self._check)

    def _check(self) -> None:
        self._timer = None
        if not self._queue:
            return
        # A reader that is merely slow is no stall: the handlers go on when it does.
        if not self._ended and not self._queue[0].channel.congested:
            self._shedding = True
            self.resume_reading()
            if len(self._queue[0].peer.pending) >= len(self.active):
                while self._queue:
                    _reject_overflow(self._queue.popleft())
        self._watch()


def _reject_overflow(incoming: Incoming) -> None:
    incoming.fail(McpError(INTERNAL_ERROR, "Too many requests in flight; this one did not run"))
