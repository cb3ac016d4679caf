"""Runs sync functions in worker threads, and gives those that still run a bounded time at exit."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import functools
import inspect
import io
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from types import CoroutineType
from typing import Any, TypeVar

from mcpmint.functions.current import current_call
from mcpmint.functions.pool import Job, ThreadPool
from mcpmint.utils.principal import Caller

T = TypeVar("T")

DEFAULT_MAX_THREADS = 256
POLL_SECONDS = 0.01
UNWIND_SECONDS = 0.5
"""How long the interpreter's exit waits for interrupted functions to run their `finally` blocks."""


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


class SyncCalls:
    """The sync functions that run for one server. A thread cannot be cancelled, so they may outlive their calls."""

    def __init__(self) -> None:
        self.running: set[_Call] = set()

    def limit(self, deadline: float) -> None:
        """Do not wait for those that run now past this `time.monotonic()`."""
        for call in self.running.copy():
            call.deadline = min(call.deadline, deadline)

    async def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(time.monotonic() < min(call.deadline, deadline) for call in self.running.copy()):
            await asyncio.sleep(POLL_SECONDS)


_OUTSIDE_CALLS = SyncCalls(), None
_running: set[int] = set()
"""The ids of the threads that are in a function."""


def _thread_owner() -> tuple[SyncCalls, Caller]:
    """The server whose call needs a thread now, and the caller against whose share it counts."""
    # A `Context` says so. This layer does not know that class, and `FunctionTool.call` takes any value as `ctx`.
    return getattr(current_call.get(), "_thread_owner", _OUTSIDE_CALLS)


class _Call(Job):
    __slots__ = ("_context", "_error", "_function", "_mailbox", "_owner", "_value", "deadline", "future")

    def __init__(self, function: Callable[[], Any]) -> None:
        loop, mailbox = asyncio.get_running_loop(), _state.mailbox
        if mailbox is None or mailbox.loop is not loop:
            mailbox = _state.mailbox = _Mailbox(loop)
        self._owner, self.caller = _thread_owner()
        self.future: asyncio.Future[Any] = loop.create_future()
        self.deadline = math.inf
        self._function = function
        self._mailbox = mailbox
        self._context = contextvars.copy_context()
        self._value: Any = None
        self._error: BaseException | None = None

    def run(self) -> None:
        # Listed before the check, so that a call is either seen to run or does not run.
        self._owner.running.add(self)
        _running.add(threading.get_ident())
        _state.call = self.future
        try:
            if not self.future.cancelled() and not self._mailbox.loop.is_closed():
                self._value = self._context.run(self._function)
        except (StopIteration, SystemExit) as stop:
            # A future cannot carry the first, and the second would stop the whole loop.
            self._error = RuntimeError(f"The function raised {type(stop).__name__}")
            self._error.__cause__ = stop
        except BaseException as error:
            self._error = error
        _state.call = None
        _running.discard(threading.get_ident())
        self._owner.running.discard(self)

    def report(self) -> None:
        error, self._error = self._error, None  # Its traceback refers to this call.
        self._mailbox.post(self.future, self._value, error)

    async def ended(self) -> None:
        """Wait for a function whose call was cancelled, for as long as its server does."""
        while self in self._owner.running and time.monotonic() < self.deadline:
            await asyncio.sleep(POLL_SECONDS)


class ReservedThread(Job):
    """One worker thread for a series of functions, which run in the order in which they were given."""

    def __init__(self) -> None:
        self.caller = _thread_owner()[1]
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._started = False
        self._submitted = False

    async def call(self, function: Callable[[], Any], *, keep: bool) -> Any:
        """Run a function, and unless `keep` is set, free the thread after it.

        A cancellation waits for the function to end, so that nothing it uses is closed under it. A second one does not.
        """
        self._calls.put(call := _Call(function))
        if not keep:
            self._calls.put(None)
        if not self._submitted:
            self._submitted = True
            _handlers.submit(self)
        try:
            value = await call.future
        except asyncio.CancelledError:
            await call.ended()
            raise
        return await value if type(value) is CoroutineType else value

    async def clean_up(self, function: Callable[[], Any]) -> None:
        """Run a function that no cancellation stops. If the thread has run nothing, there is nothing to clean up."""
        if self._started:
            self._calls.put(call := _Call(function))
            await asyncio.shield(call.future)

    def release(self) -> None:
        self._calls.put(None)
        if not self._started:
            _handlers.withdraw(self)

    def run(self) -> None:
        self._started = True
        while (call := self._calls.get()) is not None:
            call.run()
            call.report()

    def report(self) -> None:
        """Each function has reported its own outcome."""


