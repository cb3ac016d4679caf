import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from mcpmint.shaping import Loss, ShapeError, shape_error, shape_type, shaper, tool_shaper
from mcpmint_types import REVISIONS, revision

OLDEST, MARCH, JUNE, NOVEMBER, STATELESS = "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
AUDIO = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
OBJECT = {"type": "object"}


def text(words):
    return {"type": "text", "text": words}


def shape(target, method, value, part="result"):
    losses = []
    return shaper(revision(target), method, part)(value, losses), losses


def listed(target, **tool):
    return shape(target, "tools/list", {"tools": [{"name": "t", "inputSchema": OBJECT, **tool}]})[0]["tools"][0]


def form(target, field):
    params = {"message": "?", "requestedSchema": {"type": "object", "properties": {"x": field}}}
    shaped, losses = shape(target, "elicitation/create", params, "params")
    return shaped["requestedSchema"]["properties"]["x"], losses


def test_a_handshake_client_gets_no_stateless_fields():
    meta = {"io.modelcontextprotocol/serverInfo": {"name": "s", "version": "1"}, "com.example/trace": 1}
    result = {"tools": [], "resultType": "complete", "ttlMs": 500, "cacheScope": "private", "_meta": meta}
    shaped, losses = shape(NOVEMBER, "tools/list", result)
    assert shaped == {"tools": [], "_meta": {"com.example/trace": 1}}
    assert [loss.path for loss in losses] == ["ttlMs", '_meta["io.modelcontextprotocol/serverInfo"]']


def test_a_list_without_hints_is_private_and_stale():
    filled = {"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    assert shape(STATELESS, "tools/list", {"tools": []}) == (filled, [])
    assert shape(STATELESS, "tools/list", {"tools": [], "ttlMs": 9})[0] == filled | {"ttlMs": 9}


def test_a_meta_key_from_the_prose_goes_only_to_its_revision():
    result = {"content": [], "_meta": {"io.modelcontextprotocol/related-task": {"taskId": "1"}}}
    assert [r for r in REVISIONS if shape(r, "tools/call", result)[0]["_meta"]] == [NOVEMBER]


def test_an_unknown_method_gets_what_all_results_have():
    assert shape(STATELESS, "x/y", {"title": 1})[0] == {"title": 1, "resultType": "complete"}
    assert shape(JUNE, "x/y", {"title": 1, "resultType": "complete"})[0] == {"title": 1}


def test_audio_becomes_text_that_keeps_annotations_and_vendor_keys():
    block = AUDIO | {"annotations": {"audience": ["user"], "lastModified": "x"}, "x-vendor": 1}
    shaped, losses = shape(OLDEST, "tools/call", {"content": [text("a"), block]})
    stand_in = text("[Audio left out: audio/wav, 3 bytes]") | {"annotations": {"audience": ["user"]}, "x-vendor": 1}
    assert shaped["content"] == [text("a"), stand_in]
    assert losses[0] == Loss("content[1]", "replaced by text: revision 2024-11-05 has no 'audio' content here")


def test_a_resource_link_stays_readable():
    link = {"type": "resource_link", "uri": "file:///a", "name": "a", "description": "The plan"}
    shaped, _ = shape(MARCH, "prompts/get", {"messages": [{"role": "user", "content": link}]})
    assert shaped["messages"][0]["content"] == text("[Resource link: a <file:///a>; The plan]")


@pytest.mark.parametrize("target", REVISIONS)
def test_an_unknown_block_is_shown_without_its_bulk(target):
    block = {"type": "hologram", "caption": "A cat", "data": "QUJD" * 500, "annotations": 5}
    (stand_in,) = shape(target, "tools/call", {"content": [block]})[0]["content"]
    shown = '{"type":"hologram","caption":"A cat","data":"(2000 characters left out)","annotations":5}'
    assert stand_in == text(f"[Content of another type: {shown}]")


def test_sampling_messages_with_several_blocks_are_split():
    use = {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1}}
    answer = {"type": "tool_result", "toolUseId": "c1", "content": [text("no")], "isError": True}
    messages = [{"role": "assistant", "content": [AUDIO, use]}, {"role": "user", "content": answer}]
    shaped, _ = shape(JUNE, "sampling/createMessage", {"messages": messages, "maxTokens": 5}, "params")
    assert shaped["messages"] == [
        {"role": "assistant", "content": AUDIO},
        {"role": "assistant", "content": text('[Tool call c1: add {"a":1}]')},
        {"role": "user", "content": text("[Error of tool call c1]\nno")},
    ]


