"""A response that waits or streams: a bounded queue, keep-alives, and an eye on the connection."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from typing import TYPE_CHECKING

from mcpmint.transports.headers import EVENT_STREAM
from mcpmint.transports.sse import KEEP_ALIVE
from mcpmint.waiting import wait_for

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.transports.http_server.request import Request

PIECE = 256 * 1024
"""The most that is handed to the connection at a time, so that a slow reader is told from one that has stopped."""

_HEAD = (
    (b"content-type", EVENT_STREAM.encode()),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Outlet:
    """The response becomes an event stream with the first thing written. Until then it can still be anything."""

    def __init__(self, request: Request) -> None:
        self.started = False
        self.ended = False
        """Nothing more is taken. What is queued still goes out."""
        self._request = request
        self._queued = bytearray()
        self._news = asyncio.Event()
        self._room = asyncio.Event()

    @property
    def congested(self) -> bool:
        return not self.ended and len(self._queued) > self._request.limits.output_bytes

    async def drain(self) -> None:
        while self.congested:
            self._room.clear()
            await self._room.wait()

    def write(self, data: bytes) -> None:
        limits = self._request.limits
        if len(self._queued) > limits.output_bytes + limits.message_bytes:
            self._abandon()  # from senders that cannot wait
        elif not self.ended:
            self._queued += data
            self._news.set()

    def end(self) -> None:
        self.ended = True
        self._news.set()
        self._room.set()

    def _abandon(self) -> None:
        self._queued.clear()
        self.end()

    async def pump(self, *, endless: bool = False, quiet: Callable[[], None] | None = None) -> None:
        """Send until `end`, or until the client goes or stops reading. `quiet` stands in for the keep-alive.

        An `endless` stream would outlive any token, so it ends when the caller's expires.
        """
        request, loop = self._request, asyncio.get_running_loop()
        expiry = (request.principal.expires_at if endless and request.principal else None) or math.inf
        watcher = loop.create_task(self._watch())
        try:
            # The host raises OSError, if anything, for a client that has gone. TimeoutError is one too.
            with contextlib.suppress(OSError):
                while self._queued or not self.ended:
                    if time.time() >= expiry:
                        self.end()
                    if self._queued:
                        await self._send_piece()
                    elif not self.ended and not await self._wait(expiry):
                        quiet() if quiet else self.write(KEEP_ALIVE)
                if self.started:
                    await self._send(b"", more=False)
        finally:
            self._abandon()
            watcher.cancel()

    def _wait(self, expiry: float) -> Awaitable[bool]:
        self._news.clear()
        return wait_for(self._news, min(self._request.limits.keep_alive, expiry - time.time()))

    async def _send_piece(self) -> None:
        piece = bytes(self._queued[:PIECE])
        del self._queued[:PIECE]
        self._room.set()
        if not self.started:
            self.started = True
            headers = [*_HEAD, *self._request.added]
            await self._request.send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send(piece, more=True)

    async def _send(self, piece: bytes, *, more: bool) -> None:
        async with asyncio.timeout(self._request.limits.transfer):
            await self._request.send({"type": "http.response.body", "body": piece, "more_body": more})

    async def send_empty(self) -> None:
        await self._request.respond(200, _HEAD)

    async def _watch(self) -> None:
        try:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
        finally:
            self._abandon()
