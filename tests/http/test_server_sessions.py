"""Sessions. Where a test has two wires, it runs on one server, and on two replicas with each kind of store."""

import asyncio
import contextlib
import gc
import json
import tracemalloc
import uuid

import pytest

from mcpmint.store import MemoryBackend, StoreError
from tests.http.serving import BOTH, call, initialize, notification, request, serving, text, until
from tests.http.shop import shop
from tests.store.conftest import own_redis, redis  # noqa: F401

SECRET = "a secret for the tests"


class Pair:
    """Two replicas, or one server twice."""

    def __init__(self, servers, wires):
        self.first, self.second = servers[0], servers[-1]
        self.wires = wires

    async def session(self, *revision):
        """One session's wires to the first and to the second."""
        here = await self.wires[0].session(*revision)
        return here, here.but(self.wires[-1].url)


@contextlib.asynccontextmanager
async def pair_on(store, **limits):
    name = uuid.uuid4().hex
    servers = [shop(name, limits, store=store, secret=SECRET) for _ in range(1 if store is None else 2)]
    async with contextlib.AsyncExitStack() as stack:
        yield Pair(servers, [await stack.enter_async_context(serving(server)) for server in servers])
        for server in servers:
            server.gate.set()


@pytest.fixture(params=["alone", "memory", "redis"])
def store(request):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return MemoryBackend() if request.param == "memory" else None


@pytest.fixture
async def pair(store):
    async with pair_on(store) as pair:
        yield pair


def answer(question, action="accept"):
    return {"jsonrpc": "2.0", "id": question["id"], "result": {"action": action, "content": {}}}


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


async def test_one_sessions_event_ids_give_another_nothing(pair):
    (here, _), (_, other) = await pair.session(), await pair.session()
    stream = await here.post(call("wait", hangs_up=True))
    await stream.rest()
    assert ["error" in item for item in await (await other.get(after=stream.parser.last_id)).rest()] == [True]
    assert (await other.get(after="nonsense")).status == 400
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


# One server


@pytest.fixture
async def one():
    async with pair_on(None) as pair:
        yield pair


async def test_what_a_session_request_needs(one):
    wire, (session, _) = one.wires[0], await one.session()
    assert (await wire.post(request("tools/list"))).status == 400
    assert (await wire.send("DELETE")).status == 400
    for unknown in ("0" * 32, "../x", ""):
        assert (await wire.but(mcp_session_id=unknown).post(request("ping"))).status == 404
    for version, status in ((None, 200), ("2025-11-25", 200), ("1999-01-01", 400)):
        assert (await session.but(mcp_protocol_version=version).post(request("ping"))).status == status
    assert (await session.send("GET", {"accept": "application/json"})).status == 406
    assert (await session.post({"id": 1})).status == 400
    unknown_method = await session.post(request("no/such"))
    assert (unknown_method.status, (await unknown_method.error())["code"]) == (200, -32601)
    assert "already" in (await session.result(initialize()))["error"]["message"]


async def test_a_failed_handshake_leaves_no_session(one):
    large = initialize()
    large["params"]["clientInfo"]["name"] = "x" * 100_000
    for message in (request("initialize"), large, {**initialize(), "id": None}):
        reply = await one.wires[0].post(message)
        assert "error" in await reply.json() and "mcp-session-id" not in reply.headers
    assert (await one.wires[0].post(initialize(), {"accept": "text/html"})).status == 406
    await until(lambda: len(one.first.store.backend) == 0)


async def test_batches(one):
    session, _ = await one.session("2025-03-26")
    replies = await session.result([call("echo", text="a"), notification("notifications/x"), call("echo", text="b"), 7])
    assert sorted(text(item) for item in replies if "result" in item) == ["a", "b"] and len(replies) == 3
    assert (await session.post([notification("notifications/x")])).status == 202
    *progress, replies = await (await session.post([call("count", to=2), call("echo")])).rest()
    assert (len(progress), len(replies)) == (2, 2)
    assert (await session.post([])).status == 400
    later, _ = await one.session("2025-06-18")
    assert (await later.post([call("echo")])).status == 400


