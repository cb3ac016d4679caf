"""The test as one end of a raw wire: a client of a real server, or the server of a real client."""

import asyncio
import contextlib
import json
import os
import sys
import textwrap

from mcpmint import Client
from mcpmint.client.transport import Transport
from mcpmint.transports.stdio import serve_stdio

OLD, NEW = "2025-11-25", "2026-07-28"
KEY = "io.modelcontextprotocol/"
INFO = {"name": "raw", "version": "1"}
ASKABLE = {"elicitation": {}, "roots": {}, "sampling": {}}
ENV = {key: value for key, value in os.environ.items() if key not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")}


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def note(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def result(id, **body):
    return {"jsonrpc": "2.0", "id": id, "result": body}


def error(id, code, data=None):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No", "data": data}}


def terms(version=NEW, capabilities=ASKABLE, **more):
    return {f"{KEY}protocolVersion": version, f"{KEY}clientCapabilities": capabilities, **more}


def call(id, tool, /, **arguments):
    """A stateless call. It is served beside a session too."""
    return request(id, "tools/call", name=tool, arguments=arguments, _meta=terms())


def session_call(id, tool, /, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments)


def initialize(version=OLD, capabilities=ASKABLE):
    return request(0, "initialize", protocolVersion=version, capabilities=capabilities, clientInfo=INFO)


def code(reply):
    return reply["error"]["code"]


def said(reply):
    return reply["result"]["content"][0]["text"]


def lines(*messages):
    return b"".join(m if isinstance(m, bytes) else json.dumps(m).encode() + b"\n" for m in messages)


def program(folder, source, *arguments):
    path = folder / "program.py"
    path.write_text(textwrap.dedent(source))
    return [sys.executable, str(path), *map(str, arguments)]


async def until(condition):
    """For state that has no event to wait on. The test's timeout is the limit."""
    while not condition():
        await asyncio.sleep(0.002)


class Raw:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, *messages):
        """All in one write. Bytes go as they are."""
        self.writer.write(lines(*messages))

    async def read(self):
        return json.loads(await self.reader.readline())

    async def read_by_id(self, count):
        replies = [await self.read() for _ in range(count)]
        assert len({reply["id"] for reply in replies}) == count
        return {reply["id"]: reply for reply in replies}

    async def ask(self, *messages):
        self.send(*messages)
        return await self.read()

    async def handshake(self, version=OLD, capabilities=ASKABLE):
        reply = await self.ask(initialize(version, capabilities))
        self.send(note("initialized"))
        return reply["result"]

    async def is_quiet(self):
        """Whether nothing comes ahead of the answer to a new request."""
        return (await self.ask(request("quiet", "ping"))).get("id") == "quiet"

    async def rest(self):
        """End the input, and read to the end of the output."""
        self.writer.close()
        return [json.loads(line) async for line in self.reader]


@contextlib.asynccontextmanager
async def raw(server):
    """The server's stdio transport on real pipes, in this process."""
    loop = asyncio.get_running_loop()
    (source, to_server), (from_server, sink) = os.pipe(), os.pipe()
    reader = asyncio.StreamReader(limit=1024 * 1024)
    reading, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(from_server, "rb")
    )
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(to_server, "wb"))
    serving = asyncio.create_task(serve_stdio(server._dispatcher, (source, sink)))
    wire = Raw(reader, writer)
    wire.reading = reading
    try:
        yield wire
        await wire.rest()
        await serving
    finally:
        serving.cancel()
        reading.close()
        writer.close()
        await asyncio.wait([serving])


class Script(Transport):
    """A server that the test plays."""

    def __init__(self):
        self.received = asyncio.Queue()
        self.is_open = False

    async def open(self, peer):
        self.peer, self.is_open = peer, True

    async def close(self):
        self.is_open = False

    def send(self, message, frame):
        self.received.put_nowait(json.loads(frame))

    def say(self, *messages):
        for message in messages:
            self.peer.feed(lines(message), self)

    async def expect(self, method=None):
        message = await self.received.get()
        assert message.get("method") == method
        return message

    async def answer(self, method, **body):
        message = await self.expect(method)
        self.say(result(message["id"], **body))
        return message

    async def refuse(self, method, code, data=None):
        message = await self.expect(method)
        self.say(error(message["id"], code, data))
        return message

    async def greet(self, version, capabilities=None):
        if capabilities is None:
            capabilities = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}
        if version >= NEW:
            return await self.answer("server/discover", supportedVersions=[version], capabilities=capabilities)
        offer = await self.answer("initialize", protocolVersion=version, capabilities=capabilities, serverInfo=INFO)
        await self.expect("notifications/initialized")
        return offer


@contextlib.asynccontextmanager
async def scripted(version, capabilities=None, **options):
    """A connected client, and the script at its other end. The client sends only what the test asks for."""
    script = Script()
    client = Client(script, revision=version, check_output=False, **options)
    try:
        await asyncio.gather(client.connect(), script.greet(version, capabilities))
        yield client, script
    finally:
        await client.close()
