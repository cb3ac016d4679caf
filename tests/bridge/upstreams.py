"""Servers to put behind the bridge. As a program: upstreams.py REVISION."""

import asyncio
import os
import sys
from dataclasses import dataclass
from typing import Annotated

from mcpmint import Audio, CacheHint, Context, Header, McpError, Server
from mcpmint_types import URL_ELICITATION_REQUIRED, InputRequiredResult

PAGE = {"mode": "url", "message": "Log in", "url": "https://example.com/login", "elicitationId": "e1"}


@dataclass
class Name:
    name: str


class Seen:
    """What a test can watch and steer of a server in its own process."""

    def __init__(self):
        self.sessions = set()
        self.notes = asyncio.Queue()
        self.waiting = asyncio.Queue()
        self.cancelled = asyncio.Event()
        self.go = asyncio.Event()
        self.runs = 0

    @property
    def open_sessions(self):
        return [session for session in self.sessions if session.closed is None]


def shop(revisions=None, **options):
    server = Server(
        "shop", version="1.2", instructions="Be brief.", revisions=revisions, cache=CacheHint(60, "public"), **options
    )
    seen = server.seen = Seen()

    @server.middleware
    async def remember(ctx, call_next):
        seen.sessions.add(ctx.call.session)
        return await call_next(ctx)

    @server.tool(meta={"com.example/shelf": 7})
    async def echo(text: str) -> str:
        return text

    @server.tool
    async def greet(ctx: Context, who: str = "") -> str:
        seen.runs += 1
        answer = await ctx.elicit(f"Name? {who}", Name)
        return f"{who}: hello {answer.data.name}" if answer else answer.action

    @server.tool
    async def interview(ctx: Context) -> str:
        page = await ctx.elicit_url("Look", "https://example.com/page")
        said, roots = await asyncio.gather(ctx.sample("Hi"), ctx.roots())
        return f"{page.action} {said.content.text} {roots[0].uri}"

    @server.tool
    async def two_steps(ctx: Context):
        if ctx.request_state is None:
            return InputRequiredResult(input_requests={"where": {"method": "roots/list"}}, request_state="first")
        return f"{ctx.request_state} {ctx.input_responses['where'].roots[0].uri}"

    @server.tool
    async def chatter(ctx: Context, text: str, wait: bool = False) -> str:
        if wait:
            await pause(ctx)
        await ctx.debug(f"debug {text}")
        await ctx.progress(1, 2, text)
        await ctx.warning(f"warning {text}")
        await ctx.notify("notifications/example/noise", {"text": text})
        await ctx.progress(2, 2)
        return text

    @server.tool
    async def pause(ctx: Context) -> str:
        seen.waiting.put_nowait(ctx)
        try:
            await seen.go.wait()
        except asyncio.CancelledError:
            seen.cancelled.set()
            raise
        return "went on"

    @server.tool
    async def whoami(ctx: Context) -> dict:
        terms = ctx.call.terms
        return {
            "pid": os.getpid(),
            "session": id(ctx.call.session),
            "revision": ctx.revision,
            "client": terms.client_info["name"],
            "capabilities": terms.capabilities,
            "meta": {key: value for key, value in ctx.meta.items() if key.startswith("com.")},
            "headers": dict(ctx.headers),
            "variable": os.environ.get("SHOP_KEY"),
        }

    @server.tool
    async def fail(code: int) -> str:
        raise McpError(code, "Out of stock", {"left": 0})

    @server.tool
    async def locked() -> str:
        seen.runs += 1
        if seen.runs == 1:
            raise McpError(URL_ELICITATION_REQUIRED, "Log in first", {"elicitations": [PAGE]})
        return "open"

    @server.tool
    async def either(number: bool) -> int | dict:
        return 3 if number else {"a": 1}

    @server.tool
    async def beep():
        return Audio(b"RIFF", "audio/wav")

    @server.tool
    async def regional(region: Annotated[str, Header("Region")]) -> str:
        return region

    @server.tool
    async def restock() -> str:
        server.resource_updated("shop://stock")
        server.tool(echo, name=f"echo{len(server._dispatcher.functions.components['tool'])}")
        return "done"

    @server.tool
    async def crash() -> str:
        os.write(2, b"the secret reason\n")
        os._exit(3)

    @server.resource("shop://stock")
    async def stock() -> str:
        return "12"

    @server.on("example/count")
    async def count(params, ctx):
        return {"count": len(params.to_wire()["items"]), "_meta": {"com.example/took": 0.5}}

    @server.on("notifications/example/note")
    async def note(params, ctx):
        seen.notes.put_nowait(params.to_wire())

    return server


if __name__ == "__main__":
    shop(sys.argv[1]).run()
