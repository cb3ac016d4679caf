"""Worker threads are shared fairly, and a worker process without a store says why it does not know a request."""

import asyncio
import threading

import pytest

from mcpmint import Client, Context, McpError, Principal, Server, TransportError
from mcpmint.functions import set_max_threads, threads
from tests.http.listening import listening
from tests.http.serving import SESSIONS, until


@pytest.fixture
def gate():
    set_max_threads(4)
    yield (gate := threading.Event())
    gate.set()
    set_max_threads(threads.DEFAULT_MAX_THREADS)


async def block_threads(server, client, threads):
    """Leave that many threads in calls that were given up."""
    held = len(server._dispatcher.sync_calls.running)
    calls = [asyncio.create_task(client.call_tool("block")) for _ in range(6)]
    await until(lambda: len(server._dispatcher.sync_calls.running) == held + threads)
    for call in calls:
        call.cancel()


async def test_blocked_sync_calls_lock_out_neither_other_principals_nor_token_checks(gate):
    server = Server("s", auth=Principal)
    server.tool(lambda: gate.wait(60), name="block")
    server.tool(lambda: "sync", name="quick")
    async with (
        listening(server.http_app()) as origin,
        Client(origin + "/mcp", auth="first") as first,
        Client(origin + "/mcp", auth="second") as second,
        Client(origin + "/mcp", auth="third") as third,
    ):
        await block_threads(server, first, 2)
        assert (await second.call_tool("quick")).content[0].text == "sync"
        await block_threads(server, second, 1)
        await block_threads(server, third, 1)
        await first.ping()
        gate.set()


def worker(**options):
    server = Server("s", **options)

    @server.tool
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Sure?")).action

    server.tool(lambda: 1, name="job", task=True)
    return server


def names_the_cause(error, caplog):
    logged = [record for record in caplog.records if "MCPMINT_STORE" in record.getMessage()]
    return "another worker" in str(error) and "MCPMINT_STORE" in str(error) and len(logged) == 1


async def test_a_session_of_another_worker(caplog):
    apps = [worker().http_app(), worker().http_app()]

    async def balancer(scope, receive, send):
        if scope["type"] == "http":
            which = any(name == b"mcp-session-id" for name, _ in scope["headers"])
            await apps[which](scope, receive, send)

    async with listening(balancer) as origin, apps[0].lifespan(), apps[1].lifespan():
        with pytest.raises(TransportError) as failure:
            async with Client(origin + "/mcp", revision=SESSIONS) as client:
                await client.call_tool("ask")
    assert names_the_cause(failure.value, caplog)


@pytest.mark.parametrize("secret", [None, "s" * 32])
async def test_a_request_state_of_another_worker(caplog, secret):
    options = {"on_elicit": print, "answer_questions": False}
    async with Client(worker(secret=secret), **options) as one, Client(worker(secret=secret), **options) as other:
        state = (await one.send("tools/call", {"name": "ask"}))["requestState"]
        with pytest.raises(McpError) as failure:
            await other.send("tools/call", {"name": "ask", "requestState": state})
    assert names_the_cause(failure.value, caplog)


async def test_a_task_of_another_worker(caplog):
    async with Client(worker()) as one, Client(second := worker()) as other:
        task_id = (await one.start_tool("job")).id
        for unknown in (second._dispatcher.ids.new(40), "0" * 40, "é"):  # its own, and those of no server
            with pytest.raises(McpError, match="never existed, or it has expired"):
                await other.get_task(unknown)
        assert "MCPMINT_STORE" not in caplog.text
        for _ in range(2):
            with pytest.raises(McpError) as failure:
                await other.get_task(task_id)
    assert names_the_cause(failure.value, caplog)
