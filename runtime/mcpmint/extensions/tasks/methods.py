"""The requests about tasks that a server answers. Any replica can answer for any task."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from functools import partial
from typing import TYPE_CHECKING

from mcpmint.errors import (
    InsufficientScope,
    InvalidAnswer,
    InvalidParams,
    McpError,
    MethodNotFound,
    RemoteError,
)
from mcpmint.extensions.tasks import dialects
from mcpmint.extensions.tasks.dialects import ENDED, is_core, related, summary
from mcpmint.extensions.tasks.questions import OpenQuestions
from mcpmint.extensions.tasks.records import audit, final_fields, not_found
from mcpmint.extensions.tasks.tools import TaskTool
from mcpmint.protocol.subscriptions import SubscriptionField
from mcpmint.protocol.tables import check_answer
from mcpmint.store import StoreError
from mcpmint_types.ext_tasks import EXTENSION
from mcpmint_types.names import (
    NOTIFICATIONS_TASKS,
    TASKS_CANCEL,
    TASKS_GET,
    TASKS_LIST,
    TASKS_RESULT,
    TASKS_UPDATE,
    TOOLS_CALL,
)

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.extensions.tasks.server import Tasks
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.app import Server
    from mcpmint.server.context import Context
    from mcpmint.server.router import Step

MAX_WATCHERS = 32
"""Listeners for one task on one replica. Any more must poll."""


def list_owner(ctx: Context) -> str | None:
    """Whose list a task is on: its principal's, or where there is none, its session's."""
    if ctx.principal is not None:
        return f"principal {ctx.principal.key}"
    if not is_core(ctx.terms.revision):
        return None
    return f"session {ctx.session.key}"


class Methods:
    def __init__(self, server: Server, tasks: Tasks) -> None:
        self._server = server
        self._tasks = tasks

    def install(self) -> None:
        server = self._server
        server.table.add(dialects.TOLERANT, server.table.settings.get(EXTENSION.id))
        server.steps |= {
            TASKS_GET: self._get,
            TASKS_CANCEL: self._cancel,
            TASKS_UPDATE: self._update,
            TASKS_RESULT: self._result,
        }
        server.steps |= {TASKS_LIST: self._list, TOOLS_CALL: partial(self._call_tool, server.steps[TOOLS_CALL])}
        server.changes.filters[dialects.FILTER] = SubscriptionField(NOTIFICATIONS_TASKS, dialects.CAPABILITY)
        server.changes.guards[NOTIFICATIONS_TASKS] = self._may_watch
        server.changes.feeds[NOTIFICATIONS_TASKS] = self._feed

    def _call_tool(self, call_next: Step, ctx: Context) -> Awaitable[Json]:
        if ctx.params.task is not None and is_core(ctx.terms.revision):
            tool = self._server.catalog.tools.find(ctx.params.name, ctx).function
            if not isinstance(tool, TaskTool):
                raise MethodNotFound(f"The tool {tool.name} cannot run as a task")
        return call_next(ctx)

    async def _own(self, ctx: Context, task_id: str) -> Json:
        """Another principal's task reads as one that does not exist."""
        record, principal = await self._tasks.records.read(task_id), ctx.principal
        if record is None:
            raise not_found(None if ctx.server.store.shared else ctx.server.ids.explain_unknown("task", task_id))
        if record["principal"] != (key := principal and principal.key):
            audit(record, f"was kept from {key}", logging.WARNING)
            raise not_found()
        if principal is not None and not principal.scopes.issuperset(record["scopes"]):
            raise InsufficientScope(record["scopes"])
        audit(record, f"was read for {ctx.method}", logging.DEBUG)
        return record

    async def _details(self, ctx: Context, record: Json) -> Json:
        revision = ctx.terms.revision
        task = dialects.details(record, revision)
        if record["status"] == "completed" and not is_core(revision):
            task["result"] = dialects.tool_result(await self._tasks.records.result(record), revision)
        return task

    async def _get(self, ctx: Context) -> Json:
        return await self._details(ctx, await self._own(ctx, ctx.params.task_id))

    async def _cancel(self, ctx: Context) -> Json:
        before = await self._own(ctx, ctx.params.task_id)
        after = await self._tasks.records.end(
            before, final_fields("cancelled", message="The task was cancelled by request")
        )
        if after is None:
            raise not_found()
        if not is_core(ctx.terms.revision):
            return {}
        task = summary(after, ctx.terms.revision)
        if before["status"] in ENDED or after["status"] != "cancelled":
            raise InvalidParams(f"The task cannot be cancelled: its status is already {task['status']}")
        return task

    # Only the extension's

    async def _update(self, ctx: Context) -> Json:
        responses = ctx.request.params.get("inputResponses")
        if type(responses) is not dict:
            raise InvalidParams(f"Invalid params for {TASKS_UPDATE}: inputResponses must be an object")
        record = await self._own(ctx, ctx.params.task_id)
        answers = {key: {"result": responses[key]} for key in record["questions"] if key in responses}
        for key in answers:
            check_answer(key, record["questions"][key], responses[key])
        await self._tasks.records.answer(record["id"], answers)
        return {}

    async def _may_watch(self, ctx: Context, task_id: str) -> bool:
        ctx.require(dialects.CAPABILITY)
        try:
            await self._own(ctx, task_id)
        except InvalidParams:
            return False
        return len(self._tasks.records.watchers.get(task_id, ())) < MAX_WATCHERS

    async def _feed(self, ctx: Context, task_id: str, deliver: Callable[[Json], None]) -> None:
        """The task's state at once, and again after each change."""
        records, version = self._tasks.records, None

        def seen(record: Json) -> None:
            nonlocal version
            if record["version"] != version:
                version = record["version"]
                deliver(dialects.details(record, ctx.terms.revision))

        with contextlib.suppress(InvalidParams):  # it has expired
            while True:
                try:
                    return deliver(await self._details(ctx, await records.follow(task_id, seen)))
                except StoreError:
                    await asyncio.sleep(records.reread_seconds)

    # Only the core protocol's

    async def _result(self, ctx: Context) -> Json:
        """Waits for the task's end, and meanwhile puts its questions to the client."""
        records, task_id = self._tasks.records, (await self._own(ctx, ctx.params.task_id))["id"]

        async def settle(key: str, question: Json) -> None:
            question = ctx.question(question["method"], related(question["params"], task_id))
            try:
                # Unlike an ordinary call's question, this one may stay open for as long as the task may run.
                reply = {"result": await ctx.session.ask(question, ctx.request.channel, None)}
            except (RemoteError, InvalidAnswer) as error:
                reply = {"error": error.to_wire()}
            await records.answer(task_id, {key: reply})

        if len(records.watchers.get(task_id, ())) < MAX_WATCHERS:  # so that waiters cannot crowd out a cancellation
            ctx.request.peer.scheduler.release(ctx.request)
        with contextlib.closing(OpenQuestions(settle, partial(records.wake, task_id))) as questions:
            record = await records.follow(task_id, lambda record: questions.update(record["questions"]))
        if record["status"] == "cancelled":
            raise InvalidParams("The task was cancelled, so it has no result")
        if record["status"] == "failed":
            raise McpError(**record["error"])
        return related(dialects.tool_result(await records.result(record), ctx.terms.revision), task_id)

    async def _list(self, ctx: Context) -> Json:
        owner = list_owner(ctx)
        assert owner is not None
        records, cursor = await self._tasks.records.page(owner, ctx.params.cursor)
        scopes = ctx.principal.scopes if ctx.principal else None
        allowed = [record for record in records if scopes is None or scopes.issuperset(record["scopes"])]
        result = {"tasks": [summary(record, ctx.terms.revision) for record in allowed]}
        return result if cursor is None else {**result, "nextCursor": cursor}
