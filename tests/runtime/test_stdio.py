"""A server as a program: what reaches its stdout, what its streams may be, and how it stops."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.wires import (
    ENV,
    Raw,
    call,
    code,
    initialize,
    lines,
    program,
    request,
    said,
    session_call,
    terms,
)

WINDOWS = sys.platform == "win32"
needs_signals = pytest.mark.skipif(WINDOWS, reason="Windows cannot send a signal to one process")

SERVER = """
    import asyncio, atexit, contextlib, os, signal, subprocess, sys, time
    from mcpmint import Context, Limits, Server

    @contextlib.asynccontextmanager
    async def lifespan(server):
        print("starting")
        try:
            yield
        finally:
            print("cleaned up")

    server = Server("noisy", lifespan=lifespan, limits=Limits(drain=float(sys.argv[1])))

    @server.tool
    def noisy() -> str:
        print("no newline", end="")
        os.write(1, b"descriptor one")
        atexit.register(print, "at exit")
        child = [sys.executable, "-c", "import sys; print('from a child'); sys.exit(len(sys.stdin.read()))"]
        return repr(subprocess.run(child).returncode) + sys.stdin.read()

    @server.tool
    def foreign() -> str:
        for stream in (sys.stdout, sys.stderr):
            print("\\u65e5 \\udc80", file=stream)
        return "printed"

    @server.tool
    async def nap(seconds: float, ctx: Context, size: int = 1) -> str:
        await ctx.progress(1)
        await asyncio.sleep(seconds)
        return "z" * size

    @server.tool
    def stuck():
        time.sleep(3600)

    @server.tool
    async def ask(ctx: Context):
        await ctx.roots()

    @server.tool
    async def modules() -> str:
        return " ".join(sys.modules)

    @server.on("notifications/x/save")
    async def save(params, ctx):
        await asyncio.sleep(0.02)
        print("saved")

    print("a banner, still in its buffer")
    if sys.argv[2:]:
        signal.signal(signal.SIGTERM, lambda *_: None)  # which the server passes on
        asyncio.run(server.serve_stdio())
    else:
        server.run()
"""


@pytest.fixture(params=["asyncio"] if WINDOWS else ["uvloop", "asyncio"])
def command(request, tmp_path):
    def command(drain=60):
        python, *rest = program(tmp_path, SERVER, drain, *["own loop"] * (request.param == "asyncio"))
        return [python, "-X", "dev", "-W", "error::ResourceWarning", *rest]

    return command


def pipe_through(command, *messages, **variables):
    done = subprocess.run(command, input=lines(*messages), capture_output=True, env=ENV | variables)
    assert done.returncode == 0 and b"Warning" not in done.stderr, done.stderr.decode()
    return {reply.get("id"): reply for reply in map(json.loads, done.stdout.splitlines())}, done.stderr.decode()


@contextlib.asynccontextmanager
async def napping(command, seconds):
    """A server with one call under way."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, env=ENV, **pipes)
    wire = Raw(process.stdout, process.stdin)
    try:
        await wire.ask(
            request(1, "tools/call", name="nap", arguments={"seconds": seconds}, _meta=terms(progressToken=1))
        )
        yield process, wire
        stderr = await process.stderr.read()
        assert (await process.wait(), b"cleaned up" in stderr, b"Warning" in stderr) == (0, True, False), (
            stderr.decode()
        )
    finally:
        process.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def test_stdout_carries_only_protocol_and_nothing_else_can_eat_stdin(command):
    replies, stderr = pipe_through(command(), call(1, "noisy"), call(2, "modules"))
    assert replies.keys() == {1, 2} and said(replies[1]) == "0"
    for noise in ("a banner", "starting", "no newline", "descriptor one", "from a child", "at exit", "cleaned up"):
        assert noise in stderr
    heavy = {"aiohttp", "uvicorn", "click", "rich", "jsonschema", "cryptography", "mcpmint_codegen", "redis"}
    heavy.add("mcpmint_types.models")
    assert not heavy & set(said(replies[2]).split())


def test_a_print_is_utf_8_and_cannot_fail(tmp_path):
    replies, stderr = pipe_through(program(tmp_path, SERVER, 60), call(1, "foreign"), PYTHONIOENCODING="cp1252")
    assert said(replies[1]) == "printed" and stderr.count("日 \\udc80") == 2


