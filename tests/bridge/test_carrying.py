"""What crosses the bridge, for each era on each side."""

import asyncio

import pytest

from mcpmint import Bridge, Client, McpError, RemoteError, Server
from mcpmint_types import INTERNAL_ERROR, METHOD_NOT_FOUND, REVISIONS, URL_ELICITATION_REQUIRED, ElicitResult, revision
from tests.bridge.support import ERAS, NEW, OLD, drained, notifications, person, text, until
from tests.bridge.upstreams import PAGE, shop

eras = pytest.mark.parametrize(("theirs", "ours"), ERAS)


@pytest.mark.parametrize("theirs", REVISIONS)
@pytest.mark.parametrize("ours", REVISIONS)
async def test_any_revision_reaches_any_other(theirs, ours):
    upstream = shop(theirs, page_size=4)
    async with Client(Bridge(upstream), revision=ours) as client:
        assert (client.revision, client.instructions) == (ours, "Be brief.")
        assert (client.server_info.name, client.server_info.version) == ("shop", "1.2")
        assert client.supports("tools.listChanged") and not client.supports("prompts")
        assert len((await client.list_tools()).tools) == 4
        assert [tool.name async for tool in client.iter_tools()] == list(
            upstream._dispatcher.functions.components["tool"]
        )
        assert text(await client.call_tool("echo", {"text": "a\u2028b"})) == "a\u2028b"
        assert (await client.read_resource("shop://stock")).contents[0].text == "12"
        block = (await client.call_tool("beep")).content[0]
        assert block.type == ("text" if REVISIONS[0] in (theirs, ours) else "audio")
    assert not upstream.seen.open_sessions


@pytest.mark.parametrize("ours", [OLD, NEW])
async def test_a_server_of_both_eras_is_spoken_to_in_the_clients(ours):
    async with Client(Bridge(shop()), revision=ours) as client:
        assert (await client.call_tool("whoami")).structured_content["revision"] == ours


@eras
async def test_the_upstream_sees_the_real_client(theirs, ours):
    declared = {"sampling": {}, "roots": {}, "com.example/mood": {"level": 0.5}}
    async with Client(Bridge(shop(theirs)), revision=ours, name="host", capabilities=declared, tasks=False) as client:
        seen = (await client.call_tool("whoami", meta={"com.example/trace": "t1"})).structured_content
    assert (seen["client"], seen["meta"]) == ("host", {"com.example/trace": "t1"})
    roots = {"listChanged": True} if theirs == ours == OLD else {}
    assert seen["capabilities"] == {**declared, "roots": roots}


@eras
async def test_questions(theirs, ours):
    upstream = shop(theirs)
    async with person(Bridge(upstream), ours) as client:
        assert text(await client.call_tool("greet", {"who": "a"})) == "a: hello Ada"
        assert upstream.seen.runs == 1
        assert text(await client.call_tool("interview")) == "accept Ada says hi file:///Ada"
        assert text(await client.call_tool("two_steps")) == "first file:///Ada"
        assert client.asked == ["Name? a", "https://example.com/page"]


@eras
async def test_many_questions_of_one_client_at_once(theirs, ours):
    async def echoing(params):
        return ElicitResult(action="accept", content={"name": params.message.split()[1]})

    async with Client(Bridge(shop(theirs)), revision=ours, on_elicit=echoing) as client:
        calls = [
            client.call_tool(name, {key: str(n)})
            for n in range(20)
            for name, key in [("greet", "who"), ("echo", "text")]
        ]
        results = [text(result) for result in await asyncio.gather(*calls)]
    assert results == [said for n in range(20) for said in (f"{n}: hello {n}", str(n))]


@eras
async def test_a_client_that_cannot_answer_is_not_asked(theirs, ours):
    async with Client(Bridge(shop(theirs)), revision=ours) as client:
        with pytest.raises(RemoteError, match="elicitation"):
            await client.call_tool("greet")


async def test_a_stateless_servers_questions_pass_with_nothing_held():
    bridge = Bridge(shop(NEW))
    async with person(bridge, NEW, answer_questions=False) as client:
        asked = await client.send("tools/call", {"name": "two_steps"})
        assert list(asked["inputRequests"]) == ["where"] and not bridge._dispatcher.parking.calls


