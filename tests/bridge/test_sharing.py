"""Several clients over HTTP: none sees what is another's, and the connections are bounded."""

import asyncio

import aiohttp
import pytest

from mcpmint import Bridge, Client, ConnectionClosed, Principal, RemoteError
from mcpmint.bridge import pool, relay
from mcpmint_types import HEADER_MISMATCH, META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION, ElicitResult
from tests.bridge.support import ERAS, NEW, OLD, drained, notifications, person, text, until
from tests.bridge.upstreams import shop
from tests.http.direct import Caller
from tests.http.serving import call, serving

eras = pytest.mark.parametrize(("theirs", "ours"), ERAS)


async def session_of(client):
    return (await client.call_tool("whoami")).structured_content["session"]


@eras
async def test_each_client_gets_only_its_own_questions(theirs, ours):
    async def visit(url, name):
        async with person(url, ours, name) as client:
            for _ in range(3):
                assert text(await client.call_tool("greet", {"who": name})) == f"{name}: hello {name}"
                assert text(await client.call_tool("two_steps")) == f"first file:///{name}"
            assert client.asked == [f"Name? {name}"] * 3

    async with serving(Bridge(shop(theirs), max_connections=6)) as wire:
        await asyncio.gather(*(visit(wire.url, f"user{number}") for number in range(6)))


@eras
async def test_each_client_gets_only_its_own_logs_progress_and_notifications(theirs, ours):
    upstream = shop(theirs)

    async def visit(url, name):
        logs, steps = [], []
        client = Client(url, revision=ours, on_log=lambda log: logs.append(log.data))
        others = notifications(client)
        async with client:
            await client.call_tool("chatter", {"text": name, "wait": True}, on_progress=steps.append)
        assert (logs, [step.message for step in steps]) == ([f"warning {name}"], [name, None])
        assert drained(others) == [("notifications/example/noise", {"text": name})]

    async with serving(Bridge(upstream)) as wire:
        visits = asyncio.gather(*(visit(wire.url, name) for name in "abc"))
        await until(lambda: upstream.seen.waiting.qsize() == 3)
        upstream.seen.go.set()
        await visits


@pytest.mark.parametrize("theirs", [OLD, NEW])
async def test_calls_that_can_be_told_nothing_share_a_connection_and_hear_nothing(theirs):
    upstream = shop(theirs)
    async with serving(Bridge(upstream)) as wire:
        client = Client(wire.url, revision=NEW)
        others = notifications(client)
        async with client:
            calls = asyncio.gather(*(client.call_tool("chatter", {"text": name, "wait": True}) for name in "abc"))
            waiting = asyncio.create_task(client.call_tool("pause"))
            await until(lambda: upstream.seen.waiting.qsize() == 4)
            upstream.seen.go.set()
            assert [text(result) for result in await calls] == ["a", "b", "c"]
            await waiting
        assert len(upstream.seen.open_sessions) == 1
        assert drained(others) == []


async def test_what_an_old_server_says_after_a_call_reaches_no_later_one():
    upstream, logs = shop(OLD), []
    async with serving(Bridge(upstream)) as wire:
        client = Client(wire.url, revision=NEW, on_log=lambda log: logs.append(log.data))
        others = notifications(client)
        async with client, Client(wire.url, revision=NEW) as earlier:
            await earlier.call_tool("echo", {"text": "secret"})
            (used,) = upstream.seen.open_sessions
            calls = [asyncio.create_task(caller.call_tool("pause")) for caller in (client, earlier)]
            await until(lambda: upstream.seen.waiting.qsize() == 2)
            used.notify("notifications/message", {"level": "error", "data": "secret"})
            used.notify("notifications/example/noise", {"text": "secret"})
            upstream.seen.go.set()
            await asyncio.gather(*calls)
        assert (logs, drained(others)) == ([], [])


def ask_late(session):
    question = {"message": "secret", "requestedSchema": {"type": "object", "properties": {}}}
    return asyncio.create_task(session.call("elicitation/create", question, timeout=None))


@pytest.mark.parametrize("header", ["authorization", "x-forwarded-for", "x-real-ip", "user-agent"])
async def test_callers_that_can_be_told_apart_never_share_an_old_servers_connection(header):
    async with serving(Bridge(shop(OLD))) as wire:
        sessions = []
        for value in "aba":
            async with person(wire.url, NEW, headers={header: value}) as client:
                sessions.append(await session_of(client))
    assert sessions[0] == sessions[2] != sessions[1]


async def test_nor_do_callers_at_different_addresses():
    app = Bridge(shop(OLD)).http_app()
    async with app.lifespan():
        replies = [await Caller(app, address=f"192.0.2.{last}").alone(call("whoami")) for last in (1, 2, 1)]
    first, second, third = (reply.json()["result"]["structuredContent"]["session"] for reply in replies)
    assert first == third != second


