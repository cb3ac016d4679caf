"""The client's side: following one task to its end."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from mcpmint.client.rounds import answer_all, check_questions
from mcpmint.client.subscriptions import Subscription
from mcpmint.errors import (
    CALL_FAILURES,
    HttpError,
    ProtocolError,
    RemoteError,
    RequestTimeout,
    TaskCancelled,
    TransportError,
    explain,
)
from mcpmint.extensions.tasks.dialects import ENDED, FILTER, META_PROGRESS, RENAMED, is_core
from mcpmint.extensions.tasks.questions import OpenQuestions
from mcpmint.jsonrpc.codec import meta_of
from mcpmint.utils.concurrency import backoff, run_callback, wait_for
from mcpmint_types import INTERNAL_ERROR, METHODS, ext_tasks, revision
from mcpmint_types.names import NOTIFICATIONS_PROGRESS, TASKS_GET, TASKS_RESULT, TASKS_UPDATE

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import TypeAlias

    from mcpmint.client.core import ClientCore
    from mcpmint.client.dispatch import ClientDispatcher
    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import GetTaskResult


TaskRequest: TypeAlias = "Callable[..., Awaitable[Json]]"
"""`request(method, params, **call_options)`"""

log = logging.getLogger("mcpmint")

DEFAULT_POLL, MIN_POLL = 1.0, 0.05
FIRST_RETRY, LAST_RETRY = 0.1, 2.0
PAYLOAD = ("result", "error", "inputRequests", "resultType")


def read_status(client: ClientCore, state: Json) -> GetTaskResult:
    """The answer to `tasks/get` as one model, whichever way tasks travel."""
    try:
        if not is_core(revision(client.agreement.revision)):
            ext_tasks.METHODS[TASKS_GET].read_result(state)
            names = {new: old for old, new in RENAMED.items()}
            state = {names.get(key, key): value for key, value in state.items() if key not in PAYLOAD}
        return METHODS[TASKS_GET].read_result(state)
    except ValidationError as error:
        raise ProtocolError(f"The result of {TASKS_GET} is invalid: {explain(error)}") from None


def in_rising_order(on_progress: Callable[[Any], object] | None) -> Callable[[Any], object] | None:
    """Progress may come both as a notification and with the task's state; the callback gets each step once, in turn."""
    if on_progress is None:
        return None
    last, turn = -math.inf, asyncio.Lock()

    async def report(params: Any) -> None:
        nonlocal last
        async with turn:
            if params.progress > last:
                last = params.progress
                await run_callback(on_progress, params)

    return report


