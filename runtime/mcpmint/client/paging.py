"""Lists that a client reads by itself, on behalf of a call: they share its limits and use up its time."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, Any

from mcpmint.client.call import Call, max_timeout_of
from mcpmint.errors import ProtocolError, RequestTimeout
from mcpmint.jsonrpc.codec import meta_of
from mcpmint_types.calls import Paginator
from mcpmint_types.names import TOOLS_LIST

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable

    from mcpmint.client.call import Send
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits


def paginator(limits: Limits, max_timeout: float | None = None) -> Paginator:
    return Paginator(limits.pages, limits.list_bytes, max_timeout, ProtocolError)


def tool_pages(call: Call, send: Send) -> AsyncIterator[Json]:
    """The pages of `tools/list`, asked for with the `_meta` and the `timeout` of `call`."""
    meta = {key: value for key, value in meta_of(call.params).items() if key != "progressToken"}
    options: Any = {key: value for key, value in call.options.items() if key == "timeout"}

    def fetch(cursor: str | None) -> Awaitable[Json]:
        params = {key: value for key, value in (("cursor", cursor), ("_meta", meta or None)) if value is not None}
        return send(Call(call.client, TOOLS_LIST, params, options))

    return paginator(call.client.limits).pages(TOOLS_LIST, fetch)


@contextlib.asynccontextmanager
async def listing_for(call: Call) -> AsyncIterator[None]:
    """The time spent in here counts towards the `max_timeout` of `call`."""
    total, began = max_timeout_of(call.client, call.options), time.monotonic()
    try:
        async with asyncio.timeout(None if total is None else total - call.spent) as clock:
            yield
    except TimeoutError:
        if not clock.expired():
            raise
        raise RequestTimeout(f"{call.method} used up its total time limit while the tools were listed") from None
    finally:
        call.spent += time.monotonic() - began
