"""One request on its way upstream, and its result on the way back."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from mcpmint.client.call import Call
from mcpmint.errors import McpError, ProtocolError, RemoteError, TaskCancelled, explain
from mcpmint.extensions.tasks.dialects import CAPABILITY, CORE_CAPABILITY, ENDED, is_core
from mcpmint.jsonrpc.codec import encode, meta_of, parse, with_meta
from mcpmint.protocol.capabilities import declare, extension_settings
from mcpmint.protocol.headers import mismatch, wrong_param_header
from mcpmint.protocol.rounds import gather_answers
from mcpmint.protocol.tables import params_to_wire, severity, to_wire
from mcpmint.proxy.callbacks import task_progress_token
from mcpmint.proxy.capabilities import carries_tasks, validated_result
from mcpmint.proxy.upstream import ASKED
from mcpmint.utils.concurrency import at_most
from mcpmint_types import (
    INTERNAL_ERROR,
    META_CLIENT_CAPABILITIES,
    META_LOG_LEVEL,
    METHOD_NOT_FOUND,
    METHODS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    URL_ELICITATION_REQUIRED,
)
from mcpmint_types.ext_tasks import EXTENSION as TASKS
from mcpmint_types.names import (
    ELICITATION_CREATE,
    LOGGING_SET_LEVEL,
    RESULT_INPUT_REQUIRED,
    TASKS_RESULT,
    TOOLS_CALL,
)

if TYPE_CHECKING:
    from mcpmint.client.tools import KnownTool
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.proxy.upstream import UpstreamConnection
    from mcpmint.server.context import Context

STATE = "upstream:"
RELIST = 1.0
"""Seconds for which a tool that was not in the list is not looked for again."""
LONGEST_TASK = 24 * 3600.0
"""Seconds for which a connection is kept for a task that names no shorter life."""


def continued(ctx: Context) -> str | None:
    """The key of what this request continues: a call that asked, or a task."""
    task_id = ctx.call.request.params.get("taskId")
    return task_id if type(task_id) is str else _unwrapped(ctx)[0]


def _unwrapped(ctx: Context) -> tuple[str | None, str | None]:
    """Our key for the call that asked, and the upstream's own state."""
    if ctx.request_state is None or not ctx.request_state.startswith(STATE):  # middleware may have asked instead
        return None, None
    key, state = parse(ctx.request_state.removeprefix(STATE).encode())
    return key, state


