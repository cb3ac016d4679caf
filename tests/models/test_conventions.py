import json
import keyword
import math
import pickle
import re
import subprocess
import sys
import typing
from importlib import import_module

import pytest
from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError

import mcpmint_types as types
from mcpmint_codegen.render.declare import MODEL_ATTRIBUTES
from mcpmint_types import METHODS, CallToolResult, ImageContent, Method, TextContent, ext_tasks, lifecycles, v2025_06_18

PACKAGES = [types, ext_tasks, *(import_module(f"mcpmint_types.v{name.replace('-', '_')}") for name in types.REVISIONS)]


def modules_after(code):
    code += "\nimport json, sys; print(json.dumps(list(sys.modules)))"
    return set(json.loads(subprocess.check_output([sys.executable, "-W", "error", "-c", code])))


def test_a_model_is_ready_for_the_wire():
    assert TextContent(text="hi").model_dump_json() == '{"type":"text","text":"hi"}'
    image = ImageContent(data="not base64", mime_type="image/png", meta={"a": None})
    assert image.to_wire() == {"type": "image", "data": "not base64", "mimeType": "image/png", "_meta": {"a": None}}
    assert types.Root(uri="https://example.com").to_wire() == {"uri": "https://example.com"}


@pytest.mark.parametrize("read", [types.Resource.model_validate, TypeAdapter(types.Resource).validate_python])
def test_only_wire_keys_are_decoded(read):
    wire = {"uri": "a:b", "name": "n", "mime_type": "vendor's", "meta": 1}
    resource = read(wire)
    assert (resource.mime_type, resource.meta, resource.to_wire()) == (None, None, wire)


def test_a_constructor_takes_nested_dicts_by_either_name():
    blocks = [{"type": "image", "data": "", key: "image/png"} for key in ("mime_type", "mimeType")]
    assert CallToolResult(content=blocks).content == [ImageContent(data="", mime_type="image/png")] * 2


def test_null_is_absent_unless_the_schema_allows_it():
    assert types.PaginatedRequestParams.model_validate({"cursor": None}).to_wire() == {}
    for wire in ({}, {"structuredContent": None}, {"structured_content": None}, {"structuredContent": [None]}):
        assert CallToolResult.model_validate({"content": [], **wire}).to_wire() == {"content": [], **wire}
    task = types.Task(task_id="t", status="working", created_at="", last_updated_at="", ttl=None)
    assert task.to_wire()["ttl"] is None


def test_a_kept_null_obeys_the_options_of_model_dump():
    result = CallToolResult(content=[], structured_content=None)
    assert result.model_dump(by_alias=False) == {"content": [], "structured_content": None}
    for options in ({"exclude_none": True}, {"exclude": {"structured_content"}}, {"include": {"content"}}):
        assert result.model_dump(**options) == {"content": []}
    assert result.model_copy(update={"structured_content": 1}).to_wire()["structuredContent"] == 1


@pytest.mark.parametrize("value", [True, "1", 1.5, math.inf, math.nan])
def test_only_whole_numbers_are_integers(value):
    with pytest.raises(ValidationError, match="valid integer"):
        types.TaskMetadata(ttl=value)


def test_numbers_keep_their_kind():
    assert types.TaskMetadata(ttl=2.0).model_dump_json() == '{"ttl":2}'
    assert types.TaskMetadata(ttl=2**70).to_wire() == {"ttl": 2**70}
    progress = types.ProgressNotificationParams(progress_token="1", progress=1, total=1.5)
    assert progress.model_dump_json() == '{"progressToken":"1","progress":1,"total":1.5}'
    answer = '{"action":"accept","content":{"a":95.5,"b":1,"c":true}}'
    assert types.ElicitResult.model_validate_json(answer).model_dump_json() == answer


def test_nan_never_becomes_null():
    with pytest.raises(ValidationError, match="valid number"):
        types.ProgressNotificationParams(progress_token=1, progress=math.nan)
    block = TextContent(text="", meta={"a": math.nan}, vendor=math.nan)
    result = CallToolResult(content=[block], structured_content={"b": [math.inf]})
    assert "null" not in json.dumps(result.to_wire()) + result.model_dump_json()


def test_an_unknown_block_costs_no_other():
    wire = {"content": [{"type": "hologram", "url": "a:b"}, {"type": "text", "text": "hi"}]}
    result = METHODS["tools/call"].read_result(wire)
    assert [type(block) for block in result.content] == [types.UnknownContent, TextContent]
    assert (result.content[0].url, result.to_wire()) == ("a:b", wire)
    with pytest.raises(ValidationError):
        v2025_06_18.CallToolResult.model_validate(wire)


@pytest.mark.parametrize("block", [{"type": "text"}, {"text": "hi"}, {"type": ["text"]}, "text"])
def test_a_malformed_block_is_not_an_unknown_one(block):
    with pytest.raises(ValidationError):
        CallToolResult(content=[block])


def test_a_tools_schemas_are_plain_data():
    schema = {"properties": {"a": True}, "type": "object"}
    tool = types.Tool(name="t", input_schema=schema, output_schema={"type": "array"})
    assert list(tool.input_schema.items()) == list(schema.items())
    with pytest.raises(ValidationError, match="'type' should be 'object'"):
        types.Tool(name="t", input_schema={})


