"""Running the app on uvicorn."""

from __future__ import annotations

import contextlib
import inspect
import logging
import math
import sys
from typing import TYPE_CHECKING, Any

import uvicorn

from mcpmint.errors import CannotServe
from mcpmint.transports.http.server.protocol import BoundedHttpProtocol
from mcpmint.transports.signals import STOP_SIGNALS, on_signals

if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator

    from mcpmint.limits import Limits
    from mcpmint.transports.http.server.app import HttpApp


IDLE_CONNECTION_SECONDS = 75
"""Longer than clients and proxies keep one: a POST sent just as the server closes the connection cannot be retried."""


UVICORN_OPTIONS = frozenset(inspect.signature(uvicorn.Config).parameters) - {"app"}


def uvicorn_options(limits: Limits) -> dict[str, Any]:
    return {
        "http": BoundedHttpProtocol,
        "ws": "none",
        "lifespan": "on",
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "log_config": None,
        "timeout_keep_alive": IDLE_CONNECTION_SECONDS,
        "timeout_graceful_shutdown": math.ceil(limits.drain) + 1,
    }


class UvicornServer(uvicorn.Server):
    def __init__(self, app: HttpApp, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._app = app

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no handlers: uvicorn restores its own correctly only if servers stop in reverse order."""
        yield

    def stop_soon(self) -> None:
        self.should_exit = True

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


async def serve_http(app: HttpApp, *, host: str, port: int, **options: Any) -> None:
    with _keeping_access_logger():
        config = uvicorn.Config(app, host=host, port=port, **{**uvicorn_options(app.server.limits), **options})
    hosting = UvicornServer(app, config)
    with on_signals(STOP_SIGNALS, hosting.stop_soon):
        try:
            await hosting.serve()
        finally:
            await app.stop()
            if hosting.started and not hosting.should_exit:  # cancelled
                await hosting.shutdown()


@contextlib.contextmanager
def _keeping_access_logger() -> Iterator[None]:
    """`access_log=False` strips a logger that every uvicorn server of the process shares."""
    logger = logging.getLogger("uvicorn.access")
    handlers, propagate = logger.handlers, logger.propagate
    try:
        yield
    finally:
        if not logger.handlers and not logger.propagate:
            logger.handlers, logger.propagate = handlers, propagate
