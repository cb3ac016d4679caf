"""Replies of every kind, cancellation, and mirrored headers."""

import asyncio
import gzip
import json
import socket
import threading

import pytest
from aiohttp import web

from mcpmint import Client, ConnectionClosed, HttpError, Limits, ProtocolError, RemoteError, RequestTimeout
from mcpmint.transports.http.sse import KEEP_ALIVE, event
from mcpmint_types import ext_tasks
from tests.http.mocks import HANDSHAKE, STATELESS, Mock, forever, hang_up, notice, sse, status, text_of

both_eras = pytest.mark.parametrize("revision", [STATELESS, HANDSHAKE])


@both_eras
async def test_a_streamed_reply(revision):
    text, steps = "a\u2028b" + "x" * 2_000_000, []
    async with Mock(revision) as mock, Client(mock.url) as client:

        @mock.handles("tools/call")
        async def answer(seen):
            token = seen.message["params"]["_meta"]["progressToken"]
            await seen.stream(
                event(b"", event_id="1"),
                KEEP_ALIVE,
                event(b"not json"),
                sse(seen.text("of another kind"), name="ping"),
                *(sse(notice("notifications/progress", progressToken=token, progress=step)) for step in (1, 2)),
                event(json.dumps(seen.text(text), ensure_ascii=False, indent=1).encode()),
            )
            await forever()

        assert text_of(await client.call_tool("t", on_progress=lambda params: steps.append(params.progress))) == text
        assert steps == [1, 2]


async def test_a_large_request_arrives_whole(recwarn):
    async with Mock() as mock, Client(mock.url, check_output=False) as client:
        await client.call_tool("t", {"text": "é" * 2_000_000})
        assert mock.seen[-1].message["params"]["arguments"] == {"text": "é" * 2_000_000}
    assert not [warning for warning in recwarn if "large body" in str(warning.message)]


async def cut_short(seen):
    response = web.StreamResponse(headers={"content-type": "application/json", "content-length": "100"})
    await response.prepare(seen.request)
    await response.write(b"{")
    await hang_up(seen)


async def not_json(seen):
    return web.Response(body=b"<html>", content_type="application/json")


async def wrong_id(seen):
    return {**seen.text(), "id": "other"}


async def empty_stream(seen):
    return await seen.stream(KEEP_ALIVE)


async def failure(seen):
    return seen.error(-32603, 500)


async def unknown_method(seen):
    return seen.error(-32601, 404)


async def endless_refusal(seen):
    await web.StreamResponse(status=502).prepare(seen.request)
    await forever()


@both_eras
@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (hang_up, ConnectionClosed),
        (cut_short, ConnectionClosed),
        (empty_stream, ConnectionClosed),
        (not_json, ProtocolError),
        (wrong_id, ProtocolError),
        (status(202), ProtocolError),
        (status(503), HttpError),
        (endless_refusal, HttpError),
        (failure, RemoteError),
        (unknown_method, RemoteError),
    ],
)
async def test_a_bad_reply_fails_its_call_alone_and_nothing_is_sent_twice(revision, answer, error, monkeypatch):
    monkeypatch.setattr("mcpmint.transports.http.client.sender.ERROR_BODY_SECONDS", 0.3)
    async with Mock(revision) as mock, Client(mock.url, timeout=None) as client:
        mock.on["tools/call"] = answer
        with pytest.raises(error):
            await client.call_tool("t")
        del mock.on["tools/call"]
        assert text_of(await client.call_tool("t")) == "done"
        assert len(mock.all("tools/call")) == 2 and len(mock.all("initialize")) <= 1


