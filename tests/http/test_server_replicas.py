"""Sessions on one server and across two replicas, with each kind of store, and what happens when one is lost."""

import asyncio
import random

import pytest

from mcpmint import Context
from mcpmint.store import MemoryBackend, StoreError
from tests.http.pairs import answer, pair_on
from tests.http.serving import call, initialize, notification, request, text, until
from tests.internals import replica_of
from tests.store.conftest import own_redis, redis  # noqa: F401


@pytest.fixture(params=["alone", "memory", "redis"])
def store(request):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return MemoryBackend() if request.param == "memory" else None


@pytest.fixture
async def pair(store):
    async with pair_on(store) as pair:
        yield pair


async def test_terms_and_log_level_go_on_anywhere(pair):
    here, there = await pair.session("2025-06-18")
    assert text(await there.result(call("whoami"))) == "None test"
    assert not (await here.post(call("whisper"))).streams
    assert (await there.result(request("logging/setLevel", level="debug")))["result"] == {}
    for wire in (here, there):
        log, reply = await (await wire.post(call("whisper"))).rest()
        assert (log["params"]["data"], text(reply)) == ("psst", "said")


async def test_an_answer_reaches_the_call_that_asked(pair):
    here, there = await pair.session()
    first, second = await here.post(call("confirm")), await there.post(call("confirm"))
    assert (await there.post(answer(await first.next(), "decline"))).status == 202
    assert (await here.post(answer(await second.next(), "cancel"))).status == 202
    assert [text(*await stream.rest()) for stream in (first, second)] == ["decline", "cancel"]


@pytest.mark.parametrize("reports", [False, True])
async def test_a_cancellation_reaches_the_call_and_ends_its_response(pair, reports):
    here, there = await pair.session()
    posted = asyncio.create_task(here.post(message := call("wait", reports=reports)))
    await until(lambda: pair.first.seen)
    await there.post(notification("notifications/cancelled", requestId=message["id"]))
    assert all("method" in item for item in await (await posted).rest())
    await until(lambda: pair.first.seen == ["waiting", "cancelled"])


async def test_delete_ends_calls_streams_and_the_session(pair):
    here, there = await pair.session()
    standalone, running = await here.get(), await here.post(call("wait", reports=True))
    assert (await there.send("DELETE")).status == 204
    assert await standalone.rest() == []
    assert "session ended" in (await running.rest())[-1]["error"]["message"]
    for wire in (here, there):
        replies = await wire.post(call("echo")), await wire.get(), await wire.send("DELETE")
        assert [reply.status for reply in replies] == [404] * 3
    assert pair.first.seen == ["waiting", "cancelled"]


async def test_each_change_comes_once_on_the_stream_wherever_it_is(pair):
    here, there = await pair.session()
    await there.result(request("resources/subscribe", uri="note://1"))
    for wire, other, server in ((here, there, pair.second), (there, here, pair.first)):
        stream = await wire.get()
        await other.result(request("resources/subscribe", uri="note://2"))
        for uri in ("note://1", "note://2"):
            server.resource_updated(uri)
            assert (await stream.next())["params"] == {"uri": uri}
        await other.result(request("resources/unsubscribe", uri="note://2"))
        server.resource_updated("note://2")
        server.announce("notifications/tools/list_changed")
        assert (await stream.next())["method"] == "notifications/tools/list_changed"


async def test_a_new_get_takes_the_place_of_the_last(pair):
    here, there = await pair.session()
    old, new = await here.get(), await there.get()
    assert await old.rest() == []
    pair.first.remove_tool("echo")
    assert (await new.next())["method"] == "notifications/tools/list_changed"


async def test_a_change_before_the_get_is_kept_for_it(pair):
    here, there = await pair.session()
    await here.result(request("resources/subscribe", uri="note://1"))
    for _ in range(3):
        pair.first.resource_updated("note://1")
        await here.result(request("ping"))
    stream = await there.get()
    assert (await stream.next())["params"] == {"uri": "note://1"}
    pair.first.remove_tool("echo")
    assert (await stream.next())["method"] == "notifications/tools/list_changed"


