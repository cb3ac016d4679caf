"""The functions that every Python server under test registers, so that all do the same work."""

import os
import sys

from pydantic import BaseModel

EXTRA = sys.argv[1]
"""What the server has beside the basic tools: "basic", "tools", "templates", "features" or "auth"."""
PORT = int(sys.argv[2]) if len(sys.argv) > 2 else None
ISSUER, AUDIENCE = "https://auth.example.com", "https://mcp.example.com/mcp"
PUBLIC_KEY = os.environ.get("BENCH_PUBLIC_KEY")
TOOLS = 1000
TEMPLATES = 10_000


class Row(BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]


class Table(BaseModel):
    rows: list[Row]


class Confirm(BaseModel):
    sure: bool


TABLE = Table(rows=[Row(id=n, name=f"item {n}", price=n + 0.5, tags=["a", "b"]) for n in range(200)])
PICTURE = os.urandom(15_000_000) if EXTRA == "features" else b""  # 20 MB in base64


async def echo(text: str) -> str:
    return text


def echo_sync(text: str) -> str:
    return text


async def rows() -> Table:
    return TABLE


async def review(code: str) -> str:
    return f"Review this: {code}"


def searches():
    for number in range(TOOLS if EXTRA == "tools" else 0):

        async def search(query: str, limit: int = 10, exact: bool = False) -> str:
            """Search one collection."""
            return query

        yield f"search_{number}", search


def templates():
    for number in range(TEMPLATES if EXTRA == "templates" else 0):

        async def item(key: str) -> str:
            return key

        yield f"shelf://{number}/items/{{key}}", f"shelf_{number}", item
