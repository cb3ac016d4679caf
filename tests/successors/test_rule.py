"""The rule for holding a revision back, and the entries that it proposes, with no package generated."""

import tomllib
from dataclasses import asdict, replace

import pytest

from mcpmint_codegen import overlay, prose, regen, sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.pins import revision_pin
from mcpmint_codegen.serving import decide
from mcpmint_codegen.serving.proposals import propose
from mcpmint_codegen.serving.unsettled import Assessment
from mcpmint_codegen.upstream import Upstream
from tests.codegen.project import NEXT, write_next_revision
from tests.pinned import SERVED
from tests.successors import revisions
from tests.successors.revisions import edited, tagged, without

PINNED, EXTENSIONS = sources.pinned(), sources.pinned_extensions()
REAL = {spec.name: index for index, spec in enumerate(PINNED)}


@pytest.fixture
def load(tmp_path):
    return lambda text: sources.load(str(write_next_revision(tmp_path, text)))


@pytest.fixture
def unsettled(load):
    def unsettled(text, entries=""):
        found = Assessment(load(text), SERVED, EXTENSIONS).unsettled(overlay_with(entries))
        return {(each.rule, each.subject) for each in found}

    return unsettled


def overlay_with(entries):
    return overlay.parse((overlay.SCHEMAS / "overlay.toml").read_text() + entries)


def entry(section, **values):
    keys = {"since": NEXT, "reason": "A test."} | values
    return f"\n[[{section}]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


@pytest.mark.parametrize(
    ("revision", "breaking"),
    [
        ("2025-03-26", {"batching-added JSONRPCMessage", "gate-added completion/complete"}),
        ("2025-06-18", {"batching-removed JSONRPCMessage"}),
        (
            "2025-11-25",
            {
                "field-now-optional CancelledNotificationParams.requestId",
                "field-now-optional JSONRPCErrorResponse.id",
                "union-arm-added ElicitRequestParams",
                "union-arm-added SamplingMessage.content",
            },
        ),
        (
            "2026-07-28",
            {
                *("method-removed initialize", "method-removed ping", "method-removed tasks/result"),
                *("method-removed resources/subscribe", "method-embedded sampling/createMessage"),
                *("required-field-added CacheableResult.ttlMs", "required-field-added Result.resultType"),
                *("required-field-removed ElicitRequestURLParams.elicitationId", "field-removed Tool.execution"),
                *("result-type-added resultType input_required", "type-widened CallToolResult.structuredContent"),
                *("trait-changed handshake", "bound-tightened CompleteResult.completion.values"),
            },
        ),
    ],
)
def test_a_real_revision_with_no_entries_is_held_back_for_its_breaking_changes(revision, breaking):
    index = REAL[revision]
    bare = replace(overlay.load(), accepted=(), fills=())
    found = Assessment(PINNED[index], SERVED[:index], EXTENSIONS).unsettled(bare)
    assert breaking <= {f"{each.rule} {each.subject}" for each in found}


@pytest.mark.parametrize(
    "text",
    [
        revisions.DATE_ONLY,
        revisions.ADDITIONS,
        edited({"idempotentHint?": "/** @deprecated */ idempotentHint?"}),
        edited({"interface Root {": 'interface Root { kind: "folder"; owner?: string;'}),
        edited({"@maximum 1 @TJS-type number */ priority": "@maximum 10 @TJS-type number */ priority"}),
    ],
    ids=["date", "methods", "deprecation", "constant and optional field", "looser bound"],
)
def test_what_only_adds_is_settled(unsettled, text):
    assert unsettled(text) == set()


