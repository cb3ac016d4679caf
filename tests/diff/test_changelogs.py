"""Each entry of the official changelogs that touches the protocol, and the changes that they leave out."""

import re

import pytest

from mcpmint_codegen import overlay, pins
from mcpmint_codegen.upstream import SourceUnreachable, Upstream
from tests.diff.helpers import ADJACENT, BOTH, CLIENT, SERVER, A, B, C, D, E, found, load, report, the


def meta(holder, key):
    return f'{holder}MetaObject["io.modelcontextprotocol/{key}"]'


def each(rule, subjects):
    return [(rule, subject) for subject in subjects.split()]


TASK_METHODS = "tasks/get tasks/result tasks/list tasks/cancel notifications/tasks/status"
ASKED = "roots/list sampling/createMessage elicitation/create"

# By the section and number of the entry. A third item is the change's value.
CHANGELOGS = {
    (A, B): {
        "major 1": [("note-added", "oauth")],
        "major 2": [("note-changed", "streamable-http"), ("note-added", "sessions")],
        "major 3": [("batching-added", "JSONRPCMessage")],
        "major 4": [("field-added", "Tool.annotations")],
        "other 1": [("field-added", "ProgressNotificationParams.message")],
        "other 2": [
            ("union-arm-added", place, "AudioContent")
            for place in ("CallToolResult.content[]", "PromptMessage.content", "SamplingMessage.content")
        ],
        "other 3": [("capability-added", "ServerCapabilities.completions"), ("gate-added", "completion/complete")],
    },
    (B, C): {
        "major 1": [("batching-removed", "JSONRPCMessage")],
        "major 2": each("field-added", "CallToolResult.structuredContent Tool.outputSchema"),
        "major 3": [("note-required", "protected-resource-metadata")],
        "major 4": [("note-required", "resource-indicators")],
        "major 5": [("note-advice", "security-guidance")],
        "major 6": [("method-added", "elicitation/create"), ("capability-added", "ClientCapabilities.elicitation")],
        "major 7": [("union-arm-added", "CallToolResult.content[]", "ResourceLink")],
        "major 8": [("note-required", "version-header")],
        "major 9": [("note-required", "negotiated-terms")],
        "other 1": [
            *each("field-added", "Tool._meta Root._meta TextContent._meta ResourceContents._meta"),
            ("note-advice", "reserved-meta-keys"),
        ],
        "other 2": [("field-added", "CompleteRequestParams.context")],
        "other 3": [("field-added", "BaseMetadata.title")],
    },
    (C, D): {
        "major 1": [("note-required", "openid-discovery")],
        "major 2": [("field-added", "Icons.icons")],
        "major 3": [("note-added", "incremental-scopes")],
        "major 4": [("note-advice", "tool-names")],
        "major 5": [
            ("union-arm-added", "ElicitResult.content.*", "string[]"),
            *(
                ("union-arm-added", "PrimitiveSchemaDefinition", f"{titles}{choice}SelectEnumSchema")
                for titles in ("Titled", "Untitled")
                for choice in ("Single", "Multi")
            ),
        ],
        "major 6": [
            ("union-arm-added", "ElicitRequestParams", "ElicitRequestURLParams"),
            ("capability-added", "ClientCapabilities.elicitation.url"),
            ("method-added", "notifications/elicitation/complete"),
            ("error-code-added", "URL_ELICITATION_REQUIRED"),
        ],
        "major 7": [
            *each("field-added", "CreateMessageRequestParams.tools CreateMessageRequestParams.toolChoice"),
            ("union-arm-added", "SamplingMessage.content", "ToolUseContent"),
            ("known-value-added", "CreateMessageResult.stopReason", '"toolUse"'),
        ],
        "major 8": [("note-added", "client-id-metadata")],
        "major 9": [
            *each("method-added", TASK_METHODS),
            *each("field-added", "TaskAugmentedRequestParams.task Tool.execution"),
        ],
        "minor 1": [("note-advice", "stderr-logging")],
        "minor 2": [("field-added", "Implementation.description")],
        "minor 3": [("note-required", "origin-403")],
        "minor 4": [("note-advice", "security-practices")],
        "minor 5": [("note-advice", "argument-errors")],
        "minor 6 and 7": [("note-required", "sse-polling")],
        "minor 8": [("note-required", "well-known-fallback")],
        "minor 9": each("field-added", "StringSchema.default NumberSchema.default LegacyTitledEnumSchema.default"),
        "minor 10": [("note-changed", "schema-dialect"), ("field-added", "Tool.inputSchema.$schema")],
    },
    (D, E): {
        "major 1": [("note-removed", "no-sessions")],
        "major 2": [
            *each("method-removed", "initialize notifications/initialized"),
            ("required-field-added", meta("Request", "protocolVersion")),
            ("required-field-added", meta("Request", "clientCapabilities")),
            ("field-now-required", "RequestParams._meta"),
            ("field-added", meta("Request", "clientInfo")),
            ("field-added", meta("Result", "serverInfo")),
            ("error-code-added", "UNSUPPORTED_PROTOCOL_VERSION"),
        ],
        "major 3": [("method-added", "server/discover"), ("note-required", "discover-required")],
        "major 4": [
            *each("method-removed", "resources/subscribe resources/unsubscribe"),
            *each("method-added", "subscriptions/listen notifications/subscriptions/acknowledged"),
            ("field-added", meta("Notification", "subscriptionId")),
            ("note-removed", "no-get-stream"),
        ],
        "major 5": [
            *each("method-removed", "ping logging/setLevel notifications/roots/list_changed"),
            ("field-added", meta("Request", "logLevel")),
            ("note-required", "log-level-per-request"),
        ],
        "major 6": [*each("method-removed", TASK_METHODS), ("note-changed", "tasks-extension")],
        "major 7": [
            *each("method-embedded", ASKED),
            *each("input-required-added", "tools/call prompts/get resources/read"),
            *each("field-added", "InputResponseRequestParams.inputResponses InputResponseRequestParams.requestState"),
        ],
        "major 8": [("required-field-added", "Result.resultType")],
        "major 9": [("note-removed", "no-resumption")],
        "minor 1": each("capability-added", "ClientCapabilities.extensions ServerCapabilities.extensions"),
        "minor 2": [("note-added", "trace-context")],
        "minor 3": [("note-advice", "tool-order")],
        "minor 4": each("note-required", "routing-headers parameter-headers"),
        "minor 5": each("required-field-added", "CacheableResult.ttlMs CacheableResult.cacheScope"),
        "minor 6": [("note-changed", "resource-not-found")],
        "minor 7": [("note-required", "issuer-check")],
        "minor 8": [("note-required", "application-type")],
        "minor 9": [("note-required", "credentials-per-issuer")],
        "minor 10": [
            *each("field-loosened", "Tool.inputSchema.properties Tool.outputSchema.type"),
            ("type-widened", "CallToolResult.structuredContent"),
            ("note-required", "schema-references"),
        ],
        "minor 11": [
            ("method-removed", "notifications/elicitation/complete"),
            ("required-field-removed", "ElicitRequestURLParams.elicitationId"),
        ],
        "minor 12": [
            *each("error-code-added", "HEADER_MISMATCH MISSING_REQUIRED_CLIENT_CAPABILITY"),
            ("note-advice", "error-code-ranges"),
        ],
        "deprecated 1": [
            *each("method-deprecated", "roots/list sampling/createMessage notifications/message"),
            *each("capability-deprecated", "ClientCapabilities.roots ServerCapabilities.logging"),
            ("type-deprecated", "SamplingMessage"),
        ],
        "deprecated 2": [("note-deprecated", "http-sse")],
        "deprecated 3": [
            ("enum-value-deprecated", "CreateMessageRequestParams.includeContext", value)
            for value in ('"thisServer"', '"allServers"')
        ],
        "deprecated 4": [("note-deprecated", "dynamic-registration")],
    },
}


