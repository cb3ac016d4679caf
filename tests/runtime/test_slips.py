"""What users write by mistake, or by a natural guess, either works or says what to write."""

import asyncio
import contextlib
import socket

import pytest

from mcpmint import Client, Context, RemoteError, Server, TransportError, from_thread
from mcpmint.auth import TokenStore
from tests.runtime.wires import NEW, OLD


async def agree(params):
    return {"action": "accept"}


async def call(function, **options):
    server = Server("one")
    server.tool(function, name="it")
    async with Client(server, **{"on_elicit": agree, **options}) as client:
        return await client.call_tool("it")


def test_a_server_with_tasks_runs_in_one_loop_after_another():
    server = Server("jobs")

    @server.tool(task=True)
    async def ask(ctx: Context) -> bool:
        return bool(await ctx.elicit("Sure?"))

    async def use(revision):
        async with Client(server, revision=revision, on_elicit=agree) as client:
            return (await client.call_tool("ask")).content[0].text

    assert [asyncio.run(use(revision)) for revision in (NEW, "2025-06-18", OLD, NEW)] == ["true"] * 4


def test_a_client_and_a_token_store_serve_one_loop_after_another():
    server, store = Server("jobs"), TokenStore()
    server.tool(lambda: "done", name="job", task=True)
    client = Client(server, revision=OLD)

    async def hold():
        async with store.lock("https://a.example"):
            await asyncio.sleep(0)

    async def use():
        await asyncio.gather(hold(), hold())
        async with client:
            results = await asyncio.gather(client.call_tool("job"), client.call_tool("job"))
        return [result.content[0].text for result in results]

    assert asyncio.run(use()) == asyncio.run(use()) == ["done", "done"]


async def test_a_taken_port_does_not_end_the_callers_loop():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match=r"Cannot serve late: .*in use"):
        await asyncio.create_task(Server("late").serve_http(port=taken.getsockname()[1]))


async def test_a_command_line_in_one_item_is_told_to_split():
    with pytest.raises(TransportError, match="each argument is an item of its own"):
        await Client(["python server.py"]).connect()


async def test_a_callback_that_fails_is_named_as_the_clients_fault():
    async def ask(ctx: Context) -> bool:
        return bool(await ctx.elicit("Sure?"))

    with pytest.raises(RemoteError, match="The client failed to answer elicitation/create: Internal error"):
        await call(ask, revision=OLD, on_elicit=lambda params: 1 / 0)


def test_a_client_left_open_in_a_closed_loop_says_so_and_does_not_spoil_its_server():
    @contextlib.asynccontextmanager
    async def lifespan(server):
        yield asyncio.get_running_loop()

    server = Server("loops", lifespan=lifespan)

    @server.tool
    async def fresh(ctx: Context) -> bool:
        return ctx.state is asyncio.get_running_loop()

    left = Client(server)
    asyncio.run(left.connect())
    for use in (left.list_tools, left.connect, left.close):
        with pytest.raises(RuntimeError, match="connected in another event loop"):
            asyncio.run(use())

    async def again():
        async with Client(server) as client:
            return (await client.call_tool("fresh")).structured_content

    assert asyncio.run(again()) is True


@pytest.mark.parametrize(
    "ask", [lambda ctx: ctx.elicit("Sure?"), lambda ctx: ctx.elicit_url("Go?", "https://a.example")]
)
async def test_a_question_that_is_not_awaited_is_no_consent(ask, caplog):
    def delete(ctx: Context) -> str:
        return "deleted" if ask(ctx) else "kept"

    assert (await call(delete)).is_error
    assert "has not been asked" in caplog.text


async def test_a_question_can_be_a_task_or_come_from_a_thread(era):
    async def both(ctx: Context) -> bool:
        doomed = asyncio.create_task(ctx.elicit("Never?"))
        doomed.cancel()
        return all(await asyncio.gather(ctx.elicit("One?"), asyncio.create_task(ctx.elicit("Two?"))))

    def threaded(ctx: Context) -> bool:
        return bool(from_thread(ctx.elicit("Sure?")))

    for function in (both, threaded):
        assert (await call(function, revision=era)).content[0].text == "true"


