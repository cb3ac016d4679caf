"""Our server on a real socket, and a plain HTTP client that shows exactly what it answers."""

import asyncio
import contextlib
import itertools
import json
import socket

import aiohttp
import uvicorn

from mcpmint.transports.http import sse
from mcpmint.transports.http.server.hosting import uvicorn_options
from mcpmint_types import META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION

STATELESS, SESSIONS = "2026-07-28", "2025-11-25"
BOTH = "application/json, text/event-stream"
ids = itertools.count(1)


class Quiet(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()

    # uvicorn's own versions look only ten times a second, which would be most of a test's time.

    async def main_loop(self):
        await self.told_to_stop.wait()

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await until(lambda: not self.server_state.tasks and not self.server_state.connections)
        await self.lifespan.shutdown()


@contextlib.asynccontextmanager
async def hosted(app, **options):
    """The origin at which an ASGI app runs."""
    host = Quiet(uvicorn.Config(app, **{"log_config": None, **options}))
    host.told_to_stop = asyncio.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(host.serve([listener]))
        await until(lambda: host.started or task.done())
        try:
            yield origin
        finally:
            host.told_to_stop.set()
            await task


@contextlib.asynccontextmanager
async def serving(server, **options):
    """A `Wire` to the server's endpoint. Its `url` is for a Client."""
    app = server.http_app(**options)
    async with hosted(app, **uvicorn_options(server.limits)) as origin, Wire(origin + app.path) as wire:
        wire.app = app
        try:
            yield wire
        finally:
            await app.stop()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def call(tool, **arguments):
    return request("tools/call", name=tool, arguments=arguments, _meta={"progressToken": "p"})


def initialize(revision=SESSIONS):
    client = {"name": "test", "version": "1"}
    return request("initialize", protocolVersion=revision, capabilities={"elicitation": {}}, clientInfo=client)


def stateless(message):
    """The message with its terms, and the headers that mirror it."""
    params = message["params"]
    terms = {META_PROTOCOL_VERSION: STATELESS, META_CLIENT_CAPABILITIES: {"elicitation": {}}}
    headers = {"mcp-protocol-version": STATELESS, "mcp-method": message["method"], "mcp-name": params.get("name")}
    return {**message, "params": {**params, "_meta": {**terms, **params.get("_meta", {})}}}, headers


def text(message):
    return message["result"]["content"][0]["text"]


class Reply:
    def __init__(self, response):
        self.response, self.status, self.headers = response, response.status, response.headers
        self.streams = response.content_type == "text/event-stream"
        self.parser = sse.Parser(1 << 30)
        self.raw = b""
        self.events = []

    async def json(self):
        return json.loads(await self.response.read())

    async def error(self):
        return (await self.json())["error"]

    async def read(self):
        """Take in one more piece. False at the end."""
        piece = await self.response.content.readany()
        self.raw = (self.raw + piece)[-4096:]
        self.events += self.parser.feed(piece)
        return bool(piece)

    async def event(self):
        while not self.events and await self.read():
            pass
        return self.events.pop(0) if self.events else None

    async def next(self):
        """The next message; None at the stream's end."""
        event = await self.event()
        return event and json.loads(event.data)

    async def rest(self):
        messages = []
        while message := await self.next():
            messages.append(message)
        return messages

    def close(self):
        self.response.close()


class Wire:
    def __init__(self, url, http=None, headers=None):
        self.url, self.http, self.headers = url, http, headers or {}

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    def but(self, url=None, **headers):
        return Wire(
            url or self.url, self.http, {**self.headers, **{k.replace("_", "-"): v for k, v in headers.items()}}
        )

    async def send(self, method, headers=(), **options):
        headers = {"accept": BOTH, "content-type": "application/json", **self.headers, **dict(headers)}
        headers = {name: value for name, value in headers.items() if value is not None}
        return Reply(await self.http.request(method, self.url, headers=headers, allow_redirects=False, **options))

    async def post(self, message, headers=()):
        return await self.send("POST", headers, data=message if isinstance(message, bytes) else json.dumps(message))

    async def alone(self, message, headers=()):
        """Post in the stateless era."""
        message, mirrors = stateless(message)
        return await self.post(message, {**mirrors, **dict(headers)})

    async def result(self, message):
        reply = await self.post(message)
        return (await reply.rest())[-1] if reply.streams else await reply.json()

    async def get(self, after=None):
        return await self.send("GET", {"accept": "text/event-stream", "last-event-id": after})

    async def session(self, revision=SESSIONS):
        opened = await self.post(initialize(revision))
        assert (await opened.json())["result"]["protocolVersion"] == revision
        session = self.but(mcp_session_id=opened.headers["mcp-session-id"])
        assert (await session.post(notification("notifications/initialized"))).status == 202
        return session

    async def old_session(self):
        """The stream of the HTTP+SSE transport, and the wire for its POSTs."""
        stream = await self.get()
        endpoint = await stream.event()
        assert endpoint.name == "endpoint"
        posts = self.but(str(stream.response.url.origin()) + endpoint.data.decode())
        assert (await posts.post(initialize("2024-11-05"))).status == 202
        assert (await stream.next())["result"]["protocolVersion"] == "2024-11-05"
        assert (await posts.post(notification("notifications/initialized"))).status == 202
        return stream, posts