async def test_a_client_that_takes_only_json_is_asked_on_its_get(one):
    session, _ = await one.session()
    stream = await session.get()
    posted = asyncio.create_task(session.post(call("confirm"), {"accept": "application/json"}))
    await session.post(answer(await stream.next()))
    assert text(await (await posted).json()) == "accept"


async def test_the_server_can_end_a_session(one):
    session, _ = await one.session()
    one.first.on("leave")(leave)
    assert "session ended" in (await session.result(request("leave")))["error"]["message"]
    assert (await session.post(request("ping"))).status == 404


async def leave(params, ctx):
    ctx.session.close()


async def test_the_longest_idle_session_makes_room():
    async with pair_on(None, sessions=3) as pair:
        busy, old, recent = [(await pair.session())[0] for _ in range(3)]
        streams = [await busy.get()]
        for session in (old, recent):
            await session.post(request("ping"))
        new, _ = await pair.session()
        assert [(await each.post(request("ping"))).status for each in (busy, old, recent)] == [200, 404, 200]
        streams += [await recent.get(), await new.get()]
        refusal = await pair.wires[0].post(initialize())
        assert refusal.status == 503 and "limits.sessions" in (await refusal.error())["message"]


async def test_a_thousand_clients_that_disconnect_mid_call_leave_no_task(one):
    await one.session()
    await asyncio.sleep(0)
    before = asyncio.all_tasks()

    async def visit():
        session, _ = await one.session()
        (await session.post(call("wait", reports=True))).close()

    for _ in range(10):
        await asyncio.gather(*(visit() for _ in range(100)))
    one.first.gate.set()
    await until(lambda: asyncio.all_tasks() <= before)
    assert one.first.seen.count("finished") == 1000  # in this era a disconnect cancels nothing


async def test_ten_thousand_abandoned_sessions_are_small_and_freed_on_expiry():
    server = shop()
    app = server.http_app()

    async def post(message, *headers):
        sent = []

        async def receive():
            return {"type": "http.request", "body": json.dumps(message).encode()}

        async def send(event):
            sent.append(event)

        usual = [(b"host", b"localhost"), (b"content-type", b"application/json"), (b"accept", BOTH.encode())]
        await app({"type": "http", "method": "POST", "path": "/mcp", "headers": [*usual, *headers]}, receive, send)
        assert sent[0]["status"] in (200, 202)
        return sent[0]["headers"]

    async def abandon():
        await post(notification("notifications/initialized"), (await post(initialize()))[-1])

    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with app.lifespan():
        sessions = (await app.start()).sessions
        await abandon()
        tracemalloc.start()
        try:
            before = held()
            for _ in range(10_000):
                await abandon()
            each = (held() - before) / 10_000
            assert len(sessions.local) == 10_001
            for session in sessions.local.values():
                session.used -= server.limits.idle + 1
            await sessions.sweep()
            assert (len(sessions.local), len(server.store.backend)) == (0, 0)
            await until(lambda: held() - before < 1_000_000)
            print(f"{each:.0f} bytes a session; {held() - before} left in all")
        finally:
            tracemalloc.stop()
    assert each < 5 * 1024


# Losing a replica, or the store


async def kill(server, wire):
    """What the others see of a process that dies: it says nothing more."""
    life = await wire.app.start()
    life.sessions.local.clear()
    await server.replica.leave()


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


async def test_an_answer_or_a_cancellation_waits_for_the_store():
    async with pair_on(store := Unsteady(), output_bytes=5000) as pair:
        here, there = await pair.session()
        asking, running = await here.post(call("confirm")), await here.post(message := call("wait", reports=True))
        question = await asking.next()
        store.down = True
        assert (await there.but(mcp_session_id="0" * 32).post(answer(question, "cancel"))).status == 202
        assert (await there.post(answer(question))).status == 202
        assert (await here.post(notification("notifications/cancelled", requestId=message["id"]))).status == 202
        assert (await there.post(answer(question, "x" * 5000))).status == 503
        store.down = False
        assert text(*await asking.rest()) == "accept"
        await running.rest()
        await until(lambda: pair.first.seen == ["waiting", "cancelled"])
