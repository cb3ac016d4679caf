"""This process among a server's replicas, with messages to one of them or to all."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import itertools
import logging
import math
from typing import TYPE_CHECKING, Any, TypeAlias

from mcpmint.errors import McpError
from mcpmint.inbound import public_error
from mcpmint.store.backend import ReplicaLost, StoreError
from mcpmint.store.presence import RETRY_SECONDS, Presence
from mcpmint.store.records import stamp, unstamp
from mcpmint.wire import encode, parse

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.limits import Limits
    from mcpmint.store.records import Store
    from mcpmint.wire import Json

log = logging.getLogger("mcpmint")

REPLY, PROBE = "reply", "probe"

Letter: TypeAlias = tuple[str, bytes, "asyncio.Future[bool | None] | None"]
"""An address, a message, and where to say whether it was heard; None there means that it was not sent."""


class Replica(Presence):
    """Messages arrive at most once and in the order sent, and a replica can be its own receiver."""

    def __init__(self, store: Store, limits: Limits) -> None:
        super().__init__(store, limits.lease, self._receive)
        self._handlers: dict[str, Callable[[Json], Any]] = {REPLY: self._replied, PROBE: self._probed}
        self._outbox: list[Letter] = []
        self._flusher: asyncio.Task[None] | None = None
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Json]] = {}
        self._answering: set[tuple[str, int]] = set()

    def on(self, kind: str, handler: Callable[[Json], Any]) -> None:
        """Call `handler(body)` for each message of a kind. A plain function runs at once, an async one in a task."""
        self._handlers[kind] = handler

    def post(self, to: str | None, kind: str, body: Json) -> None:
        """Send to one replica, or with None to all, without waiting. If the store is down, the message is lost."""
        self._queue(to, {"kind": kind, "body": body}, None)

    async def send(self, to: str | None, kind: str, body: Json) -> bool:
        """`post`, and wait until the store has it. False if that replica is not listening."""
        return await self._send(to, {"kind": kind, "body": body})

    async def ask(self, to: str, kind: str, body: Json) -> Any:
        """Send, and return what the handler there returns or raise its McpError, however long it takes.

        Raises ReplicaLost if that replica stops, and StoreError if the message or its answer is lost.
        """
        asker = {"replica": await self.join(), "number": (number := next(self._numbers))}
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            await self._deliver(to, {"kind": kind, "body": body, "asker": asker}, answer)
            while not (await asyncio.wait([answer], timeout=self.beat))[0]:
                if not await self.alive(to) and not answer.done():
                    raise ReplicaLost
                await self._deliver(to, {"kind": PROBE, "body": asker}, answer)
        finally:
            del self._asked[number]
        reply = answer.result()
        if "result" not in reply:
            raise McpError(**reply["error"]) if "error" in reply else StoreError()
        return reply["result"]

    async def leave(self) -> None:
        if self._asked:
            _, unanswered = await asyncio.wait(self._asked.values(), timeout=self.beat)
            for answer in unanswered:
                if not answer.done():
                    answer.set_result({})
        if self._flusher is not None:
            await asyncio.wait([self._flusher])
        await super().leave()
        self._flusher = None  # the next run may be in another event loop
        unsent, self._outbox = self._outbox, []
        _report(unsent, [None] * len(unsent))

    async def _deliver(self, to: str, message: Json, answer: asyncio.Future[Json]) -> None:
        """What no one heard is safe to send again, and a replica that is reconnecting is back within a beat."""
        for _ in range(math.ceil(self.beat / RETRY_SECONDS) + 1):
            if answer.done() or await self._send(to, message):
                return
            await asyncio.wait([answer], timeout=RETRY_SECONDS)
        if not answer.done():
            raise ReplicaLost

    async def _send(self, to: str | None, message: Json) -> bool:
        future: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        self._queue(to, message, future)
        if (heard := await future) is None:
            raise StoreError
        return heard

    def _queue(self, to: str | None, message: Json, heard: asyncio.Future[bool | None] | None) -> None:
        self._outbox.append((self.address(to), stamp(encode(message)), heard))
        if self._flusher is None or self._flusher.done():
            self._flusher = self.spawn(self._flush())

    async def _flush(self) -> None:
        while self._outbox:
            batch, self._outbox = self._outbox, []
            outcomes: list[Any] = [None] * len(batch)
            try:
                with contextlib.suppress(StoreError):
                    await self.settle()
                    outcomes = await self.store.backend.publish([(address, data) for address, data, _ in batch])
            finally:
                _report(batch, outcomes)

    def _receive(self, data: bytes) -> None:
        try:
            message = parse(unstamp(data))
        except McpError:
            return log.warning("Ignored a message from another replica: this version cannot read its format")
        if asker := message.get("asker"):
            self._answering.add((asker["replica"], asker["number"]))
        try:
            handler = self._handlers.get(message["kind"])
            outcome = None if handler is None else handler(message["body"])
            if inspect.isawaitable(outcome):
                self.spawn(self._answer_later(message, outcome))
            else:
                self._answer(message, {"result": outcome})
        except Exception as error:
            self._refuse(message, error)

    async def _answer_later(self, message: Json, work: Awaitable[Any]) -> None:
        try:
            self._answer(message, {"result": await work})
        except (Exception, asyncio.CancelledError) as error:
            self._refuse(message, error if isinstance(error, Exception) else ReplicaLost())

    def _refuse(self, message: Json, error: Exception) -> None:
        self._answer(message, {"error": public_error(error, message["kind"]).to_wire()})

    def _answer(self, message: Json, reply: Json) -> None:
        if asker := message.get("asker"):
            self._answering.discard((asker["replica"], asker["number"]))
            self.post(asker["replica"], REPLY, {"number": asker["number"], **reply})

    def _probed(self, asker: Json) -> None:
        """An empty reply. It follows the real one, so it counts only if that, or the question, was lost."""
        if (asker["replica"], asker["number"]) not in self._answering:
            self.post(asker["replica"], REPLY, {"number": asker["number"]})

    def _replied(self, reply: Json) -> None:
        answer = self._asked.get(reply["number"])
        if answer is not None and not answer.done():
            answer.set_result(reply)


def _report(letters: list[Letter], outcomes: list[Any]) -> None:
    for (_, _, heard), outcome in zip(letters, outcomes, strict=True):
        if heard is not None and not heard.done():
            heard.set_result(outcome)
