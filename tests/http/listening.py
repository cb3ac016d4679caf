"""Serves an ASGI app on a free loopback port, in the test's own event loop."""

import asyncio
import contextlib
import socket

import uvicorn


class Quiet(uvicorn.Server):
    capture_signals = staticmethod(contextlib.nullcontext)


@contextlib.asynccontextmanager
async def listening(app, port=0):
    """Yields the origin."""
    server = Quiet(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", port)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving
