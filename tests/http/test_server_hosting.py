"""Mounting the app, starting it, and stopping it."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from mcpmint import Client, Context, Server
from mcpmint.auth import TokenAuth
from tests.http.serving import SESSIONS, STATELESS, Wire, call, hosted, initialize, request, serving, text, until
from tests.http.shop import shop


def with_state(events, failures=0):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        events.append("start")
        if events.count("start") <= failures:
            raise RuntimeError("the database's password is wrong")
        try:
            yield "ready"
        finally:
            events.append("stop")

    server = shop(lifespan=lifespan)

    @server.tool
    async def state(ctx: Context):
        return ctx.state

    return server


WAYS = {
    "mounted at the root": (lambda api, app: api.mount("/", app), "/mcp"),
    "mounted under a prefix": (lambda api, app: api.mount("/a/b", app), "/a/b/mcp"),
    "mounted at the endpoint": (lambda api, app: api.mount("/tools", app), "/tools/"),
    "mounted twice over": (lambda api, app: api.mount("/a", Starlette(routes=[Mount("/b", app)])), "/a/b/mcp"),
    "added": (lambda api, app: app.add_to(api), "/mcp"),
    "added elsewhere": (lambda api, app: app.add_to(api, "/v1/tools"), "/v1/tools"),
    "added, with a slash": (lambda api, app: app.add_to(api, "/v1/tools"), "/v1/tools/"),
}


@pytest.mark.parametrize("way", WAYS)
async def test_it_works_in_fastapi_with_no_wiring_and_no_redirect(way):
    (place, path), events, api = WAYS[way], [], FastAPI()

    @api.middleware("http")
    async def passing(request, call_next):
        return await call_next(request)

    api.get("/health")(lambda: "ok")
    place(api, app := with_state(events).http_app())
    async with hosted(api) as origin, Wire(origin + path) as wire:
        replies = await asyncio.gather(*(wire.alone(call("state")) for _ in range(3)))
        assert [text(await reply.json()) for reply in replies] == ["ready"] * 3
        assert text(await (await wire.session()).result(call("count", to=2))) == "counted"
        stream, posts = await wire.old_session()
        await posts.post(call("state"))
        assert text(await stream.next()) == "ready"
        assert await (await wire.but(origin + "/health").send("GET")).json() == "ok"
        await app.stop()
    assert events == ["start", "stop"]


async def test_a_disconnect_cancels_through_a_middleware():
    server, api = shop(), FastAPI()
    api.middleware("http")(lambda request, call_next: call_next(request))
    (app := server.http_app()).add_to(api)
    async with hosted(api) as origin, Wire(origin + "/mcp") as wire, app.lifespan():
        (await wire.alone(call("wait", reports=True))).close()
        await until(lambda: "cancelled" in server.seen)


async def test_add_to_serves_the_metadata_from_the_root():
    auth, api = TokenAuth({}.get, issuer="https://id.test", resource="https://mcp.test/v1/mcp"), FastAPI()
    shop(auth=auth).http_app().add_to(api, "/v1/mcp")
    async with hosted(api) as origin, Wire(origin + "/.well-known/oauth-protected-resource/v1/mcp") as wire:
        assert (await (await wire.send("GET")).json())["resource"] == "https://mcp.test/v1/mcp"


async def test_a_host_app_can_own_the_lifespan():
    events = []
    app = with_state(events).http_app()
    async with hosted(Starlette(routes=[Mount("/", app)], lifespan=app.lifespan)):
        assert events == ["start"]
    assert events == ["start", "stop"]


def test_starlettes_test_client_with_a_new_loop_for_each_request():
    events = []
    client = TestClient(Starlette(routes=[Mount("/", with_state(events).http_app())]), base_url="http://localhost")
    session = {"mcp-session-id": client.post("/mcp", json=initialize()).headers["mcp-session-id"]}
    assert text(client.post("/mcp", json=call("state"), headers=session).json()) == "ready"
    assert events == ["start", "stop"] * 2


async def test_a_failed_late_start_is_a_500_and_is_tried_again(caplog):
    app = with_state([], failures=1).http_app()
    async with hosted(app, lifespan="off") as origin, Wire(origin + "/mcp") as wire:
        failure = await wire.alone(call("state"))
        assert failure.status == 500 and "password" not in (await failure.error())["message"]
        assert "password" in caplog.text
        assert text(await (await wire.alone(call("state"))).json()) == "ready"
        await app.stop()


async def test_stopping_ends_calls_that_outlast_the_drain_with_an_error():
    server = shop(limits={"drain": 0.05})
    async with serving(server) as wire:
        session, (old_stream, posts) = await wire.session(), await wire.old_session()
        streams = [await wire.alone(call("wait", reports=True)), await session.post(call("wait", reports=True))]
        await posts.post(call("wait"))
        await wire.app.stop()
        for stream in (*streams, old_stream):
            assert "server stopped" in (await stream.rest())[-1]["error"]["message"]
        assert server.seen.count("cancelled") == 3


async def test_cancelling_serve_http_frees_the_port(capsys):
    events, printed = [], []
    task = asyncio.create_task(with_state(events).serve_http(port=0, path="/x"))
    await until(lambda: printed.append(capsys.readouterr().err) or "".join(printed))
    url, port = re.search(r"http://127\.0\.0\.1:(\d+)/x", "".join(printed)).group(0, 1)
    for revision in (STATELESS, SESSIONS, "2024-11-05"):
        async with Client(url, revision=revision) as client:
            assert (await client.call_tool("state")).content[0].text == "ready"
    task.cancel()
    await asyncio.wait([task])
    assert events == ["start", "stop"]
    socket.create_server(("127.0.0.1", int(port))).close()


PROGRAM = """
import asyncio, contextlib, pathlib, sys
from mcpmint import Context, Limits, Server

@contextlib.asynccontextmanager
async def lifespan(server):
    yield
    print("left the lifespan", flush=True)

server = Server("s", lifespan=lifespan, limits=Limits(drain=60))

@server.tool
async def slow(ctx: Context):
    await ctx.progress(1)
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)
    return "done"
"""
RUN = 'server.run("http", port=0)'
MOUNT = """
import uvicorn
from starlette.applications import Starlette
app = Starlette()
app.mount("/", server.http_app())
uvicorn.run(app, port=0, access_log=False)
"""


@pytest.mark.parametrize(
    ("hosting", "number"),
    [(RUN, signal.SIGTERM), (RUN, signal.SIGINT), (MOUNT, signal.SIGTERM)],
    ids=["run-term", "run-int", "mount-term"],
)
async def test_a_signal_ends_the_streams_and_lets_calls_finish(tmp_path, hosting, number):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROGRAM + hosting, cwd=tmp_path, env=env, **pipes
    )
    try:
        while not (origin := re.search(rb"http://[\d.:]+", line := await process.stderr.readline())):
            assert line
        async with Wire(origin[0].decode() + "/mcp") as wire:
            session, (old_stream, posts) = await wire.session(), await wire.old_session()
            calls = [await wire.alone(call("slow")), await session.post(call("slow")), old_stream]
            await posts.post(call("slow"))
            listen = await wire.alone(request("subscriptions/listen", notifications={"toolsListChanged": True}))
            standalone = await session.get()
            process.send_signal(number)
            assert "result" in (await listen.rest())[-1]
            assert await standalone.rest() == []
            (tmp_path / "go").touch()
            assert [text((await stream.rest())[-1]) for stream in calls] == ["done"] * 3
        out, err = await process.communicate()
        assert out == b"left the lifespan\n"
        assert hosting is MOUNT or (process.returncode, err) == (0, b"")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def test_a_port_in_use_or_a_failed_start_is_an_error_exit():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code = f'import mcpmint; mcpmint.Server("s").run("http", port={taken.getsockname()[1]})'
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "address already in use" in done.stderr.lower() and "Traceback" not in done.stderr
    code = 'import mcpmint; mcpmint.Server("s", lifespan=lambda server: 1 / 0).run("http", port=0)'
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "ZeroDivisionError" in done.stderr


def test_run_refuses_what_it_does_not_know():
    with pytest.raises(ValueError, match='"stdio" or "http"'):
        Server("s").run("sse")
    with pytest.raises(TypeError, match="port"):
        Server("s").run(port=8000)