@pytest.mark.parametrize(
    ("blocks", "one"), [([AUDIO], AUDIO), ([text("a"), text("b")], text("a\n\nb")), ([], text(""))]
)
def test_a_sampling_result_becomes_one_block(blocks, one):
    result = {"role": "assistant", "model": "m", "content": blocks}
    assert shape(JUNE, "sampling/createMessage", result)[0]["content"] == one


@pytest.mark.parametrize("value", [[1], "a", 0, False, None])
def test_structured_content_is_wrapped_where_it_must_be_an_object(value):
    result = {"content": [], "structuredContent": value}
    assert shape(JUNE, "tools/call", result)[0]["structuredContent"] == {"result": value}
    assert shape(STATELESS, "tools/call", result)[0]["structuredContent"] is value


def test_an_object_is_wrapped_once_when_its_tool_schema_is():
    schema, value = {"anyOf": [OBJECT, {"type": "null"}]}, {"a": 1}
    for data in (value, None):
        shaped = tool_shaper(revision(NOVEMBER), schema)({"content": [], "structuredContent": data})
        assert shaped["structuredContent"] == {"result": data}
    result = {"content": [], "structuredContent": value}
    assert tool_shaper(revision(STATELESS), schema)(result)["structuredContent"] is value
    assert tool_shaper(revision(NOVEMBER), OBJECT)(result)["structuredContent"] is value
    assert tool_shaper(revision(MARCH), schema)(result) == {"content": [text('{"a":1}')]}


NUMBER = {"type": "number"}
NESTED = {"type": "array", "items": {"anyOf": [NUMBER, {"$ref": "#"}]}}


@pytest.mark.parametrize(
    "schema",
    [
        NESTED,
        NESTED | {"$id": "https://example.com/nested"},
        {"$ref": "#/$defs/n", "$defs": {"n": {"type": "array", "items": {"anyOf": [NUMBER, {"$ref": "#"}]}}}},
        {"type": "array", "items": {"$ref": "#/definitions/n"}, "definitions": {"n": NESTED["items"]}},
        {"type": "array", "items": {"anyOf": [NUMBER, {"type": "array", "items": {"$ref": "#/items"}}]}},
        {"$anchor": "a", "type": "array", "items": {"anyOf": [NUMBER, {"$ref": "#a"}]}},
    ],
)
def test_a_wrapped_schema_accepts_and_refuses_what_it_did(schema):
    wrapped = Draft202012Validator(listed(JUNE, outputSchema=schema)["outputSchema"])
    assert wrapped.is_valid({"result": [1, [2, [3]]]})
    assert not wrapped.is_valid({"result": [1, [2, ["x"]]]})
    assert not wrapped.is_valid({"result": [{"result": [1]}]})
    assert listed(STATELESS, outputSchema=schema)["outputSchema"] is schema


def test_wrapping_tells_a_reference_from_data_that_looks_like_one():
    schema = {"$schema": "d", "const": {"$ref": "#"}, "properties": {"const": {"$ref": "#"}}}
    inner = {"const": {"$ref": "#"}, "properties": {"const": {"$ref": "#/properties/result"}}}
    wrapped = {"type": "object", "properties": {"result": inner}, "required": ["result"], "$schema": "d"}
    assert listed(JUNE, outputSchema=schema)["outputSchema"] == wrapped


def test_a_tool_schema_keeps_every_keyword_and_its_meaning():
    schema = {"$schema": "d", "type": "object", "title": "T", "properties": {"a": True, "b": False}, "required": None}
    plain = {"$schema": "d", "type": "object", "title": "T", "properties": {"a": {}, "b": {"not": {}}}}
    assert listed(OLDEST, inputSchema=schema)["inputSchema"] == plain
    assert listed(STATELESS, inputSchema=schema)["inputSchema"] == schema


def test_a_tool_that_cannot_be_carried_costs_only_itself(caplog):
    tools = [{"name": "bad", "inputSchema": OBJECT | {"required": True}}, {"name": "good", "inputSchema": OBJECT}]
    shaped, losses = shape(JUNE, "tools/list", {"tools": tools})
    assert shaped["tools"] == tools[1:]
    assert [loss.path for loss in losses] == ["tools[0]"]
    assert "'bad'" in caplog.text and "tools[0].inputSchema.required" in caplog.text


@pytest.mark.parametrize(
    ("words", "value", "added"),
    [('{ "a": 1 }', {"a": 1}, False), ("hi", "hi", False), ("5", {"result": 5}, False), ("Done", {"a": 1}, True)],
)
def test_structured_content_stays_readable_where_there_is_none(words, value, added):
    shaped, _ = shape(MARCH, "tools/call", {"content": [text(words)], "structuredContent": value})
    assert shaped == {"content": [text(words), *[text('{"a":1}')] * added]}


