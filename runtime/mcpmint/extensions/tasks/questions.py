"""Working through a task's open questions while its state is read again and again."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    from mcpmint.jsonrpc.codec import Json


class OpenQuestions:
    """Runs `answer(key, question)` once for each question, and cancels it if the question is withdrawn.

    When one fails, `wake` is called and the next `update` raises that failure.
    """

    def __init__(self, answer: Callable[[str, Json], Coroutine[Any, Any, None]], wake: Callable[[], None]) -> None:
        self._answer = answer
        self._wake = wake
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._failure: BaseException | None = None

    def update(self, still_open: Json) -> None:
        if self._failure is not None:
            raise self._failure
        for key in self._jobs.keys() - still_open.keys():
            self._jobs.pop(key).cancel()
        for key, question in still_open.items():
            if key not in self._jobs:
                self._jobs[key] = asyncio.create_task(self._answer(key, question))
                self._jobs[key].add_done_callback(self._done)

    def close(self) -> None:
        for job in self._jobs.values():
            job.cancel()

    def _done(self, job: asyncio.Task[None]) -> None:
        if not job.cancelled() and job.exception() is not None:
            self._failure = job.exception()
            self._wake()
