"""Our HTTP server, reached by our client and by the official SDK's."""

import asyncio
import contextlib
from typing import Annotated

import mcp
import pytest
from mcp.client.sse import sse_client
from mcp.types import LATEST_PROTOCOL_VERSION
from pydantic import BaseModel

from mcpmint import Client, Context, Header, Http, HttpError, Principal, Server
from mcpmint_types import LATEST, REVISIONS, ElicitResult
from tests.http.listening import listening
from tests.http.mocks import HANDSHAKE, text_of


class Confirm(BaseModel):
    sure: bool


class Ours:
    def __init__(self, **options):
        self.server = server = Server("ours", **options)
        self.started, self.stopped = asyncio.Event(), asyncio.Event()

        @server.tool
        async def echo(text: str, ctx: Context) -> str:
            await ctx.progress(1, 2)
            return text

        @server.tool
        def route(zone: Annotated[str, Header("Zone")]) -> str:
            return zone

        @server.tool
        async def ask(ctx: Context) -> str:
            return str((await ctx.elicit("Sure?", Confirm)).data.sure)

        @server.tool
        async def wait() -> str:
            self.started.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.stopped.set()

        @server.tool
        async def drop(ctx: Context) -> str:
            ctx.disconnect()
            return "resumed"

        @server.resource("note://{name}")
        def note(name: str) -> str:
            return f"note {name}"

        @server.prompt
        def greet(name: str) -> str:
            return f"Hello {name}"

    @contextlib.asynccontextmanager
    async def serving(self, port=0):
        async with listening(self.server.http_app(), port) as origin:
            yield f"{origin}/mcp"

    async def cancel_a_call(self, client):
        call = asyncio.create_task(client.call_tool("wait", {}))
        await self.started.wait()
        call.cancel()
        await self.stopped.wait()
        await asyncio.wait([call])


async def agree(params):
    return ElicitResult(action="accept", content={"sure": True})


async def use_everything(client):
    assert {"echo", "route"} <= {tool.name for tool in (await client.list_tools()).tools}
    assert text_of(await client.call_tool("route", {"zone": " é "})) == " é "
    assert (await client.read_resource("note://a")).contents[0].text == "note a"
    assert (await client.get_prompt("greet", {"name": "you"})).messages[0].content.text == "Hello you"


@pytest.mark.parametrize(("path", "name"), [*(("/mcp", name) for name in REVISIONS), ("/sse", REVISIONS[0])])
async def test_our_client(path, name):
    ours, steps = Ours(), []
    async with ours.serving() as url, Client(url.replace("/mcp", path), revision=name) as client:
        assert text_of(await client.call_tool("route", {"zone": "unlisted"})) == "unlisted"
        await use_everything(client)
        assert text_of(await client.call_tool("echo", {"text": "a\u2028b"}, on_progress=steps.append)) == "a\u2028b"
        assert len(steps) == 1
        assert text_of(await client.call_tool("drop")) == "resumed"
        await ours.cancel_a_call(client)
        async with client.listen(tools_list_changed=True) as changes:
            ours.server.tool(name="late")(lambda: "late")
            assert (await anext(changes)).method == "notifications/tools/list_changed"


@pytest.mark.parametrize("name", [LATEST, HANDSHAKE])
async def test_questions_and_tokens(name):
    async with Ours(auth={"good": Principal("alice")}.get).serving() as url:
        with pytest.raises(HttpError) as caught:
            await Client(url, revision=name, auth="bad").connect()
        assert caught.value.status == 401
        async with Client(url, revision=name, auth="good", on_elicit=agree) as client:
            results = await asyncio.gather(*(client.call_tool("ask") for _ in range(20)))
            assert {text_of(result) for result in results} == {"True"}


async def test_a_saved_session_then_restarts_in_each_era():
    async with Ours(revisions=[HANDSHAKE]).serving() as url:
        async with Client(url) as first:
            saved = first.transport.save()
        client = Client(Http(url, session=saved))
        await client.connect()
        await client.ping()
        assert client.transport.session_id == saved["session_id"]
    async with client:
        for name in (HANDSHAKE, LATEST, HANDSHAKE):
            async with Ours(revisions=[name]).serving(int(url.split(":")[2].removesuffix("/mcp"))):
                assert text_of(await client.call_tool("echo", {"text": name})) == name
                assert client.revision == name


@pytest.mark.parametrize(
    ("way", "expected"), [("auto", LATEST_PROTOCOL_VERSION), ("legacy", HANDSHAKE), ("old", HANDSHAKE)]
)
async def test_the_official_client(way, expected):
    ours, steps = Ours(), []

    async def answer(context, params):
        return mcp.types.ElicitResult(action="accept", content={"sure": True})

    async def note_step(progress, total, message):
        steps.append((progress, total))

    async with ours.serving() as url:
        target, mode = (sse_client(url), "legacy") if way == "old" else (url, way)
        async with mcp.Client(target, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == expected
            await use_everything(client)
            assert text_of(await client.call_tool("echo", {"text": "é"}, progress_callback=note_step)) == "é"
            assert text_of(await client.call_tool("ask", {})) == "True"
            assert text_of(await client.call_tool("drop", {})) == "resumed"
            assert steps == [(1, 2)]
            await ours.cancel_a_call(client)
