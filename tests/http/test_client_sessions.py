"""Streams that break, sessions that end, and sessions that are saved."""

import asyncio
import json

import pytest
from aiohttp import web

from mcpmint import Client, ConnectionClosed, Http, HttpError, Limits, RemoteError
from mcpmint.errors import SessionExpired
from mcpmint.transports.http.sse import event
from tests.http.mocks import HANDSHAKE, STATELESS, Mock, forever, hang_up, notice, sse, status, text_of


def log(data, **fields):
    return sse(notice("notifications/message", level="info", data=data), **fields)


async def primed(seen):
    return await seen.stream(event(b"", event_id="0"))


@pytest.mark.parametrize("revision", ["2025-03-26", HANDSHAKE])
async def test_a_reply_is_resumed_from_its_last_whole_event(revision):
    logs = []
    async with Mock(revision) as mock, Client(Http(mock.url, listen=False), on_log=logs.append) as client:

        @mock.handles("tools/call")
        async def begin(seen):
            return await seen.stream(log("one", event_id="1"), log("two", event_id="2")[:-5])

        @mock.handles("GET")
        async def go_on(seen):
            if len(mock.all("GET")) == 1:
                return web.Response(status=503)
            if seen.headers["last-event-id"] == "1":
                return await seen.stream(log("two", event_id="2"))
            return await seen.stream(sse(mock.all("tools/call")[0].text(), event_id="3"))

        assert text_of(await client.call_tool("t")) == "done"
        assert [entry.data for entry in logs] == ["one", "two"]
        assert [seen.headers["last-event-id"] for seen in mock.all("GET")] == ["1", "1", "2"]
        assert len(mock.all("tools/call")) == 1


async def test_a_server_is_polled_for_as_long_as_it_asks():
    async with Mock() as mock, Client(Http(mock.url, listen=False)) as client:
        mock.on["tools/call"] = primed

        @mock.handles("GET")
        async def not_yet(seen):
            done = len(mock.all("GET")) == 8
            return await seen.stream(sse(mock.all("tools/call")[0].text()) if done else b"retry: 1\n\n")

        assert text_of(await client.call_tool("t")) == "done"


async def test_nothing_comes_before_the_pause_is_over():
    async with Mock() as mock, Client(Http(mock.url, listen=False)) as client:

        @mock.handles("tools/call")
        async def later(seen):
            return await seen.stream(event(b"", event_id="0", retry_ms=3_600_000))

        with pytest.raises(TimeoutError):
            await client.call_tool("t", timeout=0.4)
        assert not mock.all("GET")


@pytest.mark.parametrize("answer", [status(405), status(404), status(200, "a page"), hang_up, primed])
async def test_a_reply_that_cannot_be_resumed_is_an_error(answer, monkeypatch):
    for module in ("streams", "connection"):
        monkeypatch.setattr(f"mcpmint.transports.http.client.{module}.FIRST_PAUSE", 0.001)
    async with Mock() as mock, Client(Http(mock.url, listen=False), timeout=None) as client:
        mock.on.update({"tools/call": primed, "GET": answer})
        with pytest.raises(ConnectionClosed, match="may have run"):
            await client.call_tool("t")
        assert len(mock.all("tools/call")) == 1


async def test_a_stateless_reply_is_never_resumed():
    async with Mock(STATELESS) as mock, Client(mock.url) as client:
        mock.on["tools/call"] = primed
        with pytest.raises(ConnectionClosed):
            await client.call_tool("t")
        assert not mock.all("GET")


async def test_the_servers_stream_is_opened_again(caplog):
    logs = asyncio.Queue()
    async with Mock() as mock:

        @mock.handles("GET")
        async def listen(seen):
            match len(mock.all("GET")):
                case 1:
                    return await seen.stream(log("one", event_id="1"))
                case 2:
                    return web.Response(status=400, text="That event is too old")
                case 3:
                    return await seen.stream(log("two", event_id="2"), log("x" * 2000, event_id="3"))
            await seen.stream(log("last"))
            await forever()

        async with Client(mock.url, on_log=logs.put_nowait, limits=Limits(message_bytes=1000)):
            assert [(await logs.get()).data for _ in range(3)] == ["one", "two", "last"]
        assert [seen.headers.get("last-event-id") for seen in mock.all("GET")] == [None, "1", None, None]
        assert "Limits.message_bytes" in caplog.text


async def test_calls_that_meet_a_404_share_one_new_handshake():
    async with Mock() as mock, Client(mock.url) as client:
        ran = []

        @mock.handles("tools/call")
        async def note(seen):
            n = seen.message["params"]["arguments"]["n"]
            if seen.headers["mcp-session-id"] in mock.sessions:
                ran.append(n)
            await asyncio.sleep(n / 200)

        mock.sessions.clear()
        await asyncio.gather(*(client.call_tool("t", {"n": n}) for n in range(20)))
        assert sorted(ran) == list(range(20))
        assert [seen.headers.get("mcp-session-id") for seen in mock.all("initialize")] == [None, None]
        assert not mock.all("DELETE") and len(mock.all("server/discover")) == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_call_that_may_have_run_is_not_sent_again(streamed):
    async with Mock() as mock, Client(mock.url, limits=Limits(drain=0.5)) as client:

        @mock.handles("tools/call")
        async def pay(seen):
            if streamed:
                await seen.stream()
            await forever()

        payment = asyncio.create_task(client.call_tool("pay"))
        await mock.has_seen("tools/call")
        mock.sessions.clear()
        await client.ping()
        with pytest.raises(ConnectionClosed, match="may have run"):
            await payment
        assert len(mock.all("tools/call")) == 1