async def test_the_standalone_stream_is_resumed(pair):
    here, there = await pair.session()
    stream, marks = await here.get(), []
    for uri in ("note://1", "note://2"):
        await here.result(request("resources/subscribe", uri=uri))
        pair.first.resource_updated(uri)
        await stream.next()
        marks.append(stream.parser.last_id)
    await (await here.post(call("count", to=2))).rest()
    resumed = await there.get(after=marks[0])
    assert (await resumed.next())["params"] == {"uri": "note://2"}
    pair.first.resource_updated("note://1")
    assert (await resumed.next())["params"] == {"uri": "note://1"}


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-11-25"])
@pytest.mark.parametrize("ends_first", [False, True])
async def test_a_broken_call_goes_on_and_is_resumed(pair, revision, ends_first):
    here, there = await pair.session(revision)
    stream = await here.post(message := call("wait", reports=True, size=2_000_000 * (not ends_first)))
    assert (await stream.next())["params"]["progress"] == 1
    assert (b"retry:" in stream.raw) == (revision == "2025-11-25")
    stream.close()
    await (await here.post(call("count", to=2))).rest()
    if ends_first:
        pair.first.gate.set()
        await until(lambda: "finished" in pair.first.seen)
    resumed = await there.get(after=stream.parser.last_id)
    pair.first.gate.set()
    progress, reply = await resumed.rest()
    assert (progress["params"]["progress"], reply["id"], text(reply)[:4]) == (2, message["id"], "done")
    assert (await here.get(after=resumed.parser.last_id)).status == 204
    assert pair.first.seen.count("waiting") == 1


async def test_a_client_that_keeps_reconnecting_gets_each_event_once_and_in_order(pair):
    chance = random.Random(1)

    async def ticks(ctx: Context):
        for number in range(40):
            await ctx.progress(number)
            await asyncio.sleep(chance.choice([0, 0, 0.001, 0.004]))
        return "ticked"

    async def hop():
        wires, got = await pair.session(), []
        stream = await chance.choice(wires).post(call("ticks"))
        while not got or "method" in got[-1]:
            assert await stream.read()
            while stream.events:
                got.append(await stream.next())
            if got and "method" in got[-1] and stream.parser.last_id and chance.random() < 0.3:
                stream.close()
                stream = await chance.choice(wires).get(after=stream.parser.last_id)
        assert [item["params"]["progress"] for item in got[:-1]] == list(range(40))
        assert text(got[-1]) == "ticked"

    for server in {pair.first, pair.second}:
        server.tool(ticks)
    await asyncio.gather(*(hop() for _ in range(10)))


async def test_a_handler_can_hang_up_and_be_polled_twice(pair):
    here, there = await pair.session()
    stream = await here.post(call("wait", hangs_up=True))
    assert (await stream.rest(), stream.parser.retry_ms) == ([], 500)
    (await there.get(after=stream.parser.last_id)).close()
    again = await here.get(after=stream.parser.last_id)
    pair.first.gate.set()
    assert text(*await again.rest()) == "done"


async def test_a_reply_that_is_no_longer_kept_is_an_error(store):
    async with pair_on(store, replay_bytes=2000) as pair:
        here, there = await pair.session()
        pair.first.gate.set()
        stream = await here.post(message := call("wait", hangs_up=True))
        await stream.rest()
        await (await here.post(call("count", to=10, size=1000))).rest()
        await (await here.post(call("count", to=10, size=1000))).rest()
        [reply] = await (await there.get(after=stream.parser.last_id)).rest()
        assert reply["id"] == message["id"] and "not run again" in reply["error"]["message"]


async def test_one_sessions_event_ids_give_another_nothing(store):
    async with pair_on(store, lease=2.0) as pair:  # a replica that never was is looked for for a part of that
        (here, _), (_, other) = await pair.session(), await pair.session()
        stream = await here.post(call("wait", hangs_up=True))
        await stream.rest()
        assert ["error" in item for item in await (await other.get(after=stream.parser.last_id)).rest()] == [True]
        refused = await other.get(after="nonsense")
        assert refused.status == 400 and "Last-Event-ID" in (await refused.error())["message"]
        assert await (await other.get(after="a-1.1.AAAA")).rest() == []


async def test_the_old_transport(pair):
    stream, here = await pair.wires[0].old_session()
    there = here.but(here.url.replace(pair.wires[0].url, pair.wires[-1].url))
    assert (await there.post(call("count", to=1))).status == 202
    assert (await stream.next())["method"] == "notifications/progress"
    assert text(await stream.next()) == "counted"
    pair.second.remove_tool("echo")
    assert (await stream.next())["method"] == "notifications/tools/list_changed"
    assert (await pair.wires[0].but(mcp_session_id=here.url[-32:]).post(call("echo"))).status == 404

    await there.post(call("wait"))
    await until(lambda: "waiting" in pair.second.seen)
    stream.close()
    await until(lambda: "cancelled" in pair.second.seen)
    assert (await there.post(call("echo"))).status == 404


