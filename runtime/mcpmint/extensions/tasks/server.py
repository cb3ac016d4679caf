"""The Tasks extension of a server: starting tasks, and stopping them with the server."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from mcpmint.errors import InvalidParams, McpError, MethodNotFound
from mcpmint.extensions.tasks.dialects import (
    CAPABILITY,
    CORE_CAPABILITY,
    FILTER,
    LENIENT_EXTENSION,
    TaskDialect,
    is_core,
    task_dialect,
)
from mcpmint.extensions.tasks.methods import TaskMethods, list_owner
from mcpmint.extensions.tasks.quota import TaskQuota
from mcpmint.extensions.tasks.records import TaskRecords
from mcpmint.extensions.tasks.running import RunningTask
from mcpmint.extensions.tasks.tools import TaskTool
from mcpmint.protocol.capabilities import declare
from mcpmint.server.extension import SharedExtension, Subscribable
from mcpmint_types import INTERNAL_ERROR, Revision
from mcpmint_types.names import NOTIFICATIONS_TASKS, TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Awaitable, Iterable, Mapping

    from mcpmint.functions.tools import FunctionTool
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.core import ServerCore

log = logging.getLogger("mcpmint")

MIN_KEEP = 1.0
"""Seconds for which an outcome is kept however little the client asks for, since it has yet to fetch it."""


class Tasks(SharedExtension):
    id, types = LENIENT_EXTENSION.id, LENIENT_EXTENSION
    trusted = True

    def __init__(self, server: ServerCore) -> None:
        super().__init__(server)
        self.records = TaskRecords(server)
        self._methods = TaskMethods(server, self.records)
        self._quota = TaskQuota(server.limits, stored_here=not server.replicas.shared)
        self._writers: dict[asyncio.Task[None], RunningTask] = {}

    def tool(self, function: FunctionTool, scopes: Iterable[str], tags: Iterable[str], **options: Any) -> TaskTool:
        return TaskTool(_start_task, function, scopes, tags, **options)

    def declare(self, capabilities: Json, revision: Revision) -> None:
        if is_core(revision):
            declare(capabilities, CORE_CAPABILITY, revision)

    def handlers(self, revision: Revision) -> Mapping[str, Handler]:
        return self._methods.core if is_core(revision) else self._methods.extension

    def wrap(self, method: str, revision: Revision) -> Middleware | None:
        return _refuse_other_tools if method == TOOLS_CALL and is_core(revision) else None

    def subscribables(self) -> Iterable[Subscribable]:
        return [
            Subscribable(FILTER, NOTIFICATIONS_TASKS, CAPABILITY, "taskId", self._methods.may_watch, self._methods.feed)
        ]

    async def start(self, ctx: Context, tool: TaskTool) -> None:
        """Answer the request with a task. The handler goes on where it is, inside the same middleware."""
        call, dialect = ctx.call, task_dialect(ctx.call.terms.revision)
        if call.deferred is not None:
            await asyncio.sleep(0)  # A question that was just asked takes the request for itself.
        if call.request.settled:
            return
        fields, owner = _record_fields(ctx, tool, dialect), call.request.caller
        if refusal := self._quota.take(call.request):
            if tool.required or not dialect.is_optional:
                raise McpError(INTERNAL_ERROR, f"{refusal}; this one did not run. Try again later")
            return log.warning("%s runs as an ordinary call: %s", tool.key, refusal)
        try:
            record = await self.records.create(fields, list_owner(ctx))
        except BaseException:
            self._quota.leave(owner)
            raise
        task = RunningTask(call, self.records, record, tool.output_schema)
        writer = asyncio.create_task(task.write_until_ended())
        self._writers[writer] = task
        self._quota.started(owner, task)
        writer.add_done_callback(lambda _: self._quota.leave(owner, self._writers.pop(writer), fields["keep"]))
        if call.request.settled:
            return task.finish(McpError(INTERNAL_ERROR, "The call went on without this task"))
        call.reply_early(dialect.creation(record))
        call.defer(task)
        await asyncio.sleep(0)  # The reply goes out before the work begins.

    async def stop(self) -> None:
        """Fail the tasks that still run, and give that time to reach the store."""
        if self._writers and self._server.replicas.shared:  # a result can outlast this server, so it is worth a wait
            await asyncio.wait(self._writers, timeout=self._server.limits.drain)
        if writers := dict(self._writers):
            for task in writers.values():
                task.stop("The server stopped before this task ended")
            handlers = [task.handler for task in writers.values()]
            await asyncio.wait([*writers, *handlers], timeout=self._server.limits.drain)
            for writer in writers:
                writer.cancel()


def _start_task(ctx: Context, tool: TaskTool) -> Awaitable[None]:
    """The task belongs to the server that has the connection, which is not the tool's own if that is mounted."""
    return ctx.call.session.server.shared(Tasks).start(ctx, tool)


def _refuse_other_tools(ctx: Context, call_next: Handler) -> Awaitable[Any]:
    tool = ctx.component
    if ctx.params.task is not None and tool is not None and "execution" not in tool.listing:
        raise MethodNotFound(f"The tool {tool.key} cannot run as a task")
    return call_next(ctx)


def _record_fields(ctx: Context, tool: TaskTool, dialect: TaskDialect) -> Json:
    keep = tool.ttl
    if (asked := dialect.requested_ttl(ctx)) is not None:
        if asked < 0:
            raise InvalidParams("task.ttl cannot be negative")
        keep = min(max(min(asked, keep * 1000) / 1000, MIN_KEEP), keep)
    return {
        "tool": tool.key,
        "principal": ctx.principal and ctx.principal.key,
        "scopes": sorted(ctx.call.scopes),
        "ttl": tool.ttl,
        "keep": keep,
        "poll": tool.poll,
    }