@pytest.mark.parametrize(("pair", "entry"), [(pair, entry) for pair in ADJACENT for entry in CHANGELOGS[pair]], ids=str)
def test_changelog_entry_is_reported(pair, entry):
    reported = found(report(*pair)) | {(c.rule, c.subject, c.value) for c in report(*pair).changes}
    assert set(CHANGELOGS[pair][entry]) <= reported


@pytest.mark.parametrize(
    ("old", "new", "rule", "subject", "affects"),
    [
        (C, D, "field-now-optional", "JSONRPCErrorResponse.id", BOTH),
        (C, D, "field-now-optional", "CancelledNotificationParams.requestId", BOTH),
        (D, E, "field-now-required", "CancelledNotificationParams.requestId", BOTH),
        (D, E, "sender-removed", "notifications/progress", CLIENT),
        (D, E, "error-code-removed", "URL_ELICITATION_REQUIRED", BOTH),
        (D, E, "bound-tightened", "CompleteResult.completion.values", SERVER),
        (D, E, "capability-removed", "ClientCapabilities.roots.listChanged", BOTH),
    ],
)
def test_change_that_no_changelog_lists(old, new, rule, subject, affects):
    change = the(report(old, new), rule, subject)
    assert (change.severity, change.affects, change.source) == ("breaking", affects, "schema")


