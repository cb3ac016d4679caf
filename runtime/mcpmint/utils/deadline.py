"""A limit on the processor time of one validation, which runs on the event loop and so holds up every other call."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

CHECK_INTERVAL = 0.01
"""Seconds between two looks at the processor's clock, which is slow to read."""
_TOO_LONG = "checking takes too long (Limits.validation); send less at once"


class TooCostly(Exception):
    """A value was refused before it was found valid or invalid. It is no ValueError, which pydantic would catch."""


class _Deadline:
    __slots__ = ("end", "next_check", "seconds")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.next_check = time.monotonic() + min(seconds, CHECK_INTERVAL)
        self.end: float | None = None


class _TimeUsed:
    """The processor time that the validations of one message have used."""

    used = 0.0


class _Validation(threading.local):
    """The validation that this thread is in. It never awaits, so no other can begin meanwhile."""

    # The seconds stand in for the deadline until the first tick, since most validations have none.
    deadline: _Deadline | float | None = None


_current = _Validation()
_shared: ContextVar[_TimeUsed | None] = ContextVar("shared_deadline", default=None)


@contextmanager
def sharing_time() -> Iterator[None]:
    """Calls whose context is copied in here share one limit. Each member of a batch would otherwise have its own."""
    token = _shared.set(_TimeUsed())
    try:
        yield
    finally:
        _shared.reset(token)


def within(seconds: float, validate: Callable[[Any], T], value: Any) -> T:
    """Calls `validate(value)`, in which `tick` raises TooCostly after `seconds`. Nested calls share the outer limit."""
    if _current.deadline is not None:
        return validate(value)
    if (account := _shared.get()) is not None:
        if account.used >= seconds:
            raise TooCostly(_TOO_LONG)
        seconds, began = seconds - account.used, time.thread_time()
    _current.deadline = seconds
    try:
        return validate(value)
    finally:
        _current.deadline = None
        if account is not None:
            account.used += time.thread_time() - began


def tick(value: Any = None) -> Any:
    """Raises TooCostly if the time is up. It returns `value`, so that it can serve as a validator."""
    deadline = _current.deadline
    if type(deadline) is _Deadline:
        if time.monotonic() >= deadline.next_check:
            _check(deadline)
    elif isinstance(deadline, int | float):
        _current.deadline = _Deadline(deadline)
    return value


def _check(deadline: _Deadline) -> None:
    """Only processor time counts, so that a busy machine does not turn valid input into an error."""
    used = time.thread_time()
    if deadline.end is None:
        deadline.end = used + deadline.seconds
    if used >= deadline.end:
        raise TooCostly(_TOO_LONG)
    deadline.next_check = time.monotonic() + CHECK_INTERVAL
