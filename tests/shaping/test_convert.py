import pytest

from mcpmint.protocol.conversion import convert
from mcpmint.shaping import ShapeError
from mcpmint_types import (
    META_CLIENT_CAPABILITIES,
    META_PROTOCOL_VERSION,
    CallToolRequest,
    CallToolResult,
    CallToolResultResponse,
)

MARCH, JUNE, NOVEMBER, STATELESS = "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
TERMS = {META_PROTOCOL_VERSION: STATELESS, META_CLIENT_CAPABILITIES: {}}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method} | ({"params": params} if params else {})


def response(**body):
    return {"jsonrpc": "2.0", "id": 1, **body}


def test_a_request_gains_and_loses_its_terms():
    there = convert(request("tools/list"), JUNE, STATELESS)
    assert there == (request("tools/list", _meta=TERMS), [])
    back = convert(there.message, STATELESS, JUNE)
    assert back.message == request("tools/list") | {"params": {}}
    assert [loss.path for loss in back.losses] == [f'params._meta["{key}"]' for key in TERMS]


def test_the_capabilities_of_a_session_go_into_the_request():
    message, _ = convert(request("tools/list"), JUNE, STATELESS, capabilities={"roots": {"listChanged": True}})
    assert message["params"]["_meta"][META_CLIENT_CAPABILITIES] == {"roots": {}}


def test_a_handshake_names_the_target():
    params = {"protocolVersion": NOVEMBER, "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
    assert convert(request("initialize", **params), NOVEMBER, JUNE).message["params"]["protocolVersion"] == JUNE


def test_models_convert_and_a_typed_response_needs_no_method():
    call = CallToolRequest(id=1, params={"name": "t", "task": {}})
    assert convert(call, NOVEMBER, JUNE).message == request("tools/call", name="t")
    answer = CallToolResultResponse(id=1, result=CallToolResult(content=[], structured_content=[1]))
    assert convert(answer, STATELESS, JUNE).message["result"]["structuredContent"] == {"result": [1]}


def test_the_output_schema_decides_whether_an_object_is_wrapped():
    message = response(result={"content": [], "structuredContent": {"a": 1}})
    converted, losses = convert(message, STATELESS, JUNE, method="tools/call", output_schema={})
    assert converted["result"]["structuredContent"] == {"result": {"a": 1}}
    assert [loss.path for loss in losses] == ["result.structuredContent"]


def test_a_null_that_means_absent_is_not_passed_on():
    assert convert(request("tools/list", cursor=None), JUNE, MARCH).message["params"] == {}


def test_the_output_shares_nothing_with_the_input():
    message = request("tools/call", name="t", arguments={"a": [1]})
    convert(message, JUNE, JUNE).message["params"]["arguments"]["a"].clear()
    assert message["params"]["arguments"] == {"a": [1]}


def test_a_vendor_method_passes():
    assert convert(request("x/y", title=1), JUNE, STATELESS).message == request("x/y", title=1, _meta=TERMS)
    note = {"jsonrpc": "2.0", "method": "x/changed", "params": {"a": None}, "x-vendor": 1}
    assert convert(note, JUNE, STATELESS) == (note, [])


def test_an_embedded_request_needs_an_id_only_to_travel_alone():
    embedded = {"method": "roots/list"}
    assert convert(embedded, STATELESS, STATELESS) == (embedded, [])
    assert convert(embedded | {"id": 1}, STATELESS, JUNE).message == request("roots/list")
    with pytest.raises(ShapeError, match=r"id: .* travels alone"):
        convert(embedded, STATELESS, JUNE)


def test_a_batch():
    batch = [request("ping"), request("tools/call", name="t", task={})]
    converted, losses = convert(batch, NOVEMBER, MARCH)
    assert converted == [request("ping"), request("tools/call", name="t")]
    assert [loss.path for loss in losses] == ["[1].params.task"]


@pytest.mark.parametrize(
    ("source", "target", "method", "code", "expected"),
    [
        (JUNE, STATELESS, None, -32002, -32602),
        (STATELESS, JUNE, "resources/read", -32602, -32002),
        (STATELESS, JUNE, "tools/call", -32602, -32602),
        (JUNE, MARCH, "resources/read", -32602, -32602),
        (NOVEMBER, STATELESS, None, -32042, -32603),
        (JUNE, MARCH, None, -32021, -32021),
        (JUNE, STATELESS, None, -32021, -32603),
    ],
)
def test_error_codes(source, target, method, code, expected):
    converted, _ = convert(response(error={"code": code, "message": "m"}), source, target, method=method)
    assert converted == response(error={"code": expected, "message": "m"})


@pytest.mark.parametrize(
    ("message", "source", "target", "reason"),
    [
        (request("ping"), JUNE, STATELESS, "has no ping"),
        ([request("ping")], MARCH, JUNE, "has no batches"),
        ({"jsonrpc": "2.0", "error": {"code": -32700, "message": "m"}}, NOVEMBER, JUNE, "id: .* requires it"),
    ],
)
def test_what_cannot_be_carried_is_refused(message, source, target, reason):
    with pytest.raises(ShapeError, match=reason):
        convert(message, source, target)


@pytest.mark.parametrize(
    ("message", "options", "reason"),
    [
        ("text", {}, "Not a JSON-RPC message"),
        ({"jsonrpc": "2.0", "id": 1}, {}, "Not a JSON-RPC message"),
        ([], {}, "at least one"),
        (request(["x"]), {}, "Invalid message: method"),
        (request("tools/call", name=5), {}, "Invalid params: name"),
        (request("tools/list") | {"id": True}, {}, "Invalid message: id"),
        (request("notifications/initialized"), {}, "takes no id"),
        (response(result={}), {}, "pass method="),
        (response(result=[]), {"method": "tools/call"}, "Invalid result"),
        (response(result={}), {"method": "notifications/initialized"}, "has no result"),
        (response(error={"code": "1"}), {}, "Invalid message: error.code"),
    ],
)
def test_bad_input(message, options, reason):
    with pytest.raises(ValueError, match=reason):
        convert(message, JUNE, MARCH, **options)


def test_an_unknown_revision():
    with pytest.raises(ValueError, match=f"Unknown revision '2020'; the revisions are .*{JUNE}"):
        convert(request("ping"), JUNE, "2020")
