"""Messages between replicas and their liveness, alike in memory and in Redis."""

import asyncio
import contextvars

import pytest

from mcpmint import InvalidParams, Limits, McpError, Server
from mcpmint.store import MemoryBackend, ReplicaLost, StoreError
from tests.internals import replica_of, store_of
from tests.replicas.support import eventually

QUICK = Limits(lease=1)


@pytest.fixture
async def pair(shared, name):
    one, two = (Server(name, store=shared, limits=QUICK) for _ in range(2))
    async with one.running(), two.running():
        await replica_of(one).join()
        await replica_of(two).join()
        yield replica_of(one), replica_of(two)


@pytest.fixture
async def timed(clock):
    """A pair whose leases follow the test's clock, as those in Redis cannot."""
    backend = MemoryBackend()
    one, two = (Server("x", store=backend) for _ in range(2))
    async with one.running(), two.running():
        await replica_of(one).join()
        await replica_of(two).join()
        yield replica_of(one), replica_of(two)


def inbox(replica):
    received = []
    replica.on("note", received.append)
    return received


async def test_messages_of_any_size_reach_one_replica_in_order(pair):
    one, two = pair
    mine, theirs = inbox(one), inbox(two)
    notes = [{"n": n, "text": "x" * (40_000_000 if n == 3 else 100_000 if n % 50 == 0 else 1)} for n in range(200)]
    for note in notes:
        one.post(two.id, "note", note)
    await eventually(lambda: len(theirs) == len(notes))
    assert theirs == notes and mine == []


async def test_a_message_to_all_reaches_its_sender_too(pair):
    inboxes = [inbox(replica) for replica in pair]
    assert await pair[0].send(None, "note", {"a": 1})
    await eventually(lambda: inboxes == [[{"a": 1}]] * 2)
    assert not await pair[0].send("nobody", "note", {})


async def test_a_server_with_no_store_talks_to_itself():
    server = Server("x")
    async with server.running():
        replica = replica_of(server)
        replica.on("echo", lambda body: body)
        assert await replica.ask(await replica.join(), "echo", {"a": 1}) == {"a": 1}
        assert await replica.alive(first := replica.id)
        assert len(store_of(server).backend) == 0
    async with server.running():
        assert await replica.ask(await replica.join(), "echo", {}) == {}
        assert not await replica.alive(first)


async def test_ask_outlasts_the_lease_while_the_handler_works(timed, clock):
    one, two = timed

    async def slow(body):
        await clock.run(2 * one.lease)
        return body["n"] + 1

    two.on("slow", slow)
    assert await one.ask(two.id, "slow", {"n": 1}) == 2


@pytest.mark.parametrize(
    ("outcome", "text"),
    [
        (InvalidParams("No such thing"), "No such thing"),
        (KeyError("private"), "Internal error"),
        (object(), "Internal"),
    ],
)
async def test_a_handler_s_failure_comes_back_and_harms_nothing_else(pair, outcome, text):
    one, two = pair

    def handler(body):
        if body and isinstance(outcome, Exception):
            raise outcome
        return outcome if body else "fine"

    two.on("try", handler)
    with pytest.raises(McpError, match=text):
        await one.ask(two.id, "try", {"fail": True})
    assert await one.ask(two.id, "try", {}) == "fine"


async def test_asking_a_replica_that_leaves_fails(pair):
    one, two = pair
    begun, was = asyncio.Event(), two.id

    async def forever(body):
        begun.set()
        await asyncio.Event().wait()

    two.on("forever", forever)
    asking = asyncio.create_task(one.ask(was, "forever", {}))
    await begun.wait()
    assert await one.alive(was)
    await two.leave()
    assert not await one.alive(was)
    for attempt in (asking, one.ask(was, "forever", {})):
        with pytest.raises(McpError, match="has stopped"):
            await attempt


async def test_a_replica_with_no_lease_is_gone_but_not_right_after_joining(timed, clock):
    one, two = timed
    assert await one.alive("unknown")
    await clock.run(one.lease)
    assert await one.alive(two.id) and not await one.alive("unknown")


async def test_asking_a_replica_that_never_was_fails(pair):
    with pytest.raises(ReplicaLost):
        await pair[0].ask("unknown", "note", {})


class Lossy(MemoryBackend):
    """Loses the first message that holds a given text."""

    def __init__(self, text):
        super().__init__()
        self.text = text

    async def publish(self, messages):
        if self.text is not None and self.text in messages[0][1]:
            self.text = None
            return [True]
        return await super().publish(messages)


@pytest.mark.parametrize(("lost", "runs"), [(b'"note"', 0), (b'"reply"', 1)])
async def test_a_lost_question_or_answer_is_noticed_and_not_sent_again(lost, runs):
    server = Server("x", store=Lossy(lost), limits=QUICK)
    async with server.running():
        received = inbox(replica_of(server))
        with pytest.raises(StoreError):
            await replica_of(server).ask(await replica_of(server).join(), "note", {})
        assert len(received) == runs


async def test_a_message_in_another_format_costs_only_itself(pair, caplog):
    one, two = pair
    received = inbox(two)
    await one.store.backend.publish([(one.address(two.id), b"2:something new")])
    one.post(two.id, "note", {})
    await eventually(lambda: received)
    assert "cannot read its format" in caplog.text


async def test_handlers_do_not_inherit_the_context_of_the_request_that_joined(shared, name):
    user, server = contextvars.ContextVar("user", default=None), Server(name, store=shared)
    async with server.running():
        user.set("alice")
        replica_of(server).on("who", lambda body: user.get())
        assert await replica_of(server).ask(await replica_of(server).join(), "who", {}) is None


async def test_a_pause_that_outlasts_every_lease_makes_no_one_look_dead(timed, clock):
    one, two = timed
    await clock.run(one.lease)
    assert not await one.alive("unknown")
    clock.skip(1.2 * one.lease)
    assert await one.alive(two.id)


async def test_time_spent_waiting_for_the_store_does_not_count_against_the_receiver():
    class Slow(MemoryBackend):
        stalled = False

        async def publish(self, messages):
            if self.stalled:
                return await super().publish(messages)
            self.stalled = True
            await asyncio.sleep(QUICK.lease / 2)
            return [False]

    server = Server("x", store=Slow(), limits=QUICK)
    async with server.running():
        replica_of(server).on("echo", lambda body: body)
        assert await replica_of(server).ask(await replica_of(server).join(), "echo", {}) == {}


async def test_leaving_ends_what_this_replica_was_asking(pair):
    one, two = pair
    begun = asyncio.Event()

    async def slow(body):
        begun.set()
        await asyncio.Event().wait()

    two.on("slow", slow)
    endless = asyncio.create_task(one.ask(two.id, "slow", {}))
    await begun.wait()
    await one.leave()
    with pytest.raises(StoreError):
        await asyncio.wait_for(endless, 30)