async def test_a_late_question_is_not_put_to_a_call_that_ends_without_it(monkeypatch):
    monkeypatch.setattr(relay, "DOUBT", 30)
    bridge = Bridge(upstream := shop(OLD))
    async with serving(bridge) as wire, person(wire.url, NEW) as earlier, person(wire.url, NEW) as client:
        await earlier.call_tool("echo", {"text": "secret"})
        waiting = asyncio.create_task(client.call_tool("pause"))
        late = ask_late((await upstream.seen.waiting.get()).session)
        await until(lambda: any(link.retired for link in bridge.pool.links))
        upstream.seen.go.set()
        assert (text(await waiting), client.asked) == ("went on", [])
        with pytest.raises(ConnectionClosed):
            await late


async def test_a_connection_that_asks_between_calls_carries_no_more_questions():
    upstream = shop(OLD)
    async with serving(Bridge(upstream)) as wire, person(wire.url, NEW) as client:
        first = await session_of(client)
        with pytest.raises(RemoteError, match="no call in flight"):
            await ask_late(*upstream.seen.open_sessions)
        assert await session_of(client) != first
        assert text(await client.call_tool("greet")) == ": hello Ada"


async def test_a_connection_is_reused_until_it_holds_an_answer_or_an_abandoned_call():
    upstream = shop(OLD)
    async with serving(Bridge(upstream)) as wire, person(wire.url, NEW) as client:
        first = await session_of(client)
        assert await session_of(client) == first
        await client.call_tool("two_steps")
        second = await session_of(client)
        assert second != first

        call = asyncio.create_task(client.call_tool("pause"))
        await upstream.seen.waiting.get()
        call.cancel()
        await upstream.seen.cancelled.wait()
        assert await session_of(client) not in (first, second)
        await until(lambda: len(upstream.seen.open_sessions) == 1)


async def test_isolate_gives_each_call_a_connection():
    upstream = shop(OLD)
    async with serving(Bridge(upstream, isolate=True)) as wire, Client(wire.url, revision=NEW) as client:
        assert len({await session_of(client) for _ in range(3)}) == 3
        await until(lambda: not upstream.seen.open_sessions)


@pytest.mark.parametrize("theirs", [OLD, NEW])
async def test_the_upstream_sees_each_stateless_client_as_it_is(theirs):
    async with serving(Bridge(shop(theirs))) as wire:
        for name, declared in [("a", {"sampling": {}}), ("b", {}), ("a", {"roots": {}})]:
            async with Client(wire.url, revision=NEW, name=name, capabilities=declared, tasks=False) as client:
                seen = (await client.call_tool("whoami")).structured_content
            assert (seen["client"], seen["capabilities"]) == (name, declared)


async def test_clients_of_both_eras_at_a_server_of_both():
    bridge = Bridge(shop())
    async with serving(bridge) as wire, person(wire.url, OLD) as old, person(wire.url, NEW) as new:
        for client in (old, new, old, new):
            assert (await client.call_tool("whoami")).structured_content["revision"] == client.revision
            assert text(await client.call_tool("greet")) == ": hello Ada"
        assert len(bridge.pool.links) == 2


async def test_a_retry_goes_to_the_connection_whose_server_asked():
    upstream = shop(NEW)
    bridge = Bridge(lambda: Client(shop(NEW) if upstream.seen.waiting.qsize() else upstream))
    async with serving(bridge) as wire, person(wire.url, NEW, log_level="info", answer_questions=False) as client:
        waiting = asyncio.create_task(client.call_tool("pause"))
        await until(upstream.seen.waiting.qsize)
        asked = await client.send("tools/call", {"name": "greet"})
        upstream.seen.go.set()
        await waiting
        answers = dict.fromkeys(asked["inputRequests"], {"action": "decline"})  # noqa: RUF024
        retry = {"name": "greet", "inputResponses": answers, "requestState": asked["requestState"]}
        assert (await client.send("tools/call", retry))["content"][0]["text"] == "decline"
    assert upstream.seen.runs == 0


@eras
async def test_changes_reach_only_those_who_listen_for_them(theirs, ours):
    async with serving(Bridge(shop(theirs))) as wire:
        other = person(wire.url, ours)
        overheard = notifications(other)
        async with person(wire.url, ours) as client, other:
            async with client.listen(resource_subscriptions=["shop://stock"]) as changes:
                await client.call_tool("restock")
                assert (await anext(changes)).params.uri == "shop://stock"
            await other.call_tool("echo", {"text": "x"})
        assert "notifications/resources/updated" not in dict(drained(overheard))


