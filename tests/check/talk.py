"""Small conversations, written by hand."""

import mcpmint
from mcpmint_types import META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION

OLD, BATCHING, TITLED, TASKED, STATELESS = "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
INFO = {"name": "n", "version": "1"}
EVERYTHING = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}, "logging": {}}
TEXT = {"content": [{"type": "text", "text": "hi"}]}
DONE = {"resultType": "complete"}
HINT = {"ttlMs": 0, "cacheScope": "private"}
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, **({"params": params} if params else {})}


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", **({"params": params} if params else {})}


def result(id, body, **beside):
    return {"jsonrpc": "2.0", "id": id, "result": body, **beside}


def error(id, code, **fields):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no", **fields}}


def client(message, **fields):
    return {"direction": "client-to-server", "message": message, **fields}


def server(message, **fields):
    return {"direction": "server-to-client", "message": message, **fields}


def handshake(revision=TASKED, client=None, server=EVERYTHING):
    return [
        request(0, "initialize", protocolVersion=revision, capabilities=client or {}, clientInfo=INFO),
        result(0, {"protocolVersion": revision, "capabilities": server, "serverInfo": INFO}),
        notice("initialized"),
    ]


def stateless(id, method, declared=None, meta=None, **params):
    terms = {META_PROTOCOL_VERSION: STATELESS, META_CLIENT_CAPABILITIES: declared or {}, **(meta or {})}
    return request(id, method, **params, _meta=terms)


def discovery(server=EVERYTHING):
    found = {**DONE, **HINT, "supportedVersions": [STATELESS], "capabilities": server}
    return [stateless(0, "server/discover"), result(0, found)]


def found(*messages, **options):
    """Each finding as its line, rule and text."""
    return [(f.line, f.rule, f.text) for f in mcpmint.check(messages, **options).findings]
