import asyncio
import contextvars
import subprocess
import sys
import threading
import weakref

import pytest

from mcpmint.functions import as_async, from_thread, set_max_threads, threads
from mcpmint.functions.pool import ThreadPool


@pytest.fixture
def pool(monkeypatch):
    fresh = ThreadPool(256)
    monkeypatch.setattr(threads, "_handlers", fresh)
    yield fresh
    fresh.resize(0)


async def test_sync_functions_do_not_block_each_other(pool):
    meet = as_async(threading.Barrier(100).wait)
    assert sorted(await asyncio.gather(*(meet(60) for _ in range(100)))) == list(range(100))


async def test_calls_in_turn_share_one_thread(pool):
    assert len({await as_async(threading.get_ident)() for _ in range(50)}) == 1


async def test_contextvars_and_exceptions():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    assert await as_async(variable.get)() == "mine"
    with pytest.raises(ZeroDivisionError):
        await as_async(lambda: 1 / 0)()
    with pytest.raises(RuntimeError, match="StopIteration"):
        await as_async(next)(iter([]))


async def test_a_cancelled_call_is_dropped_or_never_starts(pool):
    set_max_threads(1)
    started, release, ran = asyncio.Event(), threading.Event(), []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda loop, context: ran.append(context))

    def block():
        loop.call_soon_threadsafe(started.set)
        release.wait(60)

    tasks = [asyncio.create_task(as_async(block)()), asyncio.create_task(as_async(ran.append)("queued"))]
    await started.wait()
    for task in tasks:
        task.cancel()
    release.set()
    await as_async(ran.append)("later")
    assert ran == ["later"]


async def test_a_cancelled_call_that_waited_for_a_thread_frees_its_arguments(pool):
    set_max_threads(1)
    gate, argument = threading.Event(), {1}
    kept = weakref.ref(argument)
    blocked, waiting = asyncio.create_task(as_async(gate.wait)(60)), asyncio.create_task(as_async(len)(argument))
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    del argument, waiting
    assert kept() is None
    gate.set()
    await blocked


async def test_raising_the_limit_starts_waiting_calls(pool):
    set_max_threads(1)
    meet = as_async(threading.Barrier(3).wait)
    calls = asyncio.gather(*(meet(60) for _ in range(3)))
    await asyncio.sleep(0)
    set_max_threads(3)
    assert sorted(await calls) == [0, 1, 2]
    set_max_threads(1)
    assert len(set(await asyncio.gather(*(as_async(threading.get_ident)() for _ in range(20))))) == 1


async def test_idle_threads_end_and_are_replaced(pool, monkeypatch):
    monkeypatch.setattr("mcpmint.functions.pool.IDLE_SECONDS", 0.01)
    first = await as_async(threading.current_thread)()
    first.join(60)
    assert await as_async(threading.current_thread)() is not first


async def test_several_loops_at_once():
    async def many(base):
        return await asyncio.gather(*(as_async(abs)(base + n) for n in range(200)))

    results = await asyncio.gather(*(asyncio.to_thread(asyncio.run, many(base)) for base in (0, 200, 400)))
    assert [n for result in results for n in result] == list(range(600))


async def test_from_thread():
    async def where():
        return asyncio.get_running_loop()

    assert await as_async(lambda: from_thread(where()))() is asyncio.get_running_loop()
    with pytest.raises(RuntimeError, match="use await"):
        from_thread(where())


async def test_cancelling_a_call_reaches_from_thread():
    waiting, stopped, finished, seen = asyncio.Event(), asyncio.Event(), threading.Event(), []

    async def wait():
        waiting.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    def handler():
        for _ in range(2):
            try:
                from_thread(wait())
            except asyncio.CancelledError:
                seen.append("cancelled")
        finished.set()

    task = asyncio.create_task(as_async(handler)())
    await waiting.wait()
    task.cancel()
    await stopped.wait()
    await asyncio.to_thread(finished.wait, 60)
    assert seen == ["cancelled", "cancelled"]


def test_a_stuck_function_does_not_hold_up_exit():
    program = """
import asyncio, threading
from mcpmint.functions import as_async
async def main():
    started = threading.Event()
    task = asyncio.create_task(as_async(lambda: (started.set(), threading.Event().wait()))())
    await as_async(started.wait)()
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
