"""The call that the current task is serving."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar, Token
from typing import Any, TypeVar

T = TypeVar("T")

current_call: ContextVar[Any] = ContextVar("mcpmint call", default=None)
"""The context of the call that is being served."""


def restore_call(token: Token[Any]) -> None:
    """Undo a `current_call.set`. A call refers to its own context variables, so leaving it set would make a cycle."""
    try:  # noqa: SIM105 - `suppress` would cost every call as much as the rest of this function.
        current_call.reset(token)
    except ValueError:  # The garbage collector is closing a handler that its loop left unfinished.
        pass


async def as_current(handler: Callable[[Any], Awaitable[T]], ctx: Any) -> T:
    """Await `handler(ctx)`, with `ctx` as the current call's."""
    token = current_call.set(ctx)
    try:
        return await handler(ctx)
    finally:
        restore_call(token)