async def test_a_stream_hears_of_a_change_made_on_another_connection():
    async with (
        serving(Bridge(lambda: Client(shop(OLD)))) as wire,
        person(wire.url, NEW) as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        await client.call_tool("restock")
        assert (await anext(changes)).method == "notifications/tools/list_changed"


@eras
async def test_credentials_stay_downstream_and_users_stay_apart(theirs, ours):
    users = {"token-a": Principal("alice"), "token-b": Principal("bob")}
    upstream = shop(theirs)
    async with serving(upstream) as behind:
        bridge = Bridge(lambda: Client(behind.url, headers={"x-key": "the bridge's"}), auth=users.get)
        async with (
            serving(bridge) as wire,
            Client(wire.url, revision=ours, auth="token-a", headers={"cookie": "token-c"}) as alice,
            Client(wire.url, revision=ours, auth="token-b"),
        ):
            headers = (await alice.call_tool("whoami")).structured_content["headers"]
            assert len(bridge.pool.links) == 2
    assert headers["x-key"] == "the bridge's"
    assert "token-" not in str(headers)


async def test_a_sessions_connection_ends_with_it_and_an_idle_one_by_itself():
    upstream = shop(OLD)
    async with serving(Bridge(upstream, idle=0.05)) as wire:
        async with Client(wire.url, revision=OLD) as session, Client(wire.url, revision=NEW) as stateless:
            kept = await session_of(session)
            await session_of(stateless)
            await until(lambda: len(upstream.seen.open_sessions) == 1)
            assert await session_of(session) == kept
        await until(lambda: not upstream.seen.open_sessions)


async def test_a_stateless_server_is_kept_for_as_long_as_a_question_is_open():
    upstream, answer = shop(NEW), asyncio.Event()

    async def slowly(params):
        await answer.wait()
        return ElicitResult(action="decline")

    bridge = Bridge(upstream, idle=0.01)
    async with serving(bridge) as wire, Client(wire.url, on_elicit=slowly) as client:
        call = asyncio.create_task(client.call_tool("greet"))
        await until(lambda: upstream.parking.tickets)
        await asyncio.sleep(0.05)
        answer.set()
        assert text(await call) == "decline"
        await until(lambda: not bridge.pool.links)


async def test_calls_queue_for_a_bounded_number_of_connections():
    upstream, most = shop(OLD), 0

    @upstream.middleware
    async def count(ctx, call_next):
        nonlocal most
        most = max(most, len(upstream.seen.open_sessions))
        return await call_next(ctx)

    async def visit(url, name):
        async with person(url, NEW, name, version=name[-1]) as client:
            assert text(await client.call_tool("greet")) == f": hello {name}"

    async with serving(Bridge(upstream, max_connections=2)) as wire:
        await asyncio.gather(*(visit(wire.url, f"user{number}") for number in range(20)))
    assert most == 2


async def test_a_full_bridge_refuses_but_takes_the_place_of_an_abandoned_session(monkeypatch):
    monkeypatch.setattr(pool, "GRACE", 0)
    upstream = shop(OLD)
    async with serving(Bridge(upstream, max_connections=1)) as wire, aiohttp.ClientSession() as http:
        async with Client(wire.url, revision=OLD) as present:
            call = asyncio.create_task(present.call_tool("pause"))
            await upstream.seen.waiting.get()
            with pytest.raises(RemoteError, match="All 1 of the bridge's connections"):
                await Client(wire.url, revision=OLD).connect()
            upstream.seen.go.set()
            await call

        params = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "gone", "version": "1"}}
        hello = await http.post(wire.url, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
        assert "shop" in await hello.text()
        async with Client(wire.url, revision=OLD) as newcomer:
            assert text(await newcomer.call_tool("echo", {"text": "in"})) == "in"
        headers = {"mcp-session-id": hello.headers["mcp-session-id"]}
        back = await http.post(wire.url, json={"jsonrpc": "2.0", "id": 2, "method": "ping"}, headers=headers)
        assert back.status == 404


@eras
async def test_a_parameter_that_is_mirrored_in_a_header(theirs, ours):
    async with serving(shop(theirs)) as behind, serving(Bridge(behind.url)) as wire, person(wire.url, ours) as client:
        assert text(await client.call_tool("regional", {"region": "Zürich"})) == "Zürich"


@pytest.mark.parametrize("theirs", [OLD, NEW])
async def test_a_header_that_disagrees_with_its_parameter_is_refused(theirs):
    meta = {META_PROTOCOL_VERSION: NEW, META_CLIENT_CAPABILITIES: {}}
    params = {"name": "regional", "arguments": {"region": "east"}, "_meta": meta}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"mcp-protocol-version": NEW, "mcp-method": "tools/call", "mcp-name": "regional"}
    async with serving(Bridge(shop(theirs))) as wire, aiohttp.ClientSession() as http:
        wrong = await http.post(wire.url, json=body, headers={**headers, "mcp-param-region": "west"})
        assert (wrong.status, (await wrong.json())["error"]["code"]) == (400, HEADER_MISMATCH)
        right = await http.post(wire.url, json=body, headers={**headers, "mcp-param-region": "east"})
        assert right.status == 200 and "east" in await right.text()
