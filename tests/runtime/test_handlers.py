"""How handlers run: their tasks and context variables, the lifespan, middleware, and closing."""

import asyncio
import contextlib
import gc
import threading
import weakref
from contextvars import ContextVar

import anyio
import pytest

from mcpmint import Client, ConnectionClosed, Context, Limits, McpError, RemoteError, Server, ToolError, from_thread
from mcpmint_types import Method, RequestParams, Result
from tests.runtime import shop
from tests.runtime.link import SHOP, text
from tests.runtime.wires import call, raw, said, until

USER = ContextVar("user", default="nobody")


async def burst(server, *calls):
    """The answers to calls that arrive in one read."""
    async with raw(server) as wire:
        wire.send(*(call(id, tool, **arguments) for id, (tool, arguments) in enumerate(calls)))
        replies = await wire.read_by_id(len(calls))
    return [said(replies[id]) for id in range(len(calls))]


async def accept(params):
    return {"action": "accept"}


# A task for each call


async def test_each_call_has_a_task_of_its_own():
    server, tasks = Server("tasks"), set()

    @server.tool
    async def note() -> str:
        tasks.add(asyncio.current_task())
        return "noted"

    assert await burst(server, *[("note", {})] * 20) == ["noted"] * 20
    assert len(tasks) == 20


async def test_a_task_cancelled_before_its_first_step_answers_and_gives_up_its_place():
    server = Server("early", limits=Limits(in_flight=2))

    @server.tool
    async def run(ctx: Context) -> str:
        if second := ctx.call.request.peer.running.get(1):
            second.task.cancel()
        await asyncio.sleep(0)
        return str(len(ctx.call.request.peer.scheduler.active))

    async with raw(server) as wire:
        wire.send(call(0, "run"), call(1, "run"))
        assert (await wire.read_by_id(2))[1]["error"]["message"] == "Internal error"
        wire.send(call(2, "run"))
        assert said((await wire.read_by_id(1))[2]) == "1"


async def test_context_variables_stay_with_their_call():
    server = Server("users")

    @server.tool
    async def visit(name: str, waits: int) -> str:
        found = USER.get()
        token = USER.set(name)
        for _ in range(waits):
            await asyncio.sleep(0)
        kept = await asyncio.to_thread(USER.get) if waits else USER.get()
        if waits == 2:
            USER.reset(token)  # only possible in the context that made it
        return f"{found} {kept}"

    calls = [("visit", {"name": f"u{n}", "waits": waits}) for n, waits in enumerate([0, 0, 2, 0, 1, 2, 0])]
    assert await burst(server, *calls) == [f"nobody u{n}" for n in range(7)]


async def test_a_callers_context_variables_do_not_reach_a_server_in_memory():
    server = Server("users")
    server.tool(lambda: USER.get(), name="who")
    async with Client(server) as client:
        USER.set("the caller")
        assert text(await client.call_tool("who")) == "nobody"


@pytest.mark.parametrize("first", ["quick", "timeout", "group", "scope", "self"])
async def test_timeouts_and_task_groups_touch_only_their_own_call(first):
    server = Server("structured")

    @server.tool
    async def run(how: str) -> str:
        if how == "quick":
            async with asyncio.timeout(0):
                with anyio.CancelScope():
                    pass
        elif how == "timeout":
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Event().wait()
        elif how == "group":
            with pytest.raises(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(asyncio.wait_for(asyncio.Event().wait(), 0))
                    await asyncio.Event().wait()
        elif how == "scope":
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep_forever)
                with anyio.move_on_after(0):
                    await anyio.sleep_forever()
                assert await anyio.to_thread.run_sync(int) == 0
                tasks.cancel_scope.cancel()
        elif how == "self":
            asyncio.current_task().cancel()
        else:
            await asyncio.sleep(0.005)
        return how

    order = [first, "bystander", "quick", "timeout", "self", "group", "scope", "bystander"]
    assert await burst(server, *(("run", {"how": how}) for how in order)) == order


async def test_a_sync_tool_can_ask(era):
    server = Server("threads")

    @server.tool
    def confirm(ctx: Context) -> str:
        assert threading.current_thread() is not threading.main_thread()
        return from_thread(ctx.elicit("Sure?")).action

    async with Client(server, revision=era, on_elicit=accept) as client:
        assert text(await client.call_tool("confirm")) == "accept"


async def test_nothing_of_a_call_is_kept_however_it_ends(era):
    server, contexts = Server("tidy"), weakref.WeakSet()

    @server.tool
    async def run(ctx: Context, hang: bool):
        contexts.add(ctx)
        await ctx.elicit("Go on?")
        await ctx.progress(1)
        if hang:
            await asyncio.Event().wait()

    before = asyncio.all_tasks()
    async with Client(server, revision=era, on_elicit=accept) as client:
        await client.call_tool("run", {"hang": False})
        calling = asyncio.create_task(client.call_tool("run", {"hang": True}, on_progress=lambda _: calling.cancel()))
        await asyncio.wait([calling])
        async with client.listen(tools_list_changed=True):
            pass
        await client.ping()
        gc.collect()
        assert (
            not contexts and not client._dispatcher.session.pending and not server._dispatcher.subscriptions.listeners
        )
    assert asyncio.all_tasks() == before and not server._dispatcher.subscriptions.sessions


