"""What is measured. Each row's function takes a peer and gives one figure."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from joserfc import jwt
from joserfc.jwk import RSAKey

from benchmarks import peers, wrk
from benchmarks.peers import ENVIRONMENT, EVERYONE, FASTMCP, LIBRARIES, OFFICIAL, OURS
from benchmarks.stdio import Connection
from mcpmint_types import LATEST, REVISIONS, revision

SECONDS = 2.0
WARM_UP = 1.0  # lets Node's compiler settle
HANDSHAKE = [name for name in REVISIONS if revision(name).handshake][-1]
TEXT = "The quick brown fox jumps over the lazy dog"
ECHO = {"name": "echo", "arguments": {"text": TEXT}}


class Row(NamedTuple):
    title: str
    unit: str
    """"/s", where more is better; "ms" or "MiB", where less is."""
    measure: Callable[[str], float]
    peers: tuple[str, ...] = EVERYONE
    floor: float | None = None
    """The least that this project promises, as times the Python SDK."""
    headline: bool = False


def echoed(result):
    return result["content"][0]["text"] == TEXT


def load(params, check, *, in_flight=32, name=LATEST, method="tools/call", extra="basic", command=peers.server):
    def measure(peer):
        with Connection(command(peer, extra), name) as connection:
            connection.rate(method, params, check, in_flight, WARM_UP)
            return connection.rate(method, params, check, in_flight, SECONDS)

    return measure


def latency(*arguments, **options):
    measure = load(*arguments, in_flight=1, **options)
    return lambda peer: 1000 / measure(peer)


def has_rows(result):
    rows = result["structuredContent"]["rows"]
    return len(rows) == 200 and rows[199]["price"] == 199.5 and json.loads(result["content"][0]["text"])["rows"] == rows


def first_answer(extra="basic", method="tools/call", params=ECHO, check=echoed, tries=3):
    def once(peer):
        with Connection(peers.server(peer, extra)) as connection:
            result = connection.call(method, params)
            elapsed = (time.perf_counter() - connection.started) * 1000
        assert check(result)
        return elapsed

    return lambda peer: min(once(peer) for _ in range(tries))


def memory(peer):
    with Connection(peers.server(peer)) as connection:
        assert echoed(connection.call("tools/call", ECHO))
        return connection.resident_mib()


def over_http(peer):
    with wrk.serving(peers.server(peer)) as url:
        wrk.rate(url, TEXT, WARM_UP)
        return wrk.rate(url, TEXT, SECONDS)


def authorized(peer):
    key = RSAKey.generate_key(2048)
    claims = {"iss": "https://auth.example.com", "aud": "https://mcp.example.com/mcp", "sub": "bench"}
    token = jwt.encode({"alg": "RS256"}, {**claims, "exp": int(time.time()) + 600}, key)
    headers = [f"Authorization: Bearer {token}"]
    with wrk.serving(peers.server(peer, "auth"), BENCH_PUBLIC_KEY=key.as_pem(private=False).decode()) as url:
        wrk.rate(url, TEXT, WARM_UP, headers)
        return wrk.rate(url, TEXT, SECONDS, headers)


def client(peer, target):
    command = [peers.python(peer), str(peers.ROOT / "benchmarks" / "client.py"), peer, str(SECONDS), *target]
    return float(subprocess.check_output(command, env=ENVIRONMENT))


def client_over_http(peer):
    with wrk.serving(peers.server(OURS)) as url:
        return client(peer, [url])


def elicitation(peer):
    call, answer = {"name": "confirm", "arguments": {}}, {"action": "accept", "content": {"sure": True}}
    with Connection(peers.server(peer, "features"), HANDSHAKE) as connection:
        for seconds in (WARM_UP, SECONDS):
            start, calls = time.perf_counter(), 0
            while time.perf_counter() - start < seconds:
                assert connection.call("tools/call", call, answer)["content"][0]["text"] == "accept"
                calls += 1
        return calls / (time.perf_counter() - start)


def proxy(peer, extra):
    upstream = peers.server(OURS, extra)
    if peer == FASTMCP:
        return [peers.PYTHON, str(peers.SERVERS / "fast_proxy.py"), *upstream]
    return [sys.executable, "-m", "mcpmint", "bridge", "--", *upstream]


def listed(result):
    return len(result["tools"]) == 1003 and "query" in result["tools"][500]["inputSchema"]["properties"]


def pictured(result):
    return len(result["content"][0]["data"]) == 20_000_000


def reviewed(result):
    return result["messages"][0]["content"]["text"] == "Review this: x = 1"


def read(result):
    return result["contents"][0]["text"] == "k"


PYTHON_LIBRARIES = (OURS, OFFICIAL, FASTMCP)
MAIN = [
    Row("stdio `tools/call`, one at a time", "/s", load(ECHO, echoed, in_flight=1), floor=8),
    Row("stdio `tools/call`, 32 in flight", "/s", load(ECHO, echoed), floor=25, headline=True),
    Row("the same, handshake era", "/s", load(ECHO, echoed, name=HANDSHAKE), floor=20),
    Row("a sync tool, 32 in flight", "/s", load({**ECHO, "name": "echo_sync"}, echoed), floor=10),
    Row("a result of 200 structured rows", "/s", load({"name": "rows", "arguments": {}}, has_rows), floor=6),
    Row("HTTP, one worker, 32 connections", "/s", over_http, floor=4, headline=True),
    Row("start to first answered call", "ms", first_answer(), floor=3, headline=True),
    Row("resident memory then", "MiB", memory, floor=1.7),
    Row("client over stdio, 16 in flight", "/s", lambda peer: client(peer, peers.server(OURS)), PYTHON_LIBRARIES, 4),
    Row("client over HTTP, 16 in flight", "/s", client_over_http, PYTHON_LIBRARIES, 4),
]

ITEM = {"uri": "shelf://7777/items/k"}
REVIEW = {"name": "review", "arguments": {"code": "x = 1"}}
WIDE = [
    Row(title, unit, measure, LIBRARIES)
    for title, unit, measure in [
        ("list 1,000 tools", "ms", latency({}, listed, method="tools/list", extra="tools")),
        ("start with 1,000 tools, to the first call", "ms", first_answer("tools", tries=1)),
        ("start with 1,000 tools, to the first list", "ms", first_answer("tools", "tools/list", {}, listed, 1)),
        ("a 20 MB image", "ms", latency({"name": "picture", "arguments": {}}, pictured, extra="features")),
        (
            "start with 10,000 templates, to the first read",
            "ms",
            first_answer("templates", "resources/read", ITEM, read, 1),
        ),
        ("read among 10,000 templates", "/s", load(ITEM, read, method="resources/read", extra="templates")),
        ("`prompts/get`, 32 in flight", "/s", load(REVIEW, reviewed, method="prompts/get", extra="features")),
        ("a call that elicits, one at a time", "/s", elicitation),
        (f"`tools/call` for a {REVISIONS[0]} client", "/s", load(ECHO, echoed, name=REVISIONS[0])),
    ]
] + [
    Row("authorized calls over HTTP, 32 connections", "/s", authorized, PYTHON_LIBRARIES),
    Row("through a stdio bridge or proxy, 32 in flight", "/s", load(ECHO, echoed, command=proxy), (OURS, FASTMCP)),
]
