"""Several servers on one store: any of them answers for a task, and the loss of one, or of the store, is survived."""

import asyncio
import contextlib

import pytest

from mcpmint import Client, Context, Limits, RemoteError, TaskCancelled
from mcpmint.store import MemoryBackend
from tests.http.serving import Wire, hosted, request
from tests.replicas.programs import Redis
from tests.replicas.support import eventually, installed
from tests.tasks import frames
from tests.tasks.jobs import CORE, EXTENSION, SECRET, Jobs, Name, echo, reaches, text

QUICK = Limits(lease=2, store=2, drain=1)


@contextlib.asynccontextmanager
async def pair(store, name, era, limits=None):
    """Yields two replicas, and a client of each."""
    servers = [Jobs(name, store=store, secret=SECRET, limits=limits) for _ in range(2)]
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(s, revision=era, on_elicit=echo)) for s in servers]
        yield *servers, *clients
    for server in servers:
        frames.check(server.recorder)


async def test_results_answers_and_cancellation_cross_replicas(shared, name, era):
    # With this lease no record is read again unasked, so it is the messages that wake each side.
    async with pair(shared, name, era, Limits(lease=4000)) as (owner, other, here, there):
        asking = await here.start_tool("awaits", {"count": 2})
        assert text(await there.task(asking.id).result()) == "q0,q1"
        assert text(await there.task((await here.start_tool("returns")).id).result()) == "r0r2"

        holding = await here.start_tool("hold")
        waiting = asyncio.create_task(holding.result())
        await there.task(holding.id).cancel()
        await owner.until("cancelled")
        with pytest.raises(TaskCancelled):
            await waiting
        assert other.runs == []


async def test_a_listener_on_another_replica(shared, name):
    async with pair(shared, name, EXTENSION, Limits(lease=4000)) as (owner, _, here, there):
        handle = await here.start_tool("hold")
        async with there.listen(task_ids=[handle.id]) as changes:
            assert (await anext(changes)).params.status == "working"
            owner.events["go"].set()
            assert (await anext(changes)).params.result["structuredContent"] == 7


async def test_of_two_answers_to_one_question_one_counts(shared, name):
    async with pair(shared, name, EXTENSION) as (_, _, here, there):
        for _ in range(10):
            handle = await here.start_tool("awaits", {"count": 2})
            keys = (await reaches(here, handle.id, "input_required"))["inputRequests"]

            def update(client, who, keys=keys, handle=handle):
                answers = {key: {"action": "accept", "content": {"name": who}} for key in keys}
                return client.send("tasks/update", {"taskId": handle.id, "inputResponses": answers})

            await asyncio.gather(update(here, "a"), update(there, "b"))
            assert text(await handle.result()) in ("a,a", "b,b")


async def test_a_cancellation_that_races_the_end_has_one_outcome(shared, name):
    async with pair(shared, name, EXTENSION) as (owner, _, here, there):
        for key in map(str, range(10)):
            handle = await here.start_tool("hold", {"key": key})
            cancelling = asyncio.create_task(there.cancel_task(handle.id))
            for _ in range(int(key)):
                await asyncio.sleep(0)
            owner.events[f"go{key}"].set()
            status = (await cancelling).status
            [outcome] = await asyncio.gather(handle.result(), return_exceptions=True)
            assert isinstance(outcome, TaskCancelled) if status == "cancelled" else text(outcome) == "7"


async def test_a_call_that_is_cancelled_while_its_task_is_stored_leaves_none(name):
    class Slow(MemoryBackend):
        async def put(self, key, value, ttl):
            await super().put(key, value, ttl)
            if ":task:" in key:
                stored.set()
                await asyncio.Event().wait()

    stored = asyncio.Event()
    async with pair(Slow(), name, CORE) as (owner, _, here, _):
        call = asyncio.create_task(here.call_tool("hold"))
        await stored.wait()
        call.cancel()

        async def gone():
            return (await here.list_tasks()).tasks == []

        await eventually(gone)
        assert owner.runs == []


async def test_a_replica_that_stops_fails_its_tasks_and_its_results_stay(shared, name, era, clock):
    async with pair(shared, name, era, Limits(drain=30, lease=4000)) as (owner, other, here, there):
        done, holding = await here.start_tool("quick"), await here.start_tool("hold")
        nearly = await here.start_tool("hold", {"key": " soon"})
        await done.result()
        asyncio.get_running_loop().call_later(0.05, owner.events["go soon"].set)
        closing = asyncio.create_task(here.close())
        assert text(await there.task(nearly.id).result()) == "7"
        while not owner.events["cancelled"].is_set():
            await clock.run(5, step=5)
        await closing
        assert text(await there.task(done.id).result()) == "x"
        with pytest.raises(RemoteError, match="The server stopped before this task ended"):
            await there.task(holding.id).result()
        assert other.runs == []


async def test_tasks_outlast_an_outage_of_the_store(tmp_path, name, era):
    with installed(), Redis(tmp_path, durable=True) as redis:
        async with pair(redis.url, name, era, QUICK) as (owner, _, here, there):

            @owner.tool(task=True, task_poll=0.05)
            async def asks_later(ctx: Context) -> str:
                await owner.hold(ctx, "")
                return (await ctx.elicit("during", Name)).data.name

            handles = [await here.start_tool(tool) for tool in ("hold", "asks_later")]
            waits = [asyncio.create_task(there.task(handle.id).result()) for handle in handles]
            await handles[0].status()
            redis.kill()
            owner.events["go"].set()
            assert text(await here.call_tool("plain")) == "plain"
            for refused in (here.start_tool("hold"), handles[0].status()):
                with pytest.raises(RemoteError, match="store"):
                    await refused
            await asyncio.to_thread(redis.start)
            assert [text(result) for result in await asyncio.gather(*waits)] == ["7", "during"]
            assert len(owner.runs) == 2
            assert text(await eventually(lambda: here.call_tool("quick"))) == "x"


async def test_a_task_whose_record_is_lost_is_stopped(own_redis, name):
    async with pair(own_redis.url, name, EXTENSION, QUICK) as (owner, _, here, _):
        handle = await here.start_tool("hold")
        own_redis.kill()
        await asyncio.to_thread(own_redis.start)
        with pytest.raises(RemoteError, match="Task not found"):
            await handle.result()
        await owner.until("cancelled")


async def test_a_session_s_list_is_the_same_on_every_replica(shared, name):
    apps = [Jobs(name, store=shared).http_app() for _ in range(2)]
    async with hosted(apps[0]) as one, hosted(apps[1]) as two, Wire(f"{one}/mcp") as wire:
        here, stranger = await wire.session(CORE), await wire.session(CORE)
        both = [here, here.but(f"{two}/mcp")]
        replies = [await end.result(request("tools/call", name="quick", task={})) for end in both]
        started = [reply["result"]["task"]["taskId"] for reply in replies]
        for end in both:
            assert [task["taskId"] for task in (await end.result(request("tasks/list")))["result"]["tasks"]] == started
        assert (await stranger.but(f"{two}/mcp").result(request("tasks/list")))["result"]["tasks"] == []
