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
    RemoteError,
)
from mcpmint.extensions.tasks.dialects import CAPABILITY, ENDED, TaskDialect, related, task_dialect, tool_result
from mcpmint.extensions.tasks.questions import OpenQuestions
from mcpmint.extensions.tasks.records import TaskRecords, audit, final_fields, not_found
from mcpmint.protocol.tables import check_answer
from mcpmint.store import StoreError
from mcpmint_types.names import (
    TASKS_CANCEL,
    TASKS_GET,
    TASKS_LIST,
    TASKS_RESULT,
    TASKS_UPDATE,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler
    from mcpmint.server.core import ServerCore

MAX_WATCHERS = 32
"""Listeners for one task on one replica. Any more must poll."""


def list_owner(ctx: Context) -> str | None:
    """Whose list a task is on: its principal's, or where there is none, its session's."""
    if ctx.principal is not None:
        return f"principal {ctx.principal.key}"
    return f"session {ctx.call.session.key}" if _dialect(ctx).in_session else None


def _dialect(ctx: Context) -> TaskDialect:
    return task_dialect(ctx.call.terms.revision)


class TaskMethods:
    def __init__(self, server: ServerCore, records: TaskRecords) -> None:
        self._server = server
        self._records = records
        self.extension: dict[str, Handler] = {
            TASKS_GET: self._get,
            TASKS_CANCEL: self._cancel,
            TASKS_UPDATE: self._update,
        }
        self.core: dict[str, Handler] = {
            TASKS_GET: self._get_core,
            TASKS_CANCEL: self._cancel_core,
            TASKS_RESULT: self._result,
            TASKS_LIST: self._list,
        }

    async def _own(self, ctx: Context, task_id: str) -> Json:
        """Return the record of one of the caller's tasks. Another principal's task reads as one that does not exist."""
        record, principal = await self._records.read(task_id), ctx.principal
        if record is None:
            raise not_found(self._server.explain_unknown("task", task_id))
        if record["principal"] != (key := principal and principal.key):
            audit(record, f"was kept from {key}", logging.WARNING)
            raise not_found()
        if principal is not None and not principal.scopes.issuperset(record["scopes"]):
            raise InsufficientScope(record["scopes"])
        audit(record, f"was read for {ctx.method}", logging.DEBUG)
        return record

    async def _end_as_cancelled(self, record: Json) -> Json:
        after = await self._records.end(record, final_fields("cancelled", message="The task was cancelled by request"))
        if after is None:
            raise not_found()
        return after

    # The extension's methods

    async def _get(self, ctx: Context) -> Json:
        return await self._with_result(ctx, await self._own(ctx, ctx.params.task_id))

    async def _with_result(self, ctx: Context, record: Json) -> Json:
        task = _dialect(ctx).details(record)
        if record["status"] == "completed":
            task["result"] = tool_result(await self._records.result(record), ctx.call.terms.revision)
        return task

    async def _cancel(self, ctx: Context) -> Json:
        await self._end_as_cancelled(await self._own(ctx, ctx.params.task_id))
        return {}

    async def _update(self, ctx: Context) -> Json:
        responses = ctx.call.request.params.get("inputResponses")
        if type(responses) is not dict:
            raise InvalidParams(f"Invalid params for {TASKS_UPDATE}: inputResponses must be an object")
        record = await self._own(ctx, ctx.params.task_id)
        answers = {key: {"result": responses[key]} for key in record["questions"] if key in responses}
        for key in answers:
            check_answer(key, record["questions"][key], responses[key])
        await self._records.answer(record["id"], answers)
        return {}

    async def may_watch(self, ctx: Context, task_id: str) -> bool:
        ctx.require(CAPABILITY)
        try:
            await self._own(ctx, task_id)
        except InvalidParams:
            return False
        return len(self._records.watchers.get(task_id, ())) < MAX_WATCHERS

    async def feed(self, ctx: Context, task_id: str, deliver: Callable[[Json], None]) -> None:
        """The task's state at once, and again after each change."""
        records, version = self._records, None

        def seen(record: Json) -> None:
            nonlocal version
            if record["version"] != version:
                version = record["version"]
                deliver(_dialect(ctx).details(record))

        with contextlib.suppress(InvalidParams):  # it has expired
            while True:
                try:
                    return deliver(await self._with_result(ctx, await records.follow(task_id, seen)))
                except StoreError:
                    await asyncio.sleep(records.reread_seconds)

    # The core protocol's methods

    async def _get_core(self, ctx: Context) -> Json:
        return _dialect(ctx).details(await self._own(ctx, ctx.params.task_id))

    async def _cancel_core(self, ctx: Context) -> Json:
        before = await self._own(ctx, ctx.params.task_id)
        after = await self._end_as_cancelled(before)
        task = _dialect(ctx).summary(after)
        if before["status"] in ENDED or after["status"] != "cancelled":
            raise InvalidParams(f"The task cannot be cancelled: its status is already {task['status']}")
        return task

    async def _result(self, ctx: Context) -> Json:
        """Waits for the task's end, and meanwhile puts its questions to the client."""
        records, task_id = self._records, (await self._own(ctx, ctx.params.task_id))["id"]

        async def answer(key: str, question: Json) -> None:
            question = ctx.call.question(question["method"], related(question["params"], task_id))
            try:
                # Unlike an ordinary call's question, this one may stay open for as long as the task may run.
                reply = {"result": await ctx.call.session.ask(question, ctx.call.request.channel, None)}
            except (RemoteError, InvalidAnswer) as error:
                reply = {"error": error.to_wire()}
            await records.answer(task_id, {key: reply})

        if len(records.watchers.get(task_id, ())) < MAX_WATCHERS:  # so that waiters cannot crowd out a cancellation
            ctx.call.request.peer.scheduler.release(ctx.call.request)
        with contextlib.closing(OpenQuestions(answer, partial(records.wake, task_id))) as questions:
            record = await records.follow(task_id, lambda record: questions.update(record["questions"]))
        if record["status"] == "cancelled":
            raise InvalidParams("The task was cancelled, so it has no result")
        if record["status"] == "failed":
            raise McpError(**record["error"])
        return related(tool_result(await records.result(record), ctx.call.terms.revision), task_id)

    async def _list(self, ctx: Context) -> Json:
        owner = list_owner(ctx)
        assert owner is not None
        records, cursor = await self._records.page(owner, ctx.params.cursor)
        scopes = ctx.principal.scopes if ctx.principal else None
        allowed = [record for record in records if scopes is None or scopes.issuperset(record["scopes"])]
        result = {"tasks": [_dialect(ctx).summary(record) for record in allowed]}
        return result if cursor is None else {**result, "nextCursor": cursor}
