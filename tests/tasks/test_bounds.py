"""Whose a task is, how long it lasts, and how many there can be."""

import asyncio
import contextlib

import pytest

from mcpmint import Client, Context, HttpError, Limits, McpError, Principal, RemoteError
from mcpmint_types import META_CLIENT_CAPABILITIES
from tests.http.direct import Caller
from tests.http.serving import Wire, hosted, initialize, request, stateless
from tests.internals import store_of
from tests.replicas.support import eventually
from tests.tasks.jobs import CORE, EXTENSION, Jobs, echo, raw, reaches, text

TOKENS = {
    "alice": Principal("alice", scopes="jobs"),
    "alice, read-only": Principal("alice"),
    "bob": Principal("bob", scopes="jobs"),
}


@contextlib.asynccontextmanager
async def guarded(era, **options):
    """Yields the server, and a client for each token."""
    tokens = {f"token{number}": principal for number, principal in enumerate(TOKENS.values())}
    server = Jobs(auth=tokens.get, **options)
    async with hosted(server.http_app()) as origin, contextlib.AsyncExitStack() as stack:
        clients = [Client(f"{origin}/mcp", revision=era, auth=token, on_elicit=echo) for token in tokens]
        yield server, *[await stack.enter_async_context(client) for client in clients]


async def test_a_task_belongs_to_its_principal(era):
    async with guarded(era) as (_, alice, alice_again, bob):
        handle = await alice.start_tool("awaits")
        await reaches(alice, handle.id, "input_required")
        theirs, unknown = bob.task(handle.id), bob.task("0" * 40)
        acts = [theirs.status(), theirs.result(), theirs.cancel(), unknown.status()]
        if era == EXTENSION:
            answers = {"question-1": {"action": "decline"}}
            acts.append(bob.send("tasks/update", {"taskId": handle.id, "inputResponses": answers}))
            async with bob.listen(task_ids=[handle.id]) as changes:
                assert changes.accepted == {"taskIds": []}
        else:
            assert (await bob.list_tasks()).tasks == []
            assert [task.task_id for task in (await alice_again.list_tasks()).tasks] == [handle.id]
        refusals = await asyncio.gather(*acts, return_exceptions=True)
        assert {(error.code, error.message) for error in refusals} == {(-32602, refusals[3].message)}
        assert text(await alice_again.task(handle.id).result()) == "q0"


async def test_a_task_needs_the_scopes_of_its_tool(era):
    async with guarded(era) as (server, alice, narrower, _):
        server.tool(lambda: "private", name="scoped", scopes="jobs", task=True)
        handle = await alice.start_tool("scoped")
        assert text(await handle.result()) == "private"
        with pytest.raises((McpError, HttpError), match=r"(?i)scope|403"):
            await narrower.task(handle.id).result()
        if era == CORE:
            assert (await narrower.list_tasks()).tasks == []


async def test_one_principal_cannot_take_all_the_room(era):
    async with guarded(era, limits=Limits(tasks_per_principal=2, tasks=4)) as (server, alice, _, bob):
        first, _ = await alice.start_tool("must"), await alice.start_tool("must")
        with pytest.raises(RemoteError, match="You have 2 tasks running"):
            await alice.start_tool("must")
        await bob.start_tool("must")
        with pytest.raises(RemoteError, match="Too many tasks are running"):
            await bob.start_tool("must")
        assert len(server.runs) == 3
        await first.cancel()
        await eventually(lambda: alice.start_tool("must"))


@pytest.mark.parametrize("limits", [Limits(tasks=2), Limits(tasks_kept=2), Limits(task_bytes=6000)])
async def test_whatever_the_bound_one_principal_leaves_room_for_another(limits):
    async with guarded(EXTENSION, limits=limits) as (server, alice, _, bob):

        @server.tool(task="required")
        async def wordy_failure() -> None:
            raise McpError(-1, "x" * 2000)

        handle = await alice.start_tool("must" if limits.tasks == 2 else "wordy_failure")
        await reaches(alice, handle.id, "working" if limits.tasks == 2 else "failed")
        with pytest.raises(RemoteError, match="Too many"):
            await alice.start_tool("must")
        assert (await bob.start_tool("must")).id


