"""How a server's process ends: signals in a program that embeds it, lifespans, and sync tools that still run."""

import asyncio
import contextlib
import gc
import logging
import re
import signal
import subprocess
import sys
import threading
import time

import pytest

from mcpmint import Client, Context, Limits, Server
from mcpmint.transports import child
from mcpmint.transports.signals import on_signals
from tests.runtime.wires import ENV, Raw, call, lines, program, raw, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals")

SERVER = """
import asyncio, contextlib, signal, sys, time
from mcpmint import Context, Limits, Server, from_thread

def say(text):
    print(text, file=sys.stderr, flush=True)

async def lifespan(server):
    yield
    say("cleaning")
    await asyncio.sleep(0.3)
    say("cleaned up")

server = Server("s", lifespan=lifespan, limits=Limits(drain=float(sys.argv[1])))

@server.tool
async def hello() -> str:
    return "hello"

@server.tool
def save(ctx: Context):
    from_thread(ctx.progress(1))
    time.sleep(0.5)
    say("saved")

@server.tool
def chatter(tries: int):
    for _ in range(tries):
        try:
            while True:
                print("x" * 100)
        except BaseException:
            say("unwound")
"""
STARLETTE = "import uvicorn; from starlette.applications import Starlette; api = Starlette(); app = server.http_app()\n"
SERVE = "uvicorn.run(api, port=0, access_log=False)"
# Such a host, like Hypercorn, hears a signal through the loop at once, and then just returns from `asyncio.run`.
BY_THE_LOOP = """
class Host(uvicorn.Server):
    capture_signals = staticmethod(contextlib.nullcontext)
async def main():
    host = Host(uvicorn.Config(api, port=0, access_log=False))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, setattr, host, "should_exit", True)
    await host.serve()
asyncio.run(main())
"""
WITH_A_WORKER = "async def main(): await asyncio.gather({}, asyncio.Event().wait())\nasyncio.run(main())"
HOSTS = {
    "run": ('server.run("http", port=0)', 0),
    "embedded": (WITH_A_WORKER.format("server.serve_http(port=0)"), -signal.SIGTERM),
    "added": (STARLETTE + "app.add_to(api)\n" + SERVE, -signal.SIGTERM),
    "mounted": (STARLETTE + "api.mount('/', app)\n" + SERVE, -signal.SIGTERM),
    "wired": (STARLETTE + "api = Starlette(lifespan=app.lifespan); app.add_to(api)\n" + SERVE, -signal.SIGTERM),
    "by the loop": (STARLETTE + "api.mount('/', app)\n" + BY_THE_LOOP, 0),
}


@contextlib.asynccontextmanager
async def started(command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, env=ENV, **pipes)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def give_up_on_saving(client):
    calling = asyncio.create_task(client.call_tool("save", on_progress=lambda _: calling.cancel()))
    await asyncio.wait([calling])


def steps(stderr):
    return re.findall("saved|cleaned up|Traceback", stderr.decode())


@pytest.mark.parametrize("host", HOSTS)
async def test_sigterm_waits_for_a_cancelled_sync_tool_and_the_lifespan_and_then_ends_the_host(tmp_path, host):
    source, status = HOSTS[host]
    async with started(program(tmp_path, SERVER + source, 60)) as process:
        while not (origin := re.search(rb"http://[\d.:]+", line := await process.stderr.readline())):
            assert line
        async with Client(origin[0].decode() + "/mcp") as client:
            await give_up_on_saving(client)
        process.terminate()
        assert (steps(await process.stderr.read()), await process.wait()) == (["saved", "cleaned up"], status)


async def test_an_embedded_stdio_server_passes_sigterm_on(tmp_path):
    async with started(program(tmp_path, SERVER + WITH_A_WORKER.format("server.serve_stdio()"), 60)) as process:
        await Raw(process.stdout, process.stdin).ask(call(1, "hello"))
        process.terminate()
        assert (steps(await process.stderr.read()), await process.wait()) == (["cleaned up"], -signal.SIGTERM)