@pytest.mark.parametrize(
    ("edits", "rule", "subject"),
    [
        ({"idempotentHint?: boolean;": ""}, "field-removed", "ToolAnnotations.idempotentHint"),
        ({"size?: number": "size?: string"}, "type-changed", "Resource.size"),
        ({"size?: number": "/** @TJS-type number */ size?: number"}, "type-widened", "Resource.size"),
        ({"interface Root {": "interface Root { owner: string;"}, "required-field-added", "Root.owner"),
        ({"messages: Array<Prompt": "messages?: Array<Prompt"}, "field-now-optional", "GetPromptResult.messages"),
        ({'"accept" | "decline" | "cancel"': '"accept" | "cancel"'}, "enum-value-removed", "ElicitResult.action"),
        ({'"tools/call"': '"tools/invoke"'}, "method-removed", "tools/call"),
        ({"HEADER_MISMATCH = -32020": "HEADER_MISMATCH = -32025"}, "error-code-changed", "HEADER_MISMATCH"),
        ({'"input_required" |': '"input_required" | "partial" |'}, "result-type-added", "resultType partial"),
        ({'"gadgets/nudge"': '"initialize"'}, "trait-changed", "handshake"),
        ({"inputSchema: {": "execution?: string; inputSchema: {"}, "union-arm-added", "Tool.execution"),
        ({"size?": "bytes?: number; /** @deprecated */ size?"}, "field-deprecated", "Resource.size"),
        ({"experimental?: {": "experimental?: { all?: 1;"}, "capability-added", "ClientCapabilities.experimental.all"),
        (
            {"PromptArgument": "Slot", "interface Root {": "interface Root { of?: PromptArgument;",
             "interface Widget ": "interface PromptArgument { size: number }\nexport interface Widget "},
            "field-now-optional", "PromptArgument.name",
        ),
    ],
)  # fmt: skip
def test_each_kind_of_breaking_change_is_unsettled(unsettled, edits, rule, subject):
    assert (rule, subject) in unsettled(edited(edits, text=revisions.ADDITIONS))


def test_a_bound_that_shaping_does_not_apply_stays_unsettled(unsettled):
    text = tagged(("Icon", "sizes", "@uniqueItems true"), ("Resource", "size", "@minimum 0"))
    bounds = entry("bounds", places=["Icon.sizes", "Resource.size"], beyond="refuse")
    assert unsettled(text, bounds) == {("bound-tightened", "Icon.sizes")}


def test_a_new_result_that_no_param_asks_for_stays_unsettled(unsettled):
    text = edited({"result: CompleteResult;": "result: CompleteResult | NotModifiedResult;"}, text=revisions.ETAGS)
    asked = '\n[[other_results]]\nparam = "ifNoneMatch"\nresult = "NotModifiedResult"\nreason = "A test."\n'
    assert unsettled(text, asked) == {("result-added", "completion/complete")}


def test_an_extension_that_changes_on_its_way_into_core_needs_more_than_absorbing(unsettled):
    text = edited({"pollIntervalMs": "pollMs"}, text=revisions.TASKS_IN_CORE)
    absorbed = entry("absorbed", extension="io.modelcontextprotocol/tasks", capability="tasks")
    assert unsettled(text, absorbed) == {("field-removed", "Task.pollIntervalMs")}
    assert (
        unsettled(text, absorbed + entry("moves", definition="Task", property="pollIntervalMs", to="pollMs")) == set()
    )


def test_an_extension_that_no_client_can_opt_out_of_needs_more_than_absorbing(unsettled):
    text = edited({"ClientCapabilities { tasks?: JSONObject;": "ClientCapabilities {"}, text=revisions.TASKS_IN_CORE)
    absorbed = entry("absorbed", extension="io.modelcontextprotocol/tasks", capability="tasks")
    assert unsettled(text, absorbed) == {("extension-required", "ClientCapabilities")}


@pytest.mark.parametrize("other", ["Busy", "CallToolResult", "InputRequiredResult"])
def test_an_extension_whose_method_gains_a_result_in_core_is_held_back_for_it(load, other):
    added = f"""
export interface Busy extends Result {{ seconds: number }}
export interface GetTaskResultResponse extends JSONRPCResultResponse {{ result: GetTaskResult | {other} }}
"""
    absorbed, accepted = decide([*PINNED, load(revisions.TASKS_IN_CORE + added)], EXTENSIONS).held_back[NEXT]
    assert absorbed.entry.capability == "tasks"
    (change,) = accepted.changes
    assert change.subject == "tasks/get"
    assert other in change.summary


@pytest.mark.parametrize("alias", ["", "export type ServerCapabilities = Offer;"], ids=["renamed", "alias"])
def test_an_extension_cannot_be_absorbed_without_the_capability_types(load, unsettled, alias):
    text = edited({"ServerCapabilities": "Offer"}, alias, text=revisions.TASKS_IN_CORE)
    proposals = decide([*PINNED, load(text)], EXTENSIONS).held_back[NEXT]
    assert "extension-arrived" in {change.rule for change in proposals[-1].changes}
    with pytest.raises(CodegenError, match="needs ServerCapabilities"):
        unsettled(text, entry("absorbed", extension="io.modelcontextprotocol/tasks", capability="tasks"))


