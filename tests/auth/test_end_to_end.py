"""`Client` and `Server` with an authorization server between them."""

import asyncio
import logging
import os
import shlex
import sys
import time

import pytest
from fastapi import FastAPI

from mcpmint import Client, HttpError, Recorder
from mcpmint.auth import AuthError, ClientCredentials, OAuth
from mcpmint_types import REVISIONS
from tests.auth.issuer import new_key, visit
from tests.auth.shop import open_shop, shop
from tests.http.serving import SESSIONS, STATELESS, serving, until

both_eras = pytest.mark.parametrize("revision", [SESSIONS, STATELESS])


async def say(client, tool):
    return (await client.call_tool(tool)).content[0].text


@pytest.mark.parametrize("revision", REVISIONS)
async def test_login_and_step_up_for_tools_resources_and_prompts(issuer, wire, revision):
    async with Client(wire.url, auth=OAuth(open_url=visit), revision=revision) as client:
        assert await say(client, "whoami") == "alice"
        assert await say(client, "refund") == "write"
        assert (await client.read_resource("shop://books")).contents[0].text == "balanced"
        assert (await client.get_prompt("apology")).messages[0].content.text == "Sorry"
        assert await say(client, "refund") == "audit draft write"
    assert len(issuer.logins) == 4


@both_eras
async def test_a_session_outlives_a_refresh(issuer, wire, clock, revision):
    async with Client(wire.url, auth=OAuth(open_url=visit), revision=revision) as client:
        session = client.transport.session_id
        clock.ahead, issuer.lifetime = 3601, 86400
        assert await asyncio.gather(*(say(client, "whoami") for _ in range(20))) == ["alice"] * 20
        assert client.transport.session_id == session
    assert issuer.grants == ["authorization_code", "refresh_token"]


@both_eras
async def test_a_plain_token_works_within_its_scopes(issuer, wire, revision):
    async with Client(wire.url, auth=issuer.mint(wire.url), revision=revision) as client:
        with pytest.raises(HttpError) as caught:
            await say(client, "refund")
        assert caught.value.status == 403
        assert await say(client, "whoami") == "alice"


@both_eras
@pytest.mark.parametrize("fault", ["missing", "expired", "unsigned", "forged", "audience", "issuer"])
async def test_a_bad_token_is_refused(issuer, wire, revision, fault):
    token = {
        "missing": None,
        "expired": issuer.mint(wire.url, exp=time.time() - 1),
        "unsigned": f"eyJhbGciOiJub25lIn0.{issuer.mint(wire.url).split('.')[1]}.",
        "forged": issuer.mint(wire.url, key=new_key(), header={"kid": issuer.keys[0].kid}),
        "audience": issuer.mint("https://other.example/mcp"),
        "issuer": issuer.mint(wire.url, iss="https://other.example"),
    }[fault]
    with pytest.raises(HttpError) as caught:
        await Client(wire.url, auth=token, revision=revision).connect()
    assert caught.value.status == 401


async def test_a_denied_login_is_asked_for_once(issuer, wire):
    issuer.extra_redirect = {"error": "access_denied"}
    with pytest.raises(AuthError, match="access_denied"):
        await Client(wire.url, auth=OAuth(open_url=visit)).connect()
    assert len(issuer.logins) == 1


async def test_a_private_cache_entry_does_not_outlive_its_user(issuer, wire):
    async with Client(wire.url, auth=OAuth(open_url=visit)) as client:
        assert (await client.read_resource("shop://me")).contents[0].text == "alice"
        issuer.user = "bob"
        await say(client, "refund")
        assert (await client.read_resource("shop://me")).contents[0].text == "bob"


async def test_a_session_is_opened_anew_when_another_user_logs_in(issuer, wire):
    async with Client(wire.url, auth=OAuth(open_url=visit), revision=SESSIONS) as client:
        session, issuer.user = client.transport.session_id, "bob"
        assert await say(client, "refund") == "write"
        assert await say(client, "whoami") == "bob"
        assert client.transport.session_id != session


async def test_custom_headers_stay_with_the_server_and_the_extension_is_declared(issuer, wire):
    async def spy(request):
        seen.extend(name.lower() for name in request.headers)
        return await issuer.answer(request)

    @wire.server.middleware
    async def check(ctx, call_next):
        arrived.append((ctx.headers["x-api-key"], ctx.extension("io.modelcontextprotocol/oauth-client-credentials")))
        return await call_next(ctx)

    seen, arrived = [], []
    issuer.pages = dict.fromkeys(("/token", "/.well-known/oauth-authorization-server"), spy)
    issuer.clients["svc"] = {"secret": "s3cret"}
    auth = ClientCredentials("svc", client_secret="s3cret", issuer=issuer.url)
    async with Client(wire.url, auth=auth, headers={"X-Api-Key": "k"}) as client:
        assert await say(client, "whoami") == "svc"
    assert arrived[-1] == ("k", {})
    assert "authorization" in seen and "x-api-key" not in seen