class ForwardedCall:
    def __init__(self, ctx: Context, connection: UpstreamConnection) -> None:
        self._ctx = ctx
        self._connection = connection
        self._upstream, self._downstream = connection.revision, ctx.call.terms.revision
        self._calls_tool = ctx.method == TOOLS_CALL

    async def run(self) -> Json:
        """The upstream's result, valid for the merged type."""
        ctx, connection = self._ctx, self._connection
        if ctx.method.startswith("tasks/") and not carries_tasks(self._downstream, self._upstream):
            raise McpError(METHOD_NOT_FOUND, f"Tasks do not cross from {self._upstream.name} to {ctx.revision}")
        if self._calls_tool and connection.owner.is_stateless:
            await self._check_headers()
        if self._upstream.server_requests and not self._downstream.server_requests:
            await self._lower_log_level()
            await connection.callbacks.ask_held(ctx)
            result = await self._send_with_url_questions(self._params())
        else:
            result = await self._send(self._params())
        try:
            result = validated_result(ctx.call.route.method, result)
        except ValidationError as error:
            problem = f"The upstream's result for {ctx.method} is invalid: {explain(error)}"
            raise McpError(INTERNAL_ERROR, problem) from None
        await self._remember(result)
        return result

    async def _remember(self, result: Json) -> None:
        """Prepare for what follows a result."""
        ctx, connection, kind = self._ctx, self._connection, result.get("resultType")
        ended = ctx.request_state is not None or result.get("status") in ENDED or ctx.method == TASKS_RESULT
        if ended and (key := continued(ctx)) in connection.pinned:
            connection.pin(str(key), 0)
        if not self._upstream.result_types:
            if self._calls_tool and type(task := result.get("task")) is dict:
                self._pin_task(task.get("taskId"), task.get("ttl"))
        elif kind == RESULT_INPUT_REQUIRED:
            key = ASKED + os.urandom(8).hex()
            connection.pin(key, ctx.call.session.server.limits.question)
            result["requestState"] = STATE + encode([key, result.get("requestState")]).decode()
        elif kind in TASKS.results:
            self._pin_task(result.get("taskId"), result.get("ttlMs"))
        elif self._calls_tool and self._downstream.handshake and type(result.get("structuredContent")) is dict:
            # An object is wrapped only where the tool's schema was.
            ctx.call.output_schema = ctx.call.output_schema or (await self._tool()).output_schema

    def _pin_task(self, task_id: object, ttl_ms: object) -> None:
        self._connection.pin(
            str(task_id), min(ttl_ms, LONGEST_TASK * 1000) / 1000 if type(ttl_ms) is int else LONGEST_TASK
        )

    async def _tool(self, outdated: KnownTool | None = None) -> KnownTool:
        """The tool that is called, from a new list if the directory has none or only the `outdated` one."""
        client, name = self._connection.client, self._ctx.params.name
        if (tool := client.tools.current(name)) is not None and tool.is_listed and tool is not outdated:
            return tool
        return await client.look_up_tool(
            Call(TOOLS_CALL, {"name": name, "_meta": self._connection.terms_of(self._ctx)}, {}),
            client.tools.last_known(name),
            ignoring=(RemoteError, ProtocolError),  # A server may refuse the list and still take the call.
            unless=lambda: outdated is None and time.monotonic() < client.tools.listed_at + RELIST,
        )

    async def _check_headers(self) -> None:
        """What stands in front of the bridge may trust the headers, so they must say what the body does."""
        headers, params, tool = self._ctx.headers, self._ctx.call.request.params, await self._tool()
        if wrong_param_header(headers, params, tool.header_params) is not None:
            tool = await self._tool(outdated=tool)  # The client may have seen a newer list.
            if (name := wrong_param_header(headers, params, tool.header_params)) is not None:
                raise mismatch(name, headers)

    def _params(self) -> Json:
        ctx, connection = self._ctx, self._connection
        params = to_wire(ctx.params)
        if ctx.request_state is not None:
            params["requestState"] = _unwrapped(ctx)[1]
        if self._calls_tool and "task" in params and not (ctx.call.route.method.taskable and self._offers_tasks()):
            del params["task"]  # as a receiver without tasks would
        if not self._upstream.request_terms:
            return params
        # Logs name no call, so one that shares its upstream connection with others must cause none.
        gets_logs = not connection.owner.is_anyone or connection.recipients() == [ctx]
        return with_meta(
            params, {**connection.terms_of(ctx), META_LOG_LEVEL: ctx.call.terms.log_level if gets_logs else None}
        )

    async def _send(self, params: Json) -> Json:
        ctx, client = self._ctx, self._connection.client
        options: Any = {"timeout": None, "max_timeout": None, "cache": False}
        if (token := ctx.meta.get("progressToken")) is not None:
            if self._calls_tool and "task" in params:
                params = with_meta(params, {"progressToken": task_progress_token(token)})
            else:
                is_shared = self._connection.owner.is_anyone
                options["on_progress"] = self._report_without_waiting if is_shared else ctx.call.report_progress
        try:
            if self._calls_tool and not carries_tasks(self._downstream, self._upstream):
                return await self._call_without_tasks(params, options)
            return await client.send(ctx.method, params, **options)
        except TaskCancelled as error:
            raise McpError(INTERNAL_ERROR, f"The upstream cancelled the task behind this call: {error}") from None

    async def _report_without_waiting(self, params: Any) -> None:
        """Others share the connection, so it never waits for this client. One that is behind misses steps."""
        if not self._ctx.call.request.channel.congested:
            async with at_most(0):
                await self._ctx.call.report_progress(params)

    # Tasks

    def _offers_tasks(self) -> bool:
        return is_core(self._upstream) and self._connection.client.supports(CORE_CAPABILITY)

    async def _call_without_tasks(self, params: Json, options: Any) -> Json:
        """The client cannot be handed a task. If the tool runs only as one, the bridge follows it to its result."""
        client = self._connection.client
        if self._offers_tasks() and (await self._tool()).task_support == "required":
            follow = partial(client.tasks.call, session=await client.connected())
            return await client.with_middleware(follow)(Call(TOOLS_CALL, {**params, "task": {}}, options))
        try:
            return await client.send(TOOLS_CALL, params, **options)
        except RemoteError as error:
            if not self._upstream.result_types or not _wants_tasks(error):
                raise
        declared = declare(copy.deepcopy(meta_of(params)[META_CLIENT_CAPABILITIES]), CAPABILITY, self._upstream)
        params = params_to_wire(METHODS[TOOLS_CALL], with_meta(params, {META_CLIENT_CAPABILITIES: declared}))
        return await client.tasks.follow(
            Call(TOOLS_CALL, params, options), await client.send(TOOLS_CALL, params, **options)
        )

    # An old server and a stateless client

    async def _lower_log_level(self) -> None:
        """The server has one level for all calls, so it gets the lowest that any has asked for."""
        wanted, client = self._ctx.call.terms.log_level, self._connection.client
        if wanted is None or not client.supports("logging"):
            return
        if client.settings.log_level is None or severity(wanted) < severity(client.settings.log_level):
            with contextlib.suppress(RemoteError):  # a log level is no reason to fail the call
                await client.send(LOGGING_SET_LEVEL, {"level": wanted})

    async def _send_with_url_questions(self, params: Json) -> Json:
        """The server may refuse a call until the user has been to a page. That becomes an elicitation and a retry."""
        ctx = self._ctx
        for _ in range(ctx.call.session.server.limits.rounds):
            try:
                return await self._send(params)
            except RemoteError as error:
                if error.code != URL_ELICITATION_REQUIRED or not (pages := self._url_questions(error.data)):
                    raise
                asks = {str(index): self._connection.callbacks.put(ctx, page) for index, page in enumerate(pages)}
                if any(answer["action"] != "accept" for answer in (await gather_answers(asks)).values()):
                    raise
        return await self._send(params)

    def _url_questions(self, data: Any) -> list[Json]:
        """The questions in such a refusal; none if this call cannot ask them."""
        ctx = self._ctx
        if ctx.call.route.method.asks:
            with contextlib.suppress(KeyError, TypeError, ValueError, McpError):
                return [
                    ctx.call.question(ELICITATION_CREATE, params_to_wire(METHODS[ELICITATION_CREATE], page))
                    for page in data["elicitations"]
                ]
        return []


def _wants_tasks(error: RemoteError) -> bool:
    required = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
    refused = error.code == MISSING_REQUIRED_CLIENT_CAPABILITY
    return refused and isinstance(required, dict) and extension_settings(required, TASKS.id) is not None
