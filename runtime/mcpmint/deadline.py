"""A limit on the processor time of one validation, which runs on the event loop and so holds up every other call."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

CHECK_INTERVAL = 0.01
"""Seconds between two looks at the processor's clock, which is slow to read."""


class TooCostly(Exception):
    """A value was refused before it was found valid or invalid. It is no ValueError, which pydantic would catch."""


class _Deadline:
    __slots__ = ("end", "next_check", "seconds")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.next_check = time.monotonic() + min(seconds, CHECK_INTERVAL)
        self.end: float | None = None


# The seconds stand in for the deadline until the first tick, since most validations have none.
_current: ContextVar[_Deadline | float | None] = ContextVar("deadline", default=None)


def within(seconds: float, validate: Callable[[Any], T], value: Any) -> T:
    """Calls `validate(value)`, in which `tick` raises TooCostly after `seconds`. Nested calls share the outer limit."""
    if _current.get() is not None:
        return validate(value)
    token = _current.set(seconds)
    try:
        return validate(value)
    finally:
        _current.reset(token)


def tick(value: Any = None) -> Any:
    """Raises TooCostly if the time is up. It returns `value`, so that it can serve as a validator."""
    deadline = _current.get()
    if type(deadline) is _Deadline:
        if time.monotonic() >= deadline.next_check:
            _check(deadline)
    elif isinstance(deadline, int | float):
        _current.set(_Deadline(deadline))
    return value


def _check(deadline: _Deadline) -> None:
    """Only processor time counts, so that a busy machine does not turn valid input into an error."""
    used = time.thread_time()
    if deadline.end is None:
        deadline.end = used + deadline.seconds
    if used >= deadline.end:
        raise TooCostly(f"checking takes over {deadline.seconds:g} s (Limits.validation); send less at once")
    deadline.next_check = time.monotonic() + CHECK_INTERVAL
