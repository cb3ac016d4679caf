"""One call on its way out, as client middleware sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

from mcpmint.wire import Json

if TYPE_CHECKING:
    from mcpmint.client.app import Client
    from mcpmint_types.calls import CallOptions


class Call:
    """`params` is JSON by wire key. Replace it rather than change it: the caller may still hold it."""

    __slots__ = ("client", "method", "options", "params")

    def __init__(self, client: Client, method: str, params: Json, options: CallOptions) -> None:
        self.client = client
        self.method = method
        self.params = params
        self.options = options


Send: TypeAlias = Callable[[Call], Awaitable[Json]]
ClientMiddleware: TypeAlias = Callable[[Call, Send], Awaitable[Json]]
