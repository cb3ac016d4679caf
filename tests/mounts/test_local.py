"""A Server that is mounted in another keeps all that it had by itself."""

import asyncio
import logging
from typing import Annotated, Literal

import pytest

from mcpmint import (
    Bridge,
    Client,
    Component,
    Context,
    Extension,
    Header,
    HttpError,
    InvalidParams,
    Principal,
    Provider,
    RemoteError,
    Server,
)
from mcpmint_types import InputRequiredResult, PromptReference, ResourceTemplateReference
from tests.bridge.support import NEW, OLD, person, text
from tests.bridge.test_tasks import workshop
from tests.bridge.upstreams import shop
from tests.http.serving import serving

eras = pytest.mark.parametrize("era", [OLD, NEW])


def billing(**options):
    async def lifespan(server):
        server.events.append("opened")
        yield "ledger"
        server.events.append("closed")

    server = Server("billing", lifespan=lifespan, **options)
    server.events = []

    @server.tool(tags={"money"})
    async def refund(order: int, ctx: Context) -> str:
        return f"{ctx.params.name} {order} in {ctx.state}"

    @server.prompt
    def remind(tone: Literal["kind", "firm"], customer: str = "") -> str:
        return f"Be {tone}"

    @server.completion("remind", "customer")
    def customers(typed, ctx):
        return [f"{typed} from {ctx.state}"]

    @server.resource("invoice://all")
    def invoices() -> str:
        return "all"

    @server.resource("invoice://{year}/{state}")
    def some(year: int, state: Literal["paid", "open"]) -> str:
        return f"{state} in {year}"

    return server


def company(inner, prefix="billing", **options):
    server = Server("company", **options)
    server.tool(lambda: "pong", name="ping")
    server.mount(inner, prefix=prefix)
    return server


async def names(client):
    return [tool.name async for tool in client.iter_tools()]


async def suggestions(client, ref, name, value):
    return (await client.complete(ref, {"name": name, "value": value})).completion.values


@eras
@pytest.mark.parametrize("page_size", [None, 1])
async def test_everything_appears_under_the_prefix(era, page_size):
    inner = billing(page_size=page_size)
    async with Client(company(inner, page_size=page_size), revision=era) as client:
        assert await names(client) == (["billing_refund", "ping"] if page_size else ["ping", "billing_refund"])
        assert text(await client.call_tool("billing_refund", {"order": 7})) == "refund 7 in ledger"
        assert (await client.get_prompt("billing_remind", {"tone": "firm"})).messages[0].content.text == "Be firm"
        [listed] = (await client.list_resources()).resources
        assert (listed.name, listed.uri) == ("billing_invoices", "invoice://all")
        assert (await client.read_resource("invoice://2026/paid")).contents[0].text == "paid in 2026"
        assert await suggestions(client, PromptReference(name="billing_remind"), "tone", "k") == ["kind"]
        assert await suggestions(client, PromptReference(name="billing_remind"), "customer", "A") == ["A from ledger"]
        template = ResourceTemplateReference(uri="invoice://{year}/{state}")
        assert await suggestions(client, template, "state", "o") == ["open"]
        with pytest.raises(RemoteError, match="Unknown tool: refund"):
            await client.call_tool("refund", {"order": 7})
        assert inner.events == ["opened"]
    assert inner.events == ["opened", "closed"]


@eras
async def test_changes_stay_live_at_any_depth(era):
    inner, middle, outer = Server("inner"), Server("middle"), Server("outer")
    middle.mount(inner, prefix="b")
    outer.mount(middle, prefix="a")
    inner.tool(lambda: 1, name="old")
    inner.resource("clock://now")(lambda: "noon")
    async with (
        Client(outer, revision=era) as client,
        client.listen(tools_list_changed=True, resource_subscriptions=["clock://now"]) as changes,
    ):
        inner.tool(lambda: 2, name="new")
        inner.remove_tool("old")
        assert (await anext(changes)).method == "notifications/tools/list_changed"
        inner.resource_updated("clock://now")
        assert (await anext(changes)).params.uri == "clock://now"
        assert await names(client) == ["a_b_new"]
        assert text(await client.call_tool("a_b_new")) == "2"
        with pytest.raises(RemoteError, match="Unknown tool"):
            await client.call_tool("a_b_old")