@pytest.mark.parametrize(
    ("text", "bad", "message"),
    [
        (
            revisions.ERROR_OBJECT,
            entry("flags", definition="CallToolResult", property="isError", to="error", text="message"),
            "`fill` needs a value for code",
        ),
        (
            revisions.STRUCTURED_BLOCK,
            entry("blocks", definition="CallToolResult", property="structuredContent", type="image", key="data"),
            "no block of this type",
        ),
        (
            edited({"ResponseRequestParams { name": "ResponseRequestParams { tool"}),
            entry("moves", definition="CallToolRequestParams", property="name", to="tool"),
            "it needs code",
        ),
        (
            revisions.MOVES,
            entry("moves", definition="ElicitResult", property="action", to="outcome", values=[["accept", "accept"]]),
            "a pair for each value",
        ),
    ],
    ids=["flag", "block", "mirrored param", "values"],
)  # fmt: skip
def test_an_entry_that_could_not_work_is_refused(unsettled, text, bad, message):
    with pytest.raises(CodegenError, match=message):
        unsettled(text, bad)


def test_the_proposals_are_toml_that_settles_everything(load):
    text = without(edited({"idempotentHint?: boolean;": ""}, text=revisions.MOVES), "ListRootsRequest")
    assessment = Assessment(load(text), SERVED, EXTENSIONS, ["basic/transports/stdio"])
    proposed = "\n".join(each.to_toml() for each in propose(assessment, overlay.load()))
    sections = tomllib.loads(proposed)
    assert {(move["property"], str(move["to"])) for move in sections["moves"]} == {
        *(("nextCursor", "after"), ("text", "body"), ("action", "outcome"), ("progress", "done")),
        *(("ttlMs", "['cache', 'ttlMs']"), ("cacheScope", "['cache', 'shared']")),
    }
    assert [fill["property"] for fill in sections["fills"]] == ["audience"]
    assert {"ToolAnnotations.idempotentHint", "roots/list", "basic/transports/stdio"} <= {
        *sections["accepted"][0]["changes"]
    }
    with pytest.raises(CodegenError, match="empty reason"):
        overlay_with(proposed)
    assert assessment.unsettled(overlay_with(proposed.replace('reason = ""', 'reason = "Read."'))) == []


RESULT = "export interface " + revisions.TOOL_RESULT
TEXT_ARM, DATA_ARM = "{ content: ContentBlock[]; isError?: boolean }", "{ structuredContent: unknown }"
CONTENT = {"definition": "CallToolResult", "property": "content", "value": []}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            edited({"isError?: boolean;": "error?: { detail: string; retryable: boolean };"}),
            [{"property": "isError", "to": "error", "text": "detail", "fill": {"retryable": False}}] * 2,
        ),
        (
            edited({"ifNoneMatch?": "limit?: number; ifNoneMatch?"}, text=revisions.ETAGS),
            [{"param": "ifNoneMatch"}],
        ),
        (
            edited(
                {"ServerCapabilities { tasks?: JSONObject;": "ServerCapabilities { background?: JSONObject;"},
                text=revisions.TASKS_IN_CORE,
            ),
            [{"capability": "tasks"}, {"definition": "ServerCapabilities", "property": "tasks", "to": "background"}],
        ),
        (
            without(revisions.DATE_ONLY.replace(RESULT, "export interface Gone {"), "Gone")
            + f"export type CallToolResult = Result & ({TEXT_ARM} | {DATA_ARM});",
            [{"arms": ["CallToolResult<2>", "CallToolResult<1>"]}, CONTENT],
        ),
    ],
    ids=["an error with a boolean in it", "two new params", "another capability", "arms with no name"],
)
def test_other_spellings_get_the_right_proposals(load, text, expected):
    entries = [asdict(each.entry) for each in propose(Assessment(load(text), SERVED, EXTENSIONS), overlay.load())]
    assert [{key: entry.get(key) for key in keys} for entry, keys in zip(entries, expected, strict=True)] == expected