async def test_an_old_refusal_until_a_page_is_opened_becomes_a_question():
    async with person(Bridge(shop(OLD)), NEW) as client:
        assert text(await client.call_tool("locked")) == "open"
        assert client.asked == [PAGE["url"]]

    async def decline(params):
        return ElicitResult(action="decline")

    upstream = shop(OLD)
    async with Client(Bridge(upstream), revision=NEW, on_elicit_url=decline) as client:
        with pytest.raises(RemoteError, match="Log in first"):
            await client.call_tool("locked")
    assert upstream.seen.runs == 1

    async with person(Bridge(shop(OLD)), OLD) as client:
        with pytest.raises(RemoteError) as refusal:
            await client.call_tool("locked")
    assert (refusal.value.code, refusal.value.data) == (URL_ELICITATION_REQUIRED, {"elicitations": [PAGE]})


@eras
@pytest.mark.parametrize("level", ["debug", "warning"])
async def test_progress_logs_and_unknown_notifications(theirs, ours, level):
    logs, steps = [], []
    client = Client(Bridge(shop(theirs)), revision=ours, on_log=lambda log: logs.append(log.data), log_level=level)
    others = notifications(client)
    async with client:
        await client.call_tool("chatter", {"text": "x"}, on_progress=lambda p: steps.append((p.progress, p.message)))
    assert logs == (["debug x", "warning x"] if level == "debug" else ["warning x"])
    assert steps == [(1, "x"), (2, None)]
    assert drained(others) == [("notifications/example/noise", {"text": "x"})]


async def test_a_stateless_call_gets_only_the_logs_that_it_asked_for():
    client = Client(Bridge(shop(OLD)), revision=NEW)
    others = notifications(client)
    async with client:
        for level, expected in [("debug", 2), ("warning", 1), (None, 0)]:
            await client.call_tool("chatter", {"text": "x"}, meta={"io.modelcontextprotocol/logLevel": level})
            assert sum(method == "notifications/message" for method, _ in drained(others)) == expected


@eras
async def test_cancellation(theirs, ours):
    upstream = shop(theirs)
    async with Client(Bridge(upstream), revision=ours) as client:
        call = asyncio.create_task(client.call_tool("pause"))
        await upstream.seen.waiting.get()
        call.cancel()
        await upstream.seen.cancelled.wait()
        assert text(await client.call_tool("echo", {"text": "next"})) == "next"


@eras
async def test_a_call_outlasts_the_time_allowed_for_connecting(theirs, ours):
    upstream, made = shop(theirs), []

    def connect():
        made.append(Client(upstream))
        return made[-1]

    async with Client(Bridge(connect), revision=ours) as client:
        made[-1].timeout = made[-1].max_timeout = 0.001
        call = asyncio.create_task(client.call_tool("pause"))
        await upstream.seen.waiting.get()
        await asyncio.sleep(0.02)
        upstream.seen.go.set()
        assert text(await call) == "went on"


@eras
async def test_changes(theirs, ours):
    async with Client(Bridge(shop(theirs)), revision=ours) as client:
        async with client.listen(tools_list_changed=True, resource_subscriptions=["shop://stock"]) as changes:
            await client.call_tool("restock")
            heard = {change.method: change.params for change in [await anext(changes), await anext(changes)]}
        assert heard.keys() == {"notifications/tools/list_changed", "notifications/resources/updated"}
        assert heard["notifications/resources/updated"].uri == "shop://stock"


@eras
async def test_the_upstream_stops_watching_when_the_client_does(theirs, ours):
    upstream, topic = shop(theirs), ("notifications/resources/updated", "shop://stock")
    async with Client(Bridge(upstream), revision=ours) as client:
        async with client.listen(resource_subscriptions=["shop://stock"]):
            assert topic in upstream._dispatcher.subscriptions.listeners
        await until(lambda: topic not in upstream._dispatcher.subscriptions.listeners)


@pytest.mark.parametrize("theirs", [OLD, NEW])
async def test_a_stream_acknowledges_only_what_the_upstream_has(theirs):
    client = Client(Bridge(shop(theirs)), revision=NEW, check_capabilities=False)
    async with client, client.listen(tools_list_changed=True, prompts_list_changed=True) as changes:
        assert changes.accepted == {"toolsListChanged": True}


@eras
async def test_errors(theirs, ours):
    async with Client(Bridge(shop(theirs)), revision=ours) as client:
        with pytest.raises(RemoteError) as error:
            await client.call_tool("fail", {"code": 4711})
        assert error.value.to_wire() == {"code": 4711, "message": "Out of stock", "data": {"left": 0}}
        with pytest.raises(RemoteError) as error:
            await client.read_resource("shop://nothing")
        assert error.value.code == revision(ours).resource_not_found
        with pytest.raises(RemoteError) as error:
            await client.send("example/nothing")
        assert error.value.code == METHOD_NOT_FOUND