async def test_a_server_that_forgets_every_session_is_tried_twice():
    async with Mock() as mock, Client(mock.url) as client:
        mock.on["tools/call"] = status(404)
        with pytest.raises(SessionExpired):
            await client.call_tool("t")
        assert len(mock.all("tools/call")) == 2


async def test_a_server_that_says_400_to_a_forgotten_session():
    async with Mock() as mock, Client(mock.url) as client:

        @mock.handles("*")
        async def forget(seen):
            return seen.error(-32000, id=None) if seen.headers.get("mcp-session-id") == "session-1" else None

        assert text_of(await client.call_tool("t")) == "done"
        assert client.transport.session_id == "session-2"


@pytest.mark.parametrize("revision", [STATELESS, HANDSHAKE])
async def test_a_400_for_one_message_ends_nothing(revision):
    async with Mock(revision) as mock, Client(mock.url) as client:
        mock.on["tools/call"] = status(400, "Header too large")
        with pytest.raises(HttpError, match="Header too large"):
            await client.call_tool("t")
        await client.ping()
        assert len(mock.all("tools/call")) == 1 and len(mock.all("initialize")) == (revision == HANDSHAKE)


async def test_a_server_that_puts_400_on_every_error_gets_no_call_twice():
    async with Mock() as mock, Client(mock.url) as client:

        @mock.handles("*")
        async def fail(seen):
            return seen.error(-32603)

        with pytest.raises(RemoteError):
            await client.call_tool("t")
        assert len(mock.all("tools/call")) == 1


async def test_a_server_that_changes_its_era():
    async with Mock(STATELESS) as mock, Client(mock.url) as client:

        @mock.handles("*")
        async def only_stateless(seen):
            return seen.error(-32020) if mock.revision == STATELESS and "mcp-method" not in seen.headers else None

        for mock.revision in (HANDSHAKE, STATELESS):
            assert text_of(await client.call_tool("t")) == "done"
            assert client.revision == mock.revision


async def test_a_subscription_outlives_a_restart():
    async with Mock() as mock:
        restart = asyncio.Event()

        @mock.handles("GET")
        async def listen(seen):
            if seen.headers["mcp-session-id"] not in mock.sessions:
                return None
            response = await seen.stream()
            if not restart.is_set():
                await restart.wait()
                mock.sessions.clear()
                return response
            await mock.has_seen("notifications/initialized", 2)
            await response.write(sse(notice("notifications/tools/list_changed")))
            await forever()

        async with Client(mock.url) as client, client.listen(tools_list_changed=True) as changes:
            restart.set()
            assert (await asyncio.wait_for(anext(changes), 10)).method == "notifications/tools/list_changed"


async def saved_from(mock):
    http = Http(f"{mock.url}?key=very-secret")
    async with Client(http) as client:
        await client.call_tool("t")
        return json.loads(json.dumps(http.save()))


@pytest.mark.parametrize("revision", [STATELESS, HANDSHAKE])
async def test_a_saved_session_needs_no_handshake(revision):
    async with Mock(revision) as mock:
        saved = await saved_from(mock)
        assert saved["format"] == 1 and "very-secret" not in str(saved)
        first = mock.seen.pop()
        mock.seen.clear()
        async with Client(Http(f"{mock.url}?key=very-secret", session=saved), check_output=False) as client:
            assert client.revision == revision and client.supports("tools")
            assert text_of(await client.call_tool("t")) == "done"
        assert mock.order == (["tools/call"] if revision == STATELESS else ["GET", "tools/call", "DELETE"])
        assert mock.all("tools/call")[0].message["id"] > first.message["id"]


@pytest.mark.parametrize("has_stream", [False, True])
async def test_a_saved_session_that_has_ended_is_replaced(has_stream):
    async with Mock() as mock:

        @mock.handles("GET")
        async def listen(seen):
            if has_stream and seen.headers["mcp-session-id"] in mock.sessions:
                await primed(seen)
                await forever()

        saved = await saved_from(mock)
        mock.sessions.clear()
        async with Client(Http(f"{mock.url}?key=very-secret", session=saved)) as client:
            assert text_of(await client.call_tool("t")) == "done"
            assert client.transport.session_id == "session-2"


async def test_a_saved_session_is_checked():
    async with Mock() as mock:
        saved = await saved_from(mock)
    with pytest.raises(ValueError, match="another URL"):
        Http(mock.url, session=saved)
    for damaged in ({**saved, "format": 2}, {**saved, "session_id": "a\r\nb"}, {}, "text"):
        with pytest.raises(ValueError, match="not a saved session"):
            Http(f"{mock.url}?key=very-secret", session=damaged)
    with pytest.raises(ConnectionClosed):
        Http(mock.url).save()


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_404_that_answers_a_call_ends_the_session_only_if_it_is_gone(forgotten):
    async with Mock() as mock, Client(mock.url) as client:

        @mock.handles("tools/call")
        async def not_found(seen):
            return seen.error(-32002, 404) if seen.headers["mcp-session-id"] == "session-1" else None

        if forgotten:
            mock.sessions.clear()
            assert text_of(await client.call_tool("t")) == "done"
        else:
            with pytest.raises(RemoteError):
                await client.call_tool("t")
        assert len(mock.all("tools/call")) == len(mock.all("initialize")) == 1 + forgotten
