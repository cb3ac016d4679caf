"""What each way of travelling asks of a server, message by message."""

import asyncio

import pytest

from mcpmint import Client, Context, McpError, ProtocolError, RemoteError, Server
from mcpmint_types import ext_tasks
from tests.replicas.support import eventually
from tests.runtime import wires
from tests.tasks.frames import messages
from tests.tasks.jobs import BEFORE_TASKS, CORE, EXTENSION, TASKS, Jobs, echo, raw, reaches, text

RELATED = "io.modelcontextprotocol/related-task"


async def start(client, name, task=None, **arguments):
    params = {"name": name, "arguments": arguments}
    if client.revision == CORE:
        return (await client.send("tools/call", {**params, "task": task or {}}))["task"]["taskId"]
    return (await client.send("tools/call", params))["taskId"]


async def refusal(call):
    with pytest.raises(McpError) as refused:
        await call
    return refused.value.code


def accept(name):
    return {"action": "accept", "content": {"name": name}}


@pytest.mark.parametrize("revision", [BEFORE_TASKS, CORE, EXTENSION])
async def test_each_revision_sees_only_its_own_kind_of_task(server, revision):
    async with Client(server, revision=revision) as client:
        declared = client._dispatcher.agreement.capabilities
        tools = {tool["name"]: tool.get("execution") for tool in (await client.send("tools/list"))["tools"]}
    core = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
    assert declared.get("tasks") == (core if revision == CORE else None)
    assert declared.get("extensions") == ({TASKS: {}} if revision == EXTENSION else None)
    expected = [None, {"taskSupport": "optional"}, {"taskSupport": "required"}] if revision == CORE else [None] * 3
    assert [tools["plain"], tools["hold"], tools["must"]] == expected


async def test_a_tools_error_is_completed_in_the_extension_and_failed_in_the_core(server, era):
    async with raw(server, era) as client:
        state = await reaches(client, await start(client, "fail", how="tool"), "failed" if era == CORE else "completed")
        result = await client.send("tasks/result", {"taskId": state["taskId"]}) if era == CORE else state["result"]
    assert result["isError"] is True and state["statusMessage"] == "No"
    assert result["_meta"].get(RELATED) == ({"taskId": state["taskId"]} if era == CORE else None)


# The extension


async def test_answers_may_come_one_by_one_and_strays_are_ignored():
    async with raw(Jobs(), EXTENSION, on_elicit=echo) as client:
        task_id = await start(client, "awaits", count=2)
        first, second = (await reaches(client, task_id, "input_required"))["inputRequests"]
        client._dispatcher.settings.table.methods["tasks/update"] = ext_tasks.METHODS["tasks/get"].replace(
            name="tasks/update", outlines=None
        )

        def update(responses):
            return client.send("tasks/update", {"taskId": task_id, "inputResponses": responses})

        assert await refusal(update({first: accept("x"), second: {"roots": []}})) == -32602
        assert await refusal(update([])) == -32602
        await update({first: accept("a"), "unknown": {"odd": True}})
        assert list((await client.send("tasks/get", {"taskId": task_id}))["inputRequests"]) == [second]
        await update({first: accept("again"), second: accept("b")})
        assert (await reaches(client, task_id, "completed"))["result"]["content"][0]["text"] == "a,b"
        await update({second: accept("late")})


async def test_no_key_is_used_twice(server):
    async with Client(server, on_elicit=echo) as client:
        await client.call_tool("returns")
    keys = [key for sent in messages(server.recorder, "tasks/update") for key in sent["params"]["inputResponses"]]
    assert len(keys) == len(set(keys)) == 2


async def test_every_method_needs_the_clients_declaration(server):
    async with Client(server, tasks=False) as client:
        client._dispatcher.settings.table.methods.update(ext_tasks.METHODS)
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert await refusal(client.send(method, {"taskId": "x", "inputResponses": {}})) == -32021
        assert await refusal(client.listen(task_ids=["x"]).__aenter__()) == -32021


async def test_a_stream_gets_the_state_at_once_and_then_each_change(server):
    async with raw(server, EXTENSION) as client:
        task_id = await start(client, "hold")
        async with client.listen(task_ids=[task_id, "f" * 40]) as changes:
            assert changes.accepted == {"taskIds": [task_id]}
            assert (await anext(changes)).params.status == "working"
            server.events["go"].set()
            heard = (await anext(changes)).params.to_wire()
        polled = await client.send("tasks/get", {"taskId": task_id})
    assert heard["result"]["structuredContent"] == 7
    assert {**heard, "_meta": None, "resultType": "complete"} == {**polled, "_meta": None}


