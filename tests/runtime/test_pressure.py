"""Bounds on requests in flight and on output, and back-pressure that cannot deadlock."""

import asyncio
import json
import random
from collections import Counter
from contextvars import ContextVar

import pytest

from mcpmint import Client, Context, Limits, Server
from tests.runtime.link import SHOP, text
from tests.runtime.wires import OLD, call, code, note, raw, request, result, said, session_call, terms, until

USER = ContextVar("user", default="nobody")


def busy_server(**limits):
    server = Server("busy", limits=Limits(**limits))
    server.gate, server.now, server.peak, server.runs = asyncio.Event(), 0, 0, 0

    @server.tool
    async def wait(pad: str = "") -> str:
        found = USER.get()
        USER.set("someone")
        server.now += 1
        server.peak = max(server.peak, server.now)
        await server.gate.wait()
        server.now -= 1
        return found

    @server.tool
    async def ask(ctx: Context, pad: str = "") -> str:
        await server.gate.wait()
        return str(len(await ctx.roots()))

    @server.tool
    async def large() -> str:
        server.runs += 1
        return "x" * 100_000

    @server.tool
    async def talk(ctx: Context):
        for server.runs in range(1, 101):
            await ctx.progress(server.runs, message="x" * 100_000)

    @server.resource("x://a")
    def a() -> str:
        return ""

    return server


async def settled(read):
    """The value, once many turns of the loop have not changed it."""
    last = None
    while last != (last := read()):
        for _ in range(200):
            await asyncio.sleep(0)
    return last


async def test_a_full_queue_pauses_reading_and_loses_nothing():
    server = busy_server(in_flight=4, queued=8, stall=600)
    async with raw(server) as wire:
        wire.send(*(call(id, "wait", pad="x" * 10_000) for id in range(200)))
        await until(lambda: server.now == 4)
        assert await settled(wire.writer.get_write_buffer_size) > 1_000_000
        server.gate.set()
        replies = await wire.read_by_id(200)
    assert server.peak == 4
    # Reading was resumed from inside a handler, whose context variables must not pass to what is read next.
    assert {said(reply) for reply in replies.values()} == {"nobody"}


async def test_cancellations_get_past_a_full_queue():
    server = busy_server(in_flight=2, queued=2, stall=0.05)
    async with raw(server) as wire:
        wire.send(*(call(id, "wait", pad="x" * 100_000) for id in range(12)))
        wire.send(*(note("cancelled", requestId=id) for id in range(12)), call("last", "large"))
        refused = []
        while (reply := await wire.read())["id"] != "last":
            refused.append(code(reply))
        assert refused and set(refused) == {-32603}
        assert "result" in await wire.ask(call("next", "large"))


async def test_answers_get_past_a_full_queue():
    server = busy_server(in_flight=2, queued=2, stall=600)
    async with raw(server) as wire:
        await wire.handshake()
        wire.send(*(session_call(f"call {n}", "ask", pad="x" * 100_000) for n in range(20)))
        await settled(wire.writer.get_write_buffer_size)
        server.gate.set()
        replies = {}
        while len(replies) < 20:
            if "method" in (message := await wire.read()):
                wire.send(result(message["id"], roots=[]))
            else:
                assert replies.setdefault(message["id"], message) is message
        assert said(replies["call 0"]) == "0"
        assert all("did not run" in reply["error"]["message"] for reply in replies.values() if "error" in reply)


async def test_callbacks_that_call_a_full_server_do_not_deadlock_it():
    async def on_roots(params):
        (outcome,) = await asyncio.gather(client.ping(), return_exceptions=True)
        assert "did not run" in str(outcome) or client.revision != OLD
        return {"roots": []}

    server = busy_server(in_flight=1, stall=0.05)
    server.gate.set()
    for revision in (OLD, None):
        async with Client(server, revision=revision, on_roots=on_roots) as client:
            assert text(await client.call_tool("ask")) == "0"


async def test_handlers_wait_for_a_client_that_does_not_read():
    server = busy_server(output_bytes=200_000)
    async with raw(server) as wire:
        wire.reading.pause_reading()
        wire.send(*(call(id, "large") for id in range(100)))
        await until(lambda: server.runs)
        assert await settled(lambda: server.runs) < 10
        wire.reading.resume_reading()
        await wire.read_by_id(100)


