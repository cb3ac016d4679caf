"""One request on its way upstream, and its result on the way back."""

from __future__ import annotations

import contextlib
import time
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from mcpmint.bridge.carrying import carries_tasks, checked, client_capabilities
from mcpmint.bridge.relay import lasting_token
from mcpmint.capabilities import lacking
from mcpmint.client.requests import SET_LEVEL
from mcpmint.context import ELICIT, severity
from mcpmint.errors import InvalidRequest, McpError, MethodNotFound, RemoteError, explain
from mcpmint.outbound import gather_answers
from mcpmint.shaping import tool_shaper
from mcpmint.tables import INPUT_REQUIRED, params_to_wire, to_wire
from mcpmint.wire import encode, parse, with_meta
from mcpmint_types import (
    INTERNAL_ERROR,
    META_CLIENT_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    METHODS,
    URL_ELICITATION_REQUIRED,
)
from mcpmint_types.calls import RepeatedCursorError
from mcpmint_types.ext_tasks import EXTENSION as TASKS

if TYPE_CHECKING:
    from mcpmint.bridge.link import Link
    from mcpmint.context import Context
    from mcpmint.wire import Json

CALL_TOOL, LIST_TOOLS = "tools/call", "tools/list"
LONGEST_PIN = 24 * 3600.0


def unwrap_state(ctx: Context) -> tuple[int | None, str | None]:
    """The link that asked the questions that this request answers, and the upstream's own state."""
    link_id, state = (None, None) if ctx.request_state is None else parse(ctx.request_state.encode())
    return link_id, state


async def forward(ctx: Context, link: Link) -> Json:
    """The upstream's result, valid for the merged type."""
    method = ctx.method
    if method.startswith("tasks/") and not carries_tasks(ctx.terms.revision, link.revision):
        raise MethodNotFound(f"Method not found: tasks do not cross from {link.revision.name} to {ctx.revision}")
    params = _params(ctx, link)
    if link.revision.handshake and not ctx.terms.revision.handshake:
        await _lower_log_level(ctx, link)
        await link.relay.ask_held(ctx)
        result = await _with_pages_opened(ctx, link, params)
    else:
        result = await _send(ctx, link, params)
    try:
        result = checked(ctx.route.method, result)
    except ValidationError as error:
        raise McpError(INTERNAL_ERROR, f"The upstream's result for {method} is invalid: {explain(error)}") from None

    if method == LIST_TOOLS:
        link.tools.update((tool["name"], tool) for tool in result["tools"])
    elif link.revision.handshake:
        pass
    elif result.get("resultType") == INPUT_REQUIRED:
        _pin(link, ctx.server.limits.question)
        result["requestState"] = encode([link.id, result.get("requestState")]).decode()
    elif result.get("resultType") in TASKS.results:
        _remember_task(link, result, ctx.server.limits.subscriptions)
    elif method == CALL_TOOL and ctx.terms.revision.handshake and type(result.get("structuredContent")) is dict:
        # An object is wrapped only where the tool's schema was.
        ctx.shape = tool_shaper(ctx.terms.revision, (await tool_of(ctx, link)).get("outputSchema"))
    return result


async def tool_of(ctx: Context, link: Link) -> Json:
    """The upstream's listing of the tool that is called; empty if it has none."""
    name = ctx.params.name
    if name not in link.tools and not link.knows_all_tools:
        with contextlib.suppress(RemoteError, RepeatedCursorError):
            async for tool in link.client.iter_tools(meta=_terms(ctx, link)):
                link.tools[tool.name] = tool.to_wire()
            link.knows_all_tools = True
    return link.tools.get(name, {})


def _terms(ctx: Context, link: Link) -> Json:
    """For a stateless upstream, the client's own terms in place of the link's."""
    if link.revision.handshake:
        return {}
    terms = ctx.terms
    meta = {META_CLIENT_CAPABILITIES: client_capabilities(terms, link.revision, link.client.table.settings)}
    return meta if terms.client_info is None else {**meta, META_CLIENT_INFO: terms.client_info}


def _params(ctx: Context, link: Link) -> Json:
    params = to_wire(ctx.params)
    if ctx.request_state is not None:
        params["requestState"] = unwrap_state(ctx)[1]
    if "task" in params and ctx.method in METHODS and not _takes_task(ctx, link, params):
        del params["task"]  # as a receiver without tasks would
    if link.revision.handshake:
        return params
    level = ctx.terms.log_level if link.audience() == [ctx] or not link.tenant.crowd else None
    return with_meta(params, {**_terms(ctx, link), META_LOG_LEVEL: level})


def _takes_task(ctx: Context, link: Link, params: Json) -> bool:
    row = link.revision.methods.get(ctx.method)
    if row is None or not (row.taskable and ctx.route.method.taskable):
        return False
    return lacking(row, params, link.agreement.capabilities, link.revision) is None


async def _send(ctx: Context, link: Link, params: Json) -> Json:
    on_progress = None
    if (token := ctx.meta.get("progressToken")) is not None:
        if "task" in params and ctx.route.method.taskable:
            params = with_meta(params, {"progressToken": lasting_token(token)})
        else:
            on_progress = ctx.report
    options: Any = {"timeout": None, "max_timeout": None, "cache": False, "on_progress": on_progress}
    return await link.client.send(ctx.method, params, **options)


async def _lower_log_level(ctx: Context, link: Link) -> None:
    """An old server has one level for all calls, so it gets the lowest that any has asked for."""
    wanted, client = ctx.terms.log_level, link.client
    if wanted is None or not client.supports("logging"):
        return
    if client.log_level is None or severity(wanted) < severity(client.log_level):
        with contextlib.suppress(RemoteError):  # a log level is no reason to fail the call
            await client.send(SET_LEVEL, {"level": wanted})


async def _with_pages_opened(ctx: Context, link: Link, params: Json) -> Json:
    """An old server may refuse a call until the user has been to a page. Now that is a question, and then a retry."""
    for _ in range(ctx.server.limits.rounds):
        try:
            return await _send(ctx, link, params)
        except RemoteError as error:
            if error.code != URL_ELICITATION_REQUIRED or not (questions := _pages(ctx, error.data)):
                raise
            asks = {str(index): link.relay.put(ctx, question) for index, question in enumerate(questions)}
            if any(answer["action"] != "accept" for answer in (await gather_answers(asks)).values()):
                raise
    raise InvalidRequest(f"{ctx.method} still asks for a page to be opened after {ctx.server.limits.rounds} rounds")


def _pages(ctx: Context, data: Any) -> list[Json]:
    """The questions in such a refusal; none if this call cannot ask them."""
    if ctx.route.method.asks:
        with contextlib.suppress(KeyError, TypeError, ValueError, McpError):
            return [ctx.question(ELICIT, params_to_wire(METHODS[ELICIT], page)) for page in data["elicitations"]]
    return []


def _remember_task(link: Link, task: Json, most: int) -> None:
    lifetime = task.get("ttlMs")
    _pin(link, lifetime / 1000 if isinstance(lifetime, int) and lifetime < LONGEST_PIN * 1000 else LONGEST_PIN)
    link.tasks[str(task.get("taskId"))] = None
    if len(link.tasks) > most:
        del link.tasks[next(iter(link.tasks))]


def _pin(link: Link, seconds: float) -> None:
    link.pinned_until = max(link.pinned_until, time.monotonic() + seconds)
