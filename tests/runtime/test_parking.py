"""Asking the client in the stateless era: parked calls, and the seal on `requestState`."""

import asyncio
import math

import pytest

from mcpmint import Client, ConnectionClosed, Context, Limits, Principal, RemoteError, Server
from mcpmint.transports.lines import LineChannel
from mcpmint_types import InputRequiredResult
from tests.runtime.link import text
from tests.runtime.wires import OLD, call, code, note, raw, request, said, session_call, terms, until

YES, NO = {"action": "accept"}, {"action": "decline"}
SECRET, OTHER_SECRET = "a" * 32, "b" * 32


def asking_server(secret=None, **limits):
    server = Server("asking", secret=secret, limits=Limits(**limits))
    server.trail, server.gate = [], asyncio.Event()

    @server.tool
    async def refund(ctx: Context, order: int = 1, slow: bool = False) -> str:
        server.trail.append("began")
        try:
            answer = await ctx.elicit("Really?")
            server.trail.append("resumed")
            await ctx.progress(1)
            if slow:
                await server.gate.wait()
            return answer.action
        except asyncio.CancelledError:
            server.trail.append("cancelled")
            raise

    @server.tool
    async def both(ctx: Context) -> str:
        async with asyncio.TaskGroup() as group:
            answers = [group.create_task(ctx.elicit(message)) for message in ("one", "two")]
        return " ".join(answer.result().action for answer in answers)

    @server.tool
    async def stepwise(ctx: Context, order: int = 1):
        return ctx.request_state or InputRequiredResult(request_state="the server's own")

    return server


def retry(first, reply, *answers, id="retry", **changed):
    asked = reply["result"]
    responses = dict(zip(asked.get("inputRequests", ()), answers, strict=False))
    params = {**first["params"], "inputResponses": responses, "requestState": asked["requestState"], **changed}
    return request(id, first["method"], **params)


async def test_a_parked_call_resumes_once():
    server = asking_server()
    async with raw(server) as wire:
        asked = await wire.ask(first := call(1, "refund"))
        assert asked["result"]["resultType"] == "input_required" and "ttlMs" not in asked["result"]
        wire.send(retry(first, asked, YES, id=2), retry(first, asked, NO, id=3))
        replies = await wire.read_by_id(2)
        assert (said(replies[2]), code(replies[3])) == ("accept", -32602)
        assert code(await wire.ask(retry(first, asked, YES))) == -32602
        assert (
            server.trail == ["began", "resumed"]
            and not server._dispatcher.parking.calls
            and not server._dispatcher.parking.tickets
        )


async def test_progress_follows_the_retrys_token():
    async with raw(asking_server()) as wire:
        asked = await wire.ask(first := request(1, "tools/call", name="refund", _meta=terms(progressToken="first")))
        progress = await wire.ask(retry(first, asked, YES, _meta=terms(progressToken="second")))
        assert progress["params"]["progressToken"] == "second"


@pytest.mark.parametrize("tool", ["refund", "stepwise"])
async def test_state_is_bound_to_its_request_and_principal_and_cannot_be_altered(tool, monkeypatch):
    async with raw(asking_server()) as wire:
        monkeypatch.setattr(LineChannel, "principal", Principal("ann"))
        asked = await wire.ask(first := call(1, tool, order=1))
        state = asked["result"]["requestState"]
        flipped = [state[:at] + ("A" if state[at] != "A" else "B") + state[at + 1 :] for at in range(len(state))]
        for forged in ("", "é", "1.", state[:-4], state + "\n", state[2:], 7, *flipped):
            assert code(await wire.ask(retry(first, asked, YES, requestState=forged))) == -32602
        for changed in ({"arguments": {"order": 2}}, {"name": "both"}):
            assert code(await wire.ask(retry(first, asked, YES, **changed))) == -32602
        for intruder in (Principal("bob"), None):
            monkeypatch.setattr(LineChannel, "principal", intruder)
            assert code(await wire.ask(retry(first, asked, YES))) == -32602
        monkeypatch.setattr(LineChannel, "principal", Principal("ann"))
        assert said(await wire.ask(retry(first, asked, YES))) in ("accept", "the server's own")


