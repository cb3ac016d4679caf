"""The headers that mirror a stateless request, and what the client must remember of the tools to write them."""

from __future__ import annotations

import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.client.paging import listing_for, tool_pages
from mcpmint.errors import McpError, ProtocolError, RemoteError
from mcpmint.protocol.header_params import header_params
from mcpmint.protocol.headers import encode_value, mirrored
from mcpmint.utils.concurrency import LockPerLoop
from mcpmint_types import HEADER_MISMATCH
from mcpmint_types.names import TOOLS_CALL, TOOLS_LIST

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from mcpmint.client.call import Call, Send
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams
    from mcpmint.protocol.tables import Table

log = logging.getLogger("mcpmint")


class Mirroring:
    def __init__(self) -> None:
        self._tools: dict[str, HeaderParams] = {}
        self._listing = LockPerLoop()
        self._listings = 0

    def add_headers(self, headers: dict[str, str], table: Table, message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        of_tool = self._tools.get(params.get("name"), {}) if method == TOOLS_CALL else {}
        for name, value in mirrored(table, method, params, of_tool):
            if value is not None:
                headers[name] = encode_value(value)

    def middleware(self, call: Call, call_next: Send) -> Awaitable[Json]:
        if call.method == TOOLS_CALL:
            return self._call_tool(call, call_next)
        return self._list_tools(call, call_next) if call.method == TOOLS_LIST else call_next(call)

    async def _list_tools(self, call: Call, call_next: Send) -> Json:
        result, session = await call_next(call), call.client.session
        if session is None or not session.revision.routing_headers or type(result.get("tools")) is not list:
            return result
        return {**result, "tools": [tool for tool in result["tools"] if self._learn(tool)]}

    def _learn(self, tool: Any) -> bool:
        """False for a tool that must be left out. One that is malformed in other ways is for the reader to judge."""
        if type(tool) is not dict or type(tool.get("name")) is not str or type(tool.get("inputSchema")) is not dict:
            return True
        self._tools.pop(tool["name"], None)
        try:
            if found := header_params(tool["inputSchema"]):
                self._tools[tool["name"]] = found
        except ValueError as error:
            log.warning("Left out the tool %.200r: %s", tool["name"], error)
            return False
        return True

    async def _call_tool(self, call: Call, call_next: Send) -> Json:
        listings = self._listings
        try:
            return await call_next(call)
        except RemoteError as error:
            session = call.client.session
            # Only in the stateless era does this code say that the tool did not run.
            if error.code != HEADER_MISMATCH or session is None or not session.revision.routing_headers:
                raise
            try:
                await self._list_again(call, call_next, listings)
            except McpError as failure:
                raise error from failure
        return await call_next(call)

    async def _list_again(self, call: Call, call_next: Send, listings: int) -> None:
        """Calls that were refused together share one listing."""
        async with listing_for(call), self._listing.here():
            if listings != self._listings:
                return
            call.client.cache.clear(TOOLS_LIST)
            with contextlib.suppress(ProtocolError):  # the tool may be on one of the pages that came
                async for _ in tool_pages(call, partial(self._list_tools, call_next=call_next)):
                    pass
            self._listings += 1