async def test_the_old_transport_shakes_hands_anywhere(pair):
    stream = await pair.wires[0].but(pair.wires[0].url.replace("/mcp", "/sse")).get()
    there = pair.wires[-1].but(pair.wires[-1].url.removesuffix("/mcp") + (await stream.event()).data.decode())
    await there.post(initialize())
    assert "result" in await stream.next()
    await there.post(notification("notifications/initialized"))
    await there.post(call("confirm"))
    await there.post(answer(await stream.next()))
    assert text(await stream.next()) == "accept"
    pair.first.remove_tool("echo")
    assert (await stream.next())["method"] == "notifications/tools/list_changed"


async def test_sessions_expire_when_idle_but_never_in_use(store):
    async with pair_on(store, idle=1.0) as pair:
        (calling, calling_there), (listening, listening_there) = await pair.session(), await pair.session()
        await listening.result(request("resources/subscribe", uri="note://1"))
        await (await calling.post(call("wait", hangs_up=True))).rest()
        await listening.get()
        _, idle = await pair.session()
        await asyncio.sleep(2.5)  # past the first expiry of the subscription too
        assert (await idle.post(call("echo"))).status == 404
        assert text(await calling_there.result(call("echo"))) == "hi"
        stream = await listening_there.get()
        pair.first.resource_updated("note://1")
        assert (await stream.next())["params"] == {"uri": "note://1"}


# Losing a replica, or the store


async def kill(server, wire):
    """What the others see of a process that dies: it says nothing more."""
    life = await wire.app.start()
    life.sessions.local.clear()
    await replica_of(server).leave()


async def test_a_session_outlives_the_replica_that_opened_it(redis):  # noqa: F811
    async with pair_on(redis.url, lease=1.0) as pair:
        here, there = await pair.session()
        old_stream, old_posts = await pair.wires[0].old_session()
        await here.result(request("resources/subscribe", uri="note://1"))
        finished = await here.post(call("count", to=1))
        await finished.rest()
        running = await here.post(message := call("wait", reports=True))
        await running.next()
        following = await there.get(after=running.parser.last_id)
        await kill(pair.first, pair.wires[0])

        [lost] = await following.rest()
        assert lost["id"] == message["id"] and "not run again" in lost["error"]["message"]
        start = finished.parser.last_id.rpartition(".")[0].rpartition(".")[0] + ".0.W10="
        assert text((await (await there.get(after=start)).rest())[-1]) == "counted"
        stream = await there.get()
        pair.second.resource_updated("note://1")
        assert (await stream.next())["params"] == {"uri": "note://1"}
        assert text(await there.result(call("whoami"))) == "None test"
        old_there = old_posts.but(old_posts.url.replace(pair.wires[0].url, pair.wires[1].url))
        while (await old_there.post(request("ping"))).status != 404:
            await asyncio.sleep(0.05)
        old_stream.close()
        assert pair.second.seen == []


async def test_while_the_store_is_down_sessions_get_503_and_plain_calls_go_on(own_redis):  # noqa: F811
    async with pair_on(own_redis.url) as pair:
        here, _ = await pair.session()
        running = await here.post(call("wait", reports=True))
        own_redis.kill()
        for reply in (await here.post(call("echo")), await pair.wires[0].post(initialize())):
            assert (reply.status, reply.headers["retry-after"]) == (503, "1")
        assert text(await (await pair.wires[0].alone(call("echo"))).json()) == "hi"
        pair.first.gate.set()
        assert text((await running.rest())[-1]) == "done"
        own_redis.start()
        while (await pair.wires[0].post(initialize())).status != 200:
            await asyncio.sleep(0.05)


class Unsteady(MemoryBackend):
    down = False

    async def get(self, key):
        if self.down:
            raise StoreError
        return await super().get(key)


async def test_an_answer_or_a_cancellation_waits_for_the_store(monkeypatch):
    async with pair_on(store := Unsteady()) as pair:
        here, there = await pair.session()
        asking, running = await here.post(call("confirm")), await here.post(message := call("wait", reports=True))
        question = await asking.next()
        store.down = True
        assert (await there.but(mcp_session_id="0" * 32).post(answer(question, "cancel"))).status == 202
        assert (await there.post(answer(question))).status == 202
        assert (await here.post(notification("notifications/cancelled", requestId=message["id"]))).status == 202
        monkeypatch.setattr("mcpmint.utils.budget.BUDGET.limit", 1)
        assert (await there.post(answer(question, "x" * 5000))).status == 503
        monkeypatch.undo()
        store.down = False
        assert text(*await asking.rest()) == "accept"
        await running.rest()
        await until(lambda: pair.first.seen == ["waiting", "cancelled"])
