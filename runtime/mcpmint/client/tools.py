"""The tool directory: what a client knows of its server's tools.

It learns from every `tools/list` result that passes. The output check, mirrored headers, tasks and the proxy all read
it.
"""

from __future__ import annotations

import math
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.protocol.header_params import header_params
from mcpmint.utils.concurrency import LockPerLoop

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable

    from mcpmint.json_schema import SchemaChecker
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams

MAX_TOOLS = 100_000


class KnownTool:
    """One tool as a list showed it. The listing is not validated, and is empty if the list did not have the tool."""

    def __init__(self, listing: Json, version: int) -> None:
        self.version = version
        self.is_listed = bool(listing)
        self.output_schema = _object(listing.get("outputSchema"))
        self.task_support = (_object(listing.get("execution")) or {}).get("taskSupport")
        self.checker: SchemaChecker | None = None
        """The output schema, once the output check has compiled it."""
        self.is_checkable = self.output_schema is not None
        self._input_schema = _object(listing.get("inputSchema")) or {}

    @cached_property
    def _mirroring(self) -> tuple[HeaderParams, str | None]:
        try:
            return header_params(self._input_schema), None
        except ValueError as error:
            return {}, str(error)

    @property
    def header_params(self) -> HeaderParams:
        return self._mirroring[0]

    @property
    def header_problem(self) -> str | None:
        """Why its `x-mcp-header` annotations are invalid, in which case an HTTP client must leave it out."""
        return self._mirroring[1]


class ToolDirectory:
    """The known tools, by name. An outdated entry is kept until it is replaced, as the best guess at its headers."""

    def __init__(self) -> None:
        self.version = 0
        """Rises with each new connection, and each time that the server says its tools have changed."""
        self.listed_at = -math.inf
        """When `look_up` last read this version's list to its end."""
        self._tools: dict[str, KnownTool] = {}
        self._listing = LockPerLoop()

    def invalidate(self) -> None:
        self.version += 1
        self.listed_at = -math.inf

    def last_known(self, name: str) -> KnownTool | None:
        return self._tools.get(name)

    def current(self, name: str) -> KnownTool | None:
        tool = self._tools.get(name)
        return tool if tool is not None and tool.version == self.version else None

    def learn(self, listing: Any, version: int) -> KnownTool | None:
        """Take an item of a list that was asked for at `version`. Returns None if it is too malformed to be a tool."""
        if type(listing) is not dict or type(name := listing.get("name")) is not str:
            return None
        return self._keep(name, KnownTool(listing, version))

    def _keep(self, name: str, tool: KnownTool) -> KnownTool:
        if len(self._tools) > MAX_TOOLS:
            self._tools.clear()
        if (old := self._tools.get(name)) is None or old.version <= tool.version:
            self._tools[name] = tool
        if old is not None and old.checker is not None and old.output_schema == tool.output_schema:
            tool.checker, tool.is_checkable = old.checker, old.is_checkable
        return tool

    async def look_up(
        self, name: str, outdated: KnownTool | None, pages: AsyncIterator[Json], unless: Callable[[], bool] = bool
    ) -> KnownTool:
        """Read `pages` as far as the tool, to replace the entry that the caller found `outdated`.

        Callers that wait together share one listing. No page is read if `unless()` is true when their turn comes.
        """
        async with self._listing.here():
            version = self.version
            if self._tools.get(name) is outdated and not unless():
                async for _ in pages:
                    if self._tools.get(name) not in (outdated, None):
                        break
                else:
                    self._keep(name, KnownTool({}, version))
                    self.listed_at = time.monotonic() if version == self.version else -math.inf
            return self._tools.get(name) or KnownTool({}, version)


def _object(value: Any) -> Json | None:
    return value if type(value) is dict else None
