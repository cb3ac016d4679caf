"""A provider, an extension and a responder, written from docs/extensions.md alone."""

import asyncio
import contextlib

import pytest

from mcpmint import Client, Component, Context, Extension, Provider, RemoteError, Responder, Server, ToolError

eras = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])


class Lookup(Component):
    async def run(self, ctx):
        if self.key == "broken":
            raise ToolError("It is broken")
        return {"content": "no list" if self.key == "invalid" else [{"type": "text", "text": f"row {self.key}"}]}


class Table(Provider):
    kinds = ("tool",)

    def __init__(self, *names):
        self.names, self.is_open = [*names], False

    async def list(self, kind, ctx):
        return [Lookup({"name": name, "inputSchema": {"type": "object"}}, tags=["row"]) for name in self.names]

    @contextlib.asynccontextmanager
    async def lifespan(self):
        self.is_open = True
        yield
        self.is_open = False


class Mailbox(Responder):
    def __init__(self):
        self.notes, self.outcome = [], asyncio.get_running_loop().create_future()

    async def ask(self, question):
        return {"action": "decline"}

    async def notify(self, method, params):
        self.notes.append(params["data"])

    def finish(self, outcome):
        self.outcome.set_result(outcome)


class Later(Extension):
    """Answers each call at once, and keeps the result to be collected. It also hides the tools named `secret`."""

    id, settings, is_stopped = "com.example/later", {"boxes": 1}, False

    def handlers(self, revision):
        return {"later/collect": self.collect}

    def wrap(self, method, revision):
        return self.defer if method == "tools/call" else None

    def list_filter(self, kind, ctx):
        return lambda listing: None if listing["name"] == "secret" else listing

    async def defer(self, ctx, call_next):
        self.mailbox = Mailbox()
        ctx.call.defer(self.mailbox)
        ctx.call.reply_early({"content": [{"type": "text", "text": "later"}]})
        return await call_next(ctx)

    async def collect(self, ctx):
        return {"kept": await self.mailbox.outcome, "notes": self.mailbox.notes}

    async def stop(self):
        self.is_stopped = True


async def text_of(call):
    return (await call).content[0].text


@eras
async def test_a_provider_is_listed_paged_and_called_beside_registered_functions(revision):
    server, table, tags = Server("s", page_size=2), Table("own", "a", "broken", "invalid"), []
    server.tool(lambda: "function", name="own")
    server.add_provider(table)

    @server.middleware
    async def note_tags(ctx, call_next):
        tags.extend(ctx.component.tags if ctx.component else ())
        return await call_next(ctx)

    async with Client(server, revision=revision) as client:
        assert table.is_open
        assert [tool.name async for tool in client.iter_tools()] == ["a", "broken", "invalid", "own"]
        assert [await text_of(client.call_tool(name)) for name in ("own", "a")] == ["function", "row a"]
        assert tags == ["row"]
        assert (await client.call_tool("broken")).is_error
        with pytest.raises(RemoteError):
            await client.call_tool("invalid")
        async with client.listen(tools_list_changed=True) as changes:
            table.changed("tool")
            assert (await anext(aiter(changes))).method == "notifications/tools/list_changed"
    assert not table.is_open


@eras
async def test_an_extension_declares_serves_filters_and_defers(revision):
    server = Server("s", extensions=[later := Later()])
    server.add_provider(Table("secret"))

    @server.tool
    async def confirm(ctx: Context):
        await ctx.warning("asking")
        return (await ctx.elicit("Sure?")).action

    async with Client(server, revision=revision, on_elicit=pytest.fail, on_log=pytest.fail) as client:
        assert client.extension(Later.id) == {"boxes": 1}
        assert [tool.name async for tool in client.iter_tools()] == ["confirm"]
        assert await text_of(client.call_tool("confirm")) == "later"
        collected = await client.send("later/collect")
        assert (collected["kept"]["content"][0]["text"], collected["notes"]) == ("decline", ["asking"])
    assert later.is_stopped
