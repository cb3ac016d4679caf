"""The safe defaults, and authorization as HTTP wires it."""

import asyncio
import contextlib
import http.client
import json
import time
from urllib.parse import urlsplit

import pytest

from mcpmint import Client, Principal
from mcpmint.auth import TokenAuth
from mcpmint.transports.http.server.hosting import uvicorn_options
from mcpmint.transports.http.server.protocol import BoundedHttpProtocol
from tests.http.serving import Wire, call, hosted, initialize, request, serving, stateless, text, until
from tests.http.shop import shop

TOKENS = {
    "alice": Principal("alice"),
    "alice-admin": Principal("alice", scopes="admin"),
    "bob": Principal("bob"),
}


@contextlib.asynccontextmanager
async def raw_post(wire, headers):
    """A connection on which a POST's head has been sent."""
    address = urlsplit(wire.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    headers = {"host": address.netloc, "content-type": "application/json", **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"POST /mcp HTTP/1.1\r\n{lines}\r\n".encode())
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


@contextlib.asynccontextmanager
async def unread(wire, message):
    message, headers = stateless(message)
    body = json.dumps(message).encode()
    async with raw_post(wire, {**headers, "content-length": len(body)}) as (reader, writer):
        writer.write(body)
        yield reader


async def statuses(wire, header, values):
    return [(await wire.alone(call("echo"), {header: value})).status for value in values]


async def test_hosts():
    async with serving(shop()) as wire:
        assert await statuses(wire, "host", ["localhost", "LOCALHOST:1", "[::1]:80", "10.0.0.7:8000"]) == [200] * 4
        others = ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "evil.test@localhost", "localhost:x", ""]
        assert await statuses(wire, "host", others) == [403] * len(others)
        assert "allowed_hosts" in (await (await wire.send("GET", {"host": "evil.test"})).error())["message"]
    async with serving(shop(), allowed_hosts=["mcp.test", "*.corp.test", "one.test:81"]) as wire:
        assert await statuses(wire, "host", ["mcp.test:443", "a.b.corp.test", "one.test:81", "localhost"]) == [200] * 4
        assert await statuses(wire, "host", ["xmcp.test", "evilcorp.test", "one.test:82"]) == [403] * 3


async def test_origins():
    async with serving(shop()) as wire:
        assert await statuses(wire, "origin", [wire.url.removesuffix("/mcp")]) == [200]
        assert await statuses(wire, "origin", ["http://evil.test", "http://127.0.0.1:1", "null", ""]) == [403] * 4
        refusal = await wire.send("OPTIONS", {"origin": "http://evil.test"})
        assert "access-control-allow-origin" not in refusal.headers
        assert "allowed_origins" in (await refusal.error())["message"]


async def test_any_host_does_not_let_a_rebound_page_in():
    async with serving(shop(), allowed_hosts="*") as wire:
        assert await statuses(wire.but(host="evil.test"), "origin", [None, "http://evil.test"]) == [200, 403]


async def test_cors():
    async with serving(shop(auth=TOKENS.get), allowed_origins="https://app.test/, https://*.corp.test") as wire:
        page = wire.but(origin="https://app.test")
        asked = await page.send("OPTIONS", {"access-control-request-headers": "authorization, mcp-param-region"})
        assert asked.status == 204
        assert asked.headers["access-control-allow-headers"] == "authorization, mcp-param-region"
        alice = page.but(authorization="Bearer alice")
        replies = [
            await page.post(initialize()),
            await alice.post(initialize()),
            await alice.alone(call("count", to=1)),
        ]
        assert [reply.status for reply in replies] == [401, 200, 200]
        for reply in replies:
            assert reply.headers["access-control-allow-origin"] == "https://app.test"
            assert reply.headers["access-control-expose-headers"] == "mcp-session-id, www-authenticate"
        origins = ["https://a.corp.test", "http://a.corp.test", "https://app.test.evil.test", "https://x/.corp.test"]
        assert await statuses(alice, "origin", origins) == [200, 403, 403, 403]


@pytest.mark.parametrize(
    "options", [{"allowed_hosts": "https://a.test"}, {"allowed_origins": "a.test"}, {"path": "mcp"}], ids=str
)
def test_a_mistaken_setting_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        shop().http_app(**options)


async def test_methods_paths_and_content_types():
    async with serving(shop()) as wire:
        types = ["text/plain", "application/x-www-form-urlencoded", "Application/JSON; charset=utf-8"]
        assert await statuses(wire, "content-type", types) == [415, 415, 200]
        assert await statuses(wire, "content-encoding", ["gzip", "identity"]) == [415, 200]
        put = await wire.send("PUT")
        assert (put.status, put.headers["allow"]) == (405, "GET, POST, DELETE, OPTIONS")
        assert (await wire.but(wire.url + "/").alone(call("echo"))).status == 200
        assert "/mcp" in (await (await wire.but(wire.url + "x").alone(call("echo"))).error())["message"]
        # As an image tag on any page would send it.
        assert (await wire.send("GET", {"accept": "image/*,*/*;q=0.8"})).status == 400


