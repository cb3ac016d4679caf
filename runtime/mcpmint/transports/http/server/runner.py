"""One run of an HTTP app, from the server's start to its graceful stop."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import signal
import time
from typing import TYPE_CHECKING

from mcpmint.transports.http.server.handshake import SessionEndpoint
from mcpmint.transports.http.server.sessions import SessionManager
from mcpmint.transports.http.server.stateless import StatelessEndpoint
from mcpmint.transports.signals import STOP_SIGNALS, on_signals
from mcpmint.utils.concurrency import at_most

if TYPE_CHECKING:
    from mcpmint.server.dispatch import Dispatcher

log = logging.getLogger("mcpmint")

POLL_SECONDS = 0.02


class AppRunner:
    """Runs the server in a task of its own, so that any request can start it. It ends with its loop at the latest."""

    def __init__(self, server: Dispatcher, *, host_waits: bool) -> None:
        loop = asyncio.get_running_loop()
        self.server = server
        self.stateless = StatelessEndpoint(server)
        self.sessions = SessionManager(server)
        self.handshake = SessionEndpoint(self.sessions)
        self.host_waits = host_waits
        """Whether the host started it, and so will wait for it to stop. If not, a request started it."""
        self.signalled = False
        self.serving = False
        self.stopping = asyncio.Event()
        self.started: asyncio.Future[None] = loop.create_future()
        self.task = loop.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        # ASGI's shutdown event comes only once every response has ended, which a stream that listens never does, and a
        # mounted app never gets it. So the app hears the signals of a host that handles them. A host that will not wait
        # for the clean-up gets them only afterwards.
        numbers = STOP_SIGNALS if callable(signal.getsignal(signal.SIGTERM)) else ()
        with on_signals(numbers, self._on_signal, hold=not self.host_waits):
            await self._serve()

    def _on_signal(self) -> None:
        self.signalled = True
        self.stopping.set()

    async def _serve(self) -> None:
        try:
            await self.server.start()
        except Exception as error:
            return self.started.set_exception(error)
        self.serving = True
        self.started.set_result(None)
        self.sessions.store.start(self.sessions.rejoined)
        sweeper = asyncio.create_task(self._sweep())
        try:
            await self.stopping.wait()
            deadline = time.monotonic() + self.server.limits.drain
            await self._drain()
            self.server.sync_calls.limit(deadline)
        finally:
            self.serving = False
            self.sessions.store.stop()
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
            await asyncio.sleep(self.sessions.store.sweep_seconds)
            await self.sessions.sweep()

    async def _drain(self) -> None:
        async with at_most(self.server.limits.drain):
            while True:
                self.server.subscriptions.end_streams()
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
