"""Handlers that ask by returning `InputRequiredResult`, in both eras."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcpmint.errors import McpError
from mcpmint.protocol.rounds import gather_answers
from mcpmint.protocol.tables import decode
from mcpmint_types import INTERNAL_ERROR
from mcpmint_types.names import RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context


async def conclude(ctx: Context, result: Json) -> Json:
    """Hand the questions to the client where the result can carry them; elsewhere ask them, and call again."""
    if not ctx.route.method.asks or ctx.task is not None:
        return await ask_until_done(ctx, result)
    questions, state = _contents(ctx, result)
    result = {**result, "inputRequests": questions}
    if not questions:
        del result["inputRequests"]
    if state is not None:
        await ctx.server.parking.keyring.share()
        result["requestState"] = ctx.server.parking.seal(ctx, {"state": state})
    return result


async def ask_until_done(ctx: Context, result: Json) -> Json:
    params = ctx.request.params
    for _ in range(ctx.server.limits.rounds):
        questions, ctx.request_state = _contents(ctx, result)
        responses = await gather_answers({key: ctx.put(question) for key, question in questions.items()}) or None
        ctx.params = decode(
            ctx.route.method, {**params, "inputResponses": responses, "requestState": ctx.request_state}
        )
        result = await ctx.route.serve(ctx)
        if result.get("resultType") != RESULT_INPUT_REQUIRED:
            return result
    raise McpError(INTERNAL_ERROR, f"{ctx.method} still asks for input after {ctx.server.limits.rounds} rounds")


def _contents(ctx: Context, result: Json) -> tuple[dict[str, Json], str | None]:
    """The questions, each fit for this client, and the handler's state."""
    asked, state = result.get("inputRequests") or {}, result.get("requestState")
    if not asked and state is None:
        raise ValueError("An InputRequiredResult needs input_requests or request_state")
    return {key: ctx.question(item["method"], item.get("params") or {}) for key, item in asked.items()}, state
