from jsonschema import Draft202012Validator

from mcpmint.functions import FunctionTool
from mcpmint_types import CallToolResult, Tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
WAV = b"RIFF\x00\x00\x00\x00WAVEfmt "


def listed(fn, **options):
    entry = FunctionTool(fn, **options).listing
    Tool.model_validate(entry)
    for key in entry.keys() & {"inputSchema", "outputSchema"}:
        Draft202012Validator.check_schema(entry[key])
    return entry


async def call(fn, arguments=None, ctx=None, **options):
    """The result of a call, which must be a valid one and fit the listed output schema."""
    tool = FunctionTool(fn, **options)
    result = await tool.call(arguments or {}, ctx)
    CallToolResult.model_validate(result)
    if not result.get("isError") and "outputSchema" in tool.listing and "output_schema" not in options:
        Draft202012Validator(tool.listing["outputSchema"]).validate(result["structuredContent"])
    return result


def text(result):
    assert not result.get("isError"), result
    (block,) = result["content"]
    return block["text"]


def failure(result):
    assert result["isError"] is True
    assert "structuredContent" not in result
    return result["content"][0]["text"]


def taking(hint):
    async def tool(value):
        return repr(value)

    tool.__annotations__ = {"value": hint}
    return tool


def giving(value, *hint):
    async def tool():
        return value

    tool.__annotations__ = {"return": hint[0]} if hint else {}
    return tool