async def test_asking_from_a_loop_of_ones_own_fails_and_does_not_hang(era, caplog):
    def ask(ctx: Context) -> bool:
        return bool(asyncio.run(ctx.elicit("Sure?")))

    assert (await call(ask, revision=era)).is_error
    assert "with from_thread()" in caplog.text


@pytest.mark.parametrize("form", [bool, str, {"sure": bool}])
async def test_a_plain_type_is_no_form(form, caplog):
    async def ask(ctx: Context) -> bool:
        return bool(await ctx.elicit("Sure?", form))

    assert (await call(ask)).is_error
    assert "Make one value a field" in caplog.text


async def test_ctx_needs_no_hint():
    assert (await call(lambda ctx: ctx.method)).content[0].text == "tools/call"

    def hinted(ctx: str = "mine"):
        return ctx

    assert (await call(hinted)).content[0].text == "mine"


async def test_what_has_no_json_form_is_logged_as_text():
    async def complain(ctx: Context) -> str:
        await ctx.error({"error": ValueError("no tea")})
        return "done"

    heard = asyncio.Queue()
    assert not (await call(complain, on_log=heard.put_nowait)).is_error
    assert heard.get_nowait().data == {"error": "no tea"}


async def test_arguments_by_keyword_are_not_dropped():
    server, ran = Server("files"), []

    @server.tool
    def wipe(dry_run: bool = False) -> None:
        ran.append(dry_run)

    async with Client(server) as client:
        for use in (client.call_tool, client.start_tool):
            with pytest.raises(
                TypeError,
                match=rf"Client.{use.__name__}\(\) got an unexpected keyword argument 'dry_run'; arguments go in",
            ):
                await use("wipe", dry_run=True)
        with pytest.raises(TypeError, match=r"Client.send\(\) got an unexpected keyword argument 'time_out'"):
            await client.send("tools/list", time_out=1)
        with pytest.raises(TypeError, match=r"METHODS\['tools/list'\]"):
            await client.request("tools/list")
    assert ran == []


async def test_a_callback_that_returns_a_bare_value_is_told_what_to_return():
    async def ask(ctx: Context) -> str:
        return (await ctx.sample("Hello")).model

    with pytest.raises(TypeError, match="Expected a model of mcpmint_types or a dict, not a value of type str"):
        await call(ask, on_sample=lambda params: "Hi")


async def test_an_announcement_may_be_awaited(era):
    server = Server("clock")
    server.resource("clock://now", name="now")(lambda: "noon")
    async with Client(server, revision=era) as client, client.listen(resource_subscriptions=["clock://now"]) as changes:
        server.resource_updated("clock://now")
        assert (await anext(aiter(changes))).params.uri == "clock://now"


async def test_a_lifespan_needs_no_decorator():
    async def lifespan(server):
        yield "ready"

    server = Server("bare", lifespan=lifespan)
    async with server.running():
        assert server._dispatcher.state == "ready"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_run_inside_a_loop_names_what_to_await(transport):
    with pytest.raises(RuntimeError, match=f"await server.serve_{transport}"):
        Server("notebook").run(transport)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: Server("s", version=1), "version must be of type str, not int"),
        (lambda: Server("s", version=None), "name and version must be of type str, not None"),
        (lambda: Server("s", title=1), "title must be of type str, not int"),
        (lambda: Server("s", cache=60), "cache must be of type CacheHint"),
        (lambda: Server("s").resource("a://b", cache=60), "cache must be of type CacheHint"),
        (lambda: Server("s", limits={"drain": 1}), "limits must be of type Limits"),
        (lambda: Client(Server("s"), limits={"drain": 1}), "limits must be of type Limits"),
        (lambda: Server("s").on(agree), "needs its method"),
        (lambda: Client(Server("s")).on(agree), "needs its method"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_given(slip, message):
    with pytest.raises(TypeError, match=message):
        slip()
