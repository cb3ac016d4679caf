"""One run of an HTTP app, from the server's start to its graceful stop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import logging
import signal
import threading
from typing import TYPE_CHECKING

from mcpmint.transports.http_server.handshake import Handshake
from mcpmint.transports.http_server.sessions import Sessions
from mcpmint.transports.http_server.stateless import Stateless
from mcpmint.waiting import at_most

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType

    from mcpmint.server.app import Server

log = logging.getLogger("mcpmint")

POLL_SECONDS = 0.02


class Life:
    """It has a task of its own, so it can begin with any request, and it ends at the latest with its event loop."""

    def __init__(self, server: Server) -> None:
        loop = asyncio.get_running_loop()
        self.server = server
        self.stateless = Stateless(server)
        self.sessions = Sessions(server)
        self.handshake = Handshake(self.sessions)
        self.serving = False
        self.stopping = asyncio.Event()
        self.started: asyncio.Future[None] = loop.create_future()
        self.task = loop.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        try:
            await self.server.start()
        except Exception as error:
            return self.started.set_exception(error)
        self.serving = True
        self.started.set_result(None)
        self.server.replica.on_join.append(self.sessions.rejoined)
        if self.server.replicated:
            self.server.replica.spawn(self.server.replica.try_store())
        sweeper = asyncio.create_task(self._sweep())
        try:
            with _told_of_shutdown(self.stopping.set):
                await self.stopping.wait()
                await self._drain()
        finally:
            self.serving = False
            self.server.replica.on_join.remove(self.sessions.rejoined)
            sweeper.cancel()
            try:
                await self._close()
            finally:
                await self._stop_server()

    async def _stop_server(self) -> None:
        try:
            await self.server.stop()
        except Exception:
            log.exception("The server's shutdown failed")  # no one may be waiting to hear it

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self.sessions.sweep_seconds)
            await self.sessions.sweep()

    async def _drain(self) -> None:
        async with at_most(self.server.limits.drain):
            while True:
                self.server.changes.end_streams()
                self.sessions.end_streams()
                peers = (*self.stateless.peers, *self.sessions.local.values())
                if not any(peer.running or peer.notifications.backlog for peer in peers):
                    return
                await asyncio.sleep(POLL_SECONDS)

    async def _close(self) -> None:
        peers = (*self.stateless.peers, *self.sessions.local.values())
        tasks = [task for peer in peers for task in (*peer.interrupt(), *peer.notifications.cancel())]
        await self.sessions.close()
        if tasks:
            await asyncio.wait(tasks, timeout=self.server.limits.drain)


@contextlib.contextmanager
def _told_of_shutdown(stop: Callable[[], None]) -> Iterator[None]:
    """Hear the signals that the ASGI server handles, and pass them on.

    ASGI's own shutdown event comes only once every response has ended, which a stream that listens never does.
    """
    loop = asyncio.get_running_loop()
    hosted = threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGTERM))
    theirs = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT) if hosted}

    def ours(number: int, frame: FrameType | None) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)
        if callable(handler := theirs[signal.Signals(number)]):
            handler(number, frame)

    for number, handler in theirs.items():
        if callable(handler):
            signal.signal(number, ours)
    try:
        yield
    finally:
        for number, handler in theirs.items():
            if signal.getsignal(number) is ours:
                signal.signal(number, handler)