@pytest.mark.skipif(not WINDOWS, reason="needs pythonw.exe")
def test_the_children_of_a_server_with_no_console_stay_off_the_wire(command):
    python, *arguments = command()
    replies, stderr = pipe_through([Path(python).with_name("pythonw.exe"), *arguments], call(1, "noisy"))
    assert said(replies[1]) == "0" and "from a child" in stderr


def test_what_is_piped_in_is_finished_before_the_server_exits(command):
    listen = request("listen", "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=terms())
    naps = [session_call(id, "nap", seconds=0.05, size=100_000) for id in range(1, 60)]
    save = {"jsonrpc": "2.0", "method": "notifications/x/save"}
    replies, stderr = pipe_through(command(), initialize(), listen, session_call("ask", "ask"), *naps, save)
    assert [len(said(replies[id])) for id in range(1, 60)] == [100_000] * 59
    assert replies["listen"]["result"]["resultType"] == "complete"
    assert replies["ask"]["result"]["isError"]  # no one is left to answer it
    assert "saved" in stderr


def test_the_drain_has_an_end_even_for_a_thread(command):
    replies, stderr = pipe_through(command(drain=0.1), call(1, "nap", seconds=3600), call(2, "stuck"))
    assert (code(replies[1]), code(replies[2])) == (-32603, -32603) and "cleaned up" in stderr


@needs_signals
async def test_sigterm_lets_calls_finish(command):
    async with napping(command(), 0.2) as (process, wire):
        process.terminate()
        assert said(await wire.read()) == "z"


@needs_signals
async def test_sigterm_during_the_drain_cuts_it_short(command):
    async with napping(command(drain=3600), 3600) as (process, wire):
        await wire.ask(request(2, "subscriptions/listen", notifications={}, _meta=terms()))
        wire.writer.close()
        assert (await wire.read())["id"] == 2
        process.terminate()
        assert code(await wire.read()) == -32603


@needs_signals
async def test_ctrl_c_stops_it_without_a_traceback(tmp_path):
    async with napping(program(tmp_path, SERVER, 3600), 3600) as (process, _):
        process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("closed", [True, False])
def test_a_reader_that_left_or_never_reads_does_not_keep_it_alive(command, closed):
    with subprocess.Popen(command(drain=0.1), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENV) as process:
        if closed:
            process.stdout.close()
        process.stdin.write(lines(call(1, "nap", seconds=0, size=10_000_000)))
        process.stdin.close()
        assert process.wait() == 0


def test_files_as_stdin_and_stdout(command, tmp_path):
    requests = lines(*(call(id, "nap", seconds=0, size=5000) for id in range(500)))
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbf" + requests.replace(b"\n", b"\r\n").rstrip())
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(command(), stdin=source, stdout=sink, env=ENV, check=True)
    replies = [json.loads(line) for line in (tmp_path / "out").read_bytes().splitlines()]
    assert sorted((reply["id"], len(said(reply))) for reply in replies) == [(id, 5000) for id in range(500)]


@pytest.mark.skipif(WINDOWS, reason="needs a pseudo-terminal")
def test_a_terminal_as_stdin_and_stdout(command):
    keyboard, terminal = os.openpty()
    with (
        open(keyboard, "r+b", 0) as screen,
        open(terminal, "rb") as held,
        subprocess.Popen(command(), stdin=held, stdout=held, env=ENV) as process,
    ):
        screen.write(lines(request(1, "ping")) + b"\x04")
        assert json.loads(next(line for line in screen if b"result" in line))["id"] == 1
        assert process.wait() == 0
        assert os.get_blocking(terminal)  # the shell gets it back as it was


@pytest.mark.skipif(WINDOWS, reason="a Windows socket is no file")
@pytest.mark.parametrize("sockets", [1, 2])
def test_sockets_as_stdin_and_stdout(command, sockets):
    """Node gives a child two; inetd gives it one."""
    pairs = [socket.socketpair() for _ in range(sockets)]
    (to_server, source), (from_server, sink) = pairs[0], pairs[-1]
    with to_server, from_server, subprocess.Popen(command(), stdin=source, stdout=sink, env=ENV) as process:
        source.close()
        sink.close()
        to_server.sendall(lines(call(1, "nap", seconds=0.05)))
        to_server.shutdown(socket.SHUT_WR)
        with from_server.makefile("rb") as output:
            assert said(json.loads(output.read())) == "z"
        assert process.wait() == 0
