"""A change announced on one replica reaches the listeners on all."""

import asyncio

import pytest

from mcpmint import Client, McpError, Server
from mcpmint.store import MemoryBackend, StoreError
from mcpmint_types import REVISIONS
from tests.internals import store_of
from tests.replicas.support import eventually

URIS = [f"note://{letter}" for letter in "abc"]
both_eras = pytest.mark.parametrize("revision", REVISIONS[-2:])


def replica(name, store):
    server = Server(name, store=store, secret="s" * 16)
    server.resource("note://{name}", name="note")(lambda name: name)
    server.tool(lambda: 1, name="one")
    return server


async def next_uri(changes):
    return (await anext(changes)).params.uri


@both_eras
async def test_each_listener_hears_each_change_once(shared, name, revision):
    one, two = replica(name, shared), replica(name, shared)
    wanted = {"resource_subscriptions": URIS, "tools_list_changed": True}
    async with (
        Client(one, revision=revision) as near,
        Client(two, revision=revision) as far,
        near.listen(**wanted) as here,
        far.listen(**wanted) as there,
    ):
        for server, uri in zip([one, two, one], URIS, strict=True):
            server.resource_updated("note://unwatched")
            await asyncio.to_thread(server.resource_updated, uri)
            assert [await next_uri(here), await next_uri(there)] == [uri, uri]
        one.tool(lambda: 2, name="two")
        for changes in (here, there):
            assert (await anext(changes)).method == "notifications/tools/list_changed"


async def test_what_was_announced_before_anyone_listened_is_not_replayed(shared, name):
    one, two = replica(name, shared), replica(name, shared)
    async with one.running():
        one.resource_updated(URIS[0])
        await eventually(lambda: store_of(one).read("changes"))
        async with Client(two) as client, client.listen(resource_subscriptions=URIS) as changes:
            one.resource_updated(URIS[1])
            assert await next_uri(changes) == URIS[1]


async def test_a_change_in_a_later_format_holds_up_no_other(shared, name, caplog):
    one, two = replica(name, shared), replica(name, shared)
    async with one.running(), Client(two) as client, client.listen(resource_subscriptions=URIS) as changes:
        await store_of(one).backend.append(f"{store_of(one).prefix}changes", b"2:something new", 60, 10**6)
        one.resource_updated(URIS[0])
        assert await asyncio.wait_for(next_uri(changes), 30) == URIS[0]
    assert "cannot read their format" in caplog.text


async def test_a_last_announcement_gets_out_before_its_replica_stops(shared, name):
    one, two = replica(name, shared), replica(name, shared)
    async with Client(two) as client, client.listen(resource_subscriptions=URIS) as changes:
        async with one.running():
            one.resource_updated(URIS[0])
            await asyncio.sleep(0)
        assert await next_uri(changes) == URIS[0]


@both_eras
async def test_what_is_announced_in_an_outage_arrives_here_at_once_and_there_after_it(own_redis, revision):
    one, two = replica("x", own_redis.url), replica("x", own_redis.url)
    async with (
        Client(one, revision=revision) as near,
        Client(two, revision=revision) as far,
        near.listen(resource_subscriptions=URIS) as here,
        far.listen(resource_subscriptions=URIS) as there,
    ):
        one.resource_updated(URIS[0])
        assert await next_uri(there) == await next_uri(here) == URIS[0]
        own_redis.kill()
        one.resource_updated(URIS[1])
        assert await next_uri(here) == URIS[1]
        own_redis.start()
        heard = await next_uri(there)
        # The store may have died before it confirmed the first change, which is then sent again.
        assert (await next_uri(there) if heard == URIS[0] else heard) == URIS[1]


async def test_a_replica_that_was_cut_off_catches_up():
    class Unreliable(MemoryBackend):
        cut, mended = asyncio.Event(), asyncio.Event()

        async def listen(self, channels, ready, receive):
            if self.cut.is_set():
                await self.mended.wait()
                await super().listen(channels, ready, receive)
            ready()
            await self.cut.wait()
            raise StoreError

    backend = Unreliable()
    one, two = replica("x", backend), replica("x", backend)
    async with one.running(), Client(two) as client, client.listen(resource_subscriptions=URIS) as changes:
        backend.cut.set()
        one.resource_updated(URIS[0])
        await asyncio.sleep(0.05)
        backend.mended.set()
        assert await next_uri(changes) == URIS[0]


@both_eras
async def test_listening_fails_while_the_store_is_down(own_redis, revision):
    own_redis.kill()
    async with Client(replica("x", own_redis.url), revision=revision) as client:
        assert (await client.call_tool("one")).content[0].text == "1"
        with pytest.raises(McpError, match="store is unavailable"):
            async with client.listen(resource_subscriptions=URIS):
                pass
