"""With the official `mcp` package at the other end, over stdio."""

import asyncio
import sys
from pathlib import Path

import pytest

from mcpmint import Client, RemoteError, Stdio
from mcpmint_types import REVISIONS
from tests.runtime.link import SHOP, User, text
from tests.runtime.wires import NEW, OLD

mcp = pytest.importorskip("mcp")

OFFICIAL = [sys.executable, str(Path(__file__).with_name("official_server.py"))]


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
@pytest.mark.parametrize(
    ("mode", "served", "agreed"),
    [("auto", [], NEW), (NEW, [], NEW), ("legacy", [], OLD), *(("auto", [name], name) for name in REVISIONS[:4])],
)
async def test_its_client_with_our_server(mode, served, agreed):
    types, heard = mcp.types, []

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"score": 95.5} if params.mode == "form" else None)

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(type="text", text="hi"))

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///home")])

    async def on_log(params):
        heard.append(params.level)

    async def on_progress(progress, total, message):
        heard.append(progress)

    async with mcp.Client(
        mcp.StdioServerParameters(command=SHOP[0], args=[*SHOP[1:], *served]),
        mode=mode,
        elicitation_callback=elicit,
        sampling_callback=sample,
        list_roots_callback=roots,
        logging_callback=on_log,
        log_level="info",
    ) as client:
        assert client.protocol_version == agreed
        page = await client.list_tools()
        assert page.tools[0].name == "add" and (await client.list_tools(cursor=page.next_cursor)).tools
        primes = {NEW: [2, 3, 5]}.get(agreed, {"result": [2, 3, 5]} if agreed >= "2025-06-18" else None)
        assert (await client.call_tool("primes")).structured_content == primes
        assert len((await client.call_tool("media")).content) == 4
        assert (await client.call_tool("fail", {"how": "tool"})).is_error
        with pytest.raises(mcp.MCPError, match="Unknown tool"):
            await client.call_tool("nothing")
        assert text(await client.call_tool("survey")) == "hi in file:///home"
        assert text(await client.call_tool("locate", {"name": "n"})) == "step one file:///home"
        if agreed >= OLD:
            assert text(await client.call_tool("rate", {"name": "r", "times": 2})) == "95.5/none 95.5/none"
            assert text(await client.call_tool("pay")) == "accept"
        assert (await client.read_resource("shop://shelf/3")).contents[0].text == '{"number":3}'
        assert (await client.get_prompt("greet", {"guest": "Ada"})).messages[0].content.text == "Greet Ada, warm"
        completed = await client.complete(
            types.PromptReference(type="ref/prompt", name="greet"), {"name": "tone", "value": "c"}
        )
        assert completed.completion.values == ["cold"]

        await client.call_tool("count", progress_callback=on_progress)
        await client.call_tool("chatter")
        hanging = asyncio.create_task(client.call_tool("hang", {"name": "h"}))
        await client.call_tool("seen", {"name": "h started"})
        hanging.cancel()
        await client.call_tool("seen", {"name": "h stopped"})
        assert heard == [1, 2, 2.5, "info", "error"]
        if agreed == NEW:
            async with client.listen(resource_subscriptions=["shop://hours"]) as changes:
                await client.call_tool("touch", {"uris": ["shop://hours"]})
                assert (await anext(changes)).uri == "shop://hours"


@pytest.mark.parametrize("pinned", [*REVISIONS[:4], None])
async def test_our_client_with_its_server(pinned):
    # With so short a wait, the handshake is offered while the probe is still unanswered.
    async with Client(Stdio(OFFICIAL, probe_timeout=0.01), revision=pinned, **User().callbacks()) as client:
        assert (client.revision, client.server_info.name) == (pinned or NEW, "official")
        await client.ping()
        assert "add" in [tool.name async for tool in client.iter_tools()]
        steps = []
        assert text(await client.call_tool("add", {"a": 1, "b": 2}, on_progress=steps.append)) == "3"
        assert [(step.progress, step.total) for step in steps] == [(1, 2)]
        assert (await client.call_tool("add", {"a": "x"})).is_error
        assert text(await client.call_tool("survey")) == "hi in file:///home"
        if client.revision >= "2025-06-18":
            assert text(await client.call_tool("rate")) == "95.5"
        assert (await client.read_resource("shelf://3")).contents[0].text == "shelf 3"
        with pytest.raises(RemoteError):
            await client.read_resource("nothing://here")
        assert (await client.get_prompt("greet", {"guest": "Ada"})).messages[0].content.text == "Greet Ada"

        hanging = asyncio.create_task(client.call_tool("hang", on_progress=lambda _: hanging.cancel()))
        assert text(await client.call_tool("hang_stopped")) == "yes"
        if pinned is None:
            async with client.listen(resource_subscriptions=["shelf://1"]) as changes:
                await client.call_tool("touch")
                assert (await anext(changes)).params.uri == "shelf://1"
