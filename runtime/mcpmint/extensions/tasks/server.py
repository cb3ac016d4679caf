"""A server's tasks: starting them, and stopping them with the server."""

from __future__ import annotations

import asyncio
import copy
import logging
from functools import cached_property
from typing import TYPE_CHECKING

from mcpmint.errors import InvalidParams, McpError
from mcpmint.extensions.tasks.dialects import CORE_CAPABILITY, creation, is_core
from mcpmint.extensions.tasks.methods import Methods, list_owner
from mcpmint.extensions.tasks.quota import TaskQuota
from mcpmint.extensions.tasks.records import TaskRecords
from mcpmint.extensions.tasks.running import RunningTask
from mcpmint.extensions.tasks.tools import TaskTool
from mcpmint.protocol.capabilities import declare
from mcpmint.server.parking import ParkedCall
from mcpmint_types import INTERNAL_ERROR, LATEST, METHODS, revision
from mcpmint_types.names import TASKS_CANCEL, TASKS_LIST

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.app import Server
    from mcpmint.server.context import Context

log = logging.getLogger("mcpmint")

MIN_KEEP = 1.0
"""Seconds for which an outcome is kept however little the client asks for: it has yet to fetch it."""


class Tasks:
    """Making one turns tasks on for the server."""

    tool = TaskTool

    def __init__(self, server: Server) -> None:
        self._server = server
        self._quota = TaskQuota(server.limits, stored_here=not server.replicated)
        self._writers: dict[asyncio.Task[None], RunningTask] = {}
        Methods(server, self).install()
        server.extra_capabilities = copy.deepcopy(server.extra_capabilities)
        for capability in (CORE_CAPABILITY, METHODS[TASKS_CANCEL].capability, METHODS[TASKS_LIST].capability):
            assert capability is not None
            declare(server.extra_capabilities, capability, revision(LATEST))
        server.forget_offers()
        server.on_stop.append(self._stop)

    @cached_property
    def records(self) -> TaskRecords:
        return TaskRecords(self._server)

    async def start(self, ctx: Context, tool: TaskTool) -> None:
        """Answer the request with a task. The handler goes on where it is, inside the same middleware."""
        if ctx.parked is not None:
            await asyncio.sleep(0)  # a question that was just asked takes the request for itself
        if ctx.request.settled:
            return
        fields, owner = _fields(ctx, tool), ctx.request.caller
        if refusal := self._quota.take(ctx.request):
            if tool.required or is_core(ctx.terms.revision):
                raise McpError(INTERNAL_ERROR, f"{refusal}; this one did not run. Try again later")
            return log.warning("%s runs as an ordinary call: %s", tool.name, refusal)
        try:
            record = await self.records.create(fields, list_owner(ctx))
        except BaseException:
            self._quota.leave(owner)
            raise
        task = RunningTask(ctx, self.records, record, tool.listing.get("outputSchema"))
        writer = asyncio.create_task(task.keep())
        self._writers[writer] = task
        self._quota.started(owner, task)
        writer.add_done_callback(lambda _: self._quota.leave(owner, self._writers.pop(writer), fields["keep"]))
        request = ctx.request
        if request.settled:
            return task.end(McpError(INTERNAL_ERROR, "The call went on without this task"))
        request.reply(ctx.shaped(creation(record, ctx.terms.revision)))
        request.task = None  # from here on, the end of the request or of its connection is not the handler's
        request.peer.scheduler.release(request)
        if isinstance(ctx.parked, ParkedCall):
            ctx.parked.release()
        ctx.parked = ctx.task = task
        await asyncio.sleep(0)  # the reply goes out before the work begins

    async def _stop(self) -> None:
        """Fail the tasks that still run, and give that time to reach the store."""
        if self._writers and self._server.replicated:  # a result can outlast this server, so it is worth a wait
            await asyncio.wait(self._writers, timeout=self._server.limits.drain)
        if writers := dict(self._writers):
            for task in writers.values():
                task.stop("The server stopped before this task ended")
            handlers = [task.handler for task in writers.values()]
            await asyncio.wait([*writers, *handlers], timeout=self._server.limits.drain)
            for writer in writers:
                writer.cancel()


def _fields(ctx: Context, tool: TaskTool) -> Json:
    keep = tool.ttl
    if is_core(ctx.terms.revision) and (asked := ctx.params.task.ttl) is not None:
        if asked < 0:
            raise InvalidParams("task.ttl cannot be negative")
        keep = min(max(min(asked, keep * 1000) / 1000, MIN_KEEP), keep)
    entry = ctx.server.catalog.tools.entries.get(tool.name)
    return {
        "tool": tool.name,
        "principal": ctx.principal and ctx.principal.key,
        "scopes": sorted(entry.scopes if entry else ()),
        "ttl": tool.ttl,
        "keep": keep,
        "poll": tool.poll,
    }