class TaskFollower:
    """Polls as often as the server suggests, and sooner when it hears of a change."""

    def __init__(
        self,
        client: ClientDispatcher,
        task_id: str,
        request: TaskRequest,
        on_progress: Callable[[Any], object] | None,
        on_status: Callable[[GetTaskResult], object] | None = None,
    ) -> None:
        self._client, self._id, self._request = client, task_id, request
        self._on_progress, self._on_status = on_progress, on_status
        self._changed = asyncio.Event()
        self._last: tuple[Any, ...] = ()

    async def run(self, timeout: float | None, max_timeout: float | None, spent: float = 0.0) -> Json:
        """Wait for the tool's result.

        `timeout` bounds the time without a change, except while the task awaits input.
        """
        session = await self._client.connected()
        closing = asyncio.create_task(self._client.closing.wait())
        closing.add_done_callback(lambda _: self._changed.set())
        self._timeout, self._silence = timeout, asyncio.timeout(timeout)
        total = asyncio.timeout(max_timeout and max_timeout - spent)
        try:
            async with total, self._silence:
                return await (self._follow_core() if is_core(session.revision) else self._follow_extension())
        except TimeoutError:
            if total.expired():
                raise RequestTimeout(f"The task did not end within {max_timeout:g} s") from None
            if self._silence.expired():
                raise RequestTimeout(f"The task showed no change within {timeout:g} s") from None
            raise
        finally:
            closing.cancel()

    async def _follow_extension(self) -> Json:
        listening: asyncio.Task[None] | None = None
        try:
            with contextlib.closing(OpenQuestions(self._answer, self._changed.set)) as questions:
                while True:
                    state, status = await self._poll()
                    if status.status in ENDED:
                        break
                    asked = state["inputRequests"] if status.status == "input_required" else {}
                    check_questions(asked, self._client.settings.limits)
                    questions.update(asked)
                    listening = listening or asyncio.create_task(self._listen())
                    await self._pause(status)
        finally:
            if listening is not None:
                listening.cancel()
        if status.status == "failed":
            raise RemoteError(state["error"]["code"], state["error"]["message"], state["error"].get("data"))
        if status.status == "cancelled":
            raise TaskCancelled(status.status_message or "The task was cancelled")
        result: Json = state["result"]
        return result

    async def _answer(self, key: str, question: Json) -> None:
        answers = await answer_all(await self._client.connected(), {key: question})
        await self._request_with_retries(TASKS_UPDATE, {"inputResponses": answers})

    async def _listen(self) -> None:
        try:
            async with Subscription(self._client.subscriptions, {FILTER: [self._id]}) as changes:
                if changes.accepted.get(FILTER):
                    async for _ in changes:
                        self._changed.set()
        except CALL_FAILURES as error:
            log.debug("Cannot listen for a task's changes, so it is only polled: %s", error)

    async def _follow_core(self) -> Json:
        """The request for the result stays open until the task ends, and the server's questions come with it."""
        fetching = self._fetch()
        try:
            while True:
                failure = fetching.exception() if fetching.done() else None
                if fetching.done() and failure is None and not (self._on_status or self._on_progress):
                    return fetching.result()
                _, status = await self._poll()
                if status.status == "cancelled":
                    raise TaskCancelled(status.status_message or "The task was cancelled")
                if status.status in ENDED:
                    # An earlier failure may have been the connection's or the store's, and not the task's.
                    return await (self._fetch() if failure else fetching)
                if failure is not None and not _is_transient(failure):
                    raise failure
                await self._pause(status)
                if failure is not None:
                    fetching = self._fetch()
        finally:
            fetching.cancel()

    def _fetch(self) -> asyncio.Future[Json]:
        fetching = asyncio.ensure_future(self._request(TASKS_RESULT, {"taskId": self._id}, timeout=None))
        fetching.add_done_callback(self._fetched)
        return fetching

    def _fetched(self, fetching: asyncio.Future[Json]) -> None:
        if not fetching.cancelled():
            fetching.exception()  # or asyncio logs a failure that a later fetch made moot
            self._changed.set()

    async def _poll(self) -> tuple[Json, GetTaskResult]:
        self._changed.clear()
        state = await self._request_with_retries(TASKS_GET, {})
        status, progress = read_status(self._client, state), meta_of(state).get(META_PROGRESS)
        shown = status.status, status.status_message
        if (now := (*shown, status.last_updated_at)) != self._last and not self._silence.expired():
            waits = self._timeout is None or status.status == "input_required"
            self._silence.reschedule(None if waits else asyncio.get_running_loop().time() + (self._timeout or 0))
        before, self._last = self._last, now
        if self._on_progress is not None and type(progress) is dict:
            try:
                step = METHODS[NOTIFICATIONS_PROGRESS].read_params({**progress, "progressToken": self._id})
            except ValidationError as error:
                log.warning("Ignored a task's progress: %s", explain(error))
            else:
                await run_callback(self._on_progress, step)
        if self._on_status is not None and shown != before[:2]:
            await run_callback(self._on_status, status)
        return state, status

    async def _pause(self, status: GetTaskResult) -> None:
        suggested = DEFAULT_POLL if status.poll_interval is None else min(status.poll_interval, 10**9) / 1000
        await wait_for(self._changed, max(suggested, MIN_POLL))

    async def _request_with_retries(self, method: str, params: Json) -> Json:
        """A task outlasts a lost connection or a store that is down, so these are retried until the timeout."""
        client, clock, failures = self._client, asyncio.get_running_loop().time, 0
        last_try = clock() + (math.inf if client.settings.timeout is None else client.settings.timeout)
        while True:
            delay = backoff(failures, FIRST_RETRY, LAST_RETRY)
            try:
                return await self._request(method, {"taskId": self._id, **params})
            except (RemoteError, TransportError) as error:
                if not _is_transient(error) or client.closing.is_set() or clock() + delay > last_try:
                    raise
            await asyncio.sleep(delay)
            failures += 1


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, HttpError):
        return error.status >= 500 or error.status in (408, 429)
    return isinstance(error, TransportError) or (isinstance(error, RemoteError) and error.code == INTERNAL_ERROR)
