"""What replaces a removal, and what one side must now read."""

import html
import json

import pytest

from mcpmint_codegen import overlay
from mcpmint_codegen.diff import RULES, diff, to_html, to_markdown, to_text
from tests.diff import invented
from tests.diff.helpers import (
    ADJACENT,
    CLIENT,
    GEARS,
    SERVER,
    A,
    B,
    C,
    D,
    E,
    found,
    load,
    mcpmint,
    report,
    the,
    write_schema,
)

LOG_LEVEL = 'RequestMetaObject["io.modelcontextprotocol/logLevel"]'
VERSION = 'RequestMetaObject["io.modelcontextprotocol/protocolVersion"]'


@pytest.mark.parametrize("pair", [*ADJACENT, (A, E)])
def test_each_real_removal_and_deprecated_feature_says_what_to_do(pair):
    retired = [c for c in report(*pair).changes if c.source == "schema" and RULES[c.rule].retires]
    assert [c.subject for c in retired if not c.replacement and c.rule != "type-deprecated"] == []


def test_each_entry_of_the_overlay_names_real_things():
    for entry in overlay.load().replacements:
        if entry.revision <= E:
            [pair] = [pair for pair in ADJACENT if pair[1] == entry.revision]
            changes = report(*pair).changes
            assert entry.reason in [change.replacement for change in changes]
            assert set(entry.subjects) <= {name for change in changes for name in (*change.names, change.value)}


def test_replacement_is_in_every_format():
    result = report(D, E).filter(methods=["logging/setLevel"])
    change = the(result, "method-removed", "logging/setLevel")
    assert change.replaced_by == (LOG_LEVEL,) and "`io.modelcontextprotocol/logLevel`" in change.replacement
    plain = change.replacement.replace("`", "")
    assert f"method removed: logging/setLevel instead: {plain}" in " ".join(to_text(result).split())
    assert f"  - Instead: {change.replacement}" in to_markdown(result)
    assert plain in html.unescape(to_html(result).replace("<code>", "").replace("</code>", ""))
    assert change.replacement in [each["replacement"] for each in result.to_json()["changes"]]


def test_show_names_the_replacement():
    assert "instead: Each request gives its own level" in mcpmint("show", "logging/setLevel").output
    assert "instead of task: With the Tasks extension" in mcpmint("show", "tools/call").output
    assert json.loads(mcpmint("show", "tools/call", "--format", "json").output)["replacement"] is None


def test_going_back_gets_no_advice_from_the_future():
    assert the(report(D, C), "method-removed", "tasks/get").replacement is None


def test_users_method_of_the_same_name_gets_no_advice(tmp_path):
    pinging = GEARS + 'export interface PingRequest extends JSONRPCRequest { method: "ping" }'
    result = diff(write_schema(tmp_path / "old", pinging), write_schema(tmp_path / "new", GEARS))
    assert the(result, "method-removed", "ping").replacement is None


def test_server_is_shown_what_it_must_read():
    result = report(D, E).filter(role="server", severities=["breaking"])
    assert found(result) >= {
        ("required-field-added", VERSION),
        ("field-now-required", "RequestParams._meta"),
        ("field-added", LOG_LEVEL),
        ("field-added", "InputResponseRequestParams.inputResponses"),
        ("method-added", "subscriptions/listen"),
        ("note-required", "parameter-headers"),
    }
    version = the(result, "required-field-added", VERSION)
    assert (version.affects, version.writers, version.readers) == (CLIENT, CLIENT, SERVER)
    text = " ".join(to_text(result).split())
    assert "reads new required field: RequestMetaObject" in text and "writes new required field: Cacheable" in text
    assert f"{version.summary} _(server reads)_" in to_markdown(result)


def test_client_is_shown_what_it_must_read_but_not_a_limit_on_the_server():
    shown = found(report(D, E).filter(role="client"))
    assert {("required-field-added", "Result.resultType"), ("field-removed", "Tool.execution")} <= shown
    assert ("bound-tightened", "CompleteResult.completion.values") not in shown


@pytest.mark.parametrize("pair", [(B, C), (D, E)])
def test_counts_by_side_agree_with_the_filter(pair):
    clients, servers = (report(*pair).filter(role=role).counts()["breaking"] for role in ("client", "server"))
    assert f"for clients: {clients}. For servers: {servers}." in to_text(report(*pair))


SETTLED = """
[[flags]]
since = "2099-01-01"
definition = "CallToolResult"
property = "isError"
to = "error"
reason = "A test."

[[blocks]]
since = "2099-01-01"
definition = "CallToolResult"
property = "structuredContent"
type = "structured"
key = "data"
reason = "A test."
"""


def test_entry_that_settles_a_field_names_its_replacement(monkeypatch):
    error, block = (invented.revision(edit) for edit in (invented.error_object, invented.structured_block))
    settled = overlay.parse(SETTLED)
    monkeypatch.setattr(overlay, "load", lambda: settled)
    result = diff(load(E), error)
    assert the(result, "field-removed", "CallToolResult.isError").replaced_by == ("CallToolResult.error",)
    assert the(result, "field-added", "CallToolResult.error").severity == "breaking"
    advice = the(diff(load(E), block), "field-removed", "CallToolResult.structuredContent").replacement
    assert advice == "Use `data` in a block of type `structured` in `CallToolResult.content`."
