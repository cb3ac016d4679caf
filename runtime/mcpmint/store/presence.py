"""Being reachable, and knowing who else is: a subscription, and a lease that is renewed while the process lives."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import logging
import math
import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.store.backend import StoreError

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    from mcpmint.store.records import Store

log = logging.getLogger("mcpmint")

BEATS_PER_LEASE = 5
RETRY_SECONDS = 0.25


class Presence:
    """Nothing runs, and the store is not touched, before `start`, `join` or `try_store`."""

    def __init__(self, store: Store, lease: float, receive: Callable[[bytes], None]) -> None:
        self.store = store
        self.lease = lease
        self.beat = lease / BEATS_PER_LEASE
        self.on_join: list[Callable[[], None]] = []
        """Called on joining, and again after each outage: messages sent in between were missed."""
        self._on_message = receive
        self._tasks: set[asyncio.Task[None]] = set()
        self._attempt: asyncio.Event | None = None
        self._joined_at: float | None = None
        self._was_cut_off = False
        self._renewed_at = self._steady_since = -math.inf

    @cached_property
    def id(self) -> str:
        """New for each run of the server. Others can reach it after `join`."""
        return os.urandom(9).hex()

    def start(self) -> asyncio.Event:
        """Join in the background, and again after each outage. The event marks the end of the current attempt."""
        if self._attempt is None:
            self._attempt = asyncio.Event()
            self.spawn(self._stay_joined())
        return self._attempt

    async def join(self) -> str:
        """Become reachable and alive to the others, and return `id`. Free once joined; StoreError while it cannot."""
        if self._joined_at is None:
            await self.start().wait()
            if self._joined_at is None:
                raise StoreError
        return self.id

    async def try_store(self) -> None:
        """One read, so that the backend logs a wrong address or password before a client runs into it."""
        with contextlib.suppress(StoreError):
            await self.store.get(f"replica:{self.id}")

    async def settle(self) -> None:
        """After an outage, give the others the time to subscribe again: until then they would miss a message."""
        if self._was_cut_off:
            await self.join()
            await asyncio.sleep(max((self._joined_at or 0) + 2 * RETRY_SECONDS - time.monotonic(), 0))

    async def leave(self) -> None:
        joined = self._joined_at is not None
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        if self._attempt is not None:
            self._attempt.set()
        self._attempt, self._was_cut_off = None, False
        if joined and self.store.shared:
            with contextlib.suppress(StoreError):
                await self.store.put(f"replica:{self.id}", {"alive": False}, self.lease)
        vars(self).pop("id", None)
        await self.store.backend.close()

    async def alive(self, replica: str) -> bool:
        """False only when it is certain: that replica has left, or has been silent for a whole lease."""
        if replica == self.id or not self.store.shared:
            return replica == self.id
        await self.join()
        if (record := await self.store.get(f"replica:{replica}")) is not None:
            return bool(record["alive"])
        # After an outage or a pause every lease is missing, until its holder has had the time to renew it.
        now = time.monotonic()
        return self._joined_at is None or not now - self._renewed_at < self.lease / 2 < now - self._steady_since

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run in the background, outside any request's context, until `leave` at the latest."""
        task = asyncio.get_running_loop().create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def address(self, replica: str | None) -> str:
        return f"{self.store.prefix}to:{replica or 'all'}"

    async def _stay_joined(self) -> None:
        addresses = [self.address(self.id), self.address(None)]
        while True:
            attempt, subscribed = self.start(), asyncio.Event()
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.store.backend.listen(addresses, subscribed.set, self._on_message))
                    group.create_task(self._hold_lease(subscribed, attempt))
            except* StoreError:
                pass
            except* Exception:
                log.exception("The link to the other replicas failed")
            finally:
                self._joined_at, self._attempt = None, asyncio.Event()
                attempt.set()
            self._was_cut_off = True
            await asyncio.sleep(RETRY_SECONDS)

    async def _hold_lease(self, subscribed: asyncio.Event, attempt: asyncio.Event) -> None:
        await subscribed.wait()
        await self._renew()
        self._joined_at = self._steady_since = time.monotonic()
        attempt.set()
        for callback in self.on_join:
            callback()
        while self.store.shared:
            await asyncio.sleep(self.beat)
            await self._renew()

    async def _renew(self) -> None:
        if self.store.shared:
            await self.store.put(f"replica:{self.id}", {"alive": True}, self.lease)
            before, self._renewed_at = self._renewed_at, time.monotonic()
            if self._renewed_at - before > self.lease / 2:
                self._steady_since = self._renewed_at
