"""One call on its way out, as client middleware sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, TypeAlias

from mcpmint.jsonrpc.codec import Json
from mcpmint_types.calls import CallOptions

if TYPE_CHECKING:
    from mcpmint.client.app import Client

HAND_BACK = "hand_back"
"""The option by which `start_tool` asks for a task itself, and not its outcome."""
OPTIONS = CallOptions.__optional_keys__ | {HAND_BACK}


class Call:
    """`params` is JSON by wire key. Replace it rather than change it: the caller may still hold it."""

    __slots__ = ("client", "method", "options", "params", "spent")

    def __init__(self, client: Client, method: str, params: Json, options: CallOptions, spent: float = 0.0) -> None:
        if options and not OPTIONS.issuperset(options):
            advice = "; arguments go in one dict, after the name" if "name" in params else ""
            raise TypeError(f"{method} takes no option {min(options.keys() - OPTIONS)!r}{advice}")
        self.client = client
        self.method = method
        self.params = params
        self.options = options
        self.spent = spent
        """Seconds of its `max_timeout` that listing the tools for it has used up."""


def max_timeout_of(client: Client, options: CallOptions) -> float | None:
    """A call's own `timeout` may lengthen or lift the client's `max_timeout`."""
    timeout = options.get("timeout", client.timeout)
    return options.get("max_timeout", client.max_timeout and timeout and max(timeout, client.max_timeout))


Send: TypeAlias = Callable[[Call], Awaitable[Json]]
ClientMiddleware: TypeAlias = Callable[[Call, Send], Awaitable[Json]]


def wrap(middlewares: Sequence[ClientMiddleware], innermost: Send) -> Send:
    """The first is outermost."""
    return reduce(lambda inner, middleware: partial(_enter, middleware, inner), reversed(middlewares), innermost)


def _enter(middleware: ClientMiddleware, call_next: Send, call: Call) -> Awaitable[Json]:
    return middleware(call, call_next)