async def test_one_principal_cannot_open_all_the_streams():
    async with guarded(EXTENSION, limits=Limits(subscriptions=2)) as (_, alice, _, bob):

        async def listens(client):
            async with client.listen(tools_list_changed=True):
                return True

        async with alice.listen(tools_list_changed=True):
            with pytest.raises(RemoteError, match="Too many subscriptions"):
                await listens(alice)
            assert await listens(bob)
        await eventually(lambda: listens(alice))


async def test_one_principal_cannot_make_all_the_calls():
    async with guarded(EXTENSION, limits=Limits(calls=4)) as (server, alice, _, bob):

        @server.tool
        async def slow(ctx: Context) -> int:
            return await server.hold(ctx, "")

        calls = asyncio.gather(alice.call_tool("slow"), alice.call_tool("slow"))
        await eventually(lambda: len(server.runs) == 2)
        with pytest.raises(RemoteError, match="Too many requests"):
            await alice.call_tool("slow")
        assert text(await bob.call_tool("plain")) == "plain"
        server.events["go"].set()
        await calls
        for _ in range(5):
            assert text(await alice.call_tool("slow")) == "7"


@pytest.mark.parametrize(("limit", "tool"), [("calls", "slow"), ("tasks", "must"), ("tasks_kept", "must")])
async def test_one_address_leaves_room_for_another(limit, tool):
    server = Jobs(limits=Limits(**{limit: 32}))

    @server.tool
    async def slow(ctx: Context) -> int:
        return await server.hold(ctx, "")

    message, headers = stateless(request("tools/call", name=tool))
    message["params"]["_meta"][META_CLIENT_CAPABILITIES] = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    async with (app := server.http_app()).lifespan():
        flood = [asyncio.create_task(Caller(app).post(message, headers)) for _ in range(32)]
        await eventually(lambda: len(server.runs) == 30)
        other = asyncio.create_task(Caller(app, address="192.0.2.1").post(message, headers))
        await eventually(lambda: len(server.runs) == 31)
        server.events["go"].set()
        assert sum("error" in reply.json() for reply in await asyncio.gather(*flood)) == 2
        assert "result" in (await other).json()


async def test_at_the_limit_the_oldest_task_that_waits_for_an_answer_makes_room(era):
    async with Client(Jobs(limits=Limits(tasks=3)), revision=era, on_elicit=echo) as client:
        working, old, recent = [await client.start_tool(tool) for tool in ("hold", "awaits", "awaits")]
        await reaches(client, recent.id, "input_required")
        assert (await client.start_tool("must")).id
        await reaches(client, old.id, "failed")
        with pytest.raises(RemoteError, match="ended to make room"):
            await old.result()
        assert text(await recent.result()) == "q0"
        await reaches(client, working.id, "working")


async def test_one_principal_cannot_keep_all_the_sessions_busy():
    server = Jobs(auth=Principal, limits=Limits(sessions=4))
    async with hosted(server.http_app()) as origin, Wire(f"{origin}/mcp") as wire:
        alice, bob = (wire.but(authorization=f"Bearer {name}") for name in ("alice", "bob"))
        streams = [await (await alice.session()).get() for _ in range(2)]
        assert (await alice.post(initialize())).status == 503
        assert (await bob.post(initialize())).status == 200
        for stream in streams:
            stream.close()


async def test_without_auth_no_one_is_shown_another_s_tasks():
    async with hosted(Jobs().http_app()) as origin, Wire(f"{origin}/mcp") as wire:
        owner, stranger = await wire.session(CORE), await wire.session(CORE)
        task_id = (await owner.result(request("tools/call", name="hold", task={})))["result"]["task"]["taskId"]
        async with Client(f"{origin}/mcp", revision=EXTENSION) as stateless:
            await stateless.start_tool("hold")
        assert [task["taskId"] for task in (await owner.result(request("tasks/list")))["result"]["tasks"]] == [task_id]
        assert (await stranger.result(request("tasks/list")))["result"]["tasks"] == []
        assert (await wire.post(request("tasks/list"))).status == 400
        assert (await wire.alone(request("tasks/list"))).status == 404


