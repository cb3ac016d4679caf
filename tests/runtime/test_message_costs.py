"""No message costs its reader much more than its size: the limit on values, on both sides and every transport."""

import contextlib
import json
import tracemalloc
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, create_model

from mcpmint import Client, Limits, McpError, ProtocolError, Server
from mcpmint.errors import TooManyValues
from mcpmint.jsonrpc.codec import parse
from tests.fuzzing import damaged, generators
from tests.http.serving import serving
from tests.runtime.wires import KEY, call, lines, program, raw, request, said, session_call, terms

TRICKY = ["", "a", ",", "[{,", "[]", '"', "\\", '\\"', '",[', "\\\\", "é\n"]


def random_value(rng, depth=4):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice([None, 1, -2.5, True]) if kind else "".join(rng.choices(TRICKY, k=rng.randrange(20)))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if kind == 2 else {rng.choice(TRICKY) + str(n): item for n, item in enumerate(items)}


def count(value):
    return 1 + sum(map(count, value.values() if type(value) is dict else value if type(value) is list else ()))


def test_values_are_counted_exactly_and_before_parsing():
    for rng in generators(300):
        value = [random_value(rng)]
        frame = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5).encode()
        assert parse(rng.choice([bytes, bytearray])(frame), count(value)) == value
        with pytest.raises(TooManyValues):
            parse(frame + b" is no JSON", count(value) - 1)


def test_a_very_long_key_or_integer_counts_by_its_length():
    for value in ({"k" * 1001: 1}, [[-(10**1001)]]):
        assert parse(json.dumps(value).encode(), 1010) == value
        with pytest.raises(TooManyValues):
            parse(json.dumps(value).encode(), 1000)
    assert parse(json.dumps({"k" * 1000: ["v" * 5000, 10**39]}).encode(), 4)


ECHO = """
    import sys
    from mcpmint import Limits, Server

    server = Server("echo", limits=Limits(message_values=int(sys.argv[1])))
    server.tool(lambda value: value, name="echo")
    server.run()
"""


@contextlib.asynccontextmanager
async def echo_target(transport, folder, values):
    server = Server("echo", limits=Limits(message_values=values))
    server.tool(lambda value: value, name="echo")
    if transport == "http":
        async with serving(server) as wire:
            yield wire.url
    else:
        yield server if transport == "memory" else program(folder, ECHO, values)


@pytest.mark.parametrize("transport", ["memory", "stdio", "http"])
async def test_each_side_refuses_too_many_values_and_goes_on(era, transport, tmp_path):
    async with (
        echo_target(transport, tmp_path, 400) as target,
        Client(target, revision=era, limits=Limits(message_values=200)) as client,
    ):
        with pytest.raises(McpError, match="over the limit of 400 values"):
            await client.call_tool("echo", {"value": [1] * 400})
        with pytest.raises(ProtocolError, match="over the limit of 200 values"):
            await client.call_tool("echo", {"value": [1] * 200})
        assert (await client.call_tool("echo", {"value": "[{," * 1000})).content[0].text == "[{," * 1000


class Tree(BaseModel):
    items: "list[Tree | Twin]"


class Twin(Tree):
    pass


Wide = create_model("Wide", **{f"field{n}": (int, ...) for n in range(20)})
HINTS = [Any, date, Decimal, list[str], set[int], list[Wide], dict[str, Wide], list[Wide | Tree | int], Tree]
SCHEMAS = [{"uniqueItems": True}, {"pattern": r"^(\w+\s?)*$"}, {"anyOf": [{"items": {"type": "null"}}, False]}]
SMALL = Limits(message_bytes=128 * 1024, message_values=2000, validation=0.01)
"""The default limits, divided by about 256."""


def server_of_many_tools():
    server = Server("many", limits=SMALL)

    async def keywords(**value: Wide):
        return "ran"

    server.tool(keywords, name="t0")
    for n, kind in enumerate([*HINTS, *SCHEMAS], 1):

        async def tool(value):
            return "ran"

        options = {"input_schema": {"type": "object", "properties": {"value": kind}}} if kind in SCHEMAS else {}
        tool.__annotations__ = {} if options else {"value": kind}
        server.tool(tool, name=f"t{n}", **options)
    return server