async def test_an_old_revision_is_no_way_round_the_seal():
    server = Server("trusting")
    server.on("tools/call")(lambda params, ctx: {"content": [{"type": "text", "text": params.request_state}]})
    async with raw(server) as wire:
        await wire.handshake()
        assert code(await wire.ask(request(1, "tools/call", name="t", requestState="forged"))) == -32602


@pytest.mark.parametrize(("secret", "opens"), [(SECRET, True), (f"{OTHER_SECRET},{SECRET}", True), (None, False)])
async def test_returned_state_holds_nothing_and_opens_wherever_the_secret_is_known(secret, opens):
    async with raw(server := asking_server(SECRET)) as wire:
        asked = await wire.ask(first := call(1, "stepwise"))
        assert not server._dispatcher.parking.calls
    async with raw(asking_server(secret)) as wire:
        assert ("result" in await wire.ask(retry(first, asked))) == opens


async def test_missing_answers_are_asked_again_and_wrong_ones_cost_nothing():
    async with raw(asking_server()) as wire:
        asked = await wire.ask(first := call(1, "both"))
        assert [question["params"]["message"] for question in asked["result"]["inputRequests"].values()] == [
            "one",
            "two",
        ]
        assert code(await wire.ask(retry(first, asked, {"roots": []}))) == -32602
        again = await wire.ask(retry(first, asked, YES))
        assert [question["params"]["message"] for question in again["result"]["inputRequests"].values()] == ["two"]
        assert code(await wire.ask(retry(first, asked, YES, YES))) == -32602
        assert said(await wire.ask(retry(first, again, NO))) == "accept decline"


async def test_at_the_limit_the_oldest_call_of_whoever_has_most_is_dropped():
    server, first = asking_server(parked=4, in_flight=1), call(1, "refund")
    async with raw(server) as quiet, raw(server) as flood, raw(server) as late:
        asked = [(wire, await wire.ask(first)) for wire in (quiet, *[flood] * 6, late)]
        replies = [await wire.ask(retry(first, question, YES)) for wire, question in asked]
        assert ["result" in reply for reply in replies] == [True, *[False] * 4, True, True, True]
        assert server.trail.count("cancelled") == 4 and not server._dispatcher.parking.calls


async def test_a_resumed_call_is_never_dropped_and_counts_as_in_flight():
    server = asking_server(parked=1, in_flight=1)
    async with raw(server) as wire, raw(server) as other:
        asked = await wire.ask(first := call(1, "refund", slow=True))
        wire.send(retry(first, asked, YES), request("behind", "ping"))
        await until(lambda: "resumed" in server.trail)
        for id in (1, 2):
            await other.ask(call(id, "refund"))
        server.gate.set()
        assert said(await wire.read()) == "accept"
        assert (await wire.read())["id"] == "behind"


async def test_a_parked_call_ends_with_the_connection_that_was_asked_last():
    server, first = asking_server(), call(1, "both")
    async with raw(server) as stays:
        async with raw(server) as leaves:
            await leaves.ask(call(2, "refund"))
            asked = await stays.ask(retry(first, await leaves.ask(first), YES))
        await until(lambda: "cancelled" in server.trail)
        assert said(await stays.ask(retry(first, asked, NO))) == "accept decline"
        assert not server._dispatcher.parking.calls


async def test_parked_calls_and_returned_state_expire():
    server = asking_server(question=0.05)
    async with raw(server) as wire:
        rounds = [(first, await wire.ask(first)) for first in (call(1, "stepwise"), call(2, "refund"))]
        await until(lambda: "cancelled" in server.trail)
        for first, asked in rounds:
            assert code(await wire.ask(retry(first, asked, YES))) == -32602
        assert server.trail == ["began", "cancelled"] and not server._dispatcher.parking.calls


async def test_an_unanswered_question_expires_in_a_session_too():
    async with raw(asking_server(question=0.05)) as wire:
        await wire.handshake()
        question = await wire.ask(request("call", "tools/call", name="refund"))
        assert (await wire.read())["params"]["requestId"] == question["id"]
        assert (await wire.read())["result"]["isError"]


