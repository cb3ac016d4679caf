"""This process among a server's replicas: its identity, who else is alive, and messages to one of them or to all."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import logging
import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError
from mcpmint.inbound import public_error
from mcpmint.store.backend import ReplicaLost, StoreError
from mcpmint.store.records import stamp, unstamp
from mcpmint.wire import encode, parse

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    from mcpmint.limits import Limits
    from mcpmint.store.records import Store
    from mcpmint.wire import Json

log = logging.getLogger("mcpmint")

REPLY = "reply"
BEATS_PER_LEASE = 5
RECONNECT_SECONDS = 0.25


class Replica:
    """Messages arrive at most once, in the order sent, and the sender's own count too. Nothing runs until `join`."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._handlers: dict[str, Callable[[Json], Any]] = {REPLY: self._replied}
        self._tasks: set[asyncio.Task[None]] = set()
        self._outbox: list[tuple[str, bytes, asyncio.Future[bool | None] | None]] = []
        self._flushing = False
        self._asked: dict[int, asyncio.Future[Json]] = {}
        self._last_asked = 0
        self._attempt: asyncio.Event | None = None
        self._joined_at: float | None = None

    @cached_property
    def id(self) -> str:
        """New for each run of the server. Others can reach it after `join`."""
        return os.urandom(9).hex()

    def on(self, kind: str, handler: Callable[[Json], Any]) -> None:
        """Call `handler(body)` for each message of a kind. A plain function runs at once, an async one in a task."""
        self._handlers[kind] = handler

    async def join(self) -> str:
        """Become reachable and alive to the others, and return `id`. Free once joined; StoreError while it cannot."""
        if self._joined_at is None:
            if self._attempt is None:
                self._attempt = asyncio.Event()
                self._spawn(self._stay_joined())
            await self._attempt.wait()
            if self._joined_at is None:
                raise StoreError
        return self.id

    async def leave(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._attempt, self._flushing = None, False
        vars(self).pop("id", None)
        await self._store.backend.close()

    # Messages

    def post(self, to: str | None, kind: str, body: Json) -> None:
        """Send to one replica, or with None to all, without waiting. If the store is down, the message is lost."""
        self._queue(to, {"kind": kind, "body": body}, None)

    async def send(self, to: str | None, kind: str, body: Json) -> bool:
        """`post`, and wait until the store has it. False if that replica is not listening."""
        return await self._send(to, {"kind": kind, "body": body})

    async def ask(self, to: str, kind: str, body: Json) -> Any:
        """Send, and return what the handler there returns or raise its McpError. ReplicaLost if that replica stops."""
        sender = await self.join()
        number = self._last_asked = self._last_asked + 1
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            if not await self._send(to, {"kind": kind, "body": body, "sender": sender, "number": number}):
                raise ReplicaLost
            while not (await asyncio.wait([answer], timeout=self._beat))[0]:
                if not await self.alive(to):
                    raise ReplicaLost
        finally:
            del self._asked[number]
        reply = answer.result()
        if "error" in reply:
            raise McpError(**reply["error"])
        return reply["result"]

    # Liveness

    async def alive(self, replica: str) -> bool:
        """False only when it is certain: within `limits.lease` of that replica's death."""
        if replica == self.id or not self._store.shared:
            return replica == self.id
        await self.join()
        if await self._store.get(f"replica:{replica}") is not None:
            return True
        # After an outage every lease is missing, until its holder has had the time to renew it.
        return self._joined_at is None or time.monotonic() - self._joined_at < self._limits.lease

    async def gone(self, replica: str) -> None:
        """Return when that replica is no longer alive."""
        while await self.alive(replica):
            await asyncio.sleep(self._beat)

    @property
    def _beat(self) -> float:
        return self._limits.lease / BEATS_PER_LEASE

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _channel(self, to: str | None) -> str:
        return f"{self._store.prefix}to:{to or 'all'}"

    async def _stay_joined(self) -> None:
        while self._attempt is not None:
            subscribed = asyncio.Event()
            channels = [self._channel(self.id), self._channel(None)]
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._store.backend.listen(channels, subscribed.set, self._receive))
                    await subscribed.wait()
                    while True:
                        await self._store.put(f"replica:{self.id}", {}, self._limits.lease)
                        self._joined_at = self._joined_at or time.monotonic()
                        self._attempt.set()
                        await asyncio.sleep(self._beat)
            except* StoreError:
                pass
            finally:
                self._joined_at = None
                self._attempt.set()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _queue(self, to: str | None, message: Json, heard: asyncio.Future[bool | None] | None) -> None:
        self._outbox.append((self._channel(to), stamp(encode(message)), heard))
        if not self._flushing:
            self._flushing = True
            self._spawn(self._flush())

    async def _send(self, to: str | None, message: Json) -> bool:
        future: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        self._queue(to, message, future)
        if (heard := await future) is None:
            raise StoreError
        return heard

    async def _flush(self) -> None:
        while self._outbox:
            batch, self._outbox = self._outbox, []
            outcomes: list[Any] = [None] * len(batch)
            with contextlib.suppress(StoreError):
                outcomes = await self._store.backend.publish([(channel, data) for channel, data, _ in batch])
            for (_, _, heard), outcome in zip(batch, outcomes, strict=True):
                if heard is not None and not heard.done():
                    heard.set_result(outcome)
        self._flushing = False

    def _receive(self, data: bytes) -> None:
        try:
            message = parse(unstamp(data))
        except McpError:
            return log.warning("Ignored a message from another replica: this version cannot read its format")
        try:
            handler = self._handlers.get(message["kind"])
            outcome = None if handler is None else handler(message["body"])
        except Exception as error:
            outcome = error
        if inspect.isawaitable(outcome):
            self._spawn(self._answer_later(message, outcome))
        else:
            self._answer(message, outcome)

    async def _answer_later(self, message: Json, work: Any) -> None:
        try:
            outcome = await work
        except Exception as error:
            outcome = error
        self._answer(message, outcome)

    def _answer(self, message: Json, outcome: Any) -> None:
        failed = isinstance(outcome, Exception)
        reply = {"error": public_error(outcome, message["kind"]).to_wire()} if failed else {"result": outcome}
        if "sender" in message:
            self.post(message["sender"], REPLY, {"number": message["number"], **reply})

    def _replied(self, reply: Json) -> None:
        answer = self._asked.get(reply["number"])
        if answer is not None and not answer.done():
            answer.set_result(reply)