def test_a_clash_names_both_sides_and_changes_nothing():
    inner, outer = billing(), Server("company")
    outer.tool(lambda: 1, name="billing_refund")
    with pytest.raises(
        ValueError, match="'billing_refund' is in both the server itself and the mounted server 'billing'"
    ):
        outer.mount(inner, prefix="billing")
    outer.mount(inner, prefix="pay")
    with pytest.raises(ValueError, match="'pay_refund' is in both the mounted server 'billing' and the server itself"):
        outer.tool(lambda: 1, name="pay_refund")
    outer.tool(lambda: 1, name="pay_void")
    with pytest.raises(ValueError, match="'pay_void' is in both"):
        inner.tool(lambda: 1, name="void")
    with pytest.raises(KeyError):
        inner.remove_tool("void")
    other = Server("archive")
    other.resource("invoice://all")(lambda: "")
    with pytest.raises(ValueError, match=r"'billing' and the mounted server 'archive'; a prefix does not change URIs"):
        outer.mount(other, prefix="archive")


def test_methods_and_routes_clash_too():
    for register in (lambda server: server.on("acme/sum"), lambda server: server.route("/hook")):
        outer, one, two = Server("outer"), Server("one"), Server("two")
        for each in (one, two):
            register(each)(lambda *_: {})
        outer.mount(one)
        with pytest.raises(ValueError, match=r"is in both .*'one' and the mounted server 'two'"):
            outer.mount(two)


async def test_a_clash_of_providers_is_logged_once(caplog):
    class Fixed(Component):
        async def run(self, ctx):
            return {"content": []}

    class Extra(Provider):
        kinds = ("tool",)

        async def list(self, kind, ctx):
            return [Fixed({"name": "ping", "inputSchema": {"type": "object"}})]

    inner = Server("extra")
    inner.add_provider(Extra())
    async with Client(company(inner, None)) as client:
        assert await names(client) == await names(client) == ["ping"]
        assert text(await client.call_tool("ping")) == "pong"
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert "'ping' is in both the server itself and the mounted server 'extra'" in record.message


async def test_what_cannot_be_mounted():
    one, two = Server("one"), Server("two")
    one.mount(two)
    for outer, inner in ((one, one), (two, one)):
        with pytest.raises(ValueError, match="cannot be mounted in itself"):
            outer.mount(inner, prefix="again")
    with pytest.raises(ValueError, match="A prefix has only"):
        one.mount(Server("three"), prefix="my tools")
    with pytest.raises(TypeError, match="A Server as the target takes no timeout"):
        one.mount(Server("three"), timeout=1)
    with pytest.raises(TypeError, match=r"Server\.mount.*'prefx'"):
        one.mount(Server("three"), prefx="a")
    with pytest.raises(TypeError, match="A bridge passes for one server"):
        Bridge(one).mount(two)
    async with one.running():
        with pytest.raises(RuntimeError, match="before the server runs"):
            one.mount(Server("three"))


async def test_auth_is_never_dropped():
    verify = {"t": Principal("ada")}.get
    with pytest.raises(ValueError, match="'billing' has auth, which mounting it in 'company' would bypass"):
        company(billing(auth=verify))
    company(billing(auth=verify), auth=verify)
    outer = company(inner := billing())
    inner.auth = verify
    with pytest.raises(ValueError, match="would bypass"):
        async with outer.running():
            pass


@eras
async def test_its_middleware_runs_inside_the_outer_ones_for_its_own_requests_only(era):
    inner, seen = billing(), []
    outer = company(inner)

    @outer.middleware
    async def tag(ctx, call_next):
        ctx.tenant = "acme"
        seen.append(("outer", ctx.component and ctx.component.name))
        return await call_next(ctx)

    @inner.middleware
    async def describe(ctx, call_next):
        seen.append((ctx.state, ctx.component and ctx.component.name, ctx.tenant))
        result = await call_next(ctx)
        for tool in result.get("tools", ()):
            tool["description"] = "Edited"
        return result

    outer.filter(lambda component, ctx: component.name == "ping" or "money" in component.tags)
    async with Client(outer, revision=era, check_output=False) as client:
        assert [tool.description for tool in (await client.list_tools()).tools] == [None, "Edited"]
        await client.ping()
        seen.clear()
        await client.call_tool("ping")
        await client.call_tool("billing_refund", {"order": 1})
    assert seen == [("outer", "ping"), ("outer", "billing_refund"), ("ledger", "refund", "acme")]


async def test_its_refusal_of_a_list_costs_only_its_own_entries():
    inner = billing()

    @inner.middleware
    async def closed(ctx, call_next):
        raise InvalidParams("Closed")

    async with Client(company(inner)) as client:
        assert await names(client) == ["ping"]
        with pytest.raises(RemoteError, match="Closed"):
            await client.call_tool("billing_refund", {"order": 1})


