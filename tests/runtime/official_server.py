"""A server made with the official SDK."""

from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("official", log_level="ERROR")
stopped = []


class Score(BaseModel):
    score: float


def ask_user() -> Elicit[Score]:
    return Elicit("How good?", Score)


def ask_model() -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(type="text", text="Say hi"))], max_tokens=5)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
def rate(answer: Annotated[Score, Resolve(ask_user)]) -> str:
    return str(answer.score)


@server.tool()
def survey(
    sample: Annotated[CreateMessageResult, Resolve(ask_model)], roots: Annotated[ListRootsResult, Resolve(ask_roots)]
) -> str:
    return f"{sample.content.text} in {roots.roots[0].uri}"


@server.tool()
async def hang(ctx: Context):
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        stopped.append(True)


@server.tool()
async def hang_stopped() -> str:
    while not stopped:
        await anyio.sleep(0.005)
    return "yes"


@server.tool()
async def touch(ctx: Context):
    await ctx.notify_resource_updated("shelf://1")


@server.resource("shelf://{number}")
def shelf(number: int) -> str:
    return f"shelf {number}"


@server.prompt()
def greet(guest: str) -> str:
    return f"Greet {guest}"


server.run()