class CurrentThread:
    """Takes the place of a `ReservedThread` for code that is in a worker already. Its methods never suspend."""

    async def call(self, function: Callable[[], Any], *, keep: bool) -> Any:
        value = function()
        if _state.call is not None and _state.call.cancelled() and type(value) is not CoroutineType:
            raise asyncio.CancelledError
        return from_thread(value) if type(value) is CoroutineType else value

    async def clean_up(self, function: Callable[[], Any]) -> None:
        function()

    def release(self) -> None:
        return


_handlers = ThreadPool(DEFAULT_MAX_THREADS)
_token_checks = ThreadPool(DEFAULT_MAX_THREADS)
if hasattr(os, "register_at_fork"):
    for _forget in (_handlers.reset, _token_checks.reset, _running.clear):
        os.register_at_fork(after_in_child=_forget)  # A child has none of its parent's threads.


@atexit.register
def _interrupt_workers() -> None:
    """Raise SystemExit in the functions that still run, so that they close their files and let go of their locks.

    The interpreter would freeze them wherever they are, and it aborts if one then holds the lock of a standard stream's
    buffer. Some stay blocked or catch the exception, so for those the streams lose their buffers.
    """
    if not _running:
        return
    import ctypes

    for thread in _running.copy():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
    deadline = time.monotonic() + UNWIND_SECONDS
    while _running and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    for name in ("stdout", "stderr") if _running else ():
        with suppress(AttributeError, OSError, ValueError):  # The stream may be None, closed, or no file.
            buffered = getattr(sys, name)
            file = io.FileIO(os.dup(buffered.fileno()), "w", closefd=False)
            unbuffered = io.TextIOWrapper(file, buffered.encoding, buffered.errors, write_through=True)
            setattr(sys, name, unbuffered)
            setattr(sys, f"__{name}__", unbuffered)
            buffered.flush()


def set_max_threads(limit: int) -> None:
    """Set how many sync functions may run at once in this process; further calls wait their turn.

    Args:
        limit: The number of worker threads. It is 256 until this is called.

    Raises:
        ValueError: The limit is less than 1.
    """
    if limit < 1:
        raise ValueError("The limit must be at least 1")
    _handlers.resize(limit)


def as_async(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`fn` itself if it is async; else a function that runs it in a worker thread, with the caller's contextvars."""
    return _in_pool(fn, _handlers)


def as_token_check(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`as_async` with threads of its own: every request needs its token checked, so that must not wait for tools."""
    return _in_pool(fn, _token_checks)


def is_async(fn: Callable[..., Any]) -> bool:
    target = fn.func if isinstance(fn, functools.partial) else fn
    return inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)


def _in_pool(fn: Callable[..., Any], pool: ThreadPool) -> Callable[..., Awaitable[Any]]:
    if is_async(fn):
        return fn

    async def in_thread(*args: Any, **kwargs: Any) -> Any:
        call = _Call(functools.partial(fn, *args, **kwargs))
        pool.submit(call)
        try:
            value = await call.future
        except asyncio.CancelledError:
            pool.withdraw(call)
            raise
        # A lambda or a plain decorator around an async function looks sync, and gives a coroutine.
        return await value if type(value) is CoroutineType else value

    return in_thread


def in_worker() -> bool:
    """Whether this thread is running a sync handler."""
    return _state.call is not None


def from_thread(awaitable: Awaitable[T]) -> T:
    """From a sync handler, run an awaitable on the call's event loop, and return its result.

    Args:
        awaitable: What to run, such as `ctx.elicit("Go on?")`.

    Raises:
        RuntimeError: This is not the thread of a sync handler.
        asyncio.CancelledError: The call has been cancelled.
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
