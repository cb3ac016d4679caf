"""A pool of worker threads that are started on demand and shared fairly between callers."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from queue import Empty, SimpleQueue

from mcpmint.utils.principal import Caller, within_share

IDLE_SECONDS = 60.0


class Job(ABC):
    __slots__ = ("caller",)

    caller: Caller
    """Whose share of the pool it counts against. With None, only the pool's limit holds."""

    @abstractmethod
    def run(self) -> None:
        """Do the work, in a worker thread. It must not raise."""

    @abstractmethod
    def report(self) -> None:
        """Hand over the outcome, once the thread counts as free again."""


class ThreadPool:
    """A job counts against its caller until its function returns, even if no one waits for it any more."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        self._queue: SimpleQueue[Job | None] = SimpleQueue()  # None retires the thread that takes it.
        self._lock = threading.Lock()
        self._threads = 0
        self._admitted = 0
        self._held: dict[Caller, int] = {}
        self._waiting: OrderedDict[Caller, OrderedDict[Job, None]] = OrderedDict()
        """Jobs without a thread, by caller. The callers take turns."""

    def submit(self, job: Job) -> None:
        with self._lock:
            if job.caller not in self._waiting and self._has_room(job.caller):
                self._admit(job)
            else:
                self._waiting.setdefault(job.caller, OrderedDict())[job] = None

    def withdraw(self, job: Job) -> None:
        """Forget a job that still waits, so that its arguments are freed."""
        with self._lock:
            self._stop_waiting(job)

    def resize(self, limit: int) -> None:
        with self._lock:
            self._limit = limit
            while self._threads > limit:
                self._threads -= 1
                self._queue.put(None)
            self._admit_waiting()

    def _has_room(self, caller: Caller) -> bool:
        free = self._limit - self._admitted
        return free > 0 if caller is None else within_share(caller, self._held.get(caller, 0), free)

    def _admit(self, job: Job) -> None:
        if self._threads <= self._admitted:
            threading.Thread(target=self._work, name="mcpmint-worker", daemon=True).start()
            self._threads += 1
        self._admitted += 1
        self._held[job.caller] = self._held.get(job.caller, 0) + 1
        self._queue.put(job)

    def _admit_waiting(self) -> None:
        while self._admitted < self._limit:
            turns = (jobs for caller, jobs in self._waiting.items() if self._has_room(caller))
            if (jobs := next(turns, None)) is None:
                return
            self._admit(job := next(iter(jobs)))
            self._waiting.move_to_end(job.caller)
            self._stop_waiting(job)

    def _stop_waiting(self, job: Job) -> None:
        if (jobs := self._waiting.get(job.caller)) is not None:
            jobs.pop(job, None)
            if not jobs:
                del self._waiting[job.caller]

    def _release(self, job: Job) -> None:
        with self._lock:
            self._admitted -= 1
            if held := self._held.pop(job.caller) - 1:
                self._held[job.caller] = held
            if self._waiting:
                with contextlib.suppress(RuntimeError):  # If no thread can be started, the job waits for a busy one.
                    self._admit_waiting()

    def _work(self) -> None:
        while True:
            try:
                job = self._queue.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._threads > self._admitted:
                        self._threads -= 1
                        return
                continue
            if job is None:
                return
            job.run()
            self._release(job)
            job.report()
            del job  # An idle thread must not keep arguments alive.
