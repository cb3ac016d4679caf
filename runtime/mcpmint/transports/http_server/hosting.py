"""Running the app on uvicorn."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any

import uvicorn

from mcpmint.errors import CannotServe
from mcpmint.transports.collector import collecting_less_often
from mcpmint.transports.http_server.app import HttpApp
from mcpmint.transports.http_server.connection import Connection

if TYPE_CHECKING:
    import socket
    from collections.abc import Iterable, Iterator

    from mcpmint.server.app import Server

IDLE_CONNECTION_SECONDS = 75
"""Longer than clients and proxies keep one: a POST sent just as the server closes the connection cannot be retried."""


def uvicorn_options(server: Server) -> dict[str, Any]:
    return {
        "http": Connection,
        "ws": "none",
        "lifespan": "on",
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "log_config": None,
        "timeout_keep_alive": IDLE_CONNECTION_SECONDS,
        "timeout_graceful_shutdown": math.ceil(server.limits.drain) + 1,
    }


class Host(uvicorn.Server):
    def __init__(self, app: HttpApp, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._app = app

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
        except SystemExit as stop:  # uvicorn's would end the whole event loop, which may be the caller's own
            reason = stop.__context__ or "its startup failed"
            raise CannotServe(f"Cannot serve {self._app.server.name}: {reason}") from None
        if self.started:
            scheme, address = "https" if self.config.ssl else "http", self.servers[0].sockets[0].getsockname()
            if isinstance(address, tuple):
                host = f"[{address[0]}]" if ":" in address[0] else address[0]
                address = f"{scheme}://{host}:{address[1]}{self._app.path}"
            print(f"Serving {self._app.server.name} at {address}", file=sys.stderr, flush=True)


async def serve_http(
    server: Server,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    path: str = "/mcp",
    allowed_hosts: str | Iterable[str] = (),
    allowed_origins: str | Iterable[str] = (),
    **options: Any,
) -> None:
    app = HttpApp(server, path=path, allowed_hosts=allowed_hosts, allowed_origins=allowed_origins)
    hosting = Host(app, uvicorn.Config(app, host=host, port=port, **{**uvicorn_options(server), **options}))
    try:
        with _surviving_sigterm(), collecting_less_often():
            await hosting.serve()
    finally:
        await app.stop()
        if hosting.started and not hosting.should_exit:  # cancelled
            await hosting.shutdown()


@contextlib.contextmanager
def _surviving_sigterm() -> Iterator[None]:
    """uvicorn raises the signal again once it has stopped, which by default would kill the program that called."""
    fatal = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if fatal:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        yield
    finally:
        if fatal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
