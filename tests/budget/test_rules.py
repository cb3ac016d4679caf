"""The memory budget's own rules, with no server."""

import asyncio
import json
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpmint import set_memory_budget
from mcpmint.jsonrpc.codec import parse
from mcpmint.utils.budget import SMALL, Allocation, ReplayAllocation, parsed_size

MIB = 1024 * 1024


def fill(kind, caller, size):
    holds = []
    while (hold := Allocation(kind, caller)).resize(size, if_room=True):
        holds.append(hold)
    return holds


def release(holds):
    for hold in holds:
        hold.release()


def test_each_caller_leaves_room_for_the_next():
    first, second = fill("request", "ann", MIB // 4), fill("request", "bob", MIB // 4)
    assert (len(first), len(second)) == (12, 3)
    release(first + second)


def test_one_message_of_any_size_gets_through_whatever_is_kept(budget):
    kept = [hold for caller in range(9) for hold in fill("kept", caller, MIB // 8)]
    messages = fill("request", "ann", 10 * budget.limit)
    assert len(messages) == 1
    release(kept + messages)


def test_small_holds_share_a_reserve_when_large_ones_fill_the_budget(budget):
    with Allocation("request", "ann", 2 * budget.limit):
        first, second = fill("request", "ann", 1024), fill("request", "bob", 1024)
        assert (len(first), len(second)) == (128, 64)
        assert budget.has_room("output", "ann", SMALL)
        release(first + second)


def test_a_hold_lasts_until_its_last_owner_has_gone_and_then_stays_empty(budget):
    with Allocation("request", "ann", 100) as hold:
        hold.share()
    assert budget.used == 100
    hold.release()
    hold.resize(200)
    assert budget.used == 0


async def test_replays_go_first_and_from_the_caller_that_has_most(budget):
    dropped = []
    owners = {"quiet": "bob", "old": "ann", "recent": "ann"}
    replays = [ReplayAllocation(caller, lambda name=name: dropped.append(name)) for name, caller in owners.items()]
    for replay in replays:
        replay.resize(MIB)
    with Allocation("request", "eve") as hold:
        assert hold.resize(2 * MIB, if_room=True) and budget.used == budget.limit
    await asyncio.sleep(0)
    assert dropped == ["old"]
    for replay in replays:
        replay.resize(0)


def test_threads_lose_no_count(budget):
    def churn(seed):
        chance = random.Random(seed)
        for _ in range(2000):
            with Allocation("output", "ann", chance.randrange(2 * SMALL)) as hold:
                hold.resize(chance.randrange(MIB), if_room=True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(churn, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert budget.used == 0 and not budget.shared.held


@pytest.mark.parametrize(
    "value",
    [
        "x" * 100_000,
        "x" * 100_000 + "\U0001f600",
        "a,b," * 25_000,
        [{}] * 10_000,
        [[[[]]]] * 10_000,
        [{"a": {"b": 1.5}}] * 10_000,
        {f"key {number}": number for number in range(10_000)},
        ["x" * 50 + "\U0001f600"] * 10_000,
    ],
    ids=range(8),
)
def test_the_size_of_a_parsed_message_is_close_to_the_truth(value):
    frame = json.dumps([value], separators=(",", ":")).encode()
    tracemalloc.start()
    message = parse(frame)
    truth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.9 * truth < parsed_size(frame, message) < 4 * truth


def test_punctuation_in_text_counts_for_no_more_values_than_a_message_may_have():
    frame = json.dumps([0] * 2000 + ["," * 1_000_000]).encode()
    assert parsed_size(frame, parse(frame), max_values=3000) < 2 * len(frame)


def test_the_budget_can_be_set(budget):
    set_memory_budget(123)
    assert budget.limit == 123
    with pytest.raises(ValueError, match="at least 1"):
        set_memory_budget(0)