# The lifespan


def living_server(trail, start=None):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        async with anyio.create_task_group():  # must be left in the task that entered it
            trail.append("up")
            try:
                if start is not None:
                    await start()
                yield "the pool"
            finally:
                trail.append("down")

    server = Server("living", lifespan=lifespan)

    @server.tool
    async def use(ctx: Context, hang: bool = False) -> str:
        try:
            trail.append("used")
            await asyncio.sleep(3600 if hang else 0)
            return ctx.state
        finally:
            await asyncio.sleep(0)
            trail.append("released")

    return server


async def test_one_lifespan_serves_all_who_overlap_and_outlasts_their_handlers():
    server = living_server(trail := [])
    first, second = Client(server), Client(server)
    await asyncio.gather(first.connect(), second.connect())
    await first.close()
    assert text(await second.call_tool("use")) == "the pool"
    calling = asyncio.create_task(second.call_tool("use", {"hang": True}))
    await until(lambda: trail.count("used") == 2)
    await second.close()
    assert isinstance(calling.exception(), ConnectionClosed)
    async with first:
        pass
    assert trail == ["up", "used", "released", "used", "released", "down", "up", "down"]


async def test_a_lifespan_that_fails_to_start_says_why_and_is_tried_again():
    outcomes = [OSError("no database"), None]

    @contextlib.asynccontextmanager
    async def lifespan(server):
        if problem := outcomes.pop(0):
            raise problem
        yield

    client = Client(Server("flaky", lifespan=lifespan))
    with pytest.raises(OSError, match="no database"):
        await client.connect()
    async with client:
        await client.ping()


async def test_a_lifespan_that_fails_later_is_logged_at_once_and_raised_at_the_end(caplog):
    async def worker():
        await broken.wait()
        raise OSError("lost the database")

    @contextlib.asynccontextmanager
    async def lifespan(server):
        async with asyncio.TaskGroup() as group:
            group.create_task(worker())
            yield

    broken = asyncio.Event()
    with pytest.raises(ExceptionGroup):
        async with Server("fragile", lifespan=lifespan).running():
            broken.set()
            await until(lambda: "lost the database" in caplog.text)


async def test_a_start_that_no_one_waits_for_is_given_up():
    connecting = asyncio.create_task(Client(living_server(trail := [], asyncio.Event().wait)).connect())
    await until(lambda: trail)
    connecting.cancel()
    await until(lambda: trail == ["up", "down"])
    await asyncio.wait([connecting])


# Middleware and handlers of one's own


async def test_server_middleware_wraps_every_request_and_what_it_returns_is_checked_and_shaped(era):
    server, trail = shop.build(), []

    @server.middleware
    async def outer(ctx, call_next):
        trail.append(ctx.method)
        return await call_next(ctx)

    @server.middleware
    async def inner(ctx, call_next):
        name = getattr(ctx.params, "name", None)
        trail.append(name)
        if name == "forbidden":
            raise McpError(4003, "Not for you")
        if name == "limited":
            raise ToolError("Slow down")
        made_up = {"cached": {"content": [], "resultType": "complete"}, "broken": {"content": 7}}
        return made_up.get(name) or await call_next(ctx)

    async with Client(server, revision=era) as client:
        assert text(await client.call_tool("echo", {"text": "hi"})) == "hi"
        assert trail[0] in ("initialize", "server/discover") and trail[2:4] == ["tools/call", "echo"]
        assert ("resultType" in await client.send("tools/call", {"name": "cached"})) == (trail[0] != "initialize")
        limited = await client.call_tool("limited")
        assert (limited.is_error, text(limited)) == (True, "Slow down")
        for name, expected in (("forbidden", 4003), ("broken", -32603)):
            with pytest.raises(RemoteError) as caught:
                await client.call_tool(name)
            assert caught.value.code == expected


async def test_what_middleware_changes_for_one_caller_the_next_does_not_see(era):
    server = shop.build()

    @server.middleware
    async def personalise(ctx, call_next):
        result = await call_next(ctx)
        if ctx.method == "tools/list" and ctx.client_info.name == "ann":
            result["tools"][0]["description"] = "For Ann's eyes"
        return result

    for name, description in (("ann", "For Ann's eyes"), ("bob", "Add two numbers.")):
        async with Client(server, revision=era, name=name) as client:
            assert (await client.list_tools()).tools[0].description == description


async def test_client_middleware_sees_a_call_once_whatever_its_rounds(era):
    async with Client(shop.build(), revision=era, on_elicit_url=accept) as client:
        trail = []

        @client.middleware
        async def rename(call, call_next):
            trail.append(call.params["name"])
            call.params = {**call.params, "name": "pay"}
            return await call_next(call)

        assert text(await client.call_tool("alias")) == "accept" and trail == ["alias"]


