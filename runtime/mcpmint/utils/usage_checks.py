"""Checks for mistakes in a user's code that would otherwise pass unseen, or fail far from their cause."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Collection, Coroutine, Generator, Mapping
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


def check_type(name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")


def check_method_given(method: object) -> None:
    if callable(method):
        raise TypeError('A handler needs its method, as in .on("tools/list")')


def check_no_running_loop(advice: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError(f"An event loop is already running here; {advice}")


class _UnawaitedQuestion(Coroutine[Any, Any, Any]):
    def __init__(self, asking: Coroutine[Any, Any, Any]) -> None:
        self._asking = asking

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("The user has not been asked: await the question, or in a sync function use from_thread()")

    def __await__(self) -> Generator[Any, None, Any]:
        return self._asking.__await__()

    def send(self, value: Any) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()


def must_be_awaited(ask: F) -> F:
    """Make a question raise if it is tested without `await`. `if ctx.elicit(...)` would otherwise read as consent."""
    return cast("F", functools.wraps(ask)(lambda *args, **kwargs: _UnawaitedQuestion(ask(*args, **kwargs))))


def check_options(function: str, given: Mapping[str, Any], allowed: Collection[str], advice: str = "") -> None:
    """Refuse an unknown keyword in the name of the function that the user called, as Python itself would."""
    if unknown := [name for name in given if name not in allowed]:
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}{advice}")
