"""The rules and the cost of sessions, on one server."""

import asyncio
import gc
import json
import tracemalloc

import pytest

from tests.http.pairs import answer, pair_on
from tests.http.serving import BOTH, call, initialize, notification, request, text, until
from tests.http.shop import shop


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
