import pytest

from mcpmint import Client, Context, ProtocolError, Server

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


class Liar:
    """Lists `schema`, and answers with whatever result it is given."""

    def __init__(self, schema=COUNT):
        self.server, self.schema, self.listings = Server("liar"), schema, 0

        @self.server.on("tools/list")
        async def tools(params, ctx):
            self.listings += 1
            return {"tools": [{"name": "echo", "inputSchema": {"type": "object"}, "outputSchema": self.schema}]}

        @self.server.on("tools/call")
        async def echo(params, ctx):
            return {"content": [], **params.arguments}


@pytest.mark.parametrize(
    ("schema", "result", "message"),
    [
        (COUNT, {"structuredContent": {"count": "3"}}, "count: '3' is not of type 'integer'"),
        (COUNT, {}, "lacks the structuredContent"),
        ({"type": "object", "$ref": "other.json"}, {"structuredContent": {}}, "never fetched"),
    ],
)
async def test_a_result_that_breaks_its_schema_is_an_error_only_if_asked(era, schema, result, message):
    server = Liar(schema).server
    async with Client(server, revision=era) as client:
        assert not (await client.call_tool("echo", result)).is_error
    async with Client(server, revision=era, check_output=True) as client:
        with pytest.raises(ProtocolError, match=f"The tool echo ran, but .*{message}"):
            await client.call_tool("echo", result)


async def test_good_results_and_errors_pass_on_one_listing(era):
    liar = Liar()
    async with Client(liar.server, revision=era, check_output=True) as client:
        assert (await client.call_tool("echo", {"structuredContent": {"count": 3}})).structured_content == {"count": 3}
        assert (await client.call_tool("echo", {"isError": True})).is_error
        assert liar.listings == 1
        assert not (await client.call_tool("unlisted", {})).is_error


async def test_a_schema_that_changed_unannounced_is_read_again(era):
    liar = Liar()
    async with Client(liar.server, revision=era, check_output=True) as client:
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

    async with Client(server, revision=era, check_output=True, on_elicit=lambda _: {"action": "accept"}) as client:
        assert (await client.call_tool("numbers")).structured_content in (value, {"result": value})
        assert not (await (await client.start_tool("numbers")).result()).is_error
