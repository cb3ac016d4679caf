"""The server's end of a connection, and the one pipeline that every request takes in both eras."""

from __future__ import annotations

import asyncio
import logging
import os
from typing import TYPE_CHECKING, Any

from mcpmint.errors import (
    ConnectionClosed,
    InvalidAnswer,
    InvalidParams,
    McpError,
    MethodNotFound,
    ProtocolError,
    RemoteError,
)
from mcpmint.jsonrpc.peer import Peer
from mcpmint.protocol.capabilities import has, needed_extension
from mcpmint.protocol.tables import decode, newest
from mcpmint.server.context import Context
from mcpmint.server.questions import conclude
from mcpmint.server.subscriptions import Listener
from mcpmint.server.terms import Terms, terms_for
from mcpmint.shaping import to_merged_form
from mcpmint.utils.concurrency import at_most
from mcpmint_types import INTERNAL_ERROR
from mcpmint_types.names import NOTIFICATIONS_INITIALIZED, RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.jsonrpc.channel import Channel
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.jsonrpc.scheduling import Incoming
    from mcpmint.server.app import Server
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")


class ServerSession(Peer):
    __slots__ = ("_key", "listener", "on_close", "server", "terms")

    def __init__(self, server: Server, channel: Channel) -> None:
        super().__init__(channel, server.limits)
        self.server = server
        self.terms: Terms | None = None
        """Set by the handshake. Requests that bring their own terms are served beside it."""
        self.listener: Listener | None = None
        self._key: str | None = None
        self.on_close: list[Callable[[], object]] = []
        if server.recorder is not None:
            server.recorder.watch(self, "server")

    @property
    def key(self) -> str:
        """Names this connection in the store."""
        self._key = self._key or os.urandom(16).hex()
        return self._key

    @property
    def busy(self) -> bool:
        """Whether the client is there. On a connection, it always is."""
        return True

    async def handle(self, incoming: Incoming) -> Json | None:
        # A connection that has no principal or address is the program's own, and may use every thread.
        self.server.sync_calls.run_for(None if (caller := incoming.caller) is self else caller)
        if incoming.id is None:
            await self._notified(incoming)
            return None
        server, name, params = self.server, incoming.method, incoming.params
        try:
            terms = terms_for(name, params, self.terms, server.revisions)
        except McpError:
            incoming.revision = None  # it is not the session's request, so the session's error codes do not apply
            raise
        if terms.revision.rewritten and terms is not self.terms:
            params = incoming.params = to_merged_form(terms.revision, name, "params", params)
            terms = terms_for(name, params, self.terms, server.revisions)
        incoming.revision = terms.revision
        offer = server.offers.get(terms.revision) or server.offer(terms.revision)
        route = offer.requests.get(name) or offer.route(name)
        # Answers are the costliest params to read, since each is tried against a union of results.
        if type(answers := params.get("inputResponses")) is dict and len(answers) > self.limits.queued:
            raise InvalidParams(f"inputResponses has over {self.limits.queued} answers (Limits.queued)")
        ctx = Context(self, incoming, terms, route, decode(route.method, params))
        if params.get("requestState") is not None and await server.parking.resume(ctx):
            return None
        try:
            result = await route.serve(ctx)
            if result.get("resultType") == RESULT_INPUT_REQUIRED:
                result = await conclude(ctx, result)
            result = ctx.shaped(result)
        except BaseException as error:
            if ctx.parked is None:
                raise
            ctx.parked.end(error)
        else:
            if ctx.parked is None:
                return result
            ctx.parked.end(result)
        return None

    async def _notified(self, incoming: Incoming) -> None:
        server, terms = self.server, self.terms
        if terms is not None and incoming.method == NOTIFICATIONS_INITIALIZED:
            self.confirm()
        if terms is None:
            # A stateless notification names no terms.
            if (revision := newest(server.revisions, handshake=False)) is None:
                return
            terms = Terms(revision, {})
        try:
            route = server.offer(terms.revision).route(incoming.method, "notification")
        except MethodNotFound:
            return log.debug("No handler for %r", incoming.method)
        await route.serve(Context(self, incoming, terms, route, decode(route.method, incoming.params)))

    async def ask(self, question: Json, channel: Channel, patience: float | None) -> Json:
        """Send a question as a request. An answer that cannot be read is the client's fault, not the handler's."""
        method, params = question["method"], question["params"]
        try:
            return await self.call(method, params, timeout=None, max_timeout=patience, channel=channel)
        except ProtocolError as error:
            raise InvalidAnswer(method, error) from None
        except RemoteError as error:
            if error.code != INTERNAL_ERROR:
                raise
            # As the call's own error, a bare "Internal error" would point at this server.
            raise RemoteError(
                error.code, f"The client failed to answer {method}: {error.message}", error.data
            ) from None

    def begin(self, terms: Terms) -> None:
        """Take on the terms of a handshake."""
        self.terms, self.revision = terms, terms.revision
        self.listener = self._new_listener(terms.revision)
        self.listener.declared = self.server.offer(terms.revision).declared
        self.listener.muted = tuple(
            name
            for name, row in self.server.table.methods.items()
            if (capability := needed_extension(row, "client"))
            and not has(terms.capabilities, capability, terms.revision)
        )

    def _new_listener(self, revision: Revision) -> Listener:
        return Listener(self.server.changes, self.channel, revision, self)

    def confirm(self) -> None:
        """The client is ready: from now on it hears of changes to the lists."""
        assert self.listener is not None
        log.debug("Handshake confirmed")
        self.listener.watch_lists()
        log.debug("Handshake open")

    async def finish(self, hurry: asyncio.Event | None = None) -> None:
        """No more input will come: end the streams, and let handlers finish for a bounded time, or until `hurry`."""
        async with at_most(self.limits.drain):
            while (self.running or self.scheduler.active or self.notifications.backlog) and not (
                hurry and hurry.is_set()
            ):
                for request_id in list(self.pending):
                    self.fail(request_id, ConnectionClosed("The connection is closing, so no answer will come"))
                self.server.changes.end_streams(self)
                await asyncio.sleep(0.002)
        self.interrupt()
        self.notifications.cancel()

    def interrupt(self, reason: str = "The server stopped before this call ended") -> list[asyncio.Task[Any]]:
        """Answer each call in flight with an error, and cancel it. Returns the handlers' tasks."""
        calls = list(self.running.values())
        for incoming in calls:
            incoming.fail(McpError(INTERNAL_ERROR, reason))
            incoming.cancel()
        return [incoming.task for incoming in calls if incoming.task is not None]

    def close(self, reason: Exception | None = None) -> list[asyncio.Task[Any]]:
        if self.listener is not None:
            self.listener.close()
        while self.on_close:
            self.on_close.pop()()
        return super().close(reason)