def test_user_data_is_neither_read_nor_copied():
    data = {"resultType": 1, "_meta": 2, "content": [AUDIO]}
    result = {"content": [text("a")], "structuredContent": data}
    assert shape(JUNE, "tools/call", result)[0] is result
    assert shape(OLDEST, "tools/call", {"name": "t", "arguments": data, "task": {}}, "params")[0]["arguments"] is data


def test_a_titled_enum_becomes_an_enum_with_names():
    field = {"type": "string", "title": "T", "oneOf": [{"const": "r", "title": "Red"}]}
    assert form(JUNE, field) == ({"type": "string", "title": "T", "enum": ["r"], "enumNames": ["Red"]}, [])
    assert form(NOVEMBER, field) == (field, [])


def test_questions_that_would_change_meaning_are_refused():
    with pytest.raises(ShapeError, match=r"requestedSchema\.properties\.x: revision 2025-06-18 has no") as caught:
        form(JUNE, {"type": "array", "items": {"type": "string", "enum": ["a"]}})
    assert caught.value.code == -32603
    with pytest.raises(ShapeError, match="has no ElicitRequestURLParams"):
        shape(JUNE, "elicitation/create", {"mode": "url", "message": "?", "url": "https://a"}, "params")


def test_a_url_question_gets_an_id_where_one_is_required():
    params = {"mode": "url", "message": "?", "url": "https://a"}
    assert len({shape(NOVEMBER, "elicitation/create", params, "params")[0]["elicitationId"] for _ in range(2)}) == 2


def test_embedded_requests_are_shaped():
    params = {"mode": "url", "message": "?", "url": "https://a"}
    request = {"method": "elicitation/create", "params": params | {"elicitationId": "1"}}
    result = {"resultType": "input_required", "inputRequests": {"q": request}}
    assert shape(STATELESS, "tools/call", result)[0]["inputRequests"]["q"]["params"] == params


@pytest.mark.parametrize("kind", ["input_required", "task"])
def test_an_unfinished_result_never_passes_for_a_finished_one(kind):
    assert shape(STATELESS, "tools/call", {"resultType": kind})[0] == {"resultType": kind}
    with pytest.raises(ShapeError, match=kind):
        shape(NOVEMBER, "tools/call", {"resultType": kind})


def test_a_vendor_key_named_task_does_not_make_a_task():
    assert shape(JUNE, "tools/call", {"content": [], "task": 1}) == ({"content": [], "task": 1}, [])


@pytest.mark.parametrize("target", REVISIONS)
@pytest.mark.parametrize(("given", "total"), [({}, 150), ({"total": 900}, 900), ({"hasMore": True}, None)])
def test_completions_stop_at_a_hundred(target, given, total):
    values = [str(n) for n in range(150)]
    completion = shape(target, "completion/complete", {"completion": {"values": values, **given}})[0]["completion"]
    assert (completion["values"], completion["hasMore"], completion.get("total")) == (values[:100], True, total)
    exactly = {"values": values[:100]}
    assert shape(target, "completion/complete", {"completion": exactly})[0]["completion"] == exactly


def test_a_client_that_takes_only_urls_is_not_said_to_take_forms():
    assert shape_type(revision(JUNE), "ClientCapabilities", {"elicitation": {"url": {}}}) == {}
    both = {"elicitation": {"form": {}, "url": {}}}
    assert shape_type(revision(JUNE), "ClientCapabilities", both) == {"elicitation": {}}


def test_a_type_that_the_revision_lacks_is_refused():
    with pytest.raises(ShapeError, match="has no AudioContent"):
        shape_type(revision(OLDEST), "AudioContent", AUDIO)


@pytest.mark.parametrize(
    ("target", "code", "data", "expected"),
    [
        (STATELESS, -32002, None, -32602),
        (JUNE, -32602, {"uri": "a://b"}, -32002),
        (JUNE, -32602, None, -32602),
        (STATELESS, -32042, None, -32603),
        (NOVEMBER, -32042, None, -32042),
        (NOVEMBER, -32022, None, -32602),
        (STATELESS, 7, None, 7),
    ],
)
def test_error_codes(target, code, data, expected):
    error = {"code": code, "message": "m", "data": data}
    assert shape_error(revision(target), error, "resources/read") == error | {"code": expected}


def test_only_the_table_in_use_is_loaded():
    code = (
        "import json, sys; from mcpmint.shaping import shaper; from mcpmint_types import revision;"
        f"shaper(revision('{JUNE}'), 'tools/call', 'result')({{'content': []}}); print(json.dumps([*sys.modules]))"
    )
    modules = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert [name for name in modules if "shaping.v" in name] == ["mcpmint_types.shaping.v2025_06_18"]
    assert not [name for name in modules if name.startswith(("jsonschema", "mcpmint_codegen"))]
