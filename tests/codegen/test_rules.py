"""The method tables and traits of the pinned revisions, against what the spec's prose says."""

import pytest
from jsonschema import Draft202012Validator

from mcpmint_codegen import overlay, sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.spec import Gate, Spec, ref_name, walk

SPECS = {name: sources.committed(name) for name in sources.names()}
FIRST_FIVE = list(SPECS.values())[:5]


def test_method_counts():
    assert [len(spec.methods) for spec in FIRST_FIVE] == [24, 24, 25, 31, 21]
    assert len({name for spec in FIRST_FIVE for name in spec.methods}) == 34


@pytest.mark.parametrize(
    ("trait", "values"),
    [
        ("handshake", [True, True, True, True, False]),
        ("batches", [False, True, False, False, False]),
        ("streamable_http", [False, True, True, True, True]),
        ("version_header", [False, False, True, True, True]),
        ("sse_priming", [False, False, False, True, False]),
        ("resource_not_found", [-32002, -32002, -32002, -32002, -32602]),
        ("reserved_codes", [{}, {}, {}, {}, {"least": -32099, "most": -32020}]),
    ],
)
def test_traits(trait, values):
    assert [getattr(spec.traits, trait) for spec in FIRST_FIVE] == values


@pytest.mark.parametrize(
    ("name", "method", "columns"),
    [
        ("2024-11-05", "completion/complete", {"capability": None}),
        ("2025-03-26", "completion/complete", {"capability": "completions"}),
        ("2024-11-05", "ping", {"senders": ("client", "server"), "params": "RequestParams", "result": "EmptyResult"}),
        ("2024-11-05", "tools/call", {"params": "CallToolRequestParams", "name_field": "name", "asks": False}),
        ("2025-06-18", "resources/unsubscribe", {"capability": "resources.subscribe"}),
        ("2025-06-18", "notifications/roots/list_changed", {"capability": "roots.listChanged", "owner": "sender"}),
        ("2025-06-18", "elicitation/create", {"gates": (), "embedded": False}),
        ("2025-11-25", "notifications/elicitation/complete", {"capability": "elicitation.url", "owner": "receiver"}),
        ("2025-11-25", "tasks/get", {"capability": "tasks", "name_field": None}),
        ("2025-11-25", "tools/call", {"taskable": True, "other_results": ("CreateTaskResult",)}),
        ("2025-11-25", "tools/call", {"gates": (Gate("task", None, "tasks.requests.tools.call"),)}),
        ("2026-07-28", "resources/read", {"asks": True, "cacheable": True, "paginated": False, "name_field": "uri"}),
        ("2026-07-28", "resources/templates/list", {"paginated": True, "items": "resourceTemplates"}),
        ("2026-07-28", "roots/list", {"embedded": True, "deprecated": True, "senders": ("server",)}),
        ("2026-07-28", "notifications/cancelled", {"senders": ("client", "server")}),
        ("2026-07-28", "notifications/progress", {"senders": ("server",)}),
        ("ext-tasks", "tasks/get", {"capability": "extensions.io.modelcontextprotocol/tasks", "name_field": "taskId"}),
        ("ext-tasks", "notifications/tasks", {"senders": ("server",), "result": None}),
    ],
)
def test_rows(name, method, columns):
    assert {column: getattr(SPECS[name].methods[method], column) for column in columns} == columns


def test_only_two_values_of_include_context_are_deprecated():
    field = SPECS["2026-07-28"].field_at("CreateMessageRequestParams", "includeContext")
    assert "deprecated" not in field
    assert field["x-deprecated-values"] == ["thisServer", "allServers"]


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_a_distilled_file_is_a_whole_json_schema(spec):
    Draft202012Validator.check_schema({"$defs": spec.definitions})
    targets = {ref_name(schema) for definition in spec.definitions.values() for _, schema in walk(definition)}
    assert targets - {None} <= spec.definitions.keys()
    assert Spec.from_json(spec.to_json(), "copy") == spec


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_messages_describe_what_travels(spec):
    for row in spec.methods.values():
        required = set(spec.definitions[row.message]["required"])
        assert ("jsonrpc" in required) != row.embedded
        assert ("id" in required) == (row.kind == "request" and not row.embedded)
        assert row.embedded or spec.field_at(row.params, "_meta")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[renames]]\nold = 'A'\nnew = 'B'", "reason"),
        ("[[renames]]\nold = 'A'\nnew = 'B'\nreason = ''", "empty reason"),
        ("[[renames]]\nold = 'A'\nnew = 'B'\nreason = 'x'\nextra = 1", "extra"),
        ("[[renames]]\nold = 'A'\nnew = 2\nreason = 'x'", "new"),
        ("[[capabilities]]\nmethod = 'a'\nowner = 'server'\nreason = 'x'", "owner"),
        ("[[renamings]]", "unknown section"),
        ("[[renames", "line|end of document"),
    ],
)
def test_a_bad_overlay_is_refused(text, message):
    with pytest.raises(CodegenError, match=f"^overlay.toml: .*({message})"):
        overlay.parse(text)
