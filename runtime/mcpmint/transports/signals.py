"""Lets servers stop gracefully on a signal without taking it from the program that they run in.

All servers of a process share one hook for each signal. It tells them, passes the signal on to the handler that was
there before, and is removed when the last of them leaves, in whatever order they do.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FrameType

STOP_SIGNALS = tuple(signal.Signals[name] for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name))

owns_process = ContextVar("mcpmint owns the process", default=False)
"""Set by `run()`. There a signal has done its job once the server has stopped, so it does not also kill the process."""


class _Listener(NamedTuple):
    loop: asyncio.AbstractEventLoop
    stop: Callable[[], object]
    holds: bool


class _Hook:
    """Invariant: with no listeners it only passes signals on, as someone may have saved it and may put it back."""

    def __init__(self, number: signal.Signals) -> None:
        self.number = number
        self.listeners: list[_Listener] = []
        self.previous: Any = signal.signal(number, self)
        self._may_kill = not owns_process.get()
        self._unpassed = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._unpassed += 1
        for listener in self.listeners:
            if not listener.loop.is_closed():
                listener.loop.call_soon_threadsafe(listener.stop)
        # A second Ctrl-C asks not to wait. A second SIGTERM may be only a launcher passing on the first.
        self._pass_on(frame, at_once=number == signal.SIGINT and self._unpassed > 1)

    def leave(self, listener: _Listener) -> None:
        self.listeners.remove(listener)
        installed: object = signal.getsignal(self.number)
        if not self.listeners and installed is self:
            signal.signal(self.number, self.previous)
        self._pass_on(None)

    def _pass_on(self, frame: FrameType | None, *, at_once: bool = False) -> None:
        if not at_once and any(listener.holds and listener.loop.is_running() for listener in self.listeners):
            return
        count, self._unpassed = self._unpassed, 0
        for _ in range(count):
            if callable(self.previous):
                self.previous(self.number, frame)
            elif self.previous == signal.SIG_DFL and self._may_kill:
                signal.signal(self.number, signal.SIG_DFL)
                signal.raise_signal(self.number)


def _remove_hooks() -> None:
    """A forked child runs none of its parent's servers, so nothing there would act on a signal."""
    for number in STOP_SIGNALS:
        if isinstance(hook := signal.getsignal(number), _Hook):
            signal.signal(number, hook.previous)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_remove_hooks)


@contextlib.contextmanager
def on_signals(numbers: Iterable[signal.Signals], stop: Callable[[], object], *, hold: bool = True) -> Iterator[None]:
    """Call `stop` on this loop for each signal. With `hold`, the program gets the signal only when the block ends."""
    listener = _Listener(asyncio.get_running_loop(), stop, hold)
    with contextlib.ExitStack() as hooks:
        for number in numbers:
            # Only the main thread may set a handler, and one that Python did not set could not be put back.
            if threading.current_thread() is threading.main_thread() and (now := signal.getsignal(number)) is not None:
                hook = now if isinstance(now, _Hook) else _Hook(number)
                hook.listeners.append(listener)
                hooks.callback(hook.leave, listener)
        yield
