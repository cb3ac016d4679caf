"""Mixed calls with cancellations and disconnects, to show that memory stays flat: `python -m benchmarks.soak`.

One client process calls a stdio server of each era, and one HTTP server in both eras. Every reply is
checked. After each round, and a pause in which what was abandoned expires, each process says what it holds. Linux only.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import sys
import time
from collections import Counter
from subprocess import PIPE

from benchmarks.peers import ENVIRONMENT, ROOT
from benchmarks.servers.soaked import EXPIRY
from benchmarks.vitals import vitals
from mcpmint import Client, RemoteError, Stdio
from mcpmint.transports.process import new_loop
from mcpmint_types import LATEST, REVISIONS, ElicitResult, revision

SERVER = [sys.executable, "-m", "benchmarks.servers.soaked"]
OLD = [name for name in REVISIONS if revision(name).handshake][-1]
WORKERS = 8
"""Calls in flight on each connection."""
ALLOWED = {"MiB": 3, "objects": 1000, "tasks": 2, "files": 2 * WORKERS}
"""Growth past the first two rounds that counts as flat. One object left by one call in 100 would be more."""

serials = itertools.count()
asked = {}
"""By question, the event that tells of its arrival, for those that are to stay unanswered."""


def text(result):
    return result.content[0].text


async def answer(params):
    if params.message in asked:
        asked[params.message].set()
        await asyncio.Event().wait()
    return ElicitResult(action="accept", content={"name": params.message})


async def give_up(call, moment):
    """Cancel a call once `moment` has come."""
    task = asyncio.create_task(call)
    task.add_done_callback(lambda _: moment.set())
    await moment.wait()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        raise AssertionError(f"The call should have waited, but gave {await task}")


# The kinds of call. Each gets a number that no other has, so that a cache by argument would grow.


async def async_tool(client, number):
    assert text(await client.call_tool("add", {"a": number, "b": 1})) == str(number + 1)


async def sync_tool(client, number):
    assert text(await client.call_tool("shout", {"text": f"x{number}"})) == f"X{number}"


async def resource(client, number):
    assert (await client.read_resource(f"note://{number}")).contents[0].text == str(number)


async def prompt(client, number):
    assert (await client.get_prompt("review", {"code": str(number)})).messages[0].content.text == f"Review {number}"


async def progress(client, number):
    steps = []
    assert text(await client.call_tool("steps", on_progress=steps.append)) == "done" and len(steps) == 1


async def error(client, number):
    name, arguments = [("fail", {"kind": 0}), ("fail", {"kind": 1}), ("add", {}), (f"no{number}", {})][number % 4]
    with contextlib.suppress(RemoteError):
        assert (await client.call_tool(name, arguments)).is_error


async def cancelled(client, number):
    begun = asyncio.Event()
    await give_up(client.call_tool("steps", {"hang": True}, on_progress=lambda _: begun.set()), begun)


async def answered(client, number):
    assert text(await client.call_tool("greet", {"question": str(number)})) == str(number)


async def abandoned(client, number):
    arrived = asked[str(number)] = asyncio.Event()
    await give_up(client.call_tool("greet", {"question": str(number)}), arrived)
    del asked[str(number)]


async def listen(client, number):
    uri = f"note://{number}"
    async with client.listen(resource_subscriptions=[uri]) as changes:
        await client.call_tool("touch", {"uri": uri})
        assert (await anext(changes)).params.uri == uri


MIX = {
    async_tool: 350,
    sync_tool: 150,
    resource: 150,
    prompt: 100,
    error: 100,
    progress: 70,
    cancelled: 40,
    answered: 25,
    listen: 12,
    abandoned: 3,
}


def connect(target, name):
    return Client(target, revision=name, on_elicit=answer, on_log=lambda _: None)


async def closing_client(url, number):
    """A new client, which is closed in mid-call."""
    begun = asyncio.Event()
    async with connect(url, REVISIONS[number % len(REVISIONS)]) as client:
        call = asyncio.create_task(client.call_tool("steps", {"hang": True}, on_progress=lambda _: begun.set()))
        await begun.wait()
    await asyncio.gather(call, return_exceptions=True)


async def vanishing_client(url, number):
    """A session whose connection is reset in mid-call, and which is never deleted."""
    reader, writer = await asyncio.open_connection(*re.search(r"//(.+):(\d+)", url).groups())

    async def post(method, params, headers, until):
        body = json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).encode()
        head = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
        writer.write(head % len(body) + headers + b"\r\n" + body)
        return await reader.readuntil(until)

    hello = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": str(number), "version": "1"}}
    session = re.search(rb"mcp-session-id: \w+\r\n", await post("initialize", hello, b"", b"serverInfo"))[0]
    hang = {"name": "steps", "arguments": {"hang": True}, "_meta": {"progressToken": 1}}
    await post("tools/call", hang, session, b"notifications/progress")
    writer.transport.abort()


async def work(target, mix, count, rng, done):
    for kind in rng.choices([*mix], [*mix.values()], k=count):
        await kind(target, next(serials))
        done[kind.__name__] += 1


async def run_round(clients, url, calls, rng, done):
    each = -(-calls // (len(clients) * WORKERS))
    async with asyncio.TaskGroup() as group:
        for client in clients:
            for _ in range(WORKERS):
                group.create_task(work(client, MIX, each, rng, done))
        group.create_task(work(url, {closing_client: 1, vanishing_client: 1}, calls // 250, rng, done))


@contextlib.asynccontextmanager
async def http_server():
    process = await asyncio.create_subprocess_exec(*SERVER, "http", cwd=ROOT, env=ENVIRONMENT, stderr=PIPE)

    async def pass_on():
        while line := await process.stderr.readline():
            sys.stderr.buffer.write(line)

    try:
        url = re.search(r"http://\S+", (await process.stderr.readline()).decode())[0]
        passing = asyncio.create_task(pass_on())
        yield url
    finally:
        process.terminate()
        await process.wait()
    await passing


async def sample(servers):
    # A vanished client's call is ended, then its session expires, then its events.
    await asyncio.sleep(2.6 * EXPIRY)
    held = {name: (await client.call_tool("vitals")).structured_content for name, client in servers.items()}
    return {**held, "client": await vitals()}


async def soak(calls, rounds):
    rng, done, samples, began = random.Random(1), Counter(), [], time.monotonic()
    async with http_server() as url, contextlib.AsyncExitStack() as stack:
        servers = {f"stdio {name}": connect(Stdio(SERVER, cwd=ROOT), name) for name in (LATEST, OLD)}
        servers["HTTP"] = connect(url, LATEST)
        clients = [*servers.values(), connect(url, OLD)]
        for client in clients:
            await stack.enter_async_context(client)
        print(f"{'calls':>8}{'s':>5}" + "".join(f"{name:>26}" for name in (*servers, "client")))
        print(" " * 13 + f"{'MiB objects tasks files':>26}" * (len(servers) + 1))
        for _ in range(rounds):
            await run_round(clients, url, calls // rounds, rng, done)
            samples.append(await sample(servers))
            cells = ("{MiB:6.1f}{objects:8.0f}{tasks:6.0f}{files:6.0f}".format(**held) for held in samples[-1].values())
            print(f"{done.total():8}{time.monotonic() - began:5.0f}" + "".join(cells), flush=True)
    print(", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in done.most_common()))
    return samples


def growth(samples):
    """What is not flat. The first two rounds fill the caches and the allocator's pools."""
    return [
        f"{name}: {what} grew by {grown:g}"
        for name, held in samples[-1].items()
        for what, allowed in ALLOWED.items()
        if (grown := held[what] - max(early[name][what] for early in samples[:2])) > allowed
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, choices=range(3, 101), default=10, metavar="N")
    parser.add_argument("--seconds", type=float, default=1200, help="fail if the run takes longer")
    options = parser.parse_args()
    with asyncio.Runner(loop_factory=new_loop) as runner:
        samples = runner.run(asyncio.wait_for(soak(options.calls, options.rounds), options.seconds))
    if problems := growth(samples):
        sys.exit("Not flat. " + "; ".join(problems))
    print("Flat.")


if __name__ == "__main__":
    main()
