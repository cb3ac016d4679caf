"""A request that waits for its answer, and its clock."""

from __future__ import annotations

import asyncio
import inspect
import math
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mcpmint.errors import RequestTimeout
from mcpmint.waiting import at_most
from mcpmint_types import METHODS

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterator

    from mcpmint.inbound import Incoming
    from mcpmint.peer import Peer
    from mcpmint.wire import Json, RequestId

IDLE_ROUND = 0.1
"""Seconds to pause after a round that asks nothing: the other side only wants to be called again."""


async def call_back(callback: Callable[..., object], *arguments: Any) -> Any:
    """Call a function that may or may not be async, on the loop: callbacks keep their order that way."""
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


async def gather_answers(asks: dict[str, Coroutine[Any, Any, Json]]) -> Json:
    """The answers of one round, by key. If one fails, the others are cancelled."""
    if not asks:
        await asyncio.sleep(IDLE_ROUND)
    tasks = {key: asyncio.create_task(ask) for key, ask in asks.items()}
    try:
        return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
    finally:
        for task in tasks.values():
            task.cancel()


class Pending:
    """`timeout` bounds the silence: progress starts it again, as does this side's answer to a question."""

    __slots__ = ("_last_call", "_peer", "_since", "_started", "_timeout", "_timer", "future", "method", "on_progress")

    def __init__(
        self,
        peer: Peer,
        method: str,
        timeout: float | None,
        max_timeout: float | None,
        on_progress: Callable[[Any], object] | None,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.future: asyncio.Future[Json] = loop.create_future()
        self.on_progress = on_progress
        self._peer = peer
        self.method = method
        self._timeout = math.inf if timeout is None else timeout
        self._started = loop.time()
        self._last_call = math.inf if max_timeout is None else self._started + max_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._count_from(self._started)

    @property
    def answered(self) -> bool:
        return self.future.done() and not self.future.cancelled() and self.future.exception() is None

    def restart_clock(self) -> None:
        self.stop_clock()
        self._count_from(self.future.get_loop().time())

    @contextmanager
    def held(self) -> Iterator[None]:
        """The clock stands still in here: this side is busy with something of its own, such as a login."""
        loop = self.future.get_loop()
        began = loop.time()
        self.stop_clock()
        try:
            yield
        finally:
            now = loop.time()
            self._last_call += now - began
            self.stop_clock()
            if not self.future.done():
                self._count_from(min(self._since + now - began, now))

    def _count_from(self, start: float) -> None:
        self._since = start
        due = min(start + self._timeout, self._last_call)
        if due < math.inf:
            self._timer = self.future.get_loop().call_at(due, self._expire, start, due == self._last_call)

    def stop_clock(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def fail(self, error: BaseException) -> None:
        if not self.future.done():
            self.future.set_exception(error)

    async def report_progress(self, incoming: Incoming) -> None:
        assert self.on_progress is not None
        await call_back(self.on_progress, METHODS[incoming.method].read_params(incoming.params))

    async def progress_handled(self, request_id: RequestId) -> None:
        """Wait for the callback to catch up, within the call's total time limit."""
        left = self._last_call - self.future.get_loop().time()
        async with at_most(None if left == math.inf else left):
            await self._peer.notifications.progress_handled(request_id)

    def _expire(self, start: float, final: bool) -> None:
        held_up = self._peer.notifications.held_up_until  # the other side is not silent while we do not read
        if not final and (owed := max(self._peer.owed_until(self._started), held_up)) > start:
            self._count_from(owed)
        else:
            limit = "its total time limit" if final else f"{self._timeout:g} s"
            self.fail(RequestTimeout(f"{self.method} got no answer within {limit}"))