async def test_the_extension_carries_no_logs_or_progress_notifications(server):
    @server.tool(task=True)
    async def talks(ctx: Context) -> None:
        await ctx.info("hello")
        await ctx.progress(1)

    async with Client(server, on_log=print) as client:
        await client.call_tool("talks", on_progress=lambda _: None)
    assert not messages(server.recorder, "notifications/message") + messages(server.recorder, "notifications/progress")


# The core protocol


async def test_the_extension_means_nothing_in_a_handshake(server):
    server.events["go"].set()
    async with Client(server, revision=CORE, tasks=False, capabilities={"extensions": {TASKS: {}}}) as client:
        assert text(await client.call_tool("hold")) == "7"
    assert server.runs == [None]


async def test_what_the_core_refuses(server):
    async with raw(server, CORE) as client:
        assert await refusal(start(client, "plain")) == -32601
        assert await refusal(start(client, "quick", {"ttl": -1})) == -32602
        assert await refusal(client.send("tasks/list", {"cursor": "nonsense"})) == -32602
        done = {"taskId": (await reaches(client, await start(client, "quick"), "completed"))["taskId"]}
        assert await refusal(client.send("tasks/cancel", done)) == -32602
        held = {"taskId": await start(client, "hold")}
        waiting = asyncio.create_task(refusal(client.send("tasks/result", held)))
        assert (await client.send("tasks/cancel", held))["status"] == "cancelled"
        assert await waiting == await refusal(client.send("tasks/cancel", held)) == -32602


async def test_a_server_without_tasks_ignores_the_param():
    server = Server("s")
    server.tool(lambda: "ok", name="t")
    async with Client(server, revision=CORE, check_capabilities=False) as client:
        assert text(await client.call_tool("t", task={"ttl": 5})) == "ok"


async def test_a_requested_ttl_shortens_how_long_the_outcome_stays_but_not_the_work(server):
    async with raw(server, CORE) as client:
        short, endless = await start(client, "hold", {"ttl": 1}), await start(client, "hold", {"ttl": 10**400})
        assert (await reaches(client, short, "working"))["ttl"] == 3_600_000
        server.events["go"].set()
        assert (await reaches(client, short, "completed"))["ttl"] < 100_000
        assert 3_600_000 <= (await reaches(client, endless, "completed"))["ttl"] < 3_700_000


async def test_all_that_belongs_to_a_task_says_so(server):
    @server.tool(task=True)
    async def talks(ctx: Context) -> None:
        await ctx.info("hello")
        await ctx.progress(1)
        await ctx.elicit("?")

    async with Client(server, revision=CORE, on_elicit=echo, on_log=lambda _: None) as client:
        result = await client.call_tool("talks", on_progress=lambda _: None)
    for method in ("notifications/message", "notifications/progress", "elicitation/create"):
        [message] = messages(server.recorder, method)
        assert message["params"]["_meta"][RELATED] == result.meta.to_wire()[RELATED]
    [answer] = [sent["result"] for sent in messages(server.recorder) if "action" in sent.get("result", ())]
    assert answer["_meta"][RELATED] == result.meta.to_wire()[RELATED]
    statuses = [sent["params"]["status"] for sent in messages(server.recorder, "notifications/tasks/status")]
    assert statuses[0] == "input_required" and statuses[-1] == "completed"


async def test_a_session_lists_its_own_tasks_in_pages(server):
    async with raw(server, CORE) as client, raw(server, CORE) as stranger:
        started = [await start(client, "quick") for _ in range(105)]
        assert [task.task_id async for task in client.iter_tasks()] == started
        assert len(messages(server.recorder, "tasks/list")) == 2
        assert (await stranger.list_tasks()).tasks == []


async def test_a_long_list_has_longer_pages(server, monkeypatch):
    monkeypatch.setattr("mcpmint.extensions.tasks.records.PAGE", 1)
    async with raw(server, CORE) as client:
        started = [await start(client, "quick") for _ in range(50)]
        assert [task.task_id async for task in client.iter_tasks()] == started
    assert len(messages(server.recorder, "tasks/list")) <= 20