async def test_a_client_gives_its_child_the_time_for_a_call_that_it_gave_up(tmp_path, monkeypatch, era):
    monkeypatch.setattr(child, "EXIT_WAIT", 0)
    stderr = bytearray()
    transport = child.Stdio(program(tmp_path, SERVER + "server.run()", 60), stderr=stderr.extend, probe_timeout=60)
    async with Client(transport, revision=era, limits=Limits(drain=60)) as client:
        await give_up_on_saving(client)
    assert steps(stderr) == ["saved", "cleaned up"]


@pytest.mark.parametrize("tries", [1, 2])
def test_a_sync_tool_that_never_ends_is_unwound_and_the_exit_is_clean(tmp_path, tries):
    command = program(tmp_path, SERVER + "server.run(); sys.exit(7)", 0.1)
    done = subprocess.run(command, input=lines(call(1, "chatter", tries=tries)), capture_output=True, env=ENV)
    assert done.returncode == 7 and b"unwound" in done.stderr and b"Fatal" not in done.stderr


async def test_a_server_in_memory_keeps_its_lifespan_until_a_sync_tool_ends():
    events = []

    async def lifespan(server):
        yield
        events.append("left")

    server = Server("s", lifespan=lifespan)

    @server.tool
    def save(ctx: Context):
        asyncio.run_coroutine_threadsafe(ctx.progress(1), loop)
        time.sleep(0.1)
        events.append("saved")

    loop = asyncio.get_running_loop()
    async with Client(server) as client:
        await give_up_on_saving(client)
    assert events == ["saved", "left"]


async def test_a_stuck_sync_tool_gets_the_drain_only_once():
    server, gate = Server("s", limits=Limits(drain=0.05)), threading.Event()
    server.tool(lambda: gate.wait(60), name="stuck")
    try:
        async with server.running():
            async with raw(server) as wire:
                wire.send(call(1, "stuck"))
                await until(lambda: server._dispatcher.sync_calls.running)
            server._dispatcher.limits = Limits(drain=3600)
    finally:
        gate.set()


@pytest.fixture
def heard():
    """The signals that reached the program's own handler."""
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
    yield heard
    signal.signal(signal.SIGTERM, before)


def process_state():
    access = logging.getLogger("uvicorn.access")
    return *map(signal.getsignal, (signal.SIGTERM, signal.SIGINT)), gc.get_threshold(), access.propagate


async def serving(capsys, server):
    task = asyncio.create_task(server.serve_http(port=0))
    await until(lambda: "Serving" in capsys.readouterr().err)
    return task


@pytest.mark.parametrize("first", [0, 1])
async def test_two_embedded_servers_leave_the_process_as_it_was_in_either_order(heard, capsys, first):
    before = process_state()
    tasks = [await serving(capsys, Server(name)) for name in "ab"]
    assert process_state()[2:] == before[2:]
    tasks[first].cancel()
    await asyncio.wait([tasks[first]])
    signal.raise_signal(signal.SIGTERM)
    assert heard == []
    await tasks[1 - first]
    assert heard == [signal.SIGTERM] and process_state() == before


async def test_a_hook_that_someone_else_puts_back_still_passes_signals_on(heard):
    with on_signals([signal.SIGTERM], list):
        saved = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert signal.signal(signal.SIGTERM, saved) == signal.SIG_IGN
    signal.raise_signal(signal.SIGTERM)
    assert heard == [signal.SIGTERM]


async def test_a_stdio_server_leaves_the_loops_own_handler_in_place():
    loop, told = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, told.set)
    try:
        async with raw(Server("s")) as wire:
            await wire.is_quiet()
        signal.raise_signal(signal.SIGTERM)
        await told.wait()
    finally:
        loop.remove_signal_handler(signal.SIGTERM)


def test_run_tunes_the_collector_and_puts_it_back(monkeypatch):
    server, seen, before = Server("s"), [], gc.get_threshold()

    async def serve():
        seen.append(gc.get_threshold()[0])

    monkeypatch.setattr(server, "serve_stdio", serve)
    server.run()
    assert seen == [10_000] and gc.get_threshold() == before
