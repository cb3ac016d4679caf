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
    from mcpmint.server.call import ServerCall
    from mcpmint.server.context import Context
    from mcpmint.server.parking import ParkedCalls


async def handle_input_required(ctx: Context, result: Json, parking: ParkedCalls) -> Json:
    """Handle a result that asks for input.

    If the reply can carry the questions, they are sent in it. Otherwise they are asked one round at a time, and the
    handler is run again with the answers.
    """
    call = ctx.call
    if not (call.route.method.asks and call.responder.answers_a_request):
        return await _ask_until_done(ctx, result)
    questions, state = _contents(call, result)
    result = {**result, "inputRequests": questions}
    if not questions:
        del result["inputRequests"]
    if state is not None:
        await parking.keyring.share()
        result["requestState"] = parking.seal(call, {"state": state})
    return result


async def _ask_until_done(ctx: Context, result: Json) -> Json:
    call = ctx.call
    params, rounds = call.request.params, call.session.limits.rounds
    for _ in range(rounds):
        questions, ctx.request_state = _contents(call, result)
        responses = await gather_answers({key: call.ask(question) for key, question in questions.items()}) or None
        retry = {**params, "inputResponses": responses, "requestState": ctx.request_state}
        ctx.params, ctx.component = decode(call.route.method, retry), None
        result = await call.route.handler(ctx)
        if result.get("resultType") != RESULT_INPUT_REQUIRED:
            return result
    raise McpError(INTERNAL_ERROR, f"{ctx.method} still asks for input after {rounds} rounds")


def _contents(call: ServerCall, result: Json) -> tuple[dict[str, Json], str | None]:
    """Return the result's questions, shaped for this client, and the handler's state."""
    asked, state = result.get("inputRequests") or {}, result.get("requestState")
    if not asked and state is None:
        raise ValueError("An InputRequiredResult needs input_requests or request_state")
    return {key: call.question(item["method"], item.get("params") or {}) for key, item in asked.items()}, state
