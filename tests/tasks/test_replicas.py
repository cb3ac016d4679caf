"""Several servers on one store: any of them answers for a task, and the loss of one, or of the store, is survived."""

import asyncio
import contextlib
import sys

import pytest

from mcpmint import Client, Context, Limits, RemoteError, TaskCancelled
from mcpmint.store import MemoryBackend
from tests.replicas.programs import Cluster, Program, Redis, free_port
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


async def test_a_replica_that_stops_fails_its_tasks_and_its_results_stay(shared, name, era):
    async with pair(shared, name, era, Limits(drain=1)) as (owner, other, here, there):
        done, holding = await here.start_tool("quick"), await here.start_tool("hold")
        nearly = await here.start_tool("hold", {"key": " soon"})
        await done.result()
        asyncio.get_running_loop().call_later(0.05, owner.events["go soon"].set)
        await here.close()
        assert text(await there.task(nearly.id).result()) == "7"
        assert text(await there.task(done.id).result()) == "x"
        with pytest.raises(RemoteError, match="The server stopped before this task ended"):
            await there.task(holding.id).result()
        assert other.runs == []


async def test_a_replica_that_is_killed(own_redis, tmp_path):
    port, survivor = free_port(), Jobs(store=own_redis.url, secret=SECRET, limits=QUICK)
    env = {"MCPMINT_STORE": own_redis.url, "MCPMINT_SECRET": SECRET}
    with Program(tmp_path, "replica", port, [sys.executable, "-m", "tests.tasks.jobs", port], env) as doomed:
        async with contextlib.AsyncExitStack() as stack:
            done, waits = [], []
            for era in (CORE, EXTENSION):
                there = await stack.enter_async_context(Client(survivor, revision=era))
                async with Client(f"http://127.0.0.1:{port}/mcp", revision=era) as here:
                    quick = await here.start_tool("quick")
                    await quick.result()
                    done.append(there.task(quick.id))
                    for _ in range(10):
                        waits.append(asyncio.create_task(there.task((await here.start_tool("hold")).id).result()))
                    listened = (await here.start_tool("hold")).id
            changes = await stack.enter_async_context(there.listen(task_ids=[listened]))
            assert (await anext(changes)).params.status == "working" and not any(wait.done() for wait in waits)
            doomed.kill()
            outcomes = await asyncio.gather(*waits, return_exceptions=True)
            assert {str(error) for error in outcomes} == {
                "The server that ran this task is gone; the task is not run again"
            }
            assert (await anext(changes)).params.status == "failed"
            assert [text(await handle.result()) for handle in done] == ["x", "x"]
    assert survivor.runs == []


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


async def test_through_nginx_with_no_affinity(tmp_path):
    with installed(), Cluster(tmp_path, lambda port: [sys.executable, "-m", "tests.tasks.jobs", port]) as cluster:
        for era in (CORE, EXTENSION):
            async with Client(cluster.url, revision=era, on_elicit=echo) as client:
                calls = [client.call_tool("awaits", {"count": 2}) for _ in range(10)] + [client.call_tool("returns")]
                assert [text(result) for result in await asyncio.gather(*calls)] == ["q0,q1"] * 10 + ["r0r2"]
                holding = await client.start_tool("hold")
                await holding.cancel()
                assert {(await holding.status()).status for _ in range(2)} == {"cancelled"}
                if era == CORE:
                    assert [len((await client.list_tasks()).tasks) for _ in range(2)] == [12, 12]
                places = await asyncio.gather(*(client.call_tool("where") for _ in range(20)))
                assert {text(place) for place in places} == {str(replica.pid) for replica in cluster.replicas}