@both_eras
async def test_no_token_reaches_a_log_or_a_transcript(issuer, wire, revision, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    auth = OAuth(open_url=visit)
    client = Client(wire.url, auth=auth, revision=revision)
    with Recorder(tmp_path / "talk.jsonl") as recorder:
        client.recorder = wire.server.recorder = recorder
        async with client:
            await say(client, "refund")
    login = await auth.store.get(wire.url)
    written = caplog.text + (tmp_path / "talk.jsonl").read_text()
    assert "refund" in written
    assert login["access_token"] not in written and login["refresh_token"] not in written


def mounted_at(prefix):
    def host(app):
        outer = FastAPI()
        outer.mount(prefix, app)
        return outer

    return host


def routed(root_path):
    def host(app):
        outer = FastAPI()
        app.add_to(outer, "/api/mcp")
        return lambda scope, receive, send: outer({**scope, "root_path": root_path}, receive, send)

    return host


@pytest.mark.parametrize(
    ("path", "host"),
    [
        ("/api/mcp", mounted_at("/api")),
        ("/api/", mounted_at("/api")),
        ("/api/mcp", routed("")),
        ("/v1/api/mcp", routed("/v1")),
    ],
)
async def test_clients_find_the_metadata_of_a_server_inside_another_app(issuer, path, host):
    async with open_shop(issuer, path, host) as wire, Client(wire.url, auth=OAuth(open_url=visit)) as client:
        assert await say(client, "whoami") == "alice"


async def test_the_command_logs_in_once_until_logout(issuer, wire):
    async def mcpmint(*arguments):
        pipe = asyncio.subprocess.PIPE
        command = [sys.executable, "-m", "mcpmint", *arguments]
        process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)
        out, err = (stream.decode() for stream in await process.communicate())
        assert process.returncode == 0, err
        return out.strip(), "Log in with your browser" in err

    browser = "import sys, urllib.request as r; print('noise', flush=True); r.urlopen(sys.argv[1])"
    env = {**os.environ, "BROWSER": shlex.join([sys.executable, "-c", browser, "%s"]), "no_proxy": "*"}
    assert await mcpmint("call", wire.url, "whoami") == ("alice", True)
    issuer.user = "bob"
    assert await mcpmint("call", wire.url, "whoami") == ("alice", False)
    await mcpmint("logout", wire.url)
    assert await mcpmint("call", wire.url, "whoami") == ("bob", True)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_server_without_auth_serves_nothing_that_needs_scopes(revision):
    server = shop(auth=None)
    server.tool(lambda: "done", name="job", scopes="write", task=True)
    server.resource("shop://orders/{id}", scopes="audit")(lambda id: "private")
    async with serving(server) as wire, Client(wire.url, auth="any-token", revision=revision) as client:
        for attempt in (
            lambda: client.call_tool("refund"),
            lambda: client.call_tool("job"),
            lambda: client.read_resource("shop://books"),
            lambda: client.read_resource("shop://orders/1"),
            lambda: client.get_prompt("apology"),
            lambda: client.complete({"type": "ref/resource", "uri": "shop://orders/{id}"}, {"name": "id", "value": ""}),
            lambda: client.subscribe("shop://books"),
        ):
            with pytest.raises(HttpError, match="no `auth`") as caught:
                await attempt()
            assert caught.value.status == 403


@both_eras
async def test_a_subscription_outlasts_an_outage_of_the_issuer(issuer, wire, revision):
    issuer.clients["svc"], issuer.lifetime = {"secret": "s3cret"}, 2
    auth = ClientCredentials("svc", client_secret="s3cret", issuer=issuer.url)
    async with Client(wire.url, auth=auth, revision=revision) as client, client.listen(tools_list_changed=True) as news:
        issuer.pages["/token"], issuer.lifetime, before = 503, 3600, issuer.hits["/token"]
        await until(lambda: issuer.hits["/token"] > before + 2)
        issuer.pages.clear()
        heard = asyncio.ensure_future(anext(news))
        async with asyncio.timeout(30):
            while not heard.done():
                wire.server.tool(lambda: None, name=f"new-{len(wire.server._dispatcher.functions.components['tool'])}")
                await asyncio.wait([heard], timeout=0.1)
        assert heard.result().method == "notifications/tools/list_changed"
