"""The server that the shell commands are tried on."""

import asyncio
import os
import sys
from typing import Literal

from pydantic import BaseModel, Field

from mcpmint import Context, Image, Server, ToolError

EVIL = "\x1b]0;title\x07\x1b[2J\x9b\u202e\rend"

print("printed while importing", flush=True)
server = Server("shop", version="1.2", instructions=EVIL, page_size=2)


class Address(BaseModel):
    zip: str
    floor: int = 0


class Order(BaseModel):
    count: int = Field(ge=1, le=9, description="How many")
    size: Literal["small", "large"] = "small"


@server.tool
def ship(code: str, count: int, to: Address, tags: list[int] | None = None, rush: bool = False) -> dict:
    """Ship a parcel."""
    return {"code": code, "count": count, "to": to.model_dump(), "tags": tags, "rush": rush}


@server.tool(description=EVIL)
async def noisy(ctx: Context) -> str:
    print(EVIL, file=sys.stderr, flush=True)
    await ctx.progress(1, 2, EVIL)
    await ctx.warning(EVIL)
    return EVIL


@server.tool
async def order(ctx: Context) -> str:
    answer = await ctx.elicit("What will it be?", Order)
    return f"outcome: {answer.action} {answer.data}"


@server.tool
async def visit(url: str, ctx: Context) -> str:
    return f"outcome: {(await ctx.elicit_url('Log in', url)).action}"


@server.tool
def fail() -> str:
    raise ToolError("Sold out")


@server.tool
async def hang() -> str:
    print("hanging in", os.getpid(), file=sys.stderr, flush=True)
    await asyncio.Event().wait()


@server.tool
def picture() -> Image:
    return Image(b"pixels", "image/png")


@server.tool
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.resource("shop://hours")
def hours() -> str:
    return "9-5"


@server.resource("shop://item/{id}")
def item(id: str) -> str:
    return id


@server.prompt
def greet(name: str) -> str:
    return name
