import tracemalloc

import pytest

from mcpmint_codegen.diff import diff, used_by
from tests.diff.helpers import A, B, C, D, E, editable, found, load, report

CALL = ("tools/call", "client", "params", {"name": "add"})
TEXT = {"type": "text", "text": "hi"}
AUDIO = {"type": "audio", "data": "", "mimeType": "audio/wav"}


def touched(old, new, *messages):
    return found(used_by(report(old, new), iter(messages)))


def result(method, value, sender="server"):
    return method, sender, "result", value


def sampling(**params):
    return "sampling/createMessage", "server", "params", {"messages": [], "maxTokens": 1, **params}


def test_no_messages_keep_nothing():
    kept = used_by(report(D, E), [])
    assert not kept.changes
    assert f"0 of {len(report(D, E).changes)}" in kept.caveats[-1] and "transports" in kept.caveats[-1]


def test_plain_call_keeps_what_it_must_now_send_and_accept():
    assert touched(D, E, CALL, result("tools/call", {"content": [TEXT]})) == {
        ("field-now-required", "RequestParams._meta"),
        ("required-field-added", 'RequestMetaObject["io.modelcontextprotocol/protocolVersion"]'),
        ("required-field-added", 'RequestMetaObject["io.modelcontextprotocol/clientCapabilities"]'),
        ("required-field-added", "Result.resultType"),
        ("input-required-added", "tools/call"),
        ("note-required", "parameter-headers"),
    }


def test_request_with_no_params_meets_every_requirement_below_them():
    assert touched(D, E, ("tools/list", "client", "params", None)) >= {
        ("field-now-required", "PaginatedRequest.params"),
        ("field-now-required", "RequestParams._meta"),
        ("required-field-added", 'RequestMetaObject["io.modelcontextprotocol/protocolVersion"]'),
    }


def tools(**extra):
    return result("tools/list", {"tools": [{"name": "add", "inputSchema": {"type": "object"}, **extra}]})


def initialize(capabilities):
    return "initialize", "client", "params", {"capabilities": capabilities}


def progress(sender):
    return "notifications/progress", sender, "params", {"progressToken": 1, "progress": 1}


@pytest.mark.parametrize(
    ("pair", "change", "using", "not_using"),
    [
        ((D, E), ("method-removed", "ping"), ("ping", "client", "params", None), CALL),
        ((D, E), ("sender-removed", "notifications/progress"), progress("client"), progress("server")),
        ((D, E), ("field-removed", "Tool.execution"), tools(execution={}), tools(execution=None)),
        ((B, C), ("field-added", "BaseMetadata.title"), tools(title="Add"), tools()),
        (
            (D, E),
            ("capability-removed", "ClientCapabilities.roots.listChanged"),
            initialize({"roots": {"listChanged": True}}),
            initialize({"roots": {}}),
        ),
        (
            (B, A),
            ("union-arm-removed", "CallToolResult.content[]"),
            result("tools/call", {"content": [TEXT, AUDIO]}),
            result("prompts/get", {"messages": [{"role": "user", "content": AUDIO}]}),
        ),
        (
            (C, B),
            ("union-arm-removed", "CallToolResult.content[]"),
            result("tools/call", {"content": [{"type": "resource_link", "uri": "a:b", "name": "b"}]}),
            result("tools/call", {"content": [TEXT, AUDIO, {"type": "vendor"}]}),
        ),
        (
            (A, B),
            ("union-arm-added", "CallToolResult.content[]"),
            result("tools/call", {"content": [TEXT]}),
            result("tools/call", {"content": []}),
        ),
        (
            (D, E),
            ("enum-value-deprecated", "CreateMessageRequestParams.includeContext"),
            sampling(includeContext="allServers"),
            sampling(includeContext="none"),
        ),
        (
            (C, D),
            ("gate-added", "CreateMessageRequestParams.includeContext"),
            sampling(includeContext="thisServer"),
            sampling(includeContext="none"),
        ),
        (
            (D, E),
            ("required-field-removed", "ElicitRequestURLParams.elicitationId"),
            ("elicitation/create", "server", "params", {"mode": "url", "elicitationId": "1"}),
            ("elicitation/create", "server", "params", {"message": "", "requestedSchema": {}}),
        ),
        (
            (D, E),
            ("error-code-removed", "URL_ELICITATION_REQUIRED"),
            ("tools/call", "server", "error", {"code": -32042, "message": ""}),
            ("tools/call", "server", "error", {"code": -32602, "message": ""}),
        ),
        (
            (C, D),
            ("field-now-optional", "JSONRPCErrorResponse.id"),
            ("ping", "server", "error", {"code": 1, "message": ""}),
            result("ping", {}),
        ),
        ((B, C), ("batching-removed", "JSONRPCMessage"), ("", "client", "batch", None), CALL),
        (
            (E, D),
            ("method-unembedded", "roots/list"),
            result("tools/call", {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}),
            result("tools/call", {"resultType": "complete", "content": []}),
        ),
        (
            (D, E),
            ("required-field-added", "Result.resultType"),
            result("tools/call", {"content": []}),
            result("tools/call", {"task": {"taskId": "1", "status": "working"}}),
        ),
    ],
    ids=lambda value: value[1] if isinstance(value[1], str) and len(value) == 2 else "",
)
def test_change_is_kept_only_if_used(pair, change, using, not_using):
    assert change in touched(*pair, not_using, using)
    assert change not in touched(*pair, not_using)


def test_removed_enum_value_behind_a_reference():
    spec = editable(D)
    spec.definitions["LoggingLevel"]["enum"].remove("alert")
    changes = diff(load(D), spec)
    for level, count in (("alert", 1), ("info", 0)):
        assert len(used_by(changes, [("logging/setLevel", "client", "params", {"level": level})]).changes) == count


@pytest.mark.parametrize("value", [None, 1, "x", [], [[]], {"content": 1}, {"content": [None, {"type": []}]}])
def test_malformed_messages_and_unknown_methods_are_read_as_far_as_they_go(value):
    messages = [(m, "client", p, value) for m in ("tools/call", "x/y") for p in ("params", "result", "error")]
    assert ("input-required-added", "tools/call") in touched(D, E, *messages)


def test_memory_does_not_grow_with_the_messages():
    def peak(count):
        messages = (("tools/call", "client", "params", {"name": str(n), f"key{n}": n}) for n in range(count))
        tracemalloc.start()
        try:
            used_by(report(D, E), messages)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(3000) < peak(30) + 50_000