@eras
async def test_unknown_methods_and_vendor_keys(theirs, ours):
    upstream = shop(theirs, capabilities={"com.example/fast": {"very": True}})
    async with Client(Bridge(upstream), revision=ours) as client:
        assert client._dispatcher.agreement.capabilities["com.example/fast"] == {"very": True}
        result = await client.send("example/count", {"items": [None, 1.5]})
        assert (result["count"], result["_meta"]["com.example/took"]) == (2, 0.5)
        assert ("resultType" in result) == (ours == NEW)
        await client.notify("notifications/example/note", {"n": 1})
        assert await upstream.seen.notes.get() == {"n": 1}
        assert (await client.list_tools()).tools[0].meta == {"com.example/shelf": 7}


@eras
async def test_cache_hints(theirs, ours):
    async with Client(Bridge(shop(theirs)), revision=ours) as client:
        listed = await client.send("tools/list")
    expected = (None, None) if ours == OLD else (60000, "public") if theirs == NEW else (0, "private")
    assert (listed.get("ttlMs"), listed.get("cacheScope")) == expected


@pytest.mark.parametrize("listed_first", [False, True])
async def test_structured_output_is_wrapped_as_its_schema_is(listed_first):
    async with Client(Bridge(shop(NEW, page_size=2)), revision=OLD) as client:
        if listed_first:
            (tool,) = [tool async for tool in client.iter_tools() if tool.name == "either"]
            assert tool.output_schema["required"] == ["result"]
        for number, value in [(False, {"a": 1}), (True, 3)]:
            result = await client.send("tools/call", {"name": "either", "arguments": {"number": number}})
            assert result["structuredContent"] == {"result": value}
        assert "pid" in (await client.call_tool("whoami")).structured_content


async def test_a_malformed_result_is_an_error_that_says_so():
    upstream = shop(OLD)

    async def nonsense(ctx):
        ctx.call.route.shape = lambda result, _: result
        return {"contents": "none"}

    upstream._dispatcher.registered.middlewares.clear()
    upstream._dispatcher.registered.builtins["resources/read"] = nonsense
    async with Client(Bridge(upstream), revision=NEW) as client:
        with pytest.raises(McpError, match="upstream's result for resources/read is invalid: contents") as error:
            await client.read_resource("shop://stock")
    assert error.value.code == INTERNAL_ERROR


async def test_middleware_and_handlers_of_the_bridges_own():
    bridge, passed = Bridge(shop(OLD)), []
    bridge.on("example/count")(lambda params, ctx: {"count": -1})

    @bridge.middleware
    async def watch(ctx, call_next):
        passed.append(ctx.method)
        return await call_next(ctx)

    async with Client(bridge, check_output=False) as client:
        assert (await client.send("example/count"))["count"] == -1
        assert text(await client.call_tool("echo", {"text": "x"})) == "x"
    assert passed == ["server/discover", "example/count", "tools/call"]


def test_mistakes_are_refused_at_once():
    with pytest.raises(TypeError, match="function that makes a Client"):
        Bridge(Client(Server("s")))
    with pytest.raises(ValueError, match="http"):
        Bridge("python server.py")
    with pytest.raises(ValueError, match="max_connections"):
        Bridge(Server("s"), max_connections=0)
    with pytest.raises(TypeError, match=r"Bridge\(\) got an unexpected keyword argument 'idel'"):
        Bridge(Server("s"), idel=5)


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize("upstream_revision", [OLD, NEW])
async def test_a_bridge_serves_its_own_components_beside_the_upstreams(revision, upstream_revision):
    upstream = Server("far", revisions=upstream_revision, page_size=1)
    for name in ("far", "both", "last"):
        upstream.tool(lambda: "far", name=name)
    bridge = Bridge(upstream)
    bridge.tool(lambda: "near", name="both")
    bridge.prompt(lambda: "Hello", name="greet")
    async with Client(bridge, revision=revision) as client:
        assert [tool.name async for tool in client.iter_tools()] == ["both", "far", "last"]
        assert [(await client.call_tool(name)).content[0].text for name in ("both", "far")] == ["near", "far"]
        assert [prompt.name async for prompt in client.iter_prompts()] == ["greet"]


async def test_a_bridges_own_tool_cannot_take_the_task_methods_from_the_upstream():
    upstream = Server("far")
    upstream.tool(lambda: "done", name="slow", task="required")
    bridge = Bridge(upstream)
    with pytest.raises(TypeError, match="cannot be a task"):
        bridge.tool(lambda: "near", name="own", task=True)
    async with Client(bridge) as client:
        assert [tool.name async for tool in client.iter_tools()] == ["slow"]
        assert text(await client.call_tool("slow")) == "done"