def test_fractions_that_only_schema_json_gained_are_no_change():
    assert load(D).definitions["NumberSchema"]["properties"]["minimum"] == {"type": "number"}
    assert not [change for change in report(D, E).changes if change.subject.startswith("NumberSchema")]


def test_particulars_are_in_the_summary():
    assert "-32042" in the(report(D, E), "error-code-removed", "URL_ELICITATION_REQUIRED").summary
    assert "100" in the(report(D, E), "bound-tightened", "CompleteResult.completion.values").summary
    assert "-32002" in the(report(D, E), "note-changed", "resource-not-found").summary
    assert "Mcp-Session-Id" in the(report(D, E), "note-removed", "no-sessions").summary


def test_restructured_envelopes_are_no_change():
    wire = [change for change in report(C, D).changes if change.source == "schema" and change.affects]
    envelope = [c.subject for c in wire if re.search(r"JSONRPC|\.(jsonrpc|id|method|params|_meta)\b", c.subject)]
    assert envelope == ["JSONRPCErrorResponse.id", "SamplingMessage._meta"]
    assert not [change for change in wire if change.rule.endswith("removed")]


def test_renames_are_reported_once_and_break_nobody():
    renames = [change for change in report(A, E).changes if change.rule == "type-renamed"]
    assert sorted((change.old, change.new) for change in renames) == [
        ("JSONRPCError", "JSONRPCErrorResponse"),
        ("JSONRPCResponse", "JSONRPCResultResponse"),
        ("ResourceReference", "ResourceTemplateReference"),
    ]
    assert all(c.severity == "compatible" and not c.affects and "Python imports only" in c.summary for c in renames)


def test_inherited_change_is_one_entry_that_lists_its_heirs():
    [change] = [change for change in report(D, E).changes if change.subject.endswith(".ttlMs")]
    assert change.methods == (
        "prompts/list",
        "resources/list",
        "resources/read",
        "resources/templates/list",
        "tools/list",
    )
    assert change.types == tuple(sorted(load(E).methods[method].result for method in change.methods))
    assert all(name in change.summary for name in change.types)
    assert change.affects == SERVER


def test_notes_that_cancel_out_are_left_out():
    subjects = {change.subject for change in report(A, E).changes}
    assert {"oauth", "version-header", "routing-headers"} <= subjects
    assert not subjects & {"sessions", "no-sessions", "sse-polling", "tasks-extension"}


def test_going_back_undoes_a_note():
    change = the(report(E, D), "note-added", "no-sessions")
    assert (change.severity, change.summary.startswith(f"Not so before {E}")) == ("compatible", True)


def test_notes_name_real_methods():
    known = {name for pair in ADJACENT for revision in pair for name in load(revision).methods}
    assert {method for note in overlay.load().notes if (note.revision <= E) for method in note.methods} <= known


def test_notes_link_to_real_sections():
    try:
        upstream = Upstream(pins.revision_pin("draft").location)
        has_prose = upstream.read(upstream.tip, f"docs/specification/{E}", "changelog.mdx")
    except SourceUnreachable:
        has_prose = False
    if not has_prose:
        pytest.skip("MCPMINT_SPEC names no local copy of the spec's prose")
    for note in overlay.load().notes:
        page, _, anchor = note.page.partition("#")
        folder = f"docs/specification/{note.revision}"
        [text] = upstream.read(upstream.tip, folder, f"{page}.mdx", f"{page}/index.mdx").values()
        titles = re.findall(r"(?m)^#+ (.*)", text.decode())
        assert not anchor or anchor in [re.sub(r"[^a-z0-9 -]", "", t.lower()).replace(" ", "-") for t in titles]