async def test_a_list_is_the_session_s_whatever_its_requests_say():
    server = Jobs()
    async with Client(server, revision=CORE) as owner, Client(server, revision=CORE) as stranger:

        @server.middleware
        async def same_header(ctx, call_next):
            ctx.call.request.channel.headers = {"mcp-session-id": "0" * 32}
            return await call_next(ctx)

        await owner.start_tool("hold")
        assert [len((await client.list_tasks()).tasks) for client in (owner, stranger)] == [1, 0]


async def test_a_task_that_is_kept_briefly_leaves_nothing_in_the_list(server, clock):
    async with raw(server, CORE) as client:
        task = (await client.send("tools/call", {"name": "quick", "task": {"ttl": 60_000}}))["task"]
        await reaches(client, task["taskId"], "completed")
        clock.skip(70)
        await eventually(lambda: len(store_of(server).backend) == 0)


async def test_a_task_s_life_is_logged_without_its_whole_id(caplog):
    caplog.set_level("DEBUG", "mcpmint.tasks")
    async with guarded(EXTENSION) as (_, alice, _, bob):
        handle = await alice.start_tool("quick")
        await handle.result()
        with pytest.raises(RemoteError):
            await bob.task(handle.id).status()
    lines = [line for line in caplog.messages if handle.id[:8] in line and "alice" in line and handle.id not in line]
    for event in ("began", "ended as completed", "was read for tasks/get", "bob"):
        assert any(event in line for line in lines)


async def test_without_room_an_optional_task_is_an_ordinary_call():
    async with Client(Jobs(limits=Limits(tasks=1))) as client:
        await client.start_tool("hold")
        handle = await client.start_tool("quick")
        assert (handle.id, text(await handle.result())) == (None, "x")


@pytest.mark.parametrize("limits", [Limits(tasks_kept=1), Limits(task_bytes=1000)])
async def test_results_are_bounded_and_never_dropped_early(era, limits, clock):
    server = Jobs(limits=limits)
    server.tool(lambda: "x" * 2000, name="big", task="required", task_ttl=100)
    async with Client(server, revision=era) as client:
        handle = await client.start_tool("big")
        await handle.result()
        with pytest.raises(RemoteError, match="Too many results"):
            await client.start_tool("big")
        assert len(text(await handle.result())) == 2000
        clock.skip(101)
        await eventually(lambda: client.start_tool("big"))


async def test_a_task_that_outlasts_its_ttl_fails_and_then_leaves_nothing(server, era, clock):
    @server.tool(task=True, task_ttl=100, task_poll=0.05)
    async def endless(ctx: Context) -> int:
        return await server.hold(ctx, "")

    async with Client(server, revision=era) as client:
        handle = await client.start_tool("endless")
        await server.until("began")
        clock.skip(101)
        with pytest.raises(RemoteError, match="expired: it did not end within 100 s"):
            await handle.result()
        await server.until("cancelled")
        clock.skip(110)
        await eventually(lambda: len(store_of(server).backend) == 0)
        with pytest.raises(RemoteError, match="Task not found"):
            await handle.status()


async def test_stopping_the_server_stops_its_tasks_before_the_lifespan_ends(era):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        yield
        server.runs.append(server.events["cancelled"].is_set())

    server = Jobs(lifespan=lifespan)
    async with Client(server, revision=era) as client:
        task_id = (await client.start_tool("hold")).id
        await server.until("began")
    assert server.runs == [task_id, True]
    async with Client(server, revision=era) as client:
        with pytest.raises(RemoteError, match="The server stopped before this task ended"):
            await client.task(task_id).result()
        assert text(await client.call_tool("quick")) == "x"


async def test_listeners_for_one_task_are_bounded(server):
    async with Client(server) as client, contextlib.AsyncExitStack() as stack:
        task_id = (await client.start_tool("hold")).id
        streams = [await stack.enter_async_context(client.listen(task_ids=[task_id] * 3)) for _ in range(40)]
        assert streams[0].accepted["taskIds"] and not streams[-1].accepted["taskIds"]
        assert len(server._tasks.records.watchers[task_id]) <= 33
