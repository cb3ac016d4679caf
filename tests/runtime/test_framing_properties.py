"""Whatever comes in on stdio, however it is cut: each request is answered once, and the connection lives on."""

import asyncio
import json
import logging
import re
from codecs import BOM_UTF8
from collections import Counter

from mcpmint import Limits, Server
from mcpmint.jsonrpc.channel import Channel
from mcpmint.jsonrpc.recovery import EDGE_BYTES, recover_id
from mcpmint.server.session import ServerSession
from mcpmint.transports.lines import LineSplitter
from mcpmint_types import LATEST, META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION, REVISIONS, revision
from tests.fuzzing import ODD_VALUES, chopped, damaged, generators, mutated

LIMIT = 3 * EDGE_BYTES
TERMS = {META_PROTOCOL_VERSION: LATEST, META_CLIENT_CAPABILITIES: {}}
server = Server("s", limits=Limits(message_bytes=LIMIT))


@server.tool
async def echo(text: str) -> str:
    return text


@server.resource("note://{id}")
async def note(id: str) -> str:
    return id


class Output(Channel):
    def __init__(self):
        self.frames = []

    def send(self, message, frame):
        assert not re.search(rb"[\r\n]", frame)
        self.frames.append(frame)


def split(pieces, limit):
    found = []
    splitter = LineSplitter(limit, found.append, lambda head, tail: found.append((head, tail)))
    for piece in (*pieces, b"\n"):
        splitter.feed(piece)
    return found


def test_lines_are_the_same_however_the_stream_is_cut():
    for rng in generators(300):
        parts = [
            b"\n",
            b"\r",
            b"\r\n",
            BOM_UTF8,
            b" ",
            b"\t",
            b"a",
            "\u2028".encode(),
            b"\x0b",
            rng.randbytes(400).hex().encode(),
        ]
        data, limit = b"".join(rng.choices(parts, k=rng.randint(0, 40))), rng.choice([1, 5, 900, 2000])
        expected = [
            (line[:EDGE_BYTES].removeprefix(BOM_UTF8), line[-EDGE_BYTES:])
            if len(line) > limit
            else line.removeprefix(BOM_UTF8)
            for line in re.split(rb"[\r\n]", data)
            if len(line) > limit or line.removeprefix(BOM_UTF8).strip()
        ]
        assert split(chopped(rng, data), limit) == split([data], limit) == expected


def request(rng, request_id, meta):
    method, params = rng.choice(
        [
            ("tools/call", {"name": "echo", "arguments": {"text": "x" * rng.choice([1, 1, 1, LIMIT])}}),
            ("tools/list", {"cursor": None}),
            ("resources/read", {"uri": "note://1"}),
            ("logging/setLevel", {"level": "info"}),
            ("completion/complete", {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a"}}),
            ("ping", {}),
        ]
    )
    members = [("jsonrpc", "2.0"), ("id", request_id), ("method", method), ("params", {**params, "_meta": dict(meta)})]
    rng.shuffle(members)
    return dict(members)


def test_skimming_finds_a_messages_own_id_or_none():
    found = 0
    for rng in generators(500):
        request_id = rng.choice([7, -7, 2**60, "a", "", "a b,:", "é", '"', "{", "]", "\\"])
        decoy = rng.choice([{"id": 8}, [{"id": 8}], '{"id":8}', '"id":8,', '","result":', *ODD_VALUES])
        kind = rng.choice(["params", "result", "error"])
        members = [("id", request_id), (kind, {"id": 9, "x": "x" * LIMIT, "y": decoy, "z": 9}), ("jsonrpc", "2.0")]
        members += [("method", "m")] * (kind == "params") + [("vendor", decoy)] * (rng.random() < 0.3)
        rng.shuffle(members)
        frame = json.dumps(dict(members), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 0])).encode()
        frame = rng.choice([b"", b" "]) + frame
        skimmed, is_response = recover_id(frame[:EDGE_BYTES], frame[-EDGE_BYTES:])
        assert skimmed in (None, request_id) and not (is_response and kind == "params"), frame
        if len(members) == 3 + (kind == "params"):
            assert (skimmed, is_response) == (request_id, kind != "params"), frame
            found += 1
    assert found > 100


def owed(line, batches):
    """The ids that a line must be answered with, by the standard library's parser. None stands for no id."""
    try:
        message = json.loads(line.decode(), parse_constant=int)
    except (ValueError, RecursionError):
        return [None]
    ids = []
    for item in message if batches and type(message) is list and message else [message]:
        if type(item) is not dict:
            ids.append(None)
        elif "method" in item or not ("result" in item or "error" in item):
            request_id = item.get("id")
            if type(request_id) in (int, str) or (type(request_id) is float and request_id.is_integer()):
                ids.append(request_id)
            elif "id" in item or item.get("jsonrpc") != "2.0" or type(item.get("method")) is not str:
                ids.append(None)
    return ids


def conversation(rng, name):
    meta = {} if revision(name).handshake else TERMS
    for number in range(100, 130):
        message = request(rng, rng.choice([number, str(number)]), meta)
        if rng.random() < 0.1:
            message = [message, request(rng, -number, meta)]
        for _ in range(rng.choice([0, 1, 1, 2])):
            message = mutated(rng, message)
        line = json.dumps(message, ensure_ascii=rng.random() < 0.5).encode()
        if (line := damaged(rng, line) if rng.random() < 0.3 else line).strip():
            yield line


async def answers(pieces):
    session = ServerSession(server._dispatcher, output := Output())
    splitter = LineSplitter(
        LIMIT, lambda line: session.feed(line, output), lambda head, tail: session.oversize(head, tail, output)
    )
    for piece in pieces:
        splitter.feed(piece)
        await asyncio.sleep(0)
    async with asyncio.timeout(30):
        while session.scheduler.active:
            await asyncio.sleep(0)
    session.close()
    replies = [json.loads(frame) for frame in output.frames]
    return [item for reply in replies for item in (reply if type(reply) is list else [reply])]


async def test_each_request_is_answered_once_and_the_connection_lives_on(caplog):
    async with server.running():
        for rng in generators(100):
            name = rng.choice(REVISIONS)
            hello = {"protocolVersion": name, "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
            first = {"id": "first", "method": "initialize", "params": hello}
            if not revision(name).handshake:
                first = {"id": "first", "method": "server/discover", "params": {"_meta": TERMS}}
            last = {
                "id": "last",
                "method": "tools/list",
                "params": {} if revision(name).handshake else {"_meta": TERMS},
            }
            first, last = (json.dumps({"jsonrpc": "2.0", **each}).encode() for each in (first, last))
            lines = [first, *conversation(rng, name), last]
            replies = await answers(chopped(rng, b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in lines)))

            assert all(("result" in reply) != ("error" in reply) for reply in replies)
            assert ["result" in reply for reply in replies if reply.get("id") == "last"] == [True]
            # What is too large, or JSON past our parser, gets one answer, with its id where that can be found.
            readable = [line for line in lines if len(line) <= LIMIT and not re.search(rb"\\ud800|\[{200}|1e999", line)]
            expected = Counter(each for line in readable for each in owed(line, revision(name).batches))
            got = Counter(reply.get("id") for reply in replies)
            assert not expected - got, lines
            assert (got - expected).total() <= 2 * (len(lines) - len(readable)), lines
            assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
            caplog.clear()
