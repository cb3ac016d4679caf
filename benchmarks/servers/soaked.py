"""The soak's server: `soaked.py [http]`. Its times are short, so that what clients abandon expires during the run."""

import asyncio
import sys
from dataclasses import dataclass

from benchmarks.vitals import vitals
from mcpmint import Context, Limits, McpError, Server, ToolError

EXPIRY = 5.0
server = Server("soaked", limits=Limits(question=EXPIRY, idle=EXPIRY, unattended=EXPIRY, replay=EXPIRY))
server.tool(name="vitals")(vitals)


@dataclass
class Name:
    name: str


@server.tool
async def add(a: int, b: int) -> int:
    return a + b


@server.tool
def shout(text: str) -> str:
    return text.upper()


@server.tool
async def steps(ctx: Context, hang: bool = False) -> str:
    await ctx.warning("begun")
    await ctx.progress(1, 2)
    if hang:
        await asyncio.Event().wait()
    return "done"


@server.tool
async def greet(ctx: Context, question: str) -> str:
    return (await ctx.elicit(question, Name)).data.name


@server.tool
async def fail(kind: int) -> str:
    raise (ToolError("No"), McpError(1234, "No"))[kind]


@server.tool
async def touch(uri: str) -> None:
    server.resource_updated(uri)


@server.resource("note://{id}")
async def note(id: str) -> str:
    return id


@server.prompt
async def review(code: str) -> str:
    return f"Review {code}"


if __name__ == "__main__":
    server.run("http", port=0) if sys.argv[1:] else server.run()