@pytest.mark.parametrize("form", ["declared", "chunked", "compressed", "event"])
async def test_a_reply_over_the_limit(form):
    async with Mock() as mock, Client(mock.url, limits=Limits(message_bytes=10_000)) as client:

        @mock.handles("tools/call")
        async def flood(seen):
            headers, body = {"content-type": "application/json"}, b" " * 20_000
            if form == "declared":
                headers["content-length"], body = "20000", b" "
            elif form == "compressed":
                headers["content-encoding"], body = "gzip", gzip.compress(body)
            elif form == "event":
                headers["content-type"], body = "text/event-stream", b"data:" + body
            response = web.StreamResponse(headers=headers)
            await response.prepare(seen.request)
            await response.write(body)
            await forever()

        with pytest.raises(ProtocolError, match=r"Limits\.message_bytes"):
            await client.call_tool("t")


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_stateless_call_is_cancelled_by_closing_its_connection(streamed):
    async with Mock(STATELESS) as mock:
        closed = asyncio.Event()

        @mock.handles("tools/call")
        async def wait(seen):
            try:
                if streamed:
                    await seen.stream(KEEP_ALIVE)
                await forever()
            finally:
                closed.set()

        async with Client(mock.url) as client:
            call = asyncio.create_task(client.call_tool("t"))
            await mock.has_seen("tools/call")
            call.cancel()
            await closed.wait()
        assert mock.order == ["server/discover", "tools/call"]


async def test_a_cancellation_goes_out_even_if_the_client_closes_at_once():
    async with Mock() as mock:
        mock.on["tools/call"] = forever
        with pytest.raises(RequestTimeout):
            async with Client(mock.url) as client:
                await client.call_tool("t", timeout=0.05)
        assert mock.order[-2:] == ["notifications/cancelled", "DELETE"]


@pytest.mark.parametrize("what", ["answer", "notifications/cancelled"])
async def test_what_a_handler_waits_for_is_sent_until_it_arrives(what):
    async with Mock() as mock:
        setbacks = [hang_up, status(503)]

        @mock.handles(what)
        async def flaky(seen):
            return await setbacks.pop()(seen) if setbacks else None

        @mock.handles("tools/call")
        async def ask(seen):
            await seen.stream(sse({"jsonrpc": "2.0", "id": "q", "method": "ping"}))
            await forever()

        async with Client(mock.url) as client:
            call = asyncio.create_task(client.call_tool("t"))
            await mock.has_seen("answer")
            call.cancel()
            await mock.has_seen(what, 3)
        assert [seen.message for seen in mock.all(what)] == [mock.all(what)[0].message] * 3


async def test_open_streams_starve_nothing():
    async with Mock() as mock, Client(mock.url, limits=Limits(in_flight=8)) as client:

        @mock.handles("tools/call")
        async def ask(seen):
            await seen.stream(sse({"jsonrpc": "2.0", "id": seen.message["id"], "method": "ping"}))
            await forever()

        calls = [asyncio.create_task(client.call_tool("t")) for _ in range(120)]
        await mock.has_seen("answer", 120)
        await client.ping()
        for call in calls:
            call.cancel()
        await mock.has_seen("notifications/cancelled", 120)


async def test_connections_are_used_again():
    async with Mock(STATELESS) as mock, Client(mock.url) as client:
        ports = set()

        @mock.handles("tools/call")
        async def note(seen):
            ports.add(seen.request.transport.get_extra_info("peername")[1])

        for _ in range(5):
            await client.call_tool("t")
        assert len(ports) == 1


async def test_a_connection_that_was_closed_while_the_loop_was_busy_fails_no_call():
    may_close, closed = threading.Event(), threading.Event()
    found = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"}

    def serve(listener):
        for result in (found, {"content": []}):
            with listener.accept()[0] as connection, connection.makefile("rb") as reader:
                head = dict(line.lower().split(b":", 1) for line in iter(reader.readline, b"\r\n") if b": " in line)
                request = json.loads(reader.read(int(head[b"content-length"])))
                body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
                start = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                connection.sendall(start + body)
                may_close.wait()
            closed.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        async with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", check_output=False) as client:
            may_close.set()
            closed.wait()
            assert (await client.call_tool("t")).content == []


