"""The default backend: this process's memory. Servers that are given the same one act as replicas of each other."""

import asyncio
import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from itertools import islice
from typing import TypeAlias

from mcpmint.store.backend import Backend

ExpiryKey: TypeAlias = tuple[str, ...]
"""(key,) for a value or a log, and (key, member) for a member of a set."""

SWEEP_SECONDS = 1.0


class Log:
    __slots__ = ("entries", "last", "size")

    def __init__(self) -> None:
        self.entries: deque[bytes] = deque()
        self.last = 0
        self.size = 0


class MemoryBackend(Backend):
    """A backend in this process's memory. Servers that share one instance act as replicas of each other.

    Invariant: for each key of `_expiries`, the heap `_due` has an item that is no later than its expiry.
    """

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._logs: dict[str, Log] = {}
        self._sets: dict[str, set[str]] = {}
        self._expiries: dict[ExpiryKey, float] = {}
        self._due: list[tuple[float, ExpiryKey]] = []
        self._sweeping: asyncio.AbstractEventLoop | None = None
        self._listeners: dict[str, list[Callable[[bytes], None]]] = {}

    def __len__(self) -> int:
        """How many values, logs and members are held."""
        return len(self._expiries)

    async def get(self, key: str) -> bytes | None:
        self._sweep()
        return self._values.get(key)

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        self._values[key] = value
        self._expire((key,), ttl)

    async def swap(self, key: str, old: bytes, new: bytes, ttl: float | None) -> bool:
        if await self.get(key) != old:
            return False
        self._values[key] = new
        if ttl is not None:
            self._expire((key,), ttl)
        return True

    async def touch(self, key: str, ttl: float) -> bool:
        self._sweep()
        if found := (key,) in self._expiries:
            self._expire((key,), ttl)
        return found

    async def delete(self, key: str) -> bool:
        self._sweep()
        return self._drop((key,))

    async def append(self, key: str, entry: bytes, ttl: float, keep: int) -> int:
        self._sweep()
        log = self._logs[key] = self._logs.get(key) or Log()
        log.entries.append(entry)
        log.last += 1
        log.size += len(entry)
        while log.size > keep and len(log.entries) > 1:
            log.size -= len(log.entries.popleft())
        self._expire((key,), ttl)
        return log.last

    async def read(self, key: str, after: int) -> list[tuple[int, bytes]]:
        self._sweep()
        if (log := self._logs.get(key)) is None:
            return []
        count = min(max(log.last - after, 0), len(log.entries))
        newest = list(islice(reversed(log.entries), count))
        return list(enumerate(reversed(newest), log.last - count + 1))

    async def enlist(self, key: str, member: str, ttl: float) -> int:
        self._sets.setdefault(key, set()).add(member)
        self._expire((key, member), ttl)
        self._sweep()
        return len(self._sets.get(key, ()))

    async def members(self, key: str) -> list[str]:
        self._sweep()
        return list(self._sets.get(key, ()))

    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> list[bool]:
        for channel, message in messages:
            for receive in self._listeners.get(channel, ()):
                receive(message)
        return [channel in self._listeners for channel, _ in messages]

    async def listen(
        self, channels: Sequence[str], ready: Callable[[], None], receive: Callable[[bytes], None]
    ) -> None:
        inbox: asyncio.Queue[bytes] = asyncio.Queue()
        for channel in channels:
            self._listeners.setdefault(channel, []).append(inbox.put_nowait)
        try:
            ready()
            while True:
                receive(await inbox.get())
        finally:
            for channel in channels:
                self._listeners[channel].remove(inbox.put_nowait)
                if not self._listeners[channel]:
                    del self._listeners[channel]

    async def close(self) -> None:
        return

    def _expire(self, place: ExpiryKey, ttl: float) -> None:
        expiry = time.monotonic() + ttl
        if expiry < self._expiries.get(place, math.inf):
            heapq.heappush(self._due, (expiry, place))
        self._expiries[place] = expiry
        if len(self._due) > 2 * len(self._expiries) + 64:  # mostly items for what was deleted
            self._due = sorted((expiry, place) for place, expiry in self._expiries.items())
        if self._sweeping is not (loop := asyncio.get_running_loop()):
            self._sweeping = loop
            loop.call_later(SWEEP_SECONDS, self._sweep_idle, loop, context=Context())

    def _sweep_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        """Memory is given back even if no operation comes."""
        self._sweep()
        if self._expiries:
            loop.call_later(SWEEP_SECONDS, self._sweep_idle, loop)
        else:
            self._sweeping = None
            for table in (self._values, self._logs, self._sets, self._expiries, self._due):
                table.clear()  # an emptied dict keeps its size

    def _sweep(self) -> None:
        now, due = time.monotonic(), self._due
        while due and due[0][0] <= now:
            _, place = heapq.heappop(due)
            if (expiry := self._expiries.get(place, now)) > now:
                heapq.heappush(due, (expiry, place))
            else:
                self._drop(place)

    def _drop(self, place: ExpiryKey) -> bool:
        if self._expiries.pop(place, None) is None:
            return False
        key, *member = place
        if not member:
            self._values.pop(key, None)
            self._logs.pop(key, None)
        elif len(self._sets[key]) > 1:
            self._sets[key].remove(*member)
        else:
            del self._sets[key]
        return True
