"""A registered tool's result fits the schema that its client was given, whoever gives the result."""

import pytest
from jsonschema import validate
from pydantic import BaseModel

from mcpmint import Client, Server


class Cat(BaseModel):
    lives: int


class Dog(BaseModel):
    tricks: int


RESULT = {"content": [], "structuredContent": {"lives": 9}}


def by_middleware(server):
    @server.middleware
    async def answer(ctx, call_next):
        return RESULT if ctx.method == "tools/call" else await call_next(ctx)


def by_handler(server):
    @server.on("tools/call")
    async def answer(params, ctx):
        return RESULT


def by_another_tool(server):
    @server.tool
    async def cat() -> Cat:
        return Cat(lives=9)

    @server.middleware
    async def redirect(ctx, call_next):
        if ctx.method == "tools/call":
            ctx.params.name = "cat"
        return await call_next(ctx)


@pytest.mark.parametrize("answer", [by_middleware, by_handler, by_another_tool])
async def test_a_result_given_in_a_tools_place_is_wrapped_like_its_own(era, answer):
    server = Server("pets")

    @server.tool
    async def pet() -> Cat | Dog:
        raise AssertionError("Something else answers")

    answer(server)
    async with Client(server, revision=era, check_output=False) as client:
        schema = (await client.list_tools()).tools[0].output_schema
        value = (await client.call_tool("pet")).structured_content
        validate(value, schema)
        assert value.get("result", value) == {"lives": 9}
        assert (await client.call_tool("unregistered")).structured_content == {"lives": 9}