async def test_notifications_keep_their_order():
    async with Mock() as mock, Client(mock.url) as client:
        await asyncio.gather(*(client.notify("vendor/step", {"n": n}) for n in range(20)))
        assert [seen.message["params"]["n"] for seen in mock.all("vendor/step")] == list(range(20))


async def test_closing_leaves_no_task():
    async with Mock() as mock:
        mock.on["tools/call"] = mock.on["DELETE"] = forever

        @mock.handles("GET")
        async def listen(seen):
            await seen.stream()
            await forever()

        async with Client(mock.url) as client:
            call = asyncio.create_task(client.call_tool("t"))
            await mock.has_seen("tools/call")
        with pytest.raises(ConnectionClosed):
            await call
    assert asyncio.all_tasks() == {asyncio.current_task()}


def tool(name, header, kind="string"):
    return {
        "name": name,
        "inputSchema": {"type": "object", "properties": {"zone": {"type": kind, "x-mcp-header": header}}},
    }


def strict(mock, pages):
    """A server that lists `pages` and wants the header Mcp-Param-Zone."""

    @mock.handles("tools/list")
    async def listing(seen):
        page = int(seen.message.get("params", {}).get("cursor", 0))
        return seen.result({"tools": pages[page], **({"nextCursor": str(page + 1)} if pages[page + 1 :] else {})})

    @mock.handles("tools/call")
    async def call(seen):
        return seen.text(seen.headers["mcp-param-zone"]) if "mcp-param-zone" in seen.headers else seen.error(-32020)


async def test_names_are_mirrored():
    async with (
        Mock(STATELESS) as mock,
        Client(mock.url, extensions=[ext_tasks.EXTENSION], check_capabilities=False) as client,
    ):
        await client.send("resources/read", {"uri": "file:///é"})
        await client.send("prompts/get", {"name": "p"})
        await client.send("tasks/get", {"taskId": "7"})
        assert [seen.headers["mcp-name"] for seen in mock.seen[1:]] == ["=?base64?ZmlsZTovLy/DqQ==?=", "p", "7"]


async def test_a_listing_teaches_headers_and_loses_invalid_tools(caplog):
    async with Mock(STATELESS) as mock, Client(mock.url) as client:
        strict(mock, [[tool("good", "Zone"), tool("spaced", "a b"), tool("real", "Zone", "number")]])
        assert [item.name for item in (await client.list_tools()).tools] == ["good"]
        assert "'spaced'" in caplog.text and "'real'" in caplog.text
        assert text_of(await client.call_tool("good", {"zone": "eu"})) == "eu"
        assert len(mock.all("tools/call")) == 1


async def test_the_handshake_era_has_no_such_rules():
    async with Mock() as mock, Client(mock.url) as client:
        strict(mock, [[tool("good", "Zone"), tool("spaced", "a b")]])
        assert len((await client.list_tools()).tools) == 2
        with pytest.raises(RemoteError):
            await client.call_tool("good", {"zone": "eu"})
        assert len(mock.all("tools/call")) == 1


async def test_refused_calls_share_one_listing_and_are_sent_again():
    async with Mock(STATELESS) as mock, Client(mock.url, check_output=False) as client:
        strict(mock, [[tool("first", "Other")], [tool("second", "Zone")]])
        results = await asyncio.gather(*(client.call_tool("second", {"zone": str(n)}) for n in range(5)))
        assert [text_of(result) for result in results] == list("01234")
        assert len(mock.all("tools/list")) == 2


async def test_a_mismatch_is_tried_again_only_once():
    async with Mock(STATELESS) as mock, Client(mock.url) as client:
        strict(mock, [[tool("t", "Other")]])
        with pytest.raises(RemoteError) as caught:
            await client.call_tool("t", {"zone": "eu"})
        assert caught.value.code == -32020
        assert mock.order[1:] == ["tools/call", "tools/list", "tools/call"]
