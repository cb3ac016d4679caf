import asyncio

import pytest

from mcpmint import Bridge, Client, Context, McpError, ProtocolError, Server

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


class Liar:
    """Lists `schema`, and answers with whatever result it is given."""

    def __init__(self, schema=COUNT, **fields):
        self.server, self.schema, self.listings = Server("liar"), schema, 0

        @self.server.on("tools/list")
        async def tools(params, ctx):
            self.listings += 1
            tool = {"name": "echo", "inputSchema": {"type": "object"}, "outputSchema": self.schema}
            return {"tools": [tool | fields]}

        @self.server.on("tools/call")
        async def echo(params, ctx):
            return {"content": [], **params.arguments}


@pytest.mark.parametrize(
    ("schema", "result", "message"),
    [
        (COUNT, {"structuredContent": {"count": "3"}}, "count: '3' is not of type 'integer'"),
        (COUNT, {}, "lacks the structuredContent"),
        ({"type": "object", "$ref": "other.json"}, {"structuredContent": {}}, "never fetched"),
        ({"type": "object", "$schema": "urn:unknown"}, {"structuredContent": {}}, "dialect"),
    ],
)
async def test_a_result_that_breaks_its_schema_is_an_error_unless_turned_off(era, schema, result, message):
    server = Liar(schema).server
    async with Client(server, revision=era, check_output=False) as client:
        assert not (await client.call_tool("echo", result)).is_error
    async with Client(server, revision=era) as client:
        with pytest.raises(ProtocolError, match=f"The tool echo ran, but .*{message}"):
            await client.call_tool("echo", result)


async def test_good_results_and_errors_pass_on_one_listing(era):
    liar = Liar()
    async with Client(liar.server, revision=era) as client:
        assert (await client.call_tool("echo", {"structuredContent": {"count": 3}})).structured_content == {"count": 3}
        assert (await client.call_tool("echo", {"isError": True})).is_error
        assert liar.listings == 1
        assert not (await client.call_tool("unlisted", {})).is_error


async def test_a_schema_that_changed_unannounced_is_read_again(era):
    liar = Liar()
    async with Client(liar.server, revision=era) as client:
        await client.call_tool("echo", {"structuredContent": {"count": 3}})
        liar.schema = {"type": "object", "required": ["total"]}
        assert (await client.call_tool("echo", {"structuredContent": {"total": 3}})).structured_content == {"total": 3}


@pytest.mark.parametrize("task", [False, True])
@pytest.mark.parametrize("value", [None, [1, 2]])
async def test_our_own_results_pass_through_questions_and_tasks(era, task, value):
    server = Server("honest")

    @server.tool(task=task)
    async def numbers(ctx: Context) -> list[int] | None:
        await ctx.elicit("Sure?")
        return value

    async with Client(server, revision=era, on_elicit=lambda _: {"action": "accept"}) as client:
        assert (await client.call_tool("numbers")).structured_content in (value, {"result": value})
        assert not (await (await client.start_tool("numbers")).result()).is_error


GOOD, BAD = {"structuredContent": {"count": 3}}, {"structuredContent": {"count": "3"}}


async def test_one_listing_serves_the_user_and_all_calls(era):
    for user_lists in (False, True):
        liar = Liar()
        async with Client(liar.server, revision=era) as client:
            if user_lists:
                await client.list_tools()
            await asyncio.gather(*(client.call_tool("echo", GOOD) for _ in range(5)))
            assert liar.listings == 1
            for name in ("hidden", "secret") * 2:
                await client.call_tool(name, BAD)
            assert liar.listings == 3


async def refuse(params):
    raise McpError(-32603, "No")


async def hang(params):
    await asyncio.Event().wait()


async def go_on(params):
    return {"tools": [], "nextCursor": f"{params.cursor}+"}


@pytest.mark.parametrize("limit", ["timeout", "max_timeout"])
@pytest.mark.parametrize("listing", [refuse, hang, go_on])
async def test_a_call_works_though_the_listing_does_not(era, listing, limit, caplog, monkeypatch):
    monkeypatch.setattr("mcpmint.client.outputs.MAX_WAIT", 1000)
    server, firsts = Server("unlisted"), []
    server.tool(lambda: {"count": 3}, name="count")

    @server.on("tools/list")
    async def tools(params, ctx):
        firsts.append(params.cursor is None)
        return await listing(params)

    async with Client(server, revision=era, timeout=None) as client:
        await client.call_tool("count", {"warm": "up"})
        assert (await client.call_tool("count", **{limit: 0.3})).structured_content == {"count": 3}
        assert (await client.call_tool("count")).structured_content == {"count": 3}
    assert sum(firsts) == 1
    assert caplog.text.count("could not be listed") == 1


@pytest.mark.parametrize("field", [{"type": "int"}, {"$ref": "#/$defs/gone"}, {"pattern": "("}])
async def test_a_result_is_not_lost_to_a_broken_schema(era, field, caplog):
    async with Client(Liar({"type": "object", "properties": {"count": field}}).server, revision=era) as client:
        for _ in range(2):
            assert (await client.call_tool("echo", BAD)).structured_content == {"count": "3"}
    assert caplog.text.count("is not checked") == 1


async def test_the_listing_carries_the_meta_that_middleware_gave_the_call(era):
    liar, seen = Liar(), []

    @liar.server.middleware
    async def gateway(ctx, call_next):
        if ctx.method.startswith("tools/"):
            seen.append((ctx.method, ctx.meta.get("tenant")))
        return await call_next(ctx)

    async with Client(liar.server, revision=era) as client:

        @client.middleware
        async def add_tenant(call, call_next):
            call.params = {**call.params, "_meta": {"tenant": "a"}}
            return await call_next(call)

        await client.call_tool("echo", GOOD)
    assert seen == [("tools/call", "a"), ("tools/list", "a")]


async def test_a_tasks_result_is_checked(era):
    liar = Liar(execution={"taskSupport": "optional"})
    del liar.server._dispatcher.registered.handlers["tools/call"]
    liar.server.tool(lambda: {"count": "3"}, name="echo", task=True)
    async with Client(liar.server, revision=era) as client:
        with pytest.raises(ProtocolError, match="does not fit"):
            await client.call_tool("echo")
        with pytest.raises(ProtocolError, match="does not fit"):
            await (await client.start_tool("echo")).result()
        task_id = (await client.start_tool("echo")).id
        for handle in (client.task(task_id), client.task(task_id, tool="echo")):
            with pytest.raises(ProtocolError, match="does not fit"):
                await handle.result()


async def test_a_bridge_passes_a_misfit_on(era):
    async with Client(Bridge(lambda: Client(Liar().server)), revision=era, check_output=False) as client:
        assert (await client.call_tool("echo", BAD)).structured_content == {"count": "3"}


async def test_a_large_result_is_not_checked_against_a_large_schema(caplog):
    schema = {"items": {"allOf": [{"minimum": -n} for n in range(5000)]}}
    async with Client(Liar(schema).server) as client:
        assert not (await client.call_tool("echo", {"structuredContent": [-1] * 20_000})).is_error
        assert "too large" in caplog.text
        with pytest.raises(ProtocolError, match="less than the minimum"):
            await client.call_tool("echo", {"structuredContent": [-1]})
