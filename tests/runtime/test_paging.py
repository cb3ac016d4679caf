"""A list that never ends is given up, wherever the client pages, and the time for it counts towards the call."""

import asyncio

import pytest

from mcpmint import Bridge, Client, Limits, McpError, ProtocolError, RequestTimeout, Server
from mcpmint_types import HEADER_MISMATCH, LATEST
from tests.http.serving import serving

OLD = "2025-11-25"
FEW = Limits(pages=5)
LISTS = {
    "tools/list": ("iter_tools", "tools"),
    "prompts/list": ("iter_prompts", "prompts"),
    "resources/list": ("iter_resources", "resources"),
    "resources/templates/list": ("iter_resource_templates", "resourceTemplates"),
}


def endless(method="tools/list", *, padding=0, pause=0.0, last=None, **options):
    """Its `pages` counts those that were asked for, and `runs` the calls of its tool."""
    server = Server("endless", **options)
    server.pages = server.runs = 0

    @server.on(method)
    async def page(params, ctx):
        server.pages += 1
        await asyncio.sleep(pause)
        item = {"name": f"n{server.pages}", "description": "x" * padding}
        item |= {"inputSchema": {"type": "object"}, "uri": "x://a", "uriTemplate": "x://{a}"}
        return {LISTS[method][1]: [item], "nextCursor": None if server.pages == last else str(server.pages)}

    @server.tool
    async def run() -> str:
        server.runs += 1
        return "ran"

    return server


@pytest.mark.parametrize("method", LISTS)
async def test_too_many_pages(method):
    server, names = endless(method), []
    async with Client(server, limits=FEW) as client:
        with pytest.raises(ProtocolError, match=rf"{method} has more than 5 pages \(Limits.pages\)"):
            async for item in getattr(client, LISTS[method][0])():
                names.append(item.name)
    assert len(names) == server.pages == 5


async def test_a_list_may_have_just_as_many():
    async with Client(endless(last=5), limits=FEW) as client:
        assert len([tool async for tool in client.iter_tools()]) == 5


async def test_too_many_bytes():
    server = endless(padding=10_000)
    async with Client(server, limits=Limits(list_bytes=25_000)) as client:
        with pytest.raises(ProtocolError, match=r"more than 25000 bytes \(Limits.list_bytes\)"):
            _ = [tool async for tool in client.iter_tools()]
    assert server.pages == 3


@pytest.mark.parametrize(("of_client", "of_call"), [({}, {"max_timeout": 0.05}), ({"max_timeout": 0.05}, {})])
async def test_all_pages_share_one_max_timeout(of_client, of_call):
    async with Client(server := endless(pause=0.01), **of_client) as client:
        client.timeout = 0.05
        with pytest.raises(RequestTimeout):
            _ = [tool async for tool in client.iter_tools(**of_call)]
    assert server.pages <= 7


async def test_what_the_reader_does_between_pages_does_not_count(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("mcpmint_types.calls.monotonic", lambda: now[0])
    async with Client(endless(last=3, pause=0.001)) as client:
        async for _ in client.iter_tools(max_timeout=30):
            now[0] += 60
    assert now == [180]


def for_output(**options):
    return endless(**options), {"check_output": True}


def for_tasks(**options):
    server = endless(revisions=OLD, **options)
    server.tool(lambda: 1, name="slow", task=True)
    return server, {"check_output": False}


def for_headers(**options):
    server, refused = endless(revisions=LATEST, **options), []

    @server.middleware
    async def refuse_once(ctx, call_next):
        if ctx.method == "tools/call" and not refused:
            refused.append(ctx)
            raise McpError(HEADER_MISMATCH, "List the tools")
        return await call_next(ctx)

    return server, {"check_output": False}


own_listings = pytest.mark.parametrize("reason", [for_output, for_tasks, for_headers])


@own_listings
async def test_a_call_goes_on_without_the_rest_of_the_list(reason):
    server, options = reason()
    async with serving(server) as wire, Client(wire.url, limits=FEW, **options) as client:
        assert (await client.call_tool("run")).content[0].text == "ran"
    assert (server.pages, server.runs) == (5, 1)


@pytest.mark.parametrize("reason", [for_tasks, for_headers])
async def test_the_listing_uses_up_the_calls_max_timeout(reason):
    server, options = reason(pause=0.01)
    async with serving(server) as wire, Client(wire.url, **options) as client:
        with pytest.raises(RequestTimeout):
            await client.call_tool("run", max_timeout=0.1)
    assert server.pages <= 11 and not server.runs


async def test_a_bridge_gives_up_its_own_listing():
    server = endless()
    async with serving(Bridge(server, limits=FEW)) as wire, Client(wire.url, check_output=False) as client:
        assert (await client.call_tool("run")).content[0].text == "ran"
    assert server.pages == 5
