"""Changes on their way to the listeners of other replicas.

They pass through a log in the store, and a message only says that it has grown. So a replica that was cut off for a
while catches up, and what is announced during an outage goes out after it. A change that the store did not
confirm is sent again, so a listener may hear it twice.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
from functools import partial
from typing import TYPE_CHECKING

from mcpmint.cluster.replica import RETRY_SECONDS
from mcpmint.jsonrpc.codec import encode, parse
from mcpmint.store.backend import StoreError

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.cluster.replica import Replica
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits
    from mcpmint.protocol.subscriptions import Topic

log = logging.getLogger("mcpmint")

CHANGES = "changes"
KEEP_SECONDS = 300
"""How long after the last change a replica that was cut off can still catch up."""


class ChangeBroadcaster:
    """Sends this replica's change notifications and receives those of the others, for one run of a server."""

    def __init__(self, replica: Replica, limits: Limits, deliver: Callable[[Topic, Json], None]) -> None:
        self._replica = replica
        self._limits = limits
        self._deliver = deliver
        self._unsent: dict[Topic, Json] = {}
        self._sender: asyncio.Task[None] | None = None
        self._serials = itertools.count()
        self._last: tuple[int, bytes] | None = None
        self._reading = asyncio.Lock()
        self._grown = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    def send(self, topic: Topic, params: Json) -> None:
        self._unsent[topic] = params
        if self._sender is None or self._sender.done():
            self._sender = self._replica.spawn(self._send_all())

    def follow(self) -> None:
        """From now on, hear what the others announce."""
        if self._reader is None:
            self._replica.on(CHANGES, lambda _: self._grown.set())
            self._replica.on_join.append(self._grown.set)
            self._grown.set()
            self._replica.start()
            self._reader = self._replica.spawn(self._read_on())

    async def join(self) -> None:
        """`follow`, and return once no announcement can be missed."""
        self.follow()
        await self._replica.join()
        if self._last is None:
            await self._catch_up()

    async def stop(self) -> None:
        if self._reader is not None:
            self._replica.on_join.remove(self._grown.set)
        if self._sender is not None:
            await asyncio.wait([self._sender], timeout=self._limits.store)

    async def _append(self, changes: list[Json]) -> tuple[int, bytes]:
        entry = encode({"replica": self._replica.id, "serial": next(self._serials), "changes": changes})
        return await self._replica.store.append(CHANGES, entry, KEEP_SECONDS, self._limits.output_bytes), entry

    async def _send_all(self) -> None:
        while self._unsent:
            batch, self._unsent = self._unsent, {}
            try:
                await self._append([{"topic": topic, "params": params} for topic, params in batch.items()])
                await self._replica.send(None, CHANGES, {})
            except StoreError:
                waiting = list((batch | self._unsent).items())
                self._unsent = dict(waiting[-self._limits.subscriptions :])
                await asyncio.sleep(RETRY_SECONDS)

    async def _read_on(self) -> None:
        while True:
            await self._grown.wait()
            self._grown.clear()
            try:
                await self._catch_up()
            except StoreError:
                self._grown.set()
                await asyncio.sleep(RETRY_SECONDS)

    async def _catch_up(self) -> None:
        async with self._reading:
            if self._last is None:
                self._last = await self._append([])  # marks where this replica came in
                return
            # A later version's entry must not hold up those behind it.
            read = partial(self._replica.store.read, CHANGES, skip_unreadable=True)
            entries = await read(self._last[0] - 1)
            # If the last entry seen is no longer there, the log was restarted or trimmed, so every entry is new.
            entries = entries[1:] if entries[:1] == [self._last] else await read()
            for self._last in entries:
                entry = parse(self._last[1])
                if entry["replica"] != self._replica.id:
                    for change in entry["changes"]:
                        self._pass_on(change)

    def _pass_on(self, change: Json) -> None:
        try:
            self._deliver(tuple(change["topic"]), change["params"])
        except Exception:
            log.exception("A change from another replica could not be delivered")
