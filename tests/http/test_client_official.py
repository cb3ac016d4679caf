"""Our client against the official SDK's server, in every revision and transport."""

import asyncio
import contextlib

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import LATEST_PROTOCOL_VERSION
from pydantic import BaseModel, Field

from mcpmint import Client, Http, RemoteError
from mcpmint_types import REVISIONS, ElicitResult, revision
from tests.http.listening import listening
from tests.http.mocks import HANDSHAKE, text_of

HANDSHAKES = [name for name in REVISIONS if revision(name).handshake]


class Confirm(BaseModel):
    sure: bool


class Events(EventStore):
    def __init__(self):
        self.kept = []

    async def store_event(self, stream_id, message):
        self.kept.append((stream_id, message))
        return str(len(self.kept))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.kept[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self.kept, 1):
            if number > int(last_event_id) and stream_id == stream and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return stream


class Official:
    def __init__(self):
        self.server = server = MCPServer("official", log_level="CRITICAL")
        self.started, self.stopped = asyncio.Event(), asyncio.Event()

        @server.tool()
        async def echo(text: str, ctx: Context) -> str:
            await ctx.report_progress(1, 2)
            return text

        @server.tool()
        def route(zone: str = Field(json_schema_extra={"x-mcp-header": "Zone"})) -> str:
            return zone

        @server.tool()
        async def ask(ctx: Context) -> str:
            return str((await ctx.elicit("Sure?", Confirm)).data.sure)

        @server.tool()
        async def wait() -> str:
            self.started.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.stopped.set()

        @server.tool()
        async def change(ctx: Context) -> str:
            await (
                ctx.notify_tools_changed()
                if ctx.protocol_version == LATEST_PROTOCOL_VERSION
                else ctx.session.send_tool_list_changed()
            )
            return "changed"

        @server.tool()
        async def drop(ctx: Context) -> str:
            await ctx.close_sse_stream()
            return "resumed"

        @server.resource("note://{name}")
        def note(name: str) -> str:
            return f"note {name}"

        @server.prompt()
        def greet(name: str) -> str:
            return f"Hello {name}"

    @contextlib.asynccontextmanager
    async def serving(self, kind="streams", port=0, **options):
        options |= {"json_response": kind == "json", "stateless_http": kind == "sessionless"}
        app = self.server.sse_app(sse_path="/mcp") if kind == "old" else self.server.streamable_http_app(**options)
        async with listening(app, port) as origin:
            yield f"{origin}/mcp"


async def agree(params):
    return ElicitResult(action="accept", content={"sure": True})


@pytest.mark.parametrize("kind", ["streams", "json", "sessionless", "old"])
async def test_every_revision(kind):
    async with Official().serving(kind) as url:
        for name in (None, *(HANDSHAKES if kind == "old" else [*HANDSHAKES, LATEST_PROTOCOL_VERSION])):
            async with Client(url, revision=name) as client:
                assert client.revision == (name or (HANDSHAKE if kind == "old" else LATEST_PROTOCOL_VERSION))
                assert client.server_info.name == "official"
                assert text_of(await client.call_tool("route", {"zone": " é "})) == " é "
                assert "echo" in [tool.name async for tool in client.iter_tools()]
                steps, text = [], "é\u2028" * 100_000
                assert text_of(await client.call_tool("echo", {"text": text}, on_progress=steps.append)) == text
                assert len(steps) == (kind != "json")
                assert (await client.read_resource("note://é")).contents[0].text == "note é"
                assert (await client.get_prompt("greet", {"name": "you"})).messages[0].content.text == "Hello you"
                with pytest.raises(RemoteError):
                    await client.send("vendor/unknown")
                await client.ping()


@pytest.mark.parametrize(
    ("kind", "name"), [("streams", LATEST_PROTOCOL_VERSION), ("streams", HANDSHAKE), ("old", HANDSHAKE)]
)
async def test_cancellations_and_changes(kind, name):
    official = Official()
    async with official.serving(kind) as url, Client(url, revision=name, check_capabilities=False) as client:
        call = asyncio.create_task(client.call_tool("wait"))
        await official.started.wait()
        call.cancel()
        await official.stopped.wait()
        async with client.listen(tools_list_changed=True) as changes:
            await client.call_tool("change")
            assert (await anext(changes)).method == "notifications/tools/list_changed"


@pytest.mark.parametrize("kind", ["streams", "old"])
async def test_a_question(kind):
    async with Official().serving(kind) as url, Client(url, revision=HANDSHAKE, on_elicit=agree) as client:
        assert text_of(await client.call_tool("ask")) == "True"


async def test_a_stream_that_the_server_drops():
    async with (
        Official().serving(event_store=Events(), retry_interval=10) as url,
        Client(url, revision=HANDSHAKE) as client,
    ):
        assert text_of(await client.call_tool("drop")) == "resumed"


async def test_a_saved_session_and_a_restart():
    async with Official().serving() as url:
        async with Client(url, revision=HANDSHAKE) as first:
            saved = first.transport.save()
        client = Client(Http(url, session=saved), revision=HANDSHAKE)
        await client.connect()
        await client.ping()
        assert client.transport.session_id == saved["session_id"]
    async with Official().serving(port=int(url.split(":")[2].removesuffix("/mcp"))), client:
        assert text_of(await client.call_tool("echo", {"text": "again"})) == "again"
        assert client.transport.session_id != saved["session_id"]
