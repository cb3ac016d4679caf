"""What must hold in a copy of the project that has the next revision. Run as: python -m <this module> SCENE..."""

import asyncio
import contextlib
import gc
import json
import sys
from functools import partial

import pytest
from pydantic import BaseModel

import mcpmint
import mcpmint_types as types
from mcpmint import (
    Bridge,
    CacheHint,
    Client,
    Context,
    McpError,
    MissingCapability,
    Recorder,
    Server,
    ToolError,
    convert,
)
from mcpmint.transports.http.server.hosting import uvicorn_options
from tests.codegen.project import NEXT
from tests.http.serving import hosted
from tests.runtime.frames import conform, distilled
from tests.runtime.link import User, text
from tests.runtime.wires import scripted

OLDER = [name for name in types.REVISIONS if name != NEXT]
BEFORE = OLDER[-1]


class Stock(BaseModel):
    count: int


def shop(**options):
    server = Server("shop", **{"page_size": 4, "cache": CacheHint(60, "public"), **options})

    @server.tool
    def stock() -> Stock:
        return Stock(count=3)

    @server.tool
    def fail() -> str:
        raise ToolError("Sold out")

    @server.tool
    async def work(ctx: Context):
        await ctx.progress(1, 2)
        await ctx.info("Half way")
        return "done"

    @server.tool
    async def confirm(ctx: Context):
        return (await ctx.elicit("Sure?")).action

    @server.tool
    async def muse(ctx: Context):
        return (await ctx.sample("Well?")).content.text

    @server.tool(task=True, task_poll=0.01)
    async def count(ctx: Context, broken: bool = False) -> Stock:
        if broken:
            raise ToolError("Lost count")
        return Stock(count=int(ctx.task_id is not None))

    server.prompt(lambda: "Hello", name="greet")
    server.resource("shop://hours", name="hours")(lambda: "9 to 5")
    return server


@contextlib.asynccontextmanager
async def connected(target, revision=None, **options):
    """A client whose every message is held to the next revision's schema, if it speaks that, and to `check`."""
    user = User()
    client = Client(target, revision=revision, **user.callbacks(), **options)
    client.recorder, client.user = Recorder(), user
    client.wire = lambda: [json.loads(line)["message"] for line in client.recorder.lines]
    async with client:
        yield client
        if client.revision == NEXT:
            hold_to_schema(client.wire())
    report = mcpmint.check(map(json.loads, client.recorder.lines), max_findings=100)
    findings = [(f.rule, f.method, f.text) for f in report.findings if f.rule not in ("deprecated", "unanswered")]
    assert not findings, findings


def hold_to_schema(messages):
    rows, definitions, asked = distilled(NEXT)["methods"], distilled(NEXT)["$defs"], {}
    for message in messages:
        if row := rows.get(message.get("method")):
            conform(NEXT, row["message"], message)
            asked[message.get("id")] = row
        elif "result" in message and (row := asked.get(message["id"])):
            kind = message["result"]["resultType"]
            tags = {definitions[name]["properties"]["resultType"].get("const"): name for name in row["other_results"]}
            if kind == "complete" or kind in tags:  # or it is an extension's
                conform(NEXT, tags.get(kind, row["result"]), message["result"])


def last_result(client, method="tools/call"):
    requests = [message for message in client.wire() if message.get("method") == method]
    return next(each["result"] for each in client.wire() if "result" in each and each["id"] == requests[-1]["id"])


async def everyday(client, oldest):
    """`oldest` is the oldest revision on the way to the server."""
    assert [tool.name async for tool in client.iter_tools()] == ["stock", "fail", "work", "confirm", "muse", "count"]
    stock, failure = await client.call_tool("stock"), await client.call_tool("fail")
    assert (json.loads(text(stock)), bool(stock.is_error)) == ({"count": 3}, False)
    assert stock.structured_content == ({"count": 3} if oldest >= "2025-06-18" else None)
    assert (text(failure), failure.is_error) == ("Sold out", True)
    steps = []
    assert text(await client.call_tool("work", on_progress=steps.append)) == "done"
    assert [step.progress for step in steps] == [1]
    if oldest >= "2025-06-18":
        assert text(await client.call_tool("confirm")) == "accept"
    assert json.loads(text(await client.call_tool("count"))).keys() == {"count"}
    failure = await client.call_tool("count", {"broken": True})
    assert (text(failure), failure.is_error) == ("Lost count", True)
    assert (await client.get_prompt("greet")).messages[0].content.text == "Hello"
    assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"


