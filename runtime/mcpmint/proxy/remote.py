"""Forwards calls, lists and subscriptions to one remote server."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING

from mcpmint.errors import (
    CALL_FAILURES,
    InvalidParams,
    McpError,
    MethodNotFound,
    MissingCapability,
    RemoteError,
    RequestTimeout,
)
from mcpmint.extensions.tasks.dialects import FILTER
from mcpmint.jsonrpc.codec import Json
from mcpmint.protocol.tables import to_wire
from mcpmint.proxy.capabilities import connect_result
from mcpmint.proxy.connector import Connector, keeps_state, marked_if_stateful
from mcpmint.proxy.forwarding import ForwardedCall
from mcpmint.proxy.subscriptions import ProxiedStream
from mcpmint.server.call import Feed
from mcpmint.server.context import Context
from mcpmint_types import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpmint_types.names import INITIALIZE, LOGGING_SET_LEVEL, RESOURCES_SUBSCRIBE, RESOURCES_UNSUBSCRIBE, TASKS_LIST

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from mcpmint.client.session import ClientSession
    from mcpmint.server.subscriptions import Listener

log = logging.getLogger("mcpmint")

NO_TASK = "Task not found: it never existed, or it has expired"


class RemoteServer:
    def __init__(self, name: str, connector: Connector) -> None:
        self.name = name
        """What messages call it. It has no part of the target, which may hold a secret."""
        self.connector = connector

    async def forward(self, ctx: Context) -> Json:
        """Send a request or a notification upstream, and return the result."""
        with UpstreamErrors(self, ctx):
            async with self.connector.leased(ctx) as connection:
                connection.owner.ready.set()  # Some clients never confirm the handshake.
                if not connection.watched:
                    await connection.feed_streams()
                if ctx.call.request.id is None:
                    with contextlib.suppress(MethodNotFound, MissingCapability):  # The upstream's revision lacks it.
                        await connection.client.notify(ctx.method, to_wire(ctx.params))
                    return {}
                connection.owner.is_muted = False
                try:
                    result = await ForwardedCall(ctx, connection).run()
                except RemoteError:
                    await connection.catch_up(ctx)
                    raise
                await connection.catch_up(ctx)
                return result

    async def forward_other(self, ctx: Context) -> Json:
        """Forward what names no component. The upstream takes all principals for one, so each gets only its tasks."""
        request = ctx.call.request
        if ctx.principal is not None and ctx.method.startswith("tasks/") and request.id is not None:
            if ctx.method == TASKS_LIST:
                with UpstreamErrors(self, ctx):
                    return {"tasks": await self.list_tasks(ctx)}
            if not self.connector.has_task(ctx, request.params.get("taskId")):
                raise InvalidParams(NO_TASK)
        return await self.forward(ctx)

    async def list_all(self, ctx: Context) -> list[Json]:
        """The items on all pages of the list that `ctx` asks for. Empty if the upstream has no such list."""
        method = ctx.call.route.method
        async with self.connector.leased(ctx) as connection:
            connection.owner.ready.set()
            client, meta = connection.client, connection.terms_of(ctx)
            if method.name not in connection.revision.methods or not client.supports(str(method.capability)):
                return []
            pages = client.settings.paginator().pages(
                method.name,
                lambda cursor: client.send(method.name, {"cursor": cursor, "_meta": meta or None}, cache=False),
            )
            try:
                return [item async for page in pages for item in to_wire(client.read(method, page))[str(method.items)]]
            except RemoteError as error:
                if error.code != METHOD_NOT_FOUND:  # Many servers with resources have no list of templates.
                    raise
                return []
            except RequestTimeout:
                await connection.end_if_hung()
                raise

    async def list_tasks(self, ctx: Context) -> list[Json]:
        """The tasks that this caller has started here."""
        owner = self.connector.owner_of(ctx)
        if owner is None or not any(connection.pinned for connection in owner.connections):
            return []
        return [
            task
            for task in await self.list_all(ctx.call.aside(ctx.method))
            if self.connector.has_task(ctx, task["taskId"])
        ]

    async def connect(self, ctx: Context) -> ClientSession:
        """Connect for a client's handshake, which has just been taken, or for its discovery."""
        if ctx.method == INITIALIZE:
            owner = self.connector.session_owner(ctx)
            owner.ready.clear()
            owner.session_ctx = Context(ctx.call.outside_request(), ctx.params, ctx.state)
        async with self.connector.leased(ctx) as connection:
            return await connection.client.connected()

    async def set_level(self, ctx: Context) -> None:
        """Pass on a session's log level, now or whenever the upstream is reached."""
        self.connector.session_owner(ctx).log_level = ctx.params.level
        async with self.connector.leased(ctx) as connection:
            if connection.client.supports("logging"):
                await connection.client.send(LOGGING_SET_LEVEL, {"level": ctx.params.level})

    async def subscribe(self, uri: str, ctx: Context) -> None:
        """Subscribe a session to a resource. The connection's client renews that whenever it connects again."""
        async with self.connector.leased(ctx) as connection:
            connection.owner.ready.set()
            connection.owner.is_muted = False
            await connection.client.send(RESOURCES_SUBSCRIBE, {"uri": uri})

    async def unsubscribe(self, uri: str, ctx: Context) -> None:
        async with self.connector.leased(ctx) as connection:
            await connection.client.send(RESOURCES_UNSUBSCRIBE, {"uri": uri})

    async def open_session(self, ctx: Context) -> Json:
        """Connect for a session's handshake, and return what the upstream says of itself. A failure undoes it."""
        try:
            with UpstreamErrors(self, ctx):
                upstream = await self.connect(ctx)
        except BaseException:
            ctx.call.session.undo_handshake()
            owner = self.connector.session_owner(ctx)
            owner.session_ctx = None
            owner.ready.set()
            raise
        return connect_result(upstream.connect_result, upstream.revision, ctx.call.terms.revision)

    async def confirm_session(self, ctx: Context) -> Json:
        self.connector.session_owner(ctx).ready.set()
        return {}

    async def discover(self, ctx: Context) -> Json:
        """What the upstream says of itself, for a stateless caller. A stateless upstream may tailor it."""
        with UpstreamErrors(self, ctx):
            async with self.connector.leased(ctx) as connection:
                upstream = await connection.client.connected()
                said = (
                    upstream.connect_result
                    if upstream.revision.handshake
                    else await ForwardedCall(ctx, connection).run()
                )
        result = connect_result(said, upstream.revision, ctx.call.terms.revision)
        return marked_if_stateful(result, ctx) if keeps_state(upstream) else result

    @contextlib.asynccontextmanager
    async def stream(
        self, ctx: Context, wanted: Json, listener: asyncio.Future[Listener]
    ) -> AsyncIterator[ProxiedStream]:
        """Listen upstream for the changes in the filter `wanted`."""
        async with self.connector.leased(ctx) as connection:
            connection.streams += 1
        try:
            with contextlib.closing(ProxiedStream(ctx, connection, wanted, listener)) as stream:
                await stream.open()
                yield stream
        finally:
            connection.streams -= 1
            self.connector.pool.release(connection)

    async def listen(self, ctx: Context) -> Json:
        """Serve a listen request from the upstream alone."""
        listener: asyncio.Future[Listener] = asyncio.get_running_loop().create_future()
        wanted = to_wire(ctx.params.notifications)
        if ctx.principal is not None and isinstance(task_ids := wanted.get(FILTER), list):
            wanted[FILTER] = [task_id for task_id in task_ids if self.connector.has_task(ctx, task_id)]
        with UpstreamErrors(self, ctx):
            async with self.stream(ctx, wanted, listener) as stream:
                return await ctx.call.stream_changes(stream.ended, Feed(stream.accepted, listener.set_result))


class UpstreamErrors:
    """Passes on the upstream's own errors, and turns a failure to reach it into an error for the caller.

    Every forwarded call enters it, and a class costs less than `contextlib.contextmanager`.
    """

    def __init__(self, remote: RemoteServer, ctx: Context) -> None:
        self._remote, self._ctx = remote, ctx

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not isinstance(error, (RemoteError, *CALL_FAILURES)):
            return
        if isinstance(error, RemoteError):
            raise error.forwarded() from None
        if isinstance(error, McpError) and error.public:
            return
        ctx, subject = self._ctx, "T" + self._remote.name[1:]
        log.warning("%s failed during %.200s: %s", subject, ctx.method, error)
        # The reason may quote the upstream's stderr, which is for whoever runs the bridge.
        reason = str(error) if ctx.call.is_local else "the bridge's log has the reason"
        raise McpError(INTERNAL_ERROR, f"{subject} did not answer {ctx.method[:200]}: {reason}") from None
