"""Helpers for asyncio: bounded waits, back-off, locks, callbacks and sets of tasks."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def at_most(seconds: float | None) -> AsyncIterator[None]:
    """Leave the block when the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event is set, once it is or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class LockPerLoop:
    """For an object that may outlive an event loop: an asyncio.Lock is tied to the first loop that waits on it."""

    def __init__(self) -> None:
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def here(self) -> asyncio.Lock:
        loop = asyncio.get_running_loop()
        if loop not in self._locks:
            still_open = {other: lock for other, lock in self._locks.items() if not other.is_closed()}
            self._locks = {**still_open, loop: asyncio.Lock()}
        return self._locks[loop]


async def run_callback(callback: Callable[..., object], *arguments: Any) -> Any:
    """Call a function that may or may not be async, on the loop: callbacks keep their order that way."""
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


def backoff(failures: int, first: float, longest: float) -> float:
    """Seconds to wait before the next try. The pause starts at `first` and doubles with each failure."""
    return min(first * (1 << min(failures, 16)), longest)


class TaskSet(set[asyncio.Task[Any]]):
    """Tasks that are still running. It holds a reference to each, which the event loop does not."""

    def spawn(self, work: Coroutine[Any, Any, Any], context: contextvars.Context | None = None) -> asyncio.Task[Any]:
        return self.track(asyncio.get_running_loop().create_task(work, context=context))

    def track(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    def cancel(self) -> list[asyncio.Task[Any]]:
        """Cancel them all, and return them so that the caller can wait for their clean-up."""
        for task in self:
            task.cancel()
        return list(self)