# Our client, against servers that are not built on our tasks


def foreign(*states, created=None):
    """A server that answers each poll with the next state, and takes no subscriptions."""
    server, states = Server("foreign", extensions=[ext_tasks.EXTENSION]), list(states)
    task = {"taskId": "t", "status": "working", "createdAt": "a", "lastUpdatedAt": "a", "ttlMs": None}

    async def create(ctx):
        return {"resultType": "task", **task, **(created or {})}

    async def get(ctx):
        state = states.pop(0)
        if isinstance(state, Exception):
            raise state
        ctx.call.route.shape = lambda result, losses: {"resultType": "complete", **result}  # Shaping would refuse it.
        return {**task, "pollIntervalMs": 0, **state}

    registered = server._dispatcher.registered
    registered.capabilities = {"tools": {}, "prompts": {}}
    registered.builtins = {"server/discover": registered.builtins["server/discover"], "tasks/get": get}
    registered.builtins |= {"tools/call": create, "prompts/get": create}
    return server


async def test_polling_alone_is_enough_and_outlasts_a_passing_failure():
    done = {"status": "completed", "result": {"content": [{"type": "text", "text": "ok"}]}}
    async with Client(foreign({}, McpError(-32603, "The store is down"), {}, done)) as client:
        assert text(await client.call_tool("t")) == "ok"


async def test_a_failure_that_does_not_pass_ends_the_call():
    async with Client(foreign(*[McpError(-32603, "The store is down")] * 50)) as client:
        client.timeout = 1
        with pytest.raises(RemoteError, match="store is down"):
            await client.call_tool("t")


@pytest.mark.parametrize(
    "server",
    [
        lambda: foreign(created={"taskId": 5}),
        lambda: foreign({"status": "completed"}),
        lambda: foreign({"status": "completed", "result": {"content": 5}}),
        lambda: foreign({"status": "failed", "error": {}}),
        lambda: foreign({"status": "pondering"}),
        lambda: foreign({"status": "input_required", "inputRequests": {"k": 5}}),
    ],
)
async def test_a_malformed_task_is_a_protocol_error(server):
    async with Client(server()) as client:
        with pytest.raises(ProtocolError):
            await client.call_tool("t")


async def test_only_a_tool_call_can_be_a_task():
    async with Client(foreign()) as client:
        with pytest.raises(ProtocolError, match="prompts/get with a task"):
            await client.get_prompt("p")


async def test_a_handler_cannot_hand_a_task_to_a_client_that_takes_none():
    server = Server("s", extensions=[ext_tasks.EXTENSION])
    task = {"taskId": "t", "status": "working", "createdAt": "a", "lastUpdatedAt": "a", "ttlMs": None}
    server.on("tools/call")(lambda params, ctx: {"resultType": "task", **task})
    async with Client(server, tasks=False) as client:
        assert await refusal(client.call_tool("t")) == -32021


async def test_a_task_takes_no_place_among_the_calls_in_flight(server, era):
    server._dispatcher.limits = server.limits._replace(in_flight=2)
    async with Client(server, revision=era) as client:
        calls = asyncio.gather(*(client.call_tool("hold") for _ in range(5)))
        await eventually(lambda: len(messages(server.recorder, "tasks/get")) > 20)
        assert text(await client.call_tool("plain")) == "plain"
        server.events["go"].set()
        await calls
        await client.call_tool("hold")
    assert len(messages(server.recorder, "tools/list")) <= 1


async def test_a_malformed_answer_fails_a_core_task_as_the_clients_fault(caplog):
    server = Server("x")

    @server.tool(task=True)
    async def confirm(ctx: Context) -> str:
        return (await ctx.elicit("Sure?")).action

    async with wires.raw(server) as wire:
        await wire.handshake(CORE)
        task = (await wire.ask(wires.request(1, "tools/call", name="confirm", task={})))["result"]["task"]
        wire.send(wires.request(2, "tasks/result", taskId=task["taskId"]))
        while "error" not in (message := await wire.read()):
            if message["method"] == "elicitation/create":
                wire.send({"jsonrpc": "2.0", "id": message["id"], "result": "yes"})
    assert (message["id"], wires.code(message)) == (2, -32602)
    assert not caplog.records