async def test_a_large_body_is_refused_before_it_is_read():
    async with serving(shop(limits={"message_bytes": 1000})) as wire:
        async with raw_post(wire, {"content-length": 10**12}) as (reader, _):
            assert b" 413 " in await reader.readuntil(b"limits.message_bytes")
        async with raw_post(wire, {"transfer-encoding": "chunked"}) as (reader, writer):
            writer.write((b"200\r\n" + b" " * 0x200 + b"\r\n") * 2)
            assert b" 413 " in await reader.readline()


async def test_a_client_that_sends_all_before_it_reads_still_gets_the_413():
    def post(address):
        with contextlib.closing(http.client.HTTPConnection(address.hostname, address.port)) as connection:
            connection.request("POST", "/mcp", b" " * 16_000_000, {"content-type": "application/json"})
            return connection.getresponse().status

    async with serving(shop(limits={"message_bytes": 1000})) as wire:
        assert await asyncio.to_thread(post, urlsplit(wire.url)) == 413


async def test_a_body_may_come_in_pieces_but_not_for_ever():
    message, headers = stateless(call("echo", text="x" * 1_000_000))

    async def pieces():
        body = json.dumps(message).encode()
        for start in range(0, len(body), 100_000):
            yield body[start : start + 100_000]
            await asyncio.sleep(0)

    async with serving(shop()) as wire:
        assert len(text(await (await wire.send("POST", headers, data=pieces())).json())) == 1_000_000
    async with serving(shop(limits={"transfer": 0.05})) as wire, raw_post(wire, {"content-length": 9}) as (reader, _):
        assert b" 408 " in (answer := await reader.read()) and b"limits.transfer" in answer


async def test_a_slow_reader_holds_the_sender_back_and_loses_nothing():
    server = shop(limits={"output_bytes": 100_000})
    async with serving(server) as wire:
        reply = await wire.alone(call("count", to=600, size=100_000))
        await wire.alone(request("tools/list"))
        assert len(server.seen) < 600
        assert len(await reply.rest()) == 601


async def test_a_reader_that_stops_is_dropped_and_its_call_cancelled():
    server = shop(limits={"output_bytes": 100_000, "transfer": 0.1})
    async with serving(server) as wire, unread(wire, call("count", to=100_000, size=100_000)):
        await until(lambda: server.seen)
        life = await wire.app.start()
        await until(lambda: not life.stateless.peers)
        assert len(server.seen) < 1000


async def test_a_connection_that_never_gets_to_a_request_is_dropped_but_a_quiet_stream_is_not():
    async def trickle(start):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(origin).port)
        writer.write(start)
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            reading = asyncio.create_task(reader.read())
            while not (await asyncio.wait([reading], timeout=0.01))[0]:
                writer.write(start[-1:])
            await reading

    server, refused = shop(), b"POST /other HTTP/1.1\r\ncontent-length: 100000\r\n\r\nx"
    options = {**uvicorn_options(server.limits), "timeout_keep_alive": 0.3}
    async with hosted(server.http_app(), **options) as origin, Wire(origin + "/mcp") as wire, asyncio.timeout(30):
        stream = await wire.alone(call("wait", reports=True))
        await asyncio.gather(*map(trickle, (b"", b"POST /mcp HTTP/1.1\r\nx: x", refused)))
        server.gate.set()
        assert text((await stream.rest())[-1]) == "done"


async def test_a_reply_that_is_never_read_is_let_go():
    server = shop(limits={"transfer": 0.1})
    server.gate.set()
    lost = asyncio.Event()

    class Watched(BoundedHttpProtocol):
        def connection_lost(self, exc):
            lost.set()
            super().connection_lost(exc)

    async with (
        hosted(server.http_app(), http=Watched, timeout_keep_alive=0.3) as origin,
        unread(Wire(origin), call("wait", size=15_000_000)),
    ):
        await until(lost.is_set)
        assert "finished" in server.seen


