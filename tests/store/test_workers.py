"""Which set-ups may run as several workers."""

import pytest

from mcpmint import Context, Server
from mcpmint.cluster.workers import why_one_worker
from mcpmint.store import MemoryBackend
from mcpmint_types import LATEST

STORE = "redis://cache.invalid"


def add(a: int, b: int) -> int:
    return a + b


async def refund(ctx: Context) -> bool:
    return bool(await ctx.elicit("Sure?"))


def reason(tool=add, **options):
    server = Server("x", **options)
    server.tool(tool)
    return why_one_worker(server._dispatcher)


@pytest.mark.parametrize(
    "options",
    [{"revisions": LATEST}, {"store": STORE}, {"tool": refund, "store": STORE}],
)
def test_nothing_would_be_lost(options):
    assert reason(**options) is None


@pytest.mark.parametrize("store", [None, MemoryBackend()])
def test_sessions_need_a_store_outside_the_process(store):
    why = reason(store=store)
    assert "sessions" in why and "MCPMINT_STORE" in why


def test_a_function_that_can_ask_needs_a_store():
    why = reason(refund, revisions=LATEST)
    assert "'refund'" in why and "MCPMINT_STORE" in why


@pytest.mark.parametrize(
    ("register", "named"),
    [
        (lambda server: server.resource("a://b", name="b")(lambda: ""), "resource updates"),
        (lambda server: server.prompt(refund), "the prompt 'refund'"),
        (lambda server: server.on("tools/call")(lambda params, ctx: {}), "'tools/call'"),
        (lambda server: server.middleware(lambda ctx, call_next: call_next(ctx)), "middleware"),
    ],
)
def test_other_state_is_named(register, named):
    server = Server("x", revisions=LATEST)
    register(server)
    assert named in why_one_worker(server._dispatcher)