async def everyday_as_before(client):
    await everyday(client, BEFORE)
    assert client.revision == BEFORE and text(await client.call_tool("muse")) == "hi"
    assert (await client.call_tool("count")).structured_content == {"count": 1}
    assert [log.data for log in client.user.logs] == ["Half way"]


@contextlib.asynccontextmanager
async def over_http(server):
    app = server.http_app()
    async with hosted(app, **uvicorn_options(server.limits)) as origin:
        yield f"{origin}/mcp"
        await app.stop()


async def held_back():
    assert (types.HELD_BACK, types.LATEST) == ((NEXT,), BEFORE)
    for target in (shop(), Bridge(shop())):
        async with connected(target) as client:
            await everyday_as_before(client)
            assert NEXT not in (await client.discover()).supported_versions
    with pytest.raises(mcpmint.ProtocolError, match="No revision in common"):
        await Client(shop(), revision=NEXT).connect()


async def named():
    async with Client(shop(revisions=[NEXT]), revision=NEXT) as client:
        assert (client.revision, client.supports("tools")) == (NEXT, True)


async def served():
    """Directly, and through a bridge to and from every older revision."""
    assert (types.HELD_BACK, types.LATEST) == ((), NEXT)
    async with over_http(shop()) as url, over_http(Bridge(shop())) as bridge:
        for target in (shop(), url, bridge):
            async with connected(target) as client:
                assert client.revision == NEXT
                await everyday(client, NEXT)
                assert (await client.call_tool("count")).structured_content == {"count": 1}
        for target in (shop(), Bridge(shop()), bridge):
            async with connected(target, BEFORE) as client:
                await everyday_as_before(client)
    for older in OLDER:
        for ours, theirs in ((older, NEXT), (NEXT, older)):
            async with connected(Bridge(shop(revisions=[theirs])), ours) as client:
                await everyday(client, older)


def converted(result, source, target, method="tools/call"):
    return convert({"jsonrpc": "2.0", "id": 1, "result": result}, source, target, method=method).message["result"]


async def answered_with(result):
    """What a client makes of a tool result that another implementation wrote in the next revision."""
    async with scripted(NEXT) as (client, script):
        call = asyncio.create_task(client.call_tool("any"))
        await script.answer("tools/call", resultType="complete", **result)
        return await call


async def tasks_in_core():
    server = shop()
    server.tool(lambda: "done", name="always", task="required", task_poll=0.01)
    async with connected(server) as client:
        assert client.wire()[0]["params"]["_meta"][types.META_CLIENT_CAPABILITIES]["tasks"] == {}
        assert client.wire()[1]["result"]["capabilities"]["tasks"] == {} and "extensions" not in str(client.wire())
        handle = await client.start_tool("always")
        assert text(await handle.result()) == "done" and (await handle.status()).status == "completed"
    async with connected(server, BEFORE) as client:
        handle = await client.start_tool("always")
        async with client.listen(task_ids=[handle.id]) as changes:
            assert (await anext(changes)).params.task_id == handle.id
    async with connected(server, tasks=False) as client:
        with pytest.raises(McpError):
            await client.call_tool("always")
        assert client.wire()[-1]["error"]["data"] == {"requiredCapabilities": {"tasks": {}}}


async def etags():
    server = Server("tagged")

    @server.on("tools/list")
    def tools(params, ctx):
        if params.if_none_match == "v1" or params.cursor == "careless":
            return types.NotModifiedResult(etag="v1")
        return {"tools": [{"name": "t", "inputSchema": {"type": "object"}}], "etag": "v1"}

    for target in (server, Bridge(server)):
        async with connected(target) as client:
            assert (await client.list_tools()).etag == "v1"
            assert (await client.list_tools(if_none_match="v0")).tools[0].name == "t"
            assert type(await client.list_tools(if_none_match="v1")) is types.NotModifiedResult
            with pytest.raises(McpError):
                await client.list_tools(cursor="careless")
    for older in OLDER:
        for target, revision in ((server, older), (Bridge(partial(Client, server, revision=older)), NEXT)):
            async with connected(target, revision) as client:
                listing = await client.list_tools(if_none_match="v1")
                assert (listing.tools[0].name, listing.etag) == ("t", None)
    async with scripted(NEXT) as (client, script):
        call = asyncio.create_task(client.list_tools())
        await script.answer("tools/list", resultType="not_modified", etag="v1")
        with pytest.raises(mcpmint.ProtocolError, match="not_modified"):
            await call


