"""A replica or the store dies under load. Every call ends, none runs twice, and what was finished stays."""

import asyncio
import contextlib
import itertools
from collections import Counter

import pytest
from redis import Redis

import mcpmint_types
from mcpmint import McpError, TransportError
from mcpmint_types import LATEST, REVISIONS
from tests.replicas.conftest import accept
from tests.replicas.support import eventually

HANDSHAKE = [name for name in REVISIONS if mcpmint_types.revision(name).handshake][-1]
KINDS = list(itertools.product([HANDSHAKE, LATEST], ["plain", "ask", "plain_task", "ask_task"]))
PLAIN = (LATEST, "plain")
MOST_CALLS = 2000
BOUND = 40
"""Seconds after which a call counts as hung."""


class Load:
    """Two callers of each kind, each making one call after another."""

    def __init__(self, site):
        self.site = site
        self.done, self.failed = Counter(), Counter()
        self.jobs, self.errors, self.clients = [], [], {}
        self._running = True
        self._numbers = itertools.count()

    @contextlib.asynccontextmanager
    async def running(self):
        async with self.site.client(HANDSHAKE) as old, self.site.client(LATEST) as new, asyncio.TaskGroup() as group:
            self.clients = {HANDSHAKE: old, LATEST: new}
            for kind in KINDS * 2:
                group.create_task(self._call(kind))
            await self.all_work()
            yield self
            await self.all_work()
            self._running = False
        runs = self.site.runs()
        assert all(len(runs[job]) == 1 for job in self.jobs)
        assert not [error for error in self.errors if str(error) in ("", "Internal error")]

    async def _call(self, kind):
        for _ in range(MOST_CALLS):
            if not self._running:
                return
            job = f"load-{next(self._numbers)}"
            try:
                async with asyncio.timeout(BOUND):
                    result = await self.clients[kind[0]].call_tool(kind[1], {"job": job})
            except (McpError, TransportError) as error:
                self.failed[kind] += 1
                self.errors.append(error)
            else:
                assert result.content[0].text == job
                self.done[kind] += 1
                self.jobs.append(job)
            await asyncio.sleep(0.03)

    async def all_work(self):
        before = self.done.copy()

        def stuck():
            return [kind for kind in KINDS if self.done[kind] < before[kind] + 3]

        with contextlib.suppress(TimeoutError):
            await eventually(lambda: not stuck())
        assert not stuck()


async def failure(call):
    with pytest.raises((McpError, TransportError)) as raised:
        await asyncio.wait_for(call, BOUND)
    return str(raised.value)


async def held_on(site, replica, client, tool):
    """A call through nginx whose handler waits on that replica."""
    for number in itertools.count():
        job = f"{tool}-{client.revision}-{number}"
        call = asyncio.create_task(client.call_tool(tool, {"job": job}))
        if await eventually(lambda job=job: site.replica_of(job)) is replica:
            return call
        site.release(job)
        await call


async def parked_on(site, replica, job):
    """The params of the retry of a call that is parked there."""
    async with site.client(LATEST, at=replica, answer_questions=False) as client:
        params = {"name": "hold", "arguments": {"job": job, "asks": True}}
        asked = await client.send("tools/call", params)
    answers = {key: {"action": "accept"} for key in asked["inputRequests"]}
    return {**params, "requestState": asked["requestState"], "inputResponses": answers}


async def test_a_replica_is_killed_under_load(site):
    victim, survivor = site.replicas
    async with Load(site).running() as load, site.client(LATEST, at=survivor) as direct:
        async with site.client(LATEST, at=victim) as doomed:
            finished = await doomed.start_tool("plain_task", {"job": "finished"})
            await finished.result()
            listened = await doomed.start_tool("hold_task", {"job": "listened"})
        retry = await parked_on(site, victim, "parked")
        relayed = asyncio.create_task(direct.send("tools/call", await parked_on(site, victim, "relayed")))
        await eventually(lambda: site.runs()["relayed"])
        calls, tasks = [
            [await held_on(site, victim, client, tool) for client in load.clients.values()]
            for tool in ("hold", "hold_task")
        ]
        session = load.clients[HANDSHAKE]._dispatcher.session

        async with direct.listen(task_ids=[listened.id]) as changes:
            victim.kill()

            for call in calls:
                await failure(call)
            await anext(change async for change in changes if change.params.status == "failed")
        for reason in await asyncio.gather(*map(failure, [relayed, direct.send("tools/call", retry), *tasks])):
            assert "is not run again" in reason
        assert not site.runs()["parked"]
        for client in load.clients.values():
            assert (await client.task(finished.id).result()).content[0].text == "finished"
        await load.all_work()
        await asyncio.to_thread(victim.start)
        await eventually(lambda: [victim.pid] in site.runs().values())
        assert load.clients[HANDSHAKE]._dispatcher.session is session


