"""Only HTTP checks a server's `auth` and scopes, so a bridge never puts one that it reaches otherwise on HTTP."""

import sys

import pytest

from mcpmint import Bridge, Client, McpError, Principal, Server
from tests.bridge.support import ERAS, NEW, text
from tests.bridge.test_command import run
from tests.http.direct import Caller
from tests.http.serving import call, serving

SOURCE = """
from mcpmint import Server
server = Server("vault", auth=lambda token: None)
if __name__ == "__main__":
    server.run()
"""


def vault(revisions=None, scopes=(), **options):
    server = Server("vault", revisions=revisions, **options)
    server.wiped = []
    server.tool(lambda: server.wiped.append(True) or "wiped", name="wipe", scopes=scopes)
    return server


@pytest.mark.parametrize("protection", [{"auth": lambda token: None}, {"scopes": ["admin"]}], ids=["auth", "scopes"])
@pytest.mark.parametrize(("theirs", "ours"), ERAS)
async def test_it_is_refused_over_http_and_served_to_a_local_client(theirs, ours, protection):
    upstream = vault(theirs, **protection)
    async with serving(Bridge(upstream, shared=True)) as wire:
        with pytest.raises(Exception, match="has auth or scopes"):
            await Client(wire.url, revision=ours).connect()
        reply = await Caller(wire.app).alone(call("wipe"))
    assert "has auth or scopes" in reply.json()["error"]["message"] and not upstream.wiped
    async with Client(Bridge(upstream), revision=ours) as local:
        assert text(await local.call_tool("wipe")) == "wiped"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Bridge(lambda: Client(vault(auth=Principal))),
        lambda: Bridge(vault(scopes="admin"), auth=Principal),
        lambda: Bridge(Bridge(vault(auth=Principal))),
        lambda: Bridge(Bridge(vault(), auth=Principal)),
    ],
    ids=["from a function", "behind the bridge's own auth", "behind another bridge", "a protected bridge"],
)
@pytest.mark.parametrize("ours", sorted({ours for _, ours in ERAS}))
async def test_however_it_is_reached(make, ours):
    bridge = make()
    await bridge.check()
    with pytest.raises(McpError, match="has auth or scopes"):
        await bridge.check(http=True)
    async with serving(bridge) as wire:
        with pytest.raises(Exception, match="has auth or scopes"):
            await Client(wire.url, revision=ours, auth="anyone").connect()


async def test_one_that_checks_the_bridges_token_over_http_is_served():
    async with (
        serving(vault(auth=Principal)) as behind,
        serving(Bridge(lambda: Client(behind.url, auth="bridge"))) as wire,
        Client(wire.url, revision=NEW) as client,
    ):
        assert text(await client.call_tool("wipe")) == "wiped"


@pytest.mark.parametrize("command", [[], ["--", sys.executable]], ids=["a file", "a command"])
def test_the_command_does_not_start(command, tmp_path):
    (file := tmp_path / "vault.py").write_text(SOURCE)
    done = run("--http", "0", *command, str(file))
    assert done.returncode == 3 and "mcpmint run --http" in done.stderr and "Serving" not in done.stderr


async def test_auth_that_is_set_too_late_does_not_leave_the_endpoint_open():
    async with serving(server := vault()) as wire:
        server.auth = lambda token: None
        assert (await Caller(wire.app).alone(call("wipe"))).status == 500
    assert not server.wiped
