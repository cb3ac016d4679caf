"""What a further server says to a handler is not for that handler's caller, unless the handler forwards it."""

import pytest

from mcpmint import Bridge, Client, Context, McpError, RemoteError, Server
from mcpmint.auth import AuthError
from mcpmint.transports.memory import MemoryTransport
from mcpmint_types import HEADER_MISMATCH, INTERNAL_ERROR, LATEST
from tests.http.serving import serving

OLD = "2025-11-25"
eras = pytest.mark.parametrize("revision", [OLD, LATEST])


async def call_further(code=-32001):
    further = Server("further")

    @further.tool
    async def fail():
        raise McpError(code, "private detail", {"host": "private data"})

    async with Client(further) as client:
        await client.call_tool("fail")


async def log_in():
    raise AuthError("the issuer refused: private detail")


async def outcome(call):
    try:
        return (await call).to_wire()
    except RemoteError as error:
        return error.to_wire()


@eras
@pytest.mark.parametrize("work", [call_further, log_in])
async def test_no_kind_of_handler_passes_it_on(work, revision, caplog):
    server = Server("front")

    async def handler():
        await work()

    server.tool(handler, name="plain")
    server.tool(handler, name="task", task="required")
    server.resource("x://a")(handler)
    server.prompt(handler)
    server.on("acme/any")(lambda params, ctx: handler())
    async with Client(server, revision=revision) as client:
        for name in ("plain", "task"):
            result = await client.call_tool(name)
            assert result.is_error and result.content[0].text == f"The tool {name} failed with an internal error"
        for call in (client.read_resource("x://a"), client.get_prompt("handler"), client.send("acme/any")):
            assert await outcome(call) == {"code": INTERNAL_ERROR, "message": "Internal error"}
    assert caplog.text.count("Error: ") >= 5 and "private detail" in caplog.text


@eras
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (-32001, {"code": -32001, "message": "private detail", "data": {"host": "private data"}}),
        (HEADER_MISMATCH, {"code": INTERNAL_ERROR, "message": "Internal error"}),
    ],
)
async def test_a_gateway_forwards_it_unless_it_would_invite_a_retry(code, expected, revision):
    gateway = Server("gateway")

    @gateway.on("acme/any")
    async def forward(params, ctx):
        try:
            await call_further(code)
        except RemoteError as error:
            raise error.forwarded() from None

    async with Client(gateway, revision=revision) as client:
        assert await outcome(client.send("acme/any")) == expected


@pytest.mark.parametrize("task", [False, "required"])
@pytest.mark.parametrize("bridged", [False, True])
async def test_a_client_hears_its_own_refusal(task, bridged):
    server = Server("front")

    @server.tool(task=task)
    async def ponder(ctx: Context):
        await ctx.sample("Hi")

    async def refuse(params):
        raise McpError(-1, "The user said no", {"why": "cost"})

    async with Client(Bridge(server) if bridged else server, revision=OLD, on_sample=refuse) as client:
        assert await outcome(client.call_tool("ponder")) == {
            "code": -1,
            "message": "The user said no",
            "data": {"why": "cost"},
        }


async def test_a_callback_does_not_tell_one_server_what_another_said():
    server = Server("front")

    @server.tool
    async def ponder(ctx: Context) -> str:
        with pytest.raises(RemoteError) as refusal:
            await ctx.sample("Hi")
        return str(refusal.value.to_wire())

    async with Client(server, revision=OLD, on_sample=lambda params: call_further()) as client:
        said = (await client.call_tool("ponder")).content[0].text
    assert "Internal error" in said and "private" not in said


async def test_a_bridge_keeps_its_own_failed_login_from_http_clients():
    class Locked(MemoryTransport):
        async def open(self, peer):
            await log_in()

    async with serving(Bridge(lambda: Client(Locked(Server("s")._dispatcher)))) as wire:
        with pytest.raises(RemoteError, match="the bridge's log has the reason"):
            await Client(wire.url, revision=OLD).connect()