def test_arms_with_no_name_are_named_by_their_tags_as_in_the_diff(load):
    arms = TEXT_ARM.replace("{", '{ kind: "text";'), DATA_ARM.replace("{", '{ kind: "data";')
    text = without(revisions.DATE_ONLY.replace(RESULT, "export interface Gone {"), "Gone")
    spec = load(text + f"export type CallToolResult = Result & ({' | '.join(arms)});")
    split = propose(Assessment(spec, SERVED, EXTENSIONS), overlay.load())[0].entry
    assert split.arms == ['CallToolResult<kind="data">', 'CallToolResult<kind="text">']


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ("{ a?: string }", '{ a?: string; "x.y/z": number }', {"definition": "Extra", "property": "x.y/z", "value": 0}),
        ('{ "x.y/z"?: string }', '{ /** @maxLength 9 */ "x.y/z"?: string }', {"places": ["Extra.x.y/z"]}),
        (
            '{ kind: "a"; n?: string } | { kind: "b"; n?: boolean }',
            '{ kind: "a"; n?: string } | { kind: "b"; n: boolean }',
            {"definition": "Extra", "property": "n", "value": False},
        ),
    ],
    ids=["a quoted key", "a bound on a quoted key", "a field of an arm"],
)
def test_a_change_below_a_quoted_key_or_an_arm_gets_a_proposal(load, was, now, expected):
    text = edited({"interface ElicitResult {": "interface ElicitResult { extra?: Extra;"})
    old, new = (load(f"{text}export type Extra = {body};") for body in (was, now))
    proposal = propose(Assessment(new, [*SERVED, old], EXTENSIONS), overlay.load())[0]
    assert {key: getattr(proposal.entry, key, None) for key in expected} == expected, proposal


def test_an_entry_may_be_about_a_type_that_only_a_split_brings_back(load, monkeypatch):
    text = without(edited({"result: CallToolResult |": "result: TextToolResult | StructuredToolResult |"},
                          text=revisions.SPLIT_RESULT), "CallToolResult")  # fmt: skip
    arms = ["StructuredToolResult", "TextToolResult"]
    entries = overlay_with(entry("splits", definition="CallToolResult", arms=arms) + entry("defaults", **CONTENT))
    monkeypatch.setattr(overlay, "load", lambda: entries)
    build = regen.Build({}, {spec.name: spec for spec in (*PINNED, load(text), *EXTENSIONS)}, "")
    regen._check_overlay(build)
    assert build.serving.held_back == {}


def test_an_extension_with_no_date_imports_from_the_latest_revision_that_is_served(load, monkeypatch, tmp_path):
    held = load(revisions.ERROR_OBJECT)
    monkeypatch.setattr(sources, "pinned", lambda: [*PINNED, held])
    (path := tmp_path / "own.ts").write_text('import type { Tool } from "./types.js"; export type Own = Tool[];')
    assert sources.load(str(path), extension_id="com.example/own").extension.core == PINNED[-1].name


def test_a_revision_behind_a_held_back_one_waits_for_it(load):
    held = load(revisions.ERROR_OBJECT)
    serving = decide([*PINNED, held, replace(held, name="2099-06-01")], EXTENSIONS)
    assert {name: bool(proposals) for name, proposals in serving.held_back.items()} == {NEXT: True, "2099-06-01": False}


def test_changed_pages_hold_a_revision_back(load):
    pins = {NEXT: replace(revision_pin(NEXT), changed_pages=("basic/authorization/index",))}
    (proposal,) = decide([*PINNED, load(revisions.DATE_ONLY)], EXTENSIONS, pins).held_back[NEXT]
    assert proposal.entry.changes == ["basic/authorization/index"]


def test_a_page_changes_by_its_words_and_not_by_its_date_or_layout(tmp_path):
    pages = {
        "basic/transports/stdio.mdx": ("See [it](/2098-01-01/basic).", f"See\n[it](/{NEXT}/basic)."),
        "basic/transports/http.mdx": ("It MAY close.", "It MUST close."),
        "basic/authorization/proof.mdx": (None, "Tokens are bound."),
        "basic/patterns/progress.mdx": ("Old words.", "New words."),
    }  # fmt: skip
    for page, texts in pages.items():
        for name, text in zip(("2098-01-01", NEXT), texts, strict=True):
            if text:
                (path := tmp_path / "docs/specification" / name / page).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
    source = Upstream(str(tmp_path))
    assert prose.changed_pages(source, None, "2098-01-01", NEXT) == [
        "basic/authorization/proof",
        "basic/transports/http",
    ]
    assert prose.changed_pages(source, None, "2097-01-01", NEXT) is None
