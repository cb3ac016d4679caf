"""Whose a task is, how long it lasts, and how many there can be."""

import asyncio
import contextlib

import pytest

from mcpmint import Client, Context, HttpError, Limits, McpError, Principal, RemoteError
from tests.http.listening import listening
from tests.replicas.support import eventually
from tests.tasks.jobs import CORE, EXTENSION, Jobs, echo, reaches, text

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
    async with listening(server.http_app()) as origin, contextlib.AsyncExitStack() as stack:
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
    async with guarded(era, limits=Limits(tasks_per_principal=2, tasks=3)) as (server, alice, _, bob):
        first, _ = await alice.start_tool("must"), await alice.start_tool("must")
        with pytest.raises(RemoteError, match="You have 2 tasks running"):
            await alice.start_tool("must")
        await bob.start_tool("must")
        with pytest.raises(RemoteError, match="Too many tasks are running"):
            await bob.start_tool("must")
        assert len(server.runs) == 3
        await first.cancel()
        await eventually(lambda: alice.start_tool("must"))


async def test_without_room_an_optional_task_is_an_ordinary_call():
    async with Client(Jobs(limits=Limits(tasks=1))) as client:
        await client.start_tool("hold")
        handle = await client.start_tool("quick")
        assert (handle.id, text(await handle.result())) == (None, "x")


@pytest.mark.parametrize("limits", [Limits(tasks_kept=1), Limits(task_bytes=1000)])
async def test_results_are_bounded_and_never_dropped_early(era, limits):
    server = Jobs(limits=limits)
    server.tool(lambda: "x" * 2000, name="big", task="required", task_ttl=1.5)
    async with Client(server, revision=era) as client:
        handle = await client.start_tool("big")
        await handle.result()
        with pytest.raises(RemoteError, match="Too many results"):
            await client.start_tool("big")
        assert len(text(await handle.result())) == 2000
        await eventually(lambda: client.start_tool("big"))


async def test_a_task_that_outlasts_its_ttl_fails_and_then_leaves_nothing(server, era):
    @server.tool(task=True, task_ttl=0.7, task_poll=0.05)
    async def endless(ctx: Context) -> int:
        return await server.hold(ctx, "")

    async with Client(server, revision=era) as client:
        handle = await client.start_tool("endless")
        with pytest.raises(RemoteError, match=r"expired: it did not end within 0\.7 s"):
            await handle.result()
        await server.until("cancelled")
        await eventually(lambda: len(server.store.backend) == 0)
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
        assert len(server.tasks.records.watchers[task_id]) <= 33