async def test_cancelling_the_retry_cancels_the_handler():
    server = asking_server()
    async with raw(server) as wire:
        asked = await wire.ask(first := call(1, "refund", slow=True))
        wire.send(note("cancelled", requestId=1), retry(first, asked, YES, id=2))
        await until(lambda: "resumed" in server.trail)
        wire.send(note("cancelled", requestId=2))
        await until(lambda: "cancelled" in server.trail)
        assert await wire.is_quiet() and not server._dispatcher.parking.calls


async def test_stopping_the_server_cancels_parked_calls():
    async with raw(server := asking_server()) as wire:
        await wire.ask(call(1, "refund"))
    assert server.trail == ["began", "cancelled"]


async def test_a_handler_that_stopped_waiting_keeps_its_result_for_the_retry():
    server = asking_server()

    @server.tool
    async def impatient(ctx: Context) -> str:
        question = asyncio.create_task(ctx.elicit("Quick!"))
        await server.gate.wait()
        question.cancel()
        server.trail.append("gave up")
        return "no answer"

    async with raw(server) as wire:
        asked = await wire.ask(first := call(1, "impatient"))
        server.gate.set()
        await until(lambda: server.trail)
        assert said(await wire.ask(retry(first, asked, YES))) == "no answer"
        assert not server._dispatcher.parking.calls


async def accept(params):
    return YES


async def test_a_call_that_has_ended_can_ask_nothing(era):
    server, kept = Server("late"), []

    @server.tool
    async def leak(ctx: Context):
        await ctx.elicit("First")
        kept.append(ctx)

    async with Client(server, revision=era, on_elicit=accept) as client:
        await client.call_tool("leak")
        with pytest.raises(ConnectionClosed):
            await kept[0].elicit("Second")


async def test_a_question_that_cannot_be_sent_fails_in_the_handler(era):
    server = Server("odd")

    @server.tool
    async def odd(ctx: Context) -> str:
        with pytest.raises(ValueError, match="NaN"):
            await ctx.sample("hi", metadata={"x": math.nan})
        return (await ctx.elicit("Still there?")).action

    async with Client(server, revision=era, on_elicit=accept, on_sample=accept) as client:
        assert text(await client.call_tool("odd")) == "accept"


async def test_a_callback_that_fails_is_never_consent(era):
    async def broken(params):
        raise RuntimeError("the dialog crashed")

    async with Client(server := asking_server(), revision=era, on_elicit=broken) as client:
        with pytest.raises(RemoteError if era == OLD else RuntimeError):
            await client.call_tool("refund")
    assert "resumed" not in server.trail


async def test_cancelling_a_call_takes_its_question_off_the_screen(era):
    shown, withdrawn = asyncio.Event(), asyncio.Event()

    async def dialog(params):
        shown.set()
        try:
            await asyncio.Event().wait()
        finally:
            withdrawn.set()

    async with Client(server := asking_server(), revision=era, on_elicit=dialog) as client:
        calling = asyncio.create_task(client.call_tool("refund"))
        await shown.wait()
        calling.cancel()
        await withdrawn.wait()
    assert server.trail == ["began", "cancelled"]


@pytest.mark.parametrize(
    "answer",
    [
        '"result": {"action": "maybe"}',
        '"result": {"action": "accept", "content": 7}',
        '"result": "yes"',
        '"result": null',
        '"error": "no"',
        '"result": {"action": "accept"]',
    ],
)
async def test_a_malformed_answer_is_the_clients_fault_and_not_the_tools(answer, caplog):
    server = Server("x")

    @server.tool
    async def confirm(ctx: Context) -> str:
        return (await ctx.elicit("Sure?")).action

    async with raw(server) as wire:
        await wire.handshake()
        question = await wire.ask(session_call(7, "confirm"))
        reply = await wire.ask(f'{{"jsonrpc": "2.0", "id": {question["id"]}, {answer}}}\n'.encode())
    assert (reply["id"], code(reply)) == (7, -32602)
    assert reply["error"]["message"].startswith("The client's answer to elicitation/create is invalid")
    assert not caplog.records
