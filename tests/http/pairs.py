"""One session's ways to two replicas, or twice to one server."""

import contextlib
import uuid

from tests.http.serving import serving
from tests.http.shop import shop

SECRET = "a secret for the tests"


class Pair:
    """Two replicas, or one server twice."""

    def __init__(self, servers, wires):
        self.first, self.second = servers[0], servers[-1]
        self.wires = wires

    async def session(self, *revision):
        """One session's wires to the first and to the second."""
        here = await self.wires[0].session(*revision)
        return here, here.but(self.wires[-1].url)


@contextlib.asynccontextmanager
async def pair_on(store, **limits):
    name = uuid.uuid4().hex
    servers = [shop(name, limits, store=store, secret=SECRET) for _ in range(1 if store is None else 2)]
    async with contextlib.AsyncExitStack() as stack:
        yield Pair(servers, [await stack.enter_async_context(serving(server)) for server in servers])
        for server in servers:
            server.gate.set()


def answer(question, action="accept"):
    return {"jsonrpc": "2.0", "id": question["id"], "result": {"action": action, "content": {}}}
