"""Worker threads for sync functions: started on demand, shared by all event loops, and never holding up exit."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import CoroutineType
from typing import Any, TypeVar

T = TypeVar("T")

DEFAULT_MAX_THREADS = 256
IDLE_SECONDS = 60.0


class _Mailbox:
    """Results on their way to one loop, which is woken once for all that gather before it runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._results: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._woken = False

    def post(self, future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
        self._results.append((future, value, error))
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The loop has closed, so no one is waiting.
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        # Cleared first: a result posted from here on either is seen below or wakes the loop again.
        self._woken = False
        while self._results:
            future, value, error = self._results.popleft()
            if future.cancelled():
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)


class _ThreadState(threading.local):
    mailbox: _Mailbox | None = None  # In a loop's thread.
    call: asyncio.Future[Any] | None = None  # In a worker, while it runs a function.


_state = _ThreadState()
_Job = tuple[asyncio.Future[Any], _Mailbox, contextvars.Context, Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class _Pool:
    """Keeps a thread for each unfinished job, up to the limit."""

    def __init__(self) -> None:
        self._limit = DEFAULT_MAX_THREADS
        self.reset()

    def reset(self) -> None:
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()  # None retires the thread that takes it.
        self._lock = threading.Lock()
        self._threads = 0
        self._jobs = 0

    def submit(self, job: _Job) -> None:
        with self._lock:
            if self._threads <= self._jobs and self._threads < self._limit:
                self._start_thread()
            self._jobs += 1
        self._queue.put(job)

    def resize(self, limit: int) -> None:
        with self._lock:
            self._limit = limit
            while self._threads > limit:
                self._threads -= 1
                self._queue.put(None)
            while self._threads < min(self._jobs, limit):
                self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name="mcpmint-worker", daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        while True:
            try:
                job = self._queue.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._threads > self._jobs:
                        self._threads -= 1
                        return
                continue
            if job is None:
                return
            self._run(*job)
            del job  # An idle thread must not keep arguments alive.

    def _run(
        self,
        future: asyncio.Future[Any],
        mailbox: _Mailbox,
        context: contextvars.Context,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        value = None
        error: BaseException | None = None
        if not future.cancelled():
            _state.call = future
            try:
                value = context.run(fn, *args, **kwargs)
            except (StopIteration, SystemExit) as stop:
                # A future cannot carry the first, and the second would stop the whole loop.
                error = RuntimeError(f"The function raised {type(stop).__name__}")
                error.__cause__ = stop
            except BaseException as raised:
                error = raised
            _state.call = None
        with self._lock:
            self._jobs -= 1
        mailbox.post(future, value, error)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # A child has none of its parent's threads.


def set_max_threads(limit: int) -> None:
    """Set how many sync functions may run at once in this process; further calls wait their turn."""
    if limit < 1:
        raise ValueError("The limit must be at least 1")
    _pool.resize(limit)


def as_async(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`fn` itself if it is async; else a function that runs it in a worker thread, with the caller's contextvars."""
    target = fn.func if isinstance(fn, functools.partial) else fn
    if inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__):
        return fn

    async def in_thread(*args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()
        mailbox = _state.mailbox
        if mailbox is None or mailbox.loop is not loop:
            mailbox = _state.mailbox = _Mailbox(loop)
        future = loop.create_future()
        _pool.submit((future, mailbox, contextvars.copy_context(), fn, args, kwargs))
        value = await future
        # A lambda or a plain decorator around an async function looks sync, and gives a coroutine.
        return await value if type(value) is CoroutineType else value

    return in_thread


def in_worker() -> bool:
    """Whether this thread is running a sync handler."""
    return _state.call is not None


def from_thread(awaitable: Awaitable[T]) -> T:
    """In a sync handler: run `awaitable` on the call's event loop, and wait for its result.

    Raises `asyncio.CancelledError` once the call has been cancelled.
    """
    call = _state.call
    if call is None:
        _discard(awaitable)
        raise RuntimeError("from_thread() works only in the thread of a sync handler; in async code, use await")
    if call.cancelled():
        _discard(awaitable)
        raise asyncio.CancelledError
    try:
        return asyncio.run_coroutine_threadsafe(_during(call, awaitable), call.get_loop()).result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None


async def _during(call: asyncio.Future[Any], awaitable: Awaitable[T]) -> T:
    task = asyncio.ensure_future(awaitable)
    if call.cancelled():
        task.cancel()
    call.add_done_callback(task.cancel)
    try:
        return await task
    finally:
        call.remove_done_callback(task.cancel)


def _discard(awaitable: Awaitable[Any]) -> None:
    if isinstance(awaitable, Coroutine):
        awaitable.close()
