"""Answering the questions in a stateless server's `input_required` results."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from mcpmint.client.call import Call
from mcpmint.errors import ConnectionClosed, ProtocolError
from mcpmint.jsonrpc.codec import RETRY_KEYS, Json
from mcpmint.protocol.rounds import gather_answers
from mcpmint_types.names import RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from mcpmint.client.core import ClientCore
    from mcpmint.client.session import ClientSession
    from mcpmint.limits import Limits


async def answer_until_done(client: ClientCore, call: Call, result: Json) -> Json:
    """Answer a result's questions and send the call again, until the server asks no more."""
    first = {key: value for key, value in call.params.items() if key not in RETRY_KEYS}
    for _ in range(client.settings.limits.rounds):
        params = dict(first)
        questions = result.get("inputRequests") or {}
        if answers := await answer_all(await client.connected(), questions):
            params["inputResponses"] = answers
        if result.get("requestState") is not None:
            params["requestState"] = result["requestState"]
        elif not questions:
            raise ProtocolError("The server asked for input, but gave neither questions nor a requestState")
        result = await client.exchange(Call(call.method, params, call.options))
        if result.get("resultType") != RESULT_INPUT_REQUIRED:
            return result
    raise ProtocolError(
        f"{call.method} still asks for input after {client.settings.limits.rounds} rounds (Limits.rounds)"
    )


async def answer_all(session: ClientSession, questions: Json) -> Json:
    """Answers to `inputRequests`, by key. Closing the client cancels the callbacks."""
    check_questions(questions, session.limits)
    answer = session.client.settings.callbacks.answer
    work = asyncio.ensure_future(
        gather_answers(
            {
                key: answer(item["method"], item.get("params") or {}, session.revision, session.declared)
                for key, item in questions.items()
            }
        )
    )
    closing = asyncio.ensure_future(session.client.closing.wait())
    try:
        await asyncio.wait([work, closing], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ConnectionClosed("The connection was closed")
        return work.result()
    finally:
        work.cancel()
        closing.cancel()


def check_questions(questions: Json, limits: Limits) -> None:
    if type(questions) is not dict or not all(map(_is_question, questions.values())):
        raise ProtocolError("The server's inputRequests are not requests")
    if len(questions) > limits.in_flight:
        raise ProtocolError(f"The server asks over {limits.in_flight} questions at once (Limits.in_flight)")


def _is_question(item: object) -> bool:
    return type(item) is dict and type(item.get("method")) is str and type(item.get("params") or {}) is dict
