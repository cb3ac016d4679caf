"""uvicorn's HTTP connection, with bounds on what an ASGI app cannot see."""

from __future__ import annotations

from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 1024 * 1024


class Connection(HttpToolsProtocol):
    """uvicorn waits without end for a request's head, takes any size of it, and closes only once all was read."""

    _head_bytes = 0
    _standing: object = None
    """The last request and the unsent bytes at the last check, if no request was being served then."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        before = self.cycle
        super().data_received(data)
        if self.cycle is not before:
            self._head_bytes = 0
        elif self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES} bytes.")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _check(self) -> None:
        """Drop a connection that has not moved since the last check. While a request is served, the app has the say."""
        cycle, transport = self.cycle, self.transport
        unsent = transport.get_write_buffer_size()
        serving = cycle is not None and not cycle.response_complete and not transport.is_closing()
        standing = None if serving and (cycle.response_started or not unsent) else (cycle, unsent)
        if standing is not None and standing == self._standing:
            return transport.abort()
        self._standing = standing
        self._timer = self.loop.call_later(self.timeout_keep_alive or 1, self._check)
