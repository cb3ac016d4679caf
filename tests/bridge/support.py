import asyncio
import sys
from pathlib import Path

from mcpmint import Bridge, Client
from mcpmint_types import (
    LATEST,
    REVISIONS,
    CreateMessageResult,
    ElicitResult,
    ListRootsResult,
    Root,
    TextContent,
    revision,
)

NEW = LATEST
OLD = [name for name in REVISIONS if revision(name).handshake][-1]
ERAS = [(upstream, client) for upstream in (OLD, NEW) for client in (OLD, NEW)]
UPSTREAMS = str(Path(__file__).with_name("upstreams.py"))
BRIDGE = [sys.executable, "-m", "mcpmint", "bridge"]


def program(name):
    return [sys.executable, UPSTREAMS, name]


def text(result):
    return result.content[0].text


def for_anyone(upstream, **options):
    """A bridge that serves anonymous stateless callers, whatever the upstream's era."""
    return Bridge(upstream, isolate=True, **options)


async def session_of(client):
    """What tells the upstream's connections apart."""
    return (await client.call_tool("whoami")).structured_content["session"]


def person(target, revision, name="Ada", **options):
    """A client that answers every kind of question, and keeps in `asked` what it was asked."""
    asked = []

    async def form(params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={"name": name})

    async def page(params):
        asked.append(params.url)
        return ElicitResult(action="accept")

    async def sample(params):
        return CreateMessageResult(role="assistant", model="m", content=TextContent(text=f"{name} says hi"))

    async def roots(params):
        return ListRootsResult(roots=[Root(uri=f"file:///{name}")])

    callbacks = {"on_elicit": form, "on_elicit_url": page, "on_sample": sample, "on_roots": roots}
    client = Client(target, revision=revision, **{**callbacks, **options})
    client.asked = asked
    return client


def notifications(client):
    """A queue of the (method, params) that no other callback takes."""
    queue = asyncio.Queue()
    client.on("*")(lambda method, params: queue.put_nowait((method, params.to_wire())))
    return queue


def drained(queue):
    return [queue.get_nowait() for _ in range(queue.qsize())]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
