"""The official Python client, in each era, through the command."""

import asyncio
import shutil
from pathlib import Path

import mcp
import pytest
from mcp import types

from mcpmint import Bridge, check
from tests.bridge.support import BRIDGE, NEW, OLD, program, text
from tests.http.serving import serving

EVERYTHING = Path(__file__).with_name("node_modules") / "@modelcontextprotocol/server-everything/dist/index.js"
NODE = shutil.which("node")

eras = pytest.mark.parametrize(("mode", "revision"), [("legacy", OLD), ("auto", types.LATEST_PROTOCOL_VERSION)])
needs_node = pytest.mark.skipif(
    not (NODE and EVERYTHING.exists()), reason="needs Node, and: npm install --no-package-lock --prefix tests/bridge"
)


def official(mode, upstream, record, logs):
    async def elicit(context, params):
        return types.ElicitResult(action="accept", content=None if params.mode == "url" else {"name": "Ada"})

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(text="Ada says hi"))

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///Ada")])

    async def log(params):
        logs.append(params.data)

    command = mcp.StdioServerParameters(command=BRIDGE[0], args=[*BRIDGE[1:], "--record", str(record), "--", *upstream])
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    return mcp.Client(command, mode=mode, logging_callback=log, log_level="info", **callbacks)


def collect(steps):
    async def on_progress(progress, total, message):
        steps.append(progress)

    return on_progress


@needs_node
@eras
async def test_with_the_reference_server(mode, revision, tmp_path):
    record, steps = tmp_path / "wire.jsonl", []
    async with official(mode, [NODE, str(EVERYTHING), "stdio"], record, []) as client:
        assert (client.protocol_version, client.server_info.name) == (revision, "mcp-servers/everything")
        assert "Everything" in client.instructions
        assert text(await client.call_tool("echo", {"message": "hi"})) == "Echo: hi"
        # It offers these only to a client that can answer them.
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert {"trigger-elicitation-request", "trigger-sampling-request", "get-roots-list"} <= tools
        assert "5" in text(await client.call_tool("get-sum", {"a": 2, "b": 3}))
        weather = await client.call_tool("get-structured-content", {"location": "Chicago"})
        assert "temperature" in weather.structured_content

        assert "Name: Ada" in str(await client.call_tool("trigger-elicitation-request"))
        assert "Ada says hi" in text(await client.call_tool("trigger-sampling-request", {"prompt": "Hi"}))
        assert "file:///Ada" in text(await client.call_tool("get-roots-list"))
        assert "completed" in text(await client.call_tool("trigger-url-elicitation", {"url": "https://example.com/"}))
        slow = {"duration": 0.1, "steps": 3}
        await client.call_tool("trigger-long-running-operation", slow, progress_callback=collect(steps))
        assert steps == [1, 2, 3]

        first = (await client.list_resources()).resources[0]
        assert (await client.read_resource(str(first.uri))).contents
        assert (await client.get_prompt("simple-prompt")).messages
    assert_clean(record)


@needs_node
@pytest.mark.parametrize(("isolate", "revision"), [(False, OLD), (True, "2026-07-28")])  # The newest that it speaks.
async def test_clients_of_both_eras_at_once_over_http(isolate, revision):
    async def visit(url, mode, name):
        async def elicit(context, params):
            return types.ElicitResult(action="accept", content={"name": name})

        async with mcp.Client(url, mode=mode, elicitation_callback=elicit) as client:
            assert client.protocol_version == (revision if mode == "auto" else OLD)
            assert f"Name: {name}" in str(await client.call_tool("trigger-elicitation-request"))

    async with serving(Bridge([NODE, EVERYTHING, "stdio"], isolate=isolate)) as wire:
        await asyncio.gather(*(visit(wire.url, *who) for who in [("legacy", "Ada"), ("auto", "Bo"), ("auto", "Cy")]))


@eras
async def test_with_a_stateless_only_server(mode, revision, tmp_path):
    record, steps, logs = tmp_path / "wire.jsonl", [], []
    async with official(mode, program(NEW), record, logs) as client:
        assert (client.protocol_version, client.server_info.name) == (revision, "shop")
        assert "greet" in {tool.name for tool in (await client.list_tools()).tools}
        assert text(await client.call_tool("greet", {"who": "a"})) == "a: hello Ada"
        assert text(await client.call_tool("interview")) == "accept Ada says hi file:///Ada"
        assert text(await client.call_tool("two_steps")) == "first file:///Ada"
        await client.call_tool("chatter", {"text": "x"}, progress_callback=collect(steps))
        # This client checks structured output against the listed schema.
        either = await client.call_tool("either", {"number": False})
        assert either.structured_content == ({"result": {"a": 1}} if revision == OLD else {"a": 1})
    assert (steps, logs) == ([1, 2], ["warning x"])
    assert_clean(record)


def assert_clean(record):
    report = check(record)
    assert report.messages > 10
    # These calls use roots, sampling and logs, which the newest revision deprecates.
    assert [found.text for found in report.findings if found.rule != "deprecated"] == []
