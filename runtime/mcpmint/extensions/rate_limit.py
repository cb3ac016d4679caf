"""Middleware that limits how often each caller may call."""

from __future__ import annotations

import hashlib
import math
import os
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError, ToolError
from mcpmint_types import INTERNAL_ERROR
from mcpmint_types.names import TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mcpmint.server.context import Context, Handler


class RateLimit:
    """Middleware that lets each caller make at most `calls` requests in any `seconds`, over all replicas.

    A caller is a principal, or without `auth` an IP address. All callers on stdio and in memory count as one. A refused
    tool call gives an error result, which the model can read, and does not count.

    Args:
        calls: How many requests are let through.
        seconds: The length of the sliding window.
        methods: The methods that count.
        tags: Count only requests for components that have one of these tags.

    Raises:
        ValueError: `calls` or `seconds` is not a positive number.

    Example:
        server.middleware(RateLimit(100, seconds=60))
    """

    def __init__(
        self, calls: int, *, seconds: float = 60.0, methods: Iterable[str] = (TOOLS_CALL,), tags: Iterable[str] = ()
    ) -> None:
        if calls < 1 or not 0.001 <= seconds < math.inf:
            raise ValueError("A rate limit needs at least 1 call, in a millisecond or more")
        self._calls, self._seconds = calls, float(seconds)
        self._methods = frozenset([methods] if isinstance(methods, str) else methods)
        self._tags = frozenset([tags] if isinstance(tags, str) else tags)
        # Replicas must agree on the key, so it is made of the settings alone.
        self._settings = [calls, self._seconds, sorted(self._methods), sorted(self._tags)]

    async def __call__(self, ctx: Context, call_next: Handler) -> Any:
        tags = ctx.component.tags if ctx.component is not None else frozenset()
        if ctx.method not in self._methods or (self._tags and self._tags.isdisjoint(tags)):
            return await call_next(ctx)
        call, store = ctx.call, ctx.call.store
        caller = None if call.is_local else ctx.principal.key if ctx.principal else call.request.channel.address
        key = "rate:" + hashlib.sha256(repr([ctx.mounted_server, caller, self._settings]).encode()).hexdigest()
        # Each call is a member of a set until its window has passed. Adding and counting are one atomic step.
        if await store.enlist(key, member := os.urandom(8).hex(), self._seconds) <= self._calls:
            return await call_next(ctx)
        await store.delist(key, member)
        message = f"Rate limit reached: at most {self._calls} calls in {self._seconds:g} s. This one did not run"
        raise ToolError(message) if ctx.method == TOOLS_CALL else McpError(INTERNAL_ERROR, message)
