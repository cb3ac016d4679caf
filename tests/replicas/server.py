"""One replica, on the port in argv. Each run of a handler is written to the ledger that all replicas share."""

import asyncio
import os
import sys
from typing import Annotated

from mcpmint import Context, Header, Limits, Principal, Server

LIMITS = Limits(lease=3, store=1.5)
USERS = {name: Principal(name) for name in ("alice", "bob")}

server = Server("replicas", limits=LIMITS, auth=USERS.get)


def note(event):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{event} {os.getpid()}\n")


async def gate(name):
    """Wait until the test makes the file."""
    while not os.path.exists(f"{os.environ['LEDGER']}.{name}"):
        await asyncio.sleep(0.02)


@server.tool
async def plain(job: str) -> str:
    note(job)
    await asyncio.sleep(0.01)
    return job


@server.tool
async def ask(job: str, ctx: Context) -> str:
    note(job)
    for step in (1, 2):
        assert await ctx.elicit(job)
        await ctx.progress(step)
        await ctx.info(ctx.principal.subject)
    note(f"{job}-answered")
    return job


@server.tool
async def hold(job: str, ctx: Context, asks: bool = False) -> str:
    if asks:
        await ctx.elicit(job)
    note(job)
    try:
        await ctx.progress(1)
        await gate(job)
    except asyncio.CancelledError:
        note(f"{job}-cancelled")
        raise
    return job


server.tool(plain, name="plain_task", task=True)
server.tool(ask, name="ask_task", task=True)
server.tool(hold, name="hold_task", task=True)


@server.tool
async def measure(text: str, ctx: Context, zone: Annotated[str, Header("Data_Zone.1")]) -> str:
    await ctx.elicit("Sure?")
    return zone + text


@server.resource("note://{name}")
def read_note(name: str) -> str:
    return name


@server.tool
async def change(uri: str) -> None:
    server.resource_updated(uri)


if __name__ == "__main__":
    server.run("http", port=int(sys.argv[1]))