async def structured_block():
    async with connected(shop()) as client:
        await client.call_tool("stock")
        assert last_result(client)["content"][-1] == {"type": "structured", "data": {"count": 3}}
    foreign = {"content": [{"type": "structured", "data": [1]}]}
    result = await answered_with(foreign)
    assert (result.structured_content, text(result)) == ([1], "[1]")
    assert converted(foreign, NEXT, "2025-06-18")["structuredContent"] == {"result": [1]}


async def error_object():
    server = shop()
    server.tool(lambda: types.CallToolResult(content=[], error={"code": 7, "message": "Shut"}), name="shut")
    async with connected(server) as client:
        await client.call_tool("fail")
        assert last_result(client)["error"] == {"code": -32603, "message": "Sold out"}
        assert (await client.call_tool("shut")).error.code == 7
    for older in OLDER:
        async with connected(server, older) as client:
            result = await client.call_tool("shut")
            assert (result.is_error, text(result), result.error) == (True, "Shut", None)
    foreign = {"error": {"code": 1, "message": "No"}}
    result = await answered_with(foreign)
    assert (result.is_error, text(result)) == (True, "No")
    assert converted(foreign, NEXT, OLDER[0]) == {"content": [{"type": "text", "text": "No"}], "isError": True}
    result = await answered_with({})
    assert (result.content, result.is_error) == ([], None)


async def split_result():
    async with connected(shop()) as client:
        kinds = [await client.call_tool(name) and last_result(client)["kind"] for name in ("stock", "fail", "work")]
        assert kinds == ["structured", "text", "text"]
    result = await answered_with({"kind": "structured", "structuredContent": {"a": 1}})
    assert (result.structured_content, text(result), result.model_extra) == ({"a": 1}, '{"a":1}', {})
    failure = converted({"content": [], "structuredContent": {"a": 1}, "isError": True}, BEFORE, NEXT)
    assert (failure["kind"], failure["isError"], failure["content"][0]["text"]) == ("text", True, '{"a":1}')


async def removals():
    async with connected(shop()) as client:
        await client.call_tool("work")
        await client.set_level("debug")
        await client.call_tool("work")
        assert not client.supports("logging") and client.user.logs == [] and "logLevel" not in str(client.wire())
        with pytest.raises((McpError, MissingCapability), match="sampling"):
            await client.call_tool("muse")


async def bounds():
    icons = [{"src": "ftp://shop/a.png"}, *({"src": f"https://shop/{n}.png"} for n in range(30))]
    server = shop(cache=CacheHint(10**6), version="1" * 70, icons=icons)
    server.tool(lambda: "", name="n" * 300)
    async with connected(server) as client:
        assert (client.server_info.version, len(client.server_info.icons)) == ("1" * 64, 20)
        assert client.server_info.icons[0].src == "https://shop/0.png"
        assert (await client.list_tools()).ttl_ms == 86_400_000
        assert len([tool async for tool in client.iter_tools()]) == 6
    async with connected(server, BEFORE) as client:
        assert (client.server_info.version, len(client.server_info.icons)) == ("1" * 70, 31)
        assert (await client.list_tools()).ttl_ms == 10**9
        assert len([tool async for tool in client.iter_tools()]) == 7


async def moves():
    async with connected(shop()) as client:
        page = await client.list_tools()
        sent = last_result(client, "tools/list")
        assert (sent["cache"], sent["after"]) == ({"ttlMs": 60_000, "shared": True}, page.next_cursor)
        assert page.next_cursor is not None
        assert (page.ttl_ms, page.cache_scope, page.model_extra) == (60_000, "public", {})
        assert (await client.list_prompts()).prompts[0].audience == "user"


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        asyncio.run(globals()[scene]())
    gc.freeze()  # This spares the collection at exit, which is slow with so many models.
