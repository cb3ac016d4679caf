"""What stands between a call and the wire: stand-ins for the other era's methods, the cache, and further rounds."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from mcpmint.client.cache import Key
from mcpmint.client.call import Call, max_timeout_of
from mcpmint.client.negotiation import supported_by
from mcpmint.errors import ConnectionClosed, ProtocolError, RemoteError, SessionExpired
from mcpmint.jsonrpc.codec import RETRY_KEYS, TRACE_KEYS, encode, meta_of
from mcpmint.protocol.capabilities import lacking
from mcpmint.protocol.rounds import gather_answers
from mcpmint.protocol.tables import is_unasked
from mcpmint_types.names import (
    LOGGING_SET_LEVEL,
    PING,
    RESOURCES_SUBSCRIBE,
    RESOURCES_UNSUBSCRIBE,
    RESULT_INPUT_REQUIRED,
    RESULT_TASK,
    SERVER_DISCOVER,
)

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from mcpmint.client.session import ClientSession
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.limits import Limits
    from mcpmint_types import Method


async def serve(call: Call) -> Json:
    client = call.client
    session = client.session
    if session is None or session.closed is not None:
        session = await client.connected()
    if call.method in EITHER_ERA:
        return await EITHER_ERA[call.method](call, session)
    method = session.revision.methods.get(call.method)
    key = None
    if method is not None and method.cacheable and call.params.keys().isdisjoint(RETRY_KEYS):
        key, generation = _cache_key(call), client.cache.generation
        if call.options.get("cache", True) and (kept := client.cache.get(key)) is not None:
            return kept
    elif method is not None and method.taskable and _offers_task(call, method, session):
        return await client.tasks.call(call, session)
    try:
        result = await client.exchange(call)
    except RemoteError:
        if key is not None and "cursor" in call.params:
            client.cache.clear(call.method)  # or the kept pages would lead to this cursor again
        raise
    kind = result.get("resultType")
    if kind == RESULT_INPUT_REQUIRED and client.answer_questions:
        result = await _further_rounds(call, result)
        kind, key = result.get("resultType"), None
    if kind == RESULT_TASK and client.follows_tasks:
        return await client.tasks.follow(call, result)
    if method is not None and method.requested_results and is_unasked(method, call.params, kind):
        raise ProtocolError(f"The server answered {call.method} with {kind!r}, which the request did not ask for")
    if key is not None:
        client.cache.put(key, result, generation)
    return result


async def exchange(call: Call) -> Json:
    """The last step, below the transport's middleware."""
    client, options = call.client, call.options
    timeout = options.get("timeout", client.timeout)
    max_timeout = max_timeout_of(client, options)
    for retry in (True, False):
        session = client.session
        if session is None or session.closed is not None:
            session = await client.connected()
        try:
            return await session.call(
                call.method,
                session.outgoing(call.method, call.params),
                timeout=timeout,
                max_timeout=max_timeout and max_timeout - call.spent,
                on_progress=options.get("on_progress"),
            )
        # Both mean that the call did not run, so it may be sent again.
        except SessionExpired:
            if not retry:
                raise
        except RemoteError as error:
            supported = supported_by(error) or ()
            if (
                not retry
                or not session.revision.request_terms
                or not any(name in supported for name in client.revisions)
            ):
                raise
            if session.revision.name not in supported:
                session.close(ConnectionClosed("The server no longer supports this connection's revision"))
        except Exception:
            client.check_loop()  # only now, so that a call that works pays nothing
            raise
    raise AssertionError("The second try returns or raises")


def _cache_key(call: Call) -> Key:
    """A trace's context differs for each call, and has no say in the result."""
    meta = {key: value for key, value in meta_of(call.params).items() if key not in TRACE_KEYS}
    return Key(call.method, encode({**call.params, "_meta": meta}), call.client.transport.identity)


def _offers_task(call: Call, method: Method[Any, Any], session: ClientSession) -> bool:
    """Whether this is a call that the client must ask to be a task, and may."""
    declared = session.agreement.capabilities if session.agreement else {}
    offered = "tasks" in declared and not lacking(method, {"task": {}}, declared, session.revision)
    return offered and call.client.follows_tasks


async def _further_rounds(call: Call, result: Json) -> Json:
    client = call.client
    first = {key: value for key, value in call.params.items() if key not in RETRY_KEYS}
    for _ in range(client.limits.rounds):
        params = dict(first)
        questions = result.get("inputRequests") or {}
        if answers := await answer_all(await client.connected(), questions):
            params["inputResponses"] = answers
        if result.get("requestState") is not None:
            params["requestState"] = result["requestState"]
        elif not questions:
            raise ProtocolError("The server asked for input, but gave neither questions nor a requestState")
        result = await client.exchange(Call(client, call.method, params, call.options))
        if result.get("resultType") != RESULT_INPUT_REQUIRED:
            return result
    raise ProtocolError(f"{call.method} still asks for input after {client.limits.rounds} rounds (Limits.rounds)")


async def answer_all(session: ClientSession, questions: Json) -> Json:
    """Answers to `inputRequests`, by key. Closing the client cancels the callbacks."""
    check_questions(questions, session.limits)
    answer = session.client.answers.answer
    work = asyncio.ensure_future(
        gather_answers(
            {key: answer(item["method"], item.get("params") or {}, session) for key, item in questions.items()}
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


async def _ping(call: Call, session: ClientSession) -> Json:
    if call.method in session.revision.methods:
        return await call.client.exchange(call)
    await call.client.exchange(Call(call.client, SERVER_DISCOVER, {}, call.options))
    return {}


async def _set_level(call: Call, session: ClientSession) -> Json:
    client = call.client
    result = await client.exchange(call) if call.method in session.revision.methods else {}
    client.log_level = call.params["level"]
    session.speak(session.revision)
    return result


EITHER_ERA: dict[str, Callable[[Call, ClientSession], Awaitable[Json]]] = {
    PING: _ping,
    LOGGING_SET_LEVEL: _set_level,
    RESOURCES_SUBSCRIBE: lambda call, _: call.client.subscriptions.subscribe(call),
    RESOURCES_UNSUBSCRIBE: lambda call, _: call.client.subscriptions.unsubscribe(call),
}