@pytest.mark.parametrize("start", [b"x: ", b"transfer-encoding: chunked\r\n\r\n0\r\ntrailer: "])
async def test_headers_without_end_are_refused(start):
    async with serving(shop()) as wire:
        _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(wire.url).port)
        writer.write(b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n" + start)
        with pytest.raises(ConnectionError), contextlib.closing(writer):
            for _ in range(500):
                writer.write(b"x" * 100_000)
                await writer.drain()
                await asyncio.sleep(0)


@pytest.mark.parametrize("with_the_head", [0, 10, 1000])
async def test_an_offer_of_http2_is_declined_and_the_body_still_read(with_the_head):
    body = json.dumps(initialize()).encode()
    head = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n"
    head += b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
    async with serving(shop()) as wire:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(wire.url).port)
        with contextlib.closing(writer):
            for _ in range(2):
                writer.write(head + body[:with_the_head])
                await wire.alone(call("echo"))
                writer.write(body[with_the_head:])
                assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
                await reader.readuntil(b"serverInfo")


async def test_a_body_from_a_file_with_a_byte_order_mark():
    async with serving(shop()) as wire:
        assert (await wire.post(json.dumps(initialize()).encode("utf-8-sig") + b"\r\n")).status == 200


# Authorization


async def test_every_method_needs_a_token_before_anything_else_is_looked_at():
    async with serving(shop(auth=TOKENS.get)) as wire:
        for token in (None, "Bearer nobody"):
            stranger = wire.but(authorization=token, mcp_session_id="0" * 32)
            for reply in (await stranger.post(b"{"), await stranger.get(), await stranger.send("DELETE")):
                assert (reply.status, reply.headers["www-authenticate"][:6]) == (401, "Bearer")
        assert text(await (await wire.but(authorization="Bearer bob").alone(call("whoami"))).json()) == "bob None"


async def test_a_missing_scope_is_a_403_on_every_transport():
    server = shop(auth=TOKENS.get)
    async with serving(server) as wire:
        alice = wire.but(authorization="Bearer alice")
        session, (stream, posts) = await alice.session(), await alice.old_session()
        for reply in (
            await alice.alone(call("wipe")),
            await session.post(call("wipe")),
            await posts.post(call("wipe")),
        ):
            assert reply.status == 403
            assert 'error="insufficient_scope"' in reply.headers["www-authenticate"]
            assert 'scope="admin"' in reply.headers["www-authenticate"]
        assert server.seen == []
        assert "result" in await session.but(authorization="Bearer alice-admin").result(call("wipe"))
        await posts.post(call("echo"))
        assert text(await stream.next()) == "hi"


async def test_scopes_without_auth_fail_closed_over_http_only():
    server = shop()
    async with serving(server) as wire:
        session = await wire.session("2025-03-26")
        for reply in (await wire.alone(call("wipe")), await session.post(call("wipe"))):
            assert reply.status == 403
            assert "`auth`" in (await reply.error())["message"]
        assert "error" in (await session.result([call("wipe")]))[0]
        assert server.seen == []
        async with Client(server) as client:
            await client.call_tool("wipe")
        assert server.seen == ["wiped"]


async def test_a_session_is_its_principals():
    async with serving(shop(auth=TOKENS.get)) as wire:
        alice = wire.but(authorization="Bearer alice")
        session, (stream, posts) = await alice.session(), await alice.old_session()
        thief = session.but(authorization="Bearer bob")
        old_thief = posts.but(authorization="Bearer bob")
        replies = [await thief.post(call("echo")), await thief.get(), await thief.send("DELETE")]
        assert [reply.status for reply in (*replies, await old_thief.post(call("echo")))] == [404] * 4
        assert text(await session.result(call("whoami"))) == "alice test"
        stream.close()


async def test_endless_streams_end_with_the_token_but_a_call_finishes():
    server = shop(auth=lambda token: Principal("alice", expires_at=time.time() + 0.3))
    async with serving(server) as wire:
        alice = wire.but(authorization="Bearer any")
        running = await alice.alone(call("wait", reports=True))
        listen = await alice.alone(request("subscriptions/listen", notifications={"toolsListChanged": True}))
        for stream in (listen, await (await alice.session()).get(), await alice.get()):
            assert stream.status == 200
            while await stream.read():
                pass
        await until(lambda: not server._dispatcher.subscriptions.listeners)
        server.gate.set()
        assert text((await running.rest())[-1]) == "done"


async def test_the_metadata_is_public_and_the_resource_is_an_allowed_host():
    auth = TokenAuth(TOKENS.get, issuer="https://id.test", resource="https://mcp.test/mcp")
    async with serving(shop(auth=auth)) as wire:
        url = wire.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        reply = await wire.but(url, origin="https://any.test").send("GET")
        assert reply.headers["access-control-allow-origin"] == "*"
        assert (await reply.json())["authorization_servers"] == ["https://id.test"]
        assert await statuses(wire.but(authorization="Bearer bob"), "host", ["mcp.test", "id.test"]) == [200, 403]