async def test_a_talkative_handler_waits_too():
    server = busy_server(output_bytes=200_000)
    async with raw(server) as wire:
        wire.reading.pause_reading()
        wire.send(request(1, "tools/call", name="talk", _meta=terms(progressToken="t")))
        await until(lambda: server.runs)
        assert await settled(lambda: server.runs) < 10
        wire.reading.resume_reading()
        assert [(await wire.read())["params"]["progress"] for _ in range(100)] == list(range(1, 101))


async def test_changes_do_not_pile_up_for_a_client_that_does_not_read():
    server = busy_server(output_bytes=1000)
    async with raw(server) as wire:
        await wire.ask(
            request(1, "subscriptions/listen", notifications={"resourceSubscriptions": ["x://a"]}, _meta=terms())
        )
        wire.reading.pause_reading()
        wire.send(call(2, "large"))
        await until(lambda: server.runs)
        for _ in range(100):
            server.resource_updated("x://a")
            await asyncio.sleep(0)
        wire.reading.resume_reading()
        assert (await wire.read())["id"] == 2
        assert (await wire.read())["params"]["uri"] == "x://a"
        assert await wire.is_quiet()


async def test_listen_streams_take_no_place_but_have_their_own_bound():
    def listen(id, *uris):
        return request(id, "subscriptions/listen", notifications={"resourceSubscriptions": uris}, _meta=terms())

    async with raw(busy_server(in_flight=1, subscriptions=2)) as wire:
        assert code(await wire.ask(listen(0, "a", "b", "c"))) == -32603
        for id in (1, 2):
            assert "acknowledged" in (await wire.ask(listen(id, "a")))["method"]
        assert code(await wire.ask(listen(3))) == -32603
        wire.send(note("cancelled", requestId=1))
        assert await wire.is_quiet()
        assert "acknowledged" in (await wire.ask(listen(4)))["method"]


async def test_both_pipes_full_at_once():
    async with Client(SHOP, limits=Limits(output_bytes=1000)) as client:
        words = [f"{n}" * 200_000 for n in range(60)]
        results = await asyncio.gather(*(client.call_tool("echo", {"text": word}) for word in words))
        assert [text(result) for result in results] == words


@pytest.mark.parametrize("seed", range(3))
async def test_a_storm_of_calls_questions_and_cancellations_mixes_up_nothing_and_leaves_nothing(era, seed):
    rng = random.Random(seed)
    server, began = Server("storm", limits=Limits(in_flight=8)), Counter()

    async def dawdle():
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)

    @server.tool
    async def work(name: str, questions: int, ctx: Context) -> list[str]:
        began[name] += 1
        USER.set(name)
        await dawdle()
        await ctx.progress(1, message=name)
        answers = await asyncio.gather(*(ctx.sample(name) for _ in range(questions)))
        await dawdle()
        return [USER.get(), *(answer.content.text for answer in answers)]

    async def on_sample(params):
        await dawdle()
        return {"role": "assistant", "model": "m", "content": params.messages[0].content}

    async def caller(client, name):
        questions, heard = rng.randrange(3), []
        arguments = {"name": name, "questions": questions}
        calling = asyncio.create_task(client.call_tool("work", arguments, on_progress=heard.append))
        if rng.random() < 0.5:
            for _ in range(rng.randrange(12)):
                await dawdle()
            calling.cancel()
        await asyncio.wait([calling])
        assert {step.message for step in heard} <= {name} and began[name] <= 1
        if not calling.cancelled():
            assert json.loads(text(calling.result())) == [name] * (1 + questions) and heard
        return calling.cancelled()

    async def lane(client, prefix):
        return [await caller(client, f"{prefix} {number}") for number in range(10)]

    before = asyncio.all_tasks()
    async with (
        Client(server, revision=era, on_sample=on_sample) as one,
        Client(server, revision=era, on_sample=on_sample) as other,
    ):
        lanes = await asyncio.gather(*(lane((one, other)[number % 2], number) for number in range(24)))
        assert {cancelled for outcomes in lanes for cancelled in outcomes} == {True, False}
        session = one._dispatcher.session
        await until(lambda: not (session.pending or session.running or session.scheduler.active))
    assert (
        asyncio.all_tasks() == before
        and not server._dispatcher.parking.calls
        and not server._dispatcher.parking.tickets
    )
