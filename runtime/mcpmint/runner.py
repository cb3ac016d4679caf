"""Runs coroutines as if each had a task of its own, without paying for a task when one never waits.

Most handlers return at once, and a task costs more than such a call does. So one task takes the ready coroutines in
turn, each in its own context. The first that waits keeps that task, and the rest get theirs. A handler therefore always
sees a real `current_task()` that, from its first wait on, is no one else's.
"""

import asyncio
import types
from collections import deque
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any, TypeAlias

Work: TypeAlias = Coroutine[Any, Any, None]


class Runner:
    __slots__ = ("_driver", "_ready")

    def __init__(self) -> None:
        self._ready: deque[tuple[Work, Context]] = deque()
        self._driver: asyncio.Task[None] | None = None

    def start(self, work: Work, context: Context) -> None:
        """Coroutines begin in the order given. They must handle their own exceptions."""
        self._ready.append((work, context))
        if self._driver is None:
            self._driver = asyncio.get_running_loop().create_task(self._drive())

    async def _drive(self) -> None:
        task, ready = self._driver, self._ready
        assert task is not None
        try:
            while True:
                # A cancellation aimed at a finished coroutine must not land on the next.
                if not ready or task.cancelling():
                    return
                work, context = ready.popleft()
                try:
                    awaited = context.run(work.send, None)
                    break
                except StopIteration:
                    pass
        finally:
            self._driver = None
            while ready:
                other, its_context = ready.popleft()
                task.get_loop().create_task(other, context=its_context)
        await finish(work, awaited, context)


@types.coroutine
def finish(work: Work, awaited: Any, context: Context) -> Generator[Any, None, None]:
    """`await work`, for a coroutine that has begun, with each step in its own context."""
    while True:
        thrown = None
        try:
            yield awaited
        except BaseException as error:
            thrown = error
        try:
            awaited = context.run(work.send, None) if thrown is None else context.run(work.throw, thrown)
        except StopIteration:
            return
