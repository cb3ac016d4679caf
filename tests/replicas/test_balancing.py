"""Two replicas behind nginx, round-robin, act as one server."""

import asyncio

import pytest

from mcpmint import McpError
from mcpmint_types import LATEST, REVISIONS
from tests.replicas.support import eventually

both_eras = pytest.mark.parametrize("revision", REVISIONS[-2:])


def text(result):
    assert not result.is_error
    return result.content[0].text


@pytest.mark.parametrize("revision", REVISIONS)
async def test_one_client_is_served_by_both(site, revision):
    async with site.client(revision) as client:
        for job in "abcdef":
            assert text(await client.call_tool("plain", {"job": job})) == job
    assert {site.replica_of(job) for job in "abcdef"} == set(site.replicas)


@both_eras
async def test_answers_reach_the_replica_that_waits(site, revision):
    logs = []
    async with site.client(revision, on_log=lambda params: logs.append(params.data)) as client:
        for job in "abcd":
            steps = []
            assert text(await client.call_tool("ask", {"job": job}, on_progress=steps.append)) == job
            assert [step.progress for step in steps] == [1, 2]
    assert logs == ["alice"] * 8


@both_eras
@pytest.mark.parametrize("tool", ["hold", "hold_task"])
async def test_cancellation_reaches_the_handler(site, revision, tool):
    async with site.client(revision) as client:
        for job in "ab":
            call = asyncio.create_task(client.call_tool(tool, {"job": job, "asks": True}))
            await eventually(lambda job=job: site.runs()[job])
            call.cancel()
            await eventually(lambda job=job: site.runs()[f"{job}-cancelled"])


@both_eras
async def test_a_change_on_either_reaches_listeners_on_both(site, revision):
    one, two = (site.client(revision, at=replica) for replica in site.replicas)
    uris = ["note://one", "note://two"]
    async with (
        one,
        two,
        site.client(revision) as balanced,
        one.listen(resource_subscriptions=uris) as first,
        two.listen(resource_subscriptions=uris) as second,
        balanced.listen(resource_subscriptions=uris) as third,
    ):
        for client, uri in zip((one, two), uris, strict=True):
            await client.call_tool("change", {"uri": uri})
            assert [(await anext(changes)).params.uri for changes in (first, second, third)] == [uri] * 3


@both_eras
async def test_a_task_is_followed_and_answered_from_the_other_replica_by_its_principal_only(site, revision):
    one, two = site.replicas
    async with (
        site.client(revision, at=one) as starter,
        site.client(revision, at=two) as follower,
        site.client(revision, at=two, user="bob") as stranger,
    ):
        task = await starter.start_tool("ask_task", {"job": "a"})
        with pytest.raises(McpError, match="not found"):
            await stranger.task(task.id).status()
        assert text(await follower.task(task.id).result()) == "a"


async def test_a_large_retry_and_an_unusual_header_get_through(site):
    large = "x" * 3_000_000
    async with site.client(LATEST) as client:
        assert text(await client.call_tool("measure", {"text": large, "zone": "eu"})) == "eu" + large
