"""Records, logs and sets behave alike in memory and in Redis."""

import asyncio
import gc
import math
import random
import tracemalloc

import pytest

from mcpmint import Server
from mcpmint.store import MemoryBackend, Store, StoreError
from tests.internals import store_of
from tests.replicas.support import eventually

SOON = 0.05


@pytest.fixture
async def store(shared, name):
    server = Server(name, store=shared)
    async with server.running():
        yield store_of(server)


async def lacks(store, key):
    return await store.get(key) is None


async def test_a_record_comes_back_as_a_copy(store):
    record = {"text": "é\u2028\0", "numbers": [1, 1.5, 2**70], "nothing": None}
    await store.put("a", record, 60)
    (await store.get("a"))["numbers"].clear()
    assert await store.get("a") == record
    assert await store.get("b") is None


async def test_only_one_of_those_who_delete_succeeds(store):
    await store.put("a", {}, 60)
    assert sorted(await asyncio.gather(*(store.delete("a") for _ in range(3)))) == [False, False, True]
    assert not await store.touch("a", 60)


async def test_everything_expires(store):
    await store.append("log", b"x", SOON, 100)
    await store.enlist("set", "brief", SOON)
    await store.enlist("set", "lasting", 60)
    await store.put("kept", {}, math.inf)
    await store.put("record", {}, SOON)
    await eventually(lambda: lacks(store, "record"))
    assert await store.read("log") == []
    assert await store.members("set") == ["lasting"]
    assert await store.get("kept") == {}


async def test_touch_moves_the_expiry_either_way_and_update_only_if_given_one(store):
    for key, ttl in (("longer", 1), ("shorter", 60), ("renewed", 1), ("kept", 1)):
        await store.put(key, {"n": 0}, ttl)
    assert await store.touch("longer", 60) and await store.touch("shorter", 1)
    for key, ttl in (("renewed", 60), ("kept", None)):
        assert await store.update(key, lambda record: {"n": 1}, ttl) == {"n": 1}
    await eventually(lambda: lacks(store, "shorter"))
    assert [await store.get(key) for key in ("longer", "renewed", "kept")] == [{"n": 0}, {"n": 1}, None]


async def test_update_neither_creates_nor_writes_a_declined_change(store):
    assert await store.update("a", lambda record: {"n": 1}, 60) is None
    assert await store.get("a") is None
    await store.put("a", {"n": 1}, 60)
    assert await store.update("a", lambda record: record.clear()) == {"n": 1}


async def test_racing_updates_from_two_replicas_lose_nothing(store, shared, name):
    other, tries = Server(name, store=shared), []

    def increment(record):
        tries.append(None)
        return {"n": record["n"] + 1}

    await store.put("a", {"n": 0}, 60)
    async with other.running():
        await asyncio.gather(*(one.update("a", increment) for one in [store, store_of(other)] * 100))
    assert await store.get("a") == {"n": 200}
    assert len(tries) <= 400


async def test_operations_take_effect_in_the_order_they_were_begun(store):
    numbers = await asyncio.gather(*(store.append("log", b"%d" % n, 60, 10**6) for n in range(1, 301)))
    assert numbers == list(range(1, 301))
    assert await store.read("log", 298) == [(299, b"299"), (300, b"300")]


async def test_a_log_keeps_its_newest_entries_and_always_the_last(store):
    chance, entries = random.Random(8), []
    for number in range(1, 120):
        entries.append((number, chance.randbytes(chance.choice([0, 5, 40, 300]))))
        assert await store.append("log", entries[-1][1], 60, 200) == number
        while len(entries) > 1 and sum(len(entry) + len(b"1:") for _, entry in entries) > 200:
            del entries[0]
        after = chance.choice([-1, 0, number - 2, number, number + 5])
        assert await store.read("log", after) == [entry for entry in entries if entry[0] > after]
    assert await store.touch("log", 60) and await store.delete("log")
    assert await store.append("log", b"", 60, 200) == 1


async def test_a_set_counts_each_member_once(store):
    assert [await store.enlist("set", member, 60) for member in "bébb"] == [1, 2, 2, 2]
    assert await store.members("set") == ["b", "é"]
    for member in "xbé":
        await store.delist("set", member)
    assert await store.members("set") == []


async def test_servers_with_other_names_see_none_of_it(store, name):
    await store.put("x:y", {}, 60)
    assert await Store(f"{name}:x", store.backend).get("y") is None
    assert await Store("other", store.backend).get("x:y") is None


async def test_a_record_in_another_format_is_refused_and_left_alone(store):
    await store.backend.put(store.prefix + "a", b"2:{}", 60)
    for attempt in (store.get("a"), store.update("a", lambda record: {})):
        with pytest.raises(StoreError, match="format"):
            await attempt
    assert await store.backend.get(store.prefix + "a") == b"2:{}"


async def test_memory_is_given_back_with_no_further_operation(clock):
    store = Store("x", backend := MemoryBackend())
    tracemalloc.start()
    try:
        for number in range(2000):
            await store.put(f"record:{number}", {"n": number}, 60)
            await store.append(f"log:{number}", b"event", 60, 100)
            await store.enlist("all", str(number), 60)
        clock.skip(61)
        await eventually(lambda: len(backend) == 0)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()


async def test_deleted_records_leave_nothing_behind_in_memory():
    store = Store("x")
    await store.put("stays", {}, 60)
    tracemalloc.start()
    try:
        for number in range(5000):
            await store.put(str(number), {}, 3600)
            await store.delete(str(number))
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
