"""What the bridge must know of the upstream's tools, learnt from the lists that pass or from its own."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from functools import cached_property
from typing import TYPE_CHECKING

from mcpmint.errors import ProtocolError, RemoteError
from mcpmint.protocol.header_params import header_params

if TYPE_CHECKING:
    from mcpmint.client.app import Client
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.headers import HeaderParams

RELIST = 1.0
"""Seconds for which a tool that was not in the list is not looked for again."""


class Tool:
    def __init__(self, listing: Json) -> None:
        self.output_schema: Json | None = listing.get("outputSchema")
        self.needs_task = listing.get("execution", {}).get("taskSupport") == "required"
        self._input_schema: Json = listing.get("inputSchema", {})

    @cached_property
    def header_params(self) -> HeaderParams:
        try:
            return header_params(self._input_schema)
        except ValueError:  # clients leave such a tool out
            return {}


class Tools:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listing = asyncio.Lock()
        self.forget()

    def forget(self) -> None:
        self.known: dict[str, Tool] = {}
        self._listed = -math.inf

    def learn(self, listings: list[Json]) -> None:
        self.known.update((listing["name"], Tool(listing)) for listing in listings)

    async def find(self, name: str, meta: Json) -> Tool:
        """`meta` is for the request that lists them, if one is needed."""
        async with self._listing:
            if name not in self.known and time.monotonic() > self._listed + RELIST:
                # A server may refuse the list and still take the call.
                with contextlib.suppress(RemoteError, ProtocolError):
                    self.learn(
                        [tool.to_wire() async for tool in self._client.iter_tools(meta=meta or None, cache=False)]
                    )
                self._listed = time.monotonic()
        return self.known.get(name) or Tool({})