@eras
async def test_its_scopes_and_the_mounts_are_checked(era):
    inner = Server("inner")
    inner.tool(lambda: "done", name="wipe", scopes="write")
    inner.on("acme/peek")(lambda params, ctx: {"seen": True})
    tokens = {name: Principal(name, scopes=name.split("+")) for name in ("write", "staff", "staff+write")}
    outer = Server("outer", auth=tokens.get)
    outer.mount(inner, prefix="db", scopes="staff")
    async with serving(outer) as wire:
        for token in ("write", "staff"):
            async with Client(wire.url, revision=era, auth=token) as client:
                with pytest.raises(HttpError, match="403"):
                    await client.call_tool("db_wipe")
                if token == "write":
                    with pytest.raises(HttpError, match="403"):
                        await client.send("acme/peek")
        async with Client(wire.url, revision=era, auth="staff+write") as client:
            assert text(await client.call_tool("db_wipe")) == "done"
            assert (await client.send("acme/peek"))["seen"]


@eras
async def test_questions_progress_and_its_own_methods(era):
    inner, steps = shop(), []
    async with person(company(inner, "shop"), era) as client:
        assert text(await client.call_tool("shop_greet")) == ": hello Ada"
        assert text(await client.call_tool("shop_two_steps")) == "first file:///Ada"
        await client.call_tool("shop_chatter", {"text": "hi"}, on_progress=steps.append)
        assert (await client.call_tool("shop_either", {"number": True})).structured_content in (3, {"result": 3})
        assert (await client.send("example/count", {"items": [1, 2]}))["count"] == 2
        await client.notify("notifications/example/note", {"a": 1})
        assert (await asyncio.wait_for(inner.seen.notes.get(), 5))["a"] == 1
    assert [step.progress for step in steps] == [1, 2]


@eras
async def test_the_tasks_of_several_servers_are_the_outer_ones(era):
    outer = Server("outer")
    outer.mount(workshop(None), prefix="a")
    outer.mount(workshop(None), prefix="b")
    async with person(outer, era) as client:
        assert text(await client.call_tool("a_sand")) == "task"
        handle = await client.start_tool("b_engrave")
        assert text(await handle.result()) == "engraved Ada"
        assert (await client.get_task(handle.id)).status == "completed"
        assert client.extension("com.example/paint") == {}


async def test_a_mirrored_header_is_sent_for_a_mounted_tool():
    inner = Server("inner")

    @inner.tool
    def where(region: Annotated[str, Header("Region")], ctx: Context) -> str:
        return ctx.headers["mcp-param-region"]

    async with serving(company(inner, "geo")) as wire, Client(wire.url) as client:
        assert text(await client.call_tool("geo_where", {"region": "east"})) == "east"


@eras
async def test_a_server_of_plain_handlers(era):
    inner = Server("raw")
    inner.on("tools/list")(lambda params, ctx: {"tools": [{"name": "hi", "inputSchema": {"type": "object"}}]})
    inner.on("tools/call")(lambda params, ctx: {"content": [{"type": "text", "text": params.name}]})
    async with Client(company(inner, "raw"), revision=era) as client:
        assert await names(client) == ["ping", "raw_hi"]
        assert text(await client.call_tool("raw_hi")) == "hi"


async def test_each_round_of_a_mounted_tool_s_questions_is_found_as_the_outer_server_s():
    inner, states = billing(), []

    @inner.tool
    async def approve(ctx: Context):
        if not ctx.input_responses:
            return InputRequiredResult(input_requests={"roots": {"method": "roots/list"}})
        return f"{ctx.params.name} in {ctx.state} of {ctx.mounted_server}"

    server = company(inner)
    server.filter(lambda component, ctx: states.append((ctx.state, ctx.mounted_server)) or True)
    async with Client(server, revision=OLD, on_roots=lambda _: {"roots": []}) as client:
        assert text(await client.call_tool("billing_approve")) == "approve in ledger of billing"
    assert set(states) == {(None, None)}


async def test_the_outer_server_s_context_stays_its_own():
    server, contexts = company(billing()), []
    server.filter(lambda component, ctx: contexts.append(ctx) or True)
    async with Client(server) as client:
        assert text(await client.call_tool("billing_refund", {"order": 7})) == "refund 7 in ledger"
    ctx = next(each for each in contexts if each.method == "tools/call")
    assert (ctx.state, ctx.mounted_server) == (None, None)
    assert ctx.params.name == ctx.component.name == "billing_refund"


async def test_a_mounted_extension_may_change_the_params_of_what_the_outer_server_answers():
    class LowerCase(Extension):
        def wrap(self, method, revision):
            return self.lower if method == "resources/subscribe" else None

        def lower(self, ctx, call_next):
            ctx.params.uri = ctx.params.uri.lower()
            return call_next(ctx)

    inner, updated = billing(extensions=[LowerCase()]), asyncio.Queue()
    client = Client(company(inner), revision=OLD)
    client.on("notifications/resources/updated")(updated.put)
    async with asyncio.timeout(10), client:
        await client.send("resources/subscribe", {"uri": "invoice://ALL"})
        inner.resource_updated("invoice://all")
        assert (await updated.get()).uri == "invoice://all"