async def test_a_typed_method_of_ones_own(era):
    class Double(RequestParams):
        number: int

    class Doubled(Result):
        number: int

    method = Method("math/double", params=Double, result=Doubled)
    server = Server("math")
    server.on(method)(lambda params, ctx: Doubled(number=params.number * 2))
    server.on("*")(lambda params, ctx: {"heard": ctx.method})
    async with Client(server, revision=era) as client:
        assert (await client.request(method, Double(number=4))).number == 8
        assert (await client.send("math/other"))["heard"] == "math/other"
    async with Client(server, revision=era) as stranger:
        with pytest.raises(RemoteError, match="number"):
            await stranger.send("math/double", {"number": "4"})


async def test_only_an_mcp_errors_text_leaves_the_server(era, caplog):
    server = Server("leaky")

    def leak(*_):
        raise RuntimeError("hunter2")

    def unsendable(params, ctx):
        raise McpError(1, "hunter2", object())

    def passed_on(params, ctx):
        raise RemoteError(-32022, "hunter2", {"supported": [era]})

    server.resource("x://a", name="a")(lambda: leak())
    server.prompt(lambda: leak(), name="p")
    for handler in (leak, unsendable, passed_on):
        server.on(f"x/{handler.__name__}")(handler)
    async with Client(server, revision=era) as client:
        own = [client.send(f"x/{name}") for name in ("leak", "unsendable", "passed_on")]
        for calling in (client.read_resource("x://a"), client.get_prompt("p"), *own):
            with pytest.raises(RemoteError) as caught:
                await calling
            assert caught.value.to_wire() == {"code": -32603, "message": "Internal error"}
    assert "hunter2" in caplog.text


async def test_pages_neither_skip_nor_repeat_when_the_list_changes():
    server = Server("paged", page_size=2)
    for name in "abcd":
        server.tool(lambda: None, name=name)
    async with Client(server) as client:
        names = []
        async for tool in client.iter_tools():
            names.append(tool.name)
            server.remove_tool(tool.name)
    assert names == [*"abcd"]


async def test_the_last_change_from_a_thread_is_never_lost(era):
    server = shop.build()

    def announce():
        for number in range(2000):
            server.announce("notifications/resources/updated", {"uri": "shop://hours", "number": number})

    async with (
        Client(server, revision=era) as client,
        client.listen(resource_subscriptions=["shop://hours"]) as changes,
    ):
        announcing = asyncio.create_task(asyncio.to_thread(announce))
        while (await anext(changes)).params.to_wire()["number"] < 1999:
            pass
        await announcing


# Closing


@pytest.fixture(params=["memory", "stdio"])
def target(request):
    return shop.build() if request.param == "memory" else SHOP


async def test_clients_close_in_any_order_from_any_task_any_number_of_times(target):
    first, second = Client(target), Client(target)
    await asyncio.gather(first.connect(), second.connect())
    await first.close()
    await second.ping()
    await asyncio.gather(second.close(), second.close(), first.close())
    with pytest.raises(ConnectionClosed):
        await second.ping()


async def test_closing_ends_calls_callbacks_and_subscriptions_at_once(era):
    trail = []

    async def dialog(params):
        trail.append("shown")
        try:
            await asyncio.Event().wait()
        finally:
            trail.append("withdrawn")

    async with Client(shop.build(), revision=era, on_elicit=dialog) as client:
        calls = asyncio.gather(
            *(client.call_tool(tool, {"name": "n"}) for tool in ("hang", "rate")), return_exceptions=True
        )
        async with client.listen(tools_list_changed=True) as changes:
            await until(lambda: trail)
            await asyncio.create_task(client.close())
            assert [change async for change in changes] == []
        assert [type(outcome) for outcome in await calls] == [ConnectionClosed] * 2
        await until(lambda: trail == ["shown", "withdrawn"])


async def test_a_callback_may_close_its_own_client(era):
    async def walk_out(params):
        await client.close()

    server = living_server(trail := [])

    @server.tool
    async def ask(ctx: Context):
        await ctx.elicit("Stay?")

    async with Client(server, revision=era, on_elicit=walk_out) as client:
        with pytest.raises(ConnectionClosed):
            await client.call_tool("ask")
    assert trail == ["up", "down"]


async def test_closing_runs_its_course_inside_a_cancelled_scope():
    with anyio.CancelScope() as scope:
        async with Client(living_server(trail := [])):
            scope.cancel()
    await until(lambda: trail == ["up", "down"])


async def test_closing_while_connecting(target):
    client = Client(target)
    for turns in range(0, 12, 1 if isinstance(target, Server) else 4):
        connecting = asyncio.create_task(client.connect())
        for _ in range(turns + 1):
            await asyncio.sleep(0)
        await client.close()
        (outcome,) = await asyncio.gather(connecting, return_exceptions=True)
        assert outcome is None or isinstance(outcome, ConnectionClosed)
        assert client._dispatcher.session is None or client._dispatcher.session.closed
    async with client:
        await client.ping()
