"""Waiting for a bounded time, where running out of it is no error, and waiting for one's turn."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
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