async def test_the_store_is_killed_and_restarted_under_load(site):
    async with Load(site).running() as load:
        client, session = load.clients[LATEST], load.clients[HANDSHAKE]._dispatcher.session
        finished = await client.start_tool("plain_task", {"job": "finished"})
        await finished.result()
        running = await client.start_tool("hold_task", {"job": "running"})
        retry = await parked_on(site, site.replicas[0], "parked")
        async with client.listen(resource_subscriptions=["note://a"]) as changes:
            site.redis.kill()

            site.release("running")
            await client.call_tool("change", {"uri": "note://a"})
            plain = load.done[PLAIN]
            for revision, tool in KINDS:
                if (revision, tool) != PLAIN:
                    call = load.clients[revision].call_tool(tool, {"job": f"refused-{revision}-{tool}"})
                    assert "store is unavailable" in await failure(call)
            await eventually(lambda: load.done[PLAIN] > plain + 10)

            await asyncio.to_thread(site.redis.start)

            assert (await anext(changes)).params.uri == "note://a"
        for task, job in ((finished, "finished"), (running, "running")):
            assert (await task.result()).content[0].text == job
        await load.all_work()
        site.release("parked")
        assert (await client.send("tools/call", retry))["content"][0]["text"] == "parked"
        assert load.clients[HANDSHAKE]._dispatcher.session is session
    assert not load.failed[PLAIN]


async def test_an_answer_reaches_a_replica_that_is_reconnecting_to_the_store(site):
    turns = itertools.count()

    async def cut_one_off(params):
        await eventually(lambda: len(redis.client_list("pubsub")) == 2)
        await asyncio.sleep(0.6)  # a replica that has just reconnected holds its messages back
        redis.client_kill_filter(_id=redis.client_list("pubsub")[next(turns) % 2]["id"])
        return await accept(params)

    for replica in site.replicas:
        async with site.client(HANDSHAKE, at=replica):
            pass
    with Redis.from_url(site.redis.url) as redis:
        async with site.client(HANDSHAKE, on_elicit=cut_one_off) as client:
            for job in "ab":
                await asyncio.wait_for(client.call_tool("ask", {"job": job}), BOUND)


async def test_a_silent_store_holds_up_no_plain_call(site):
    async with Load(site).running() as load:
        with site.redis.frozen():
            plain = load.done[PLAIN]
            calls = [client.call_tool("ask_task", {"job": job}) for job, client in load.clients.items()]
            for reason in await asyncio.gather(*map(failure, calls)):
                assert "store is unavailable" in reason
            await eventually(lambda: load.done[PLAIN] > plain + 10)
    assert not load.failed[PLAIN]


async def test_a_silent_replica_s_calls_and_tasks_fail_and_stay_failed(site):
    victim, survivor = site.replicas
    async with site.client(LATEST, at=victim) as doomed, site.client(LATEST, at=survivor) as client:
        task = client.task((await doomed.start_tool("hold_task", {"job": "task"})).id)
        relayed = asyncio.create_task(client.send("tools/call", await parked_on(site, victim, "relayed")))
        await eventually(lambda: site.runs()["relayed"])
        with victim.frozen():
            for reason in await asyncio.gather(failure(task.result()), failure(relayed)):
                assert "is not run again" in reason
        await eventually(lambda: site.runs()["task-cancelled"] and site.runs()["relayed-cancelled"])
        assert (await task.status()).status == "failed"


async def test_a_replica_starts_while_the_store_is_down_and_sessions_begin_anew_if_it_is_empty(site):
    async with site.client(HANDSHAKE) as old:
        site.redis.kill()
        replica = site.replicas[0]
        replica.kill()
        await asyncio.to_thread(replica.start)
        async with site.client(LATEST, at=replica) as client:
            assert (await client.call_tool("plain", {"job": "a"})).content[0].text == "a"
            site.redis.erase()
            await asyncio.to_thread(site.redis.start)
            assert (await client.call_tool("ask", {"job": "b"})).content[0].text == "b"
        assert (await old.call_tool("ask", {"job": "c"})).content[0].text == "c"
