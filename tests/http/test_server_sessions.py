"""The rules and the cost of sessions, on one server."""

import asyncio
import gc
import tracemalloc

import pytest

from mcpmint import Principal
from mcpmint.store import MemoryBackend
from tests.http.direct import Caller
from tests.http.pairs import answer, pair_on
from tests.http.serving import STATELESS, call, initialize, notification, request, text, until
from tests.http.shop import shop
from tests.internals import store_of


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
    assert (await session.post({**notification("notifications/x"), "params": []})).status == 400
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
    await until(lambda: len(store_of(one.first).backend) == 0)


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
    ctx.call.session.close()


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


async def test_a_session_that_its_client_left_with_a_question_open_makes_room():
    async with pair_on(None, sessions=1) as pair:
        gone, _ = await pair.session()
        stream = await gone.post(call("confirm"))
        await stream.next()
        assert (await pair.wires[0].post(initialize())).status == 503
        stream.close()
        (session,) = (await pair.wires[0].app.start()).sessions.local.values()
        await until(lambda: session.unattended)
        assert (await pair.wires[0].post(initialize())).status == 200
        assert (await gone.post(request("ping"))).status == 404


@pytest.mark.parametrize("auth", [None, Principal])
async def test_whoever_opens_many_sessions_loses_only_their_own(auth):
    """Without `auth`, the address is all that tells them apart."""

    def caller(number):
        return Caller(app, {"authorization": f"Bearer {number}"}, "192.0.2.1" if auth else f"192.0.2.{number}")

    server = shop(limits={"sessions": 5}, auth=auth)
    app = server.http_app()
    async with app.lifespan():
        quiet = [await caller(number).session() for number in (1, 2)]
        flood = [await caller(3).session() for _ in range(20)]
        late = await caller(4).session()
        statuses = [(await each.post(request("ping"))).status for each in (*quiet, late, *flood)]
        assert statuses == [200] * 3 + [404] * 18 + [200] * 2

        calls = [asyncio.create_task(each.post(call("wait"))) for each in flood[-2:]]
        await until(lambda: server.seen.count("waiting") == 2)
        assert (await caller(3).post(initialize())).status == 503
        server.gate.set()
        await asyncio.gather(*calls)


async def test_making_room_on_one_replica_ends_no_call_on_another():
    async with pair_on(MemoryBackend(), sessions=1) as pair:
        here, there = await pair.session()
        stream = await there.post(call("wait", reports=True))
        await pair.session()
        pair.second.gate.set()
        assert text((await stream.rest())[-1]) == "done"
        assert (await here.post(request("ping"))).status == 200


async def test_a_call_without_end_is_ended_only_once_its_client_has_long_gone():
    async with pair_on(None, idle=0.4, unattended=0.1) as pair:
        attended = await (await pair.session())[0].post(call("wait", reports=True))
        (await (await pair.session())[0].post(call("wait", reports=True))).close()
        sessions = (await pair.wires[0].app.start()).sessions
        await until(lambda: len(sessions.local) == 1)
        assert pair.first.seen.count("cancelled") == 1
        pair.first.gate.set()
        assert text((await attended.rest())[-1]) == "done"


async def test_a_handshake_is_never_served_as_a_stateless_request(one):
    """Nothing would close its session, nor what hangs on that, such as a bridge's process."""
    wire = one.wires[0].but(mcp_protocol_version=STATELESS)
    assert (await wire.but(mcp_session_id="0" * 32).post(initialize())).status == 400
    assert (await wire.post(request("ping"))).status == 400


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


async def test_abandoned_sessions_are_small_and_freed_on_expiry():
    """Tracing memory is slow, so it covers the last tenth."""
    server = shop()
    caller = Caller(app := server.http_app())

    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with app.lifespan():
        sessions = (await app.start()).sessions
        for _ in range(9000):
            await caller.session()
        tracemalloc.start()
        try:
            for _ in range(1000):
                await caller.session()
            each = held() / 1000
            assert len(sessions.local) == 10_000
            for session in sessions.local.values():
                session.used_at -= server.limits.idle + 1
            await sessions.sweep()
            assert (len(sessions.local), len(store_of(server).backend)) == (0, 0)
            await until(lambda: held() < 100_000)
            print(f"{each:.0f} bytes a session; {held()} left in all")
        finally:
            tracemalloc.stop()
    assert each < 5 * 1024
