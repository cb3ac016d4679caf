"""The server that the HTTP server's tests call."""

import asyncio
from typing import Annotated

from mcpmint import Context, Header, Limits, Server


def shop(name="shop", limits=(), **options):
    """`server.seen` lists what its tools did, and `server.gate` lets those go on that wait."""
    server = Server(name, limits=Limits(**dict(limits)), **options)
    seen = server.seen = []
    gate = server.gate = asyncio.Event()

    @server.tool
    async def echo(text: str = "hi"):
        seen.append("echo")
        return text

    @server.tool
    async def query(region: Annotated[str | None, Header("Region")] = None, rows: Annotated[int, Header("Rows")] = 1):
        return f"{region} {rows}"

    @server.tool
    async def wait(ctx: Context, reports: bool = False, hangs_up: bool = False, size: int = 0):
        if reports:
            await ctx.progress(1)
        if hangs_up:
            ctx.disconnect()
        seen.append("waiting")
        try:
            await gate.wait()
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise
        if reports:
            await ctx.progress(2)
        seen.append("finished")
        return "done" + "." * size

    @server.tool
    async def count(ctx: Context, to: int, size: int = 0):
        for number in range(to):
            await ctx.progress(number, message="x" * size)
            seen.append(number)
        return "counted"

    @server.tool
    async def confirm(ctx: Context):
        return (await ctx.elicit("Sure?")).action

    @server.tool
    async def whisper(ctx: Context):
        await ctx.debug("psst")
        return "said"

    @server.tool
    async def sample(ctx: Context):
        await ctx.sample("Hello")

    @server.tool
    async def whoami(ctx: Context):
        return f"{ctx.principal and ctx.principal.subject} {ctx.client_info and ctx.client_info.name}"

    @server.tool(scopes=["admin"])
    async def wipe():
        seen.append("wiped")

    @server.resource("note://{id}")
    async def note(id: str):
        return id

    return server