@pytest.mark.parametrize(
    ("fields", "model"),
    [
        ({}, types.StringSchema),
        ({"enum": ["a"]}, types.UntitledSingleSelectEnumSchema),
        ({"enum": ["a"], "enumNames": ["A"]}, types.LegacyTitledEnumSchema),
        ({"oneOf": [{"const": "a", "title": "A"}]}, types.TitledSingleSelectEnumSchema),
    ],
)
def test_a_union_picks_the_arm_that_knows_most(fields, model):
    assert type(TypeAdapter(types.PrimitiveSchemaDefinition).validate_python({"type": "string", **fields})) is model


def test_models_are_ordinary_objects():
    result = CallToolResult(content=[TextContent(text="hi")], structured_content=None)
    assert pickle.loads(pickle.dumps(result)).to_wire() == result.to_wire()
    assert types.EmptyResult().to_wire() == {}
    assert types.TaskMetadata.model_json_schema()["properties"]["ttl"]["anyOf"][0] == {"type": "integer"}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_names_read_well(package):
    for name in package.__all__:
        value = getattr(package, name)
        assert not re.search(r"[0-9]$|_$|([A-Z][a-z]+)\1", name)
        if isinstance(value, type) and issubclass(value, BaseModel):
            assert not issubclass(value, RootModel)
            for field in value.model_fields:
                is_taken = keyword.iskeyword(field[:-1]) or field[:-1] in MODEL_ATTRIBUTES
                assert re.fullmatch("[a-z]+(_[a-z]+)*", field) or is_taken
    with pytest.raises(AttributeError, match="Nothing"):
        _ = package.Nothing


def test_no_field_can_hide_an_attribute_of_a_model():
    assert {name for name in dir(types.Model) if not name.startswith("_")} <= MODEL_ATTRIBUTES


def test_tables_load_no_model():
    loaded = modules_after(
        "import mcpmint_types as t; [t.revision(name).methods['tools/call'].name for name in t.REVISIONS]"
    )
    assert not [name for name in loaded if name.startswith(("pydantic", "mcpmint_types.models", "mcpmint_types.v2"))]


def test_a_type_loads_only_what_it_needs():
    loaded = modules_after("from mcpmint_types import METHODS; METHODS['tools/call'].read_params({'name': 'a'})")
    ours = {name.removeprefix("mcpmint_types.") for name in loaded if name.startswith("mcpmint_types.")}
    models = {"models", "models.common", "models.bases", "models.content", "models.answers", "models.tools"}
    assert ours == {"_base", "_table", "methods", *models}


def test_deprecation_is_declared_but_silent():
    assert types.Root.__deprecated__ == "Deprecated in MCP 2026-07-28."
    assert not hasattr(v2025_06_18.Root, "__deprecated__")
    code = "from mcpmint_types import *; ListRootsResult(roots=[Root(uri='a')]); RequestMetaObject().log_level"
    assert "mcpmint_types.models.answers" in modules_after(code)


def test_lifecycles():
    assert lifecycles.METHODS["ping"] == ("2024-11-05", None, "2026-07-28")
    assert lifecycles.TYPES["Root"] == ("2024-11-05", "2026-07-28", None)
    assert lifecycles.FIELDS["Tool", "title"].since == "2025-06-18"
    facts = "The `ping` request, sent by either side. Since 2024-11-05; removed in 2026-07-28."
    assert facts in types.PingRequest.__doc__


def test_a_revision_has_its_own_rows_with_merged_classes():
    oldest, tasks = types.revision("2024-11-05"), types.revision("2025-11-25")
    assert oldest.methods["completion/complete"].capability is None
    assert tasks.methods["completion/complete"].capability == "completions"
    assert oldest.methods["tools/call"].result is CallToolResult
    assert (oldest.anonymous_errors, tasks.anonymous_errors) == (False, True)
    assert {"tools.listChanged", "roots.listChanged"} <= tasks.flags
    assert "sampling.tools" not in tasks.flags
    with pytest.raises(KeyError):
        types.revision("1999-01-01")


def test_a_row_of_ones_own():
    class Spin(BaseModel):
        turns: int

    row = Method("widgets/spin", params=Spin, result=types.EmptyResult)
    assert (row.kind, row.senders, row.owner, row.capability) == ("request", {"client"}, "receiver", None)
    assert row.replace(capability="widgets").read_params({"turns": 2}) == Spin(turns=2)


def test_an_extension_shares_core_types_and_keeps_its_own():
    answers = {"a": types.ElicitResult(action="decline")}
    assert ext_tasks.UpdateTaskRequestParams(task_id="t", input_responses=answers).input_responses == answers
    assert "ttl_ms" in ext_tasks.Task.model_fields
    assert "ttl" in types.Task.model_fields
    wire = {"resultType": "complete", "taskId": "t", "status": "completed", "result": {}}
    task = ext_tasks.METHODS["tasks/get"].read_result(wire | {"createdAt": "", "lastUpdatedAt": "", "ttlMs": None})
    assert type(task) is ext_tasks.CompletedGetTaskResult


def test_a_star_import_hides_nothing_of_typing():
    assert not set(types.__all__) & set(typing.__all__)
    assert issubclass(types.Annotated, types.Model)
