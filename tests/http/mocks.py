"""A scripted MCP server on loopback, for what a well-behaved one would never do."""

import asyncio
import json
from typing import NamedTuple

from aiohttp import web

from mcpmint.transports.http.sse import event
from mcpmint_types import LATEST

STATELESS, HANDSHAKE = LATEST, "2025-11-25"
SSE = {"content-type": "text/event-stream"}
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}


class Seen(NamedTuple):
    what: str
    """The JSON-RPC method, "answer", or the HTTP method."""
    message: dict
    request: web.BaseRequest

    @property
    def headers(self):
        return self.request.headers

    def result(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def text(self, text="done"):
        return self.result({"content": [{"type": "text", "text": text}]})

    def error(self, code, status=400, **members):
        body = {"jsonrpc": "2.0", "id": self.message.get("id"), "error": {"code": code, "message": "no"}, **members}
        return web.json_response(body, status=status)

    async def stream(self, *chunks):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(self.request)
        for chunk in chunks:
            await response.write(chunk)
        return response


def sse(message, **fields):
    return event(json.dumps(message).encode(), **fields)


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def status(code, text="", **headers):
    async def answer(seen):
        return web.Response(status=code, text=text, headers=headers)

    return answer


async def forever(seen=None):
    await asyncio.Event().wait()


async def hang_up(seen):
    seen.request.transport.abort()
    await forever()


def text_of(result):
    return result.content[0].text


class Mock:
    """`on[what]` (or `on["*"]`) is an async function from a `Seen` to a response, JSON, or None for the usual."""

    def __init__(self, revision=HANDSHAKE, ssl=None):
        self.revision, self.ssl = revision, ssl
        self.on, self.seen, self.sessions = {}, [], set()
        self._changed = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self._serve, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.ssl, backlog=1024).start()
        self.origin = f"http{'s' if self.ssl else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/mcp"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def all(self, what):
        return [seen for seen in self.seen if seen.what == what]

    @property
    def order(self):
        return [seen.what for seen in self.seen]

    async def has_seen(self, what, count=1):
        async with asyncio.timeout(30):
            while len(self.all(what)) < count:
                self._changed.clear()
                await self._changed.wait()
        return self.all(what)[count - 1]

    def handles(self, what):
        return lambda handler: self.on.setdefault(what, handler)

    async def _serve(self, request):
        message = json.loads(await request.content.read() or "{}")
        seen = Seen(message.get("method", "answer" if message else request.method), message, request)
        self.seen.append(seen)
        self._changed.set()
        handler = self.on.get(seen.what) or self.on.get("*")
        answer = await handler(seen) if handler else None
        answer = self.usual(seen) if answer is None else answer
        return web.json_response(answer) if isinstance(answer, dict | list) else answer

    def usual(self, seen):
        if self.revision == STATELESS:
            if seen.what == "server/discover":
                hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
                return seen.result({"supportedVersions": [STATELESS], "capabilities": CAPABILITIES, **hints})
        elif seen.what == "initialize":
            self.sessions.add(session := f"session-{len(self.all('initialize'))}")
            return web.json_response(self.welcome(seen), headers={"mcp-session-id": session})
        elif seen.headers.get("mcp-session-id") not in self.sessions:
            return web.Response(status=404 if "mcp-session-id" in seen.headers else 400)
        if not seen.message:
            return web.Response(status=405)
        if seen.what == "answer" or "id" not in seen.message:
            return web.Response(status=202)
        return seen.text() if seen.what == "tools/call" else seen.result({})

    def welcome(self, seen):
        info = {"name": "mock", "version": "1"}
        return seen.result({"protocolVersion": self.revision, "capabilities": CAPABILITIES, "serverInfo": info})


class OldMock(Mock):
    """Speaks only HTTP+SSE."""

    def __init__(self, endpoint=b"/messages?session=1"):
        super().__init__("2024-11-05")
        self.outbox = asyncio.Queue()

        @self.handles("GET")
        async def stream(seen):
            response = await seen.stream(event(endpoint, name="endpoint"))
            while message := await self.outbox.get():
                await response.write(sse(message))
            return response

    def usual(self, seen):
        if seen.request.path != "/messages":
            return web.Response(status=405)
        if seen.what in ("initialize", "tools/call"):
            self.outbox.put_nowait(self.welcome(seen) if seen.what == "initialize" else seen.text())
        return web.Response(status=202, text="Accepted")