def trees(depth):
    return {"items": [trees(depth - 1)] if depth else []}


def costly_request(rng, tool):
    size = rng.choice([SMALL.message_values - 50, SMALL.message_bytes // 4])
    item = rng.choice([1, {}, [], ""])
    value = rng.choice(
        [
            lambda: [item] * size,
            lambda: dict.fromkeys(map(str, range(size)), item),
            lambda: [{"id": n} for n in range(size // 2)],
            lambda: {"k" * size * 3: item},
            lambda: rng.choice(["1", "a", ",["]) * size + "!",
            lambda: trees(60),
        ]
    )()
    if rng.random() < 0.2:
        info = {"name": "a", "version": "1", "icons": value}
        message = request(1, "tools/list", _meta=terms(**{f"{KEY}clientInfo": info}))
    else:
        message = call(1, tool, **(value if tool == "t0" and type(value) is dict else {"value": value}))
    frame = json.dumps(message, separators=(",", ":")).encode()
    return damaged(rng, frame) if rng.random() < 0.1 else frame


async def test_no_request_takes_much_more_memory_than_the_largest_message():
    """Validation that is not linear shows as memory, or never ends."""
    server = server_of_many_tools()
    async with raw(server) as wire:
        for tool in server._dispatcher.functions.components["tool"]:  # Validators are built on first use.
            await wire.ask(call(1, tool, value=1))
        for rng in generators(150):
            frame = costly_request(rng, rng.choice(list(server._dispatcher.functions.components["tool"])))
            tracemalloc.start()
            try:
                reply = await wire.ask(frame + b"\n") if frame.strip() else {}
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert peak < 20 * SMALL.message_bytes
            assert len(json.dumps(reply)) < 10_000
            assert said(await wire.ask(call(2, "t1", value=1))) == "ran"


async def test_the_calls_of_a_batch_share_one_time_limit():
    async with raw(server_of_many_tools()) as wire:
        await wire.handshake("2025-03-26")
        tree = f"t{HINTS.index(Tree) + 1}"
        batch = [session_call(1, tree, value=trees(60)), session_call(2, tree, value=trees(0))]
        assert all("Limits.validation" in said(reply) for reply in await wire.ask(lines(batch)))
        assert said(await wire.ask(batch[1])) == "ran"


async def test_matching_many_long_uris_lets_other_calls_run():
    server = Server("rows")
    server.resource("db://{+row}")(lambda row: row)
    async with raw(server) as wire:
        uris = [f"db://{n}{'a' * 200}" for n in range(200)]
        listen = request(1, "subscriptions/listen", notifications={"resourceSubscriptions": uris}, _meta=terms())
        assert (await wire.ask(listen, request(2, "server/discover", _meta=terms()))).get("id") == 2


async def test_too_many_answers_are_not_read():
    server = Server("asker", limits=Limits(queued=3))
    server.prompt(lambda: "text", name="p")
    async with raw(server) as wire:
        answers = dict.fromkeys("abcd", 1)
        reply = await wire.ask(request(1, "prompts/get", name="p", inputResponses=answers, _meta=terms()))
        assert "over 3 answers" in reply["error"]["message"]


async def test_a_batch_lets_other_calls_run_and_ends_at_the_size_of_a_message():
    server, order = Server("pages", limits=Limits(message_bytes=10_000)), []

    @server.tool
    async def page(number: int) -> str:
        order.append(number)
        return "x" * 1000

    async with raw(server) as wire:
        await wire.handshake("2025-03-26")
        batch = [session_call(n, "page", number=n) for n in range(1, 51)]
        assert (await wire.ask(batch, session_call(99, "page", number=99)))["id"] == 99
        replies = await wire.read()
    assert order.index(99) < 3
    assert [reply["id"] for reply in replies if "result" in reply] == [n for n in order if n != 99] == [*range(1, 11)]
    assert "Limits.message_bytes" in replies[-1]["error"]["message"]
