"""Whatever the headers and the body, a request gets a well-formed response: no 500, no hang, nothing in the log."""

import asyncio
import contextlib
import json
import logging
import re
from collections import Counter

from mcpmint import Context, Principal, ProtocolError
from mcpmint.transports.http import sse
from mcpmint_types import REVISIONS, revision
from tests.fuzzing import chopped, damaged, generators, mutated
from tests.http.direct import Caller
from tests.http.serving import call, initialize, notification, request, stateless, text, until
from tests.http.shop import shop

NAMES = [
    *("host", "origin", "accept", "content-type", "content-length", "content-encoding", "authorization"),
    *("mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region", "mcp-param-rows"),
    *("last-event-id", "access-control-request-headers"),
]
VALUES = [
    *("", " ", "*/*", "*/*;q=0", "q=", ";", ",", "text/event-stream", "application/json; charset=latin-1", "null"),
    *("\xff\xb2", "\t", "9" * 5000, "-1", "2.0", "true", "=?base64??=", "=?base64?/w==?=", "=?base64?=", "Bearer"),
    *("[", "[::1]", "[::1", "[:]", "localhost:99999", "http://localhost", "http://[", "*.x", "0" * 32, *REVISIONS),
    *("a-1.1.-", "a-1.1.=", "a-1.1.WzFd", "a-1.1.MQ==", "a-1.1.e30=", "a-1.1.ImEi", "a-1.1.A", "a-1.1.WzFlOTk5XQ=="),
]


async def ask(ctx: Context):
    with contextlib.suppress(ProtocolError, TimeoutError):  # or they would be logged as the tool's own failure
        await ctx.elicit("Sure?")


def some_message(rng):
    return rng.choice(
        [
            initialize(rng.choice(REVISIONS)),
            call("echo"),
            call("query", region="x", rows=2),
            call("wait", reports=True, hangs_up=rng.random() < 0.5),
            call("ask"),
            call("wipe"),
            request("ping"),
            request("tools/list"),
            request("resources/read", uri="note://1"),
            request("resources/subscribe", uri="note://1"),
            request("logging/setLevel", level="debug"),
            request("tools/call", name="ask", requestState="x", inputResponses={"a": {}}),
            request("subscriptions/listen", notifications={"toolsListChanged": True, "resourceSubscriptions": ["x"]}),
            notification("notifications/cancelled", requestId=1),
            notification("notifications/progress", progressToken=1, progress=1),
            notification("notifications/initialized"),
            {"jsonrpc": "2.0", "id": 1, "result": {"action": "accept"}},
            {"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "no"}},
        ]
    )


def some_request(rng, callers):
    message, headers = some_message(rng), dict(rng.choice(callers).headers)
    if "params" in message and rng.random() < 0.4:
        message, mirrors = stateless(message)
        headers |= {name: value for name, value in mirrors.items() if value}
        if message["params"].get("name") == "query":
            headers |= {"mcp-param-region": "x", "mcp-param-rows": "2"}
    if rng.random() < 0.1:
        message = [message, some_message(rng)]
    for _ in range(rng.choice([0, 0, 1, 2])):
        message = mutated(rng, message)
    body = json.dumps(message).encode()
    pairs = list(headers.items())
    for _ in range(rng.choice([0, 0, 1, 2])):
        name = rng.choice(NAMES)
        value = damaged(rng, headers.get(name, "").encode()).decode("latin-1").replace("\0", "")
        pairs = [pair for pair in pairs if pair[0] != name or rng.random() < 0.2]
        pairs += rng.choice([[], [(name, value)], [(name, rng.choice(VALUES))]])
    method = rng.choice(["POST"] * 20 + ["GET"] * 4 + ["DELETE", "OPTIONS", "PUT"])
    return method, pairs, chopped(rng, damaged(rng, body) if rng.random() < 0.1 else body)


def check(response):
    assert response.status < 500
    assert not any(re.search("[\0\r\n]", value) for value in response.headers.values())
    kind = response.headers.get("content-type")
    if kind == "text/event-stream":
        messages = [
            json.loads(event.data) for event in sse.Parser(1 << 20).feed(response.body) if event.name != "endpoint"
        ]
    else:
        assert response.complete and int(response.headers.get("content-length", 0)) == len(response.body)
        messages = [response.json()] if response.status not in (202, 204) else []
    assert "Internal error" not in str(messages)


async def test_no_request_breaks_the_server(caplog):
    statuses = Counter()
    for rng in generators(60):
        auth = rng.choice([None, {"t": Principal("someone")}.get])
        served = rng.choice([None, None, None, REVISIONS[:2], ["2026-07-28"]])
        limits = {"message_bytes": 2000, "keep_alive": 0.01, "question": 0.02, "drain": 0}
        server = shop(auth=auth, revisions=served, limits=limits)
        server.tool(ask)
        server.gate.set()
        app = server.http_app(allowed_origins="http://localhost")
        before = asyncio.all_tasks()
        async with app.lifespan(), asyncio.timeout(30):
            caller = Caller(app, {"authorization": "Bearer t"})
            callers = [
                caller,
                *[await caller.session(name) for name in served or REVISIONS if revision(name).handshake],
            ]
            for _ in range(60):
                method, pairs, pieces = some_request(rng, callers)
                place = rng.choice([{}] * 20 + [{"query_string": b"mcp_session=\xff%"}, {"path": "/\ufffd"}])
                check(response := await caller.send(method, pairs, pieces, leaves=True, **place))
                statuses[response.status] += 1
            last = (await caller.session(served[0])).post if served == REVISIONS[:2] else caller.alone
            assert text((await last(call("echo"))).json()) == "hi"
        await until(lambda: asyncio.all_tasks() <= before)  # noqa: B023
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
        caplog.clear()
    assert statuses.keys() >= {200, 202, 204, 400, 401, 403, 404, 405, 406, 415}
