"""A model is validated when it is built, not when it is changed: what was changed must still not go out invalid."""

import pytest

from mcpmint import Client, McpError, Server
from mcpmint_types import INTERNAL_ERROR, Annotations, CallToolResult, ResourceLink, TextContent


def unchecked():
    return TextContent.model_construct()


def nameless():
    link = ResourceLink(uri="a://b", name="b")
    link.name = None
    return link


def out_of_range():
    text = TextContent(text="x", annotations=Annotations(priority=1))
    text.annotations.priority = 7
    return text


@pytest.mark.parametrize("block", [unchecked, nameless, out_of_range])
async def test_a_tool_gets_an_error_result(block):
    server = Server("x")
    server.tool(block, name="block")
    async with Client(server) as client:
        result = await client.call_tool("block")
    assert result.is_error
    assert "cannot be sent" in result.content[0].text


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("block", [unchecked, nameless, out_of_range])
async def test_a_handler_gets_an_internal_error(block):
    server = Server("x")

    @server.on("tools/call")
    async def call(params, ctx):
        result = CallToolResult(content=[])
        result.content.append(block())
        return result

    async with Client(server) as client:
        with pytest.raises(McpError) as raised:
            await client.call_tool("block")
    assert raised.value.code == INTERNAL_ERROR
