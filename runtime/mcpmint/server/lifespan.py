"""One run of a server's lifespan, shared by all who use the server at a time."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

log = logging.getLogger("mcpmint")


class _LifespanTask(asyncio.Task[None]):
    """The task that runs a lifespan, and finishes its clean-up even when `asyncio.run` cancels every task.

    `asyncio.run` cancels them while the loop is not running, unlike a timeout or a task group inside the lifespan. This
    task takes such a cancellation as the signal to exit normally, and `asyncio.run` waits for it.
    """

    leave: asyncio.Event
    entered: asyncio.Future[None]

    def cancel(self, msg: Any = None) -> bool:
        if self.get_loop().is_running() or not self.entered.done():
            return super().cancel(msg)
        self.leave.set()
        return False


class SharedLifespan:
    """A reference-counted lifespan. It runs in a task of its own, so any task may acquire or release it."""

    def __init__(self, enter: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        self._enter = enter
        self._users = 0
        self._task: asyncio.Task[None] | None = None

    async def acquire(self) -> None:
        if self._task is not None and self._task.get_loop().is_closed():
            self._users, self._task = 0, None  # the users that never released it ended with their loop
        while self._users == 0 and self._task is not None and not self._task.done():
            await asyncio.wait([self._task])  # the last run is still ending
        if self._users == 0:
            self._entered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._leave = asyncio.Event()
            self._task = task = _LifespanTask(self._run(self._entered, self._leave))
            task.entered, task.leave = self._entered, self._leave
        self._users += 1
        try:
            await asyncio.shield(self._entered)
        except BaseException:
            self._drop_user()
            raise

    async def release(self) -> None:
        if self._drop_user() and self._task is not None:
            await asyncio.shield(self._task)

    def _drop_user(self) -> bool:
        self._users -= 1
        if self._users == 0:
            self._leave.set()
            if self._task is not None and not self._entered.done():
                self._task.cancel()  # no one waits for it to start any more
        return self._users == 0

    async def _run(self, entered: asyncio.Future[None], leave: asyncio.Event) -> None:
        try:
            async with self._enter():
                entered.set_result(None)
                await leave.wait()
        except Exception as error:
            if not entered.done():
                return entered.set_exception(error)
            if not leave.is_set():
                log.error("The lifespan failed while the server was running", exc_info=error)
            raise
        finally:
            entered.cancel()
