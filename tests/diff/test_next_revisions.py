"""The whole report for each invented next revision."""

import pytest

from mcpmint_codegen.diff import diff
from tests.diff import invented
from tests.diff.helpers import BOTH, CLIENT, SERVER, C, D, E, load, report, the
from tests.diff.invented import next_report, revision
from tests.diff.test_properties import assert_mirrored


def breaking(edit):
    changes = next_report(edit).filter(severities=["breaking"]).changes
    return {(change.rule, change.subject, change.value, change.affects) for change in changes}


def test_tasks_in_core():
    assert breaking(invented.tasks_in_core) == {
        ("result-added", "tools/call", "CreateTaskResult", CLIENT),
        ("known-value-added", "ResultType", '"task"', BOTH),
    }
    assert the(next_report(invented.tasks_in_core), "method-added", "tasks/update").severity == "compatible"


def test_etags():
    lists = ("prompts/list", "resources/list", "resources/templates/list", "tools/list")
    assert breaking(invented.etags) == {
        *(("result-added", method, "NotModifiedResult", CLIENT) for method in lists),
        ("known-value-added", "ResultType", '"not_modified"', BOTH),
    }
    assert the(next_report(invented.etags), "result-added", "tools/list").methods == ("tools/list",)


def test_result_that_no_method_lists():
    assert breaking(invented.unlisted_result) == {("result-added", "Result", "RedirectResult", CLIENT)}


def test_result_that_a_request_opts_in_to_breaks_nobody():
    change = the(report(C, D), "result-added", "tools/call")
    assert (change.value, change.severity) == ("CreateTaskResult", "compatible")
    assert "only if the request has `task`" in change.summary


def test_structured_content_as_a_block():
    assert breaking(invented.structured_block) == {
        ("field-removed", "CallToolResult.structuredContent", None, BOTH),
        ("union-arm-added", "ContentBlock", "StructuredContent", BOTH),
    }


def test_error_object_is_shown_to_the_client_that_read_the_flag():
    assert breaking(invented.error_object) == {
        ("field-removed", "CallToolResult.isError", None, BOTH),
        ("field-now-optional", "CallToolResult.content", None, CLIENT),
    }
    removal = the(next_report(invented.error_object).filter(role="client"), "field-removed", "CallToolResult.isError")
    assert removal.summary.endswith("(its object gained `error`).")


@pytest.mark.parametrize("edit", [invented.result_union, invented.two_results])
def test_result_that_becomes_a_union_loses_no_field(edit):
    split = the(next_report(edit), "type-split", "CallToolResult")
    assert set(split.value.split(" | ")) == {"TextResult", "StructuredResult"}
    assert breaking(edit) == {
        ("type-split", "CallToolResult", split.value, BOTH),
        ("field-confined", "CallToolResult.content", "TextResult", BOTH),
        ("field-confined", "CallToolResult.structuredContent", "StructuredResult", BOTH),
        ("field-now-required", "StructuredResult.structuredContent", None, SERVER),
    }


def test_removed_features_keep_the_advice_of_their_deprecation():
    changes = next_report(invented.features_removed).changes
    removals = {change.subject: change.replacement for change in changes if change.rule != "union-arm-removed"}
    assert len(removals) == 7 and all(removals.values())
    assert "stderr" in removals["notifications/message"] and "provider" in removals["sampling/createMessage"]


def test_replacement_that_has_gone_too_is_not_offered():
    change = the(diff(load(D), revision(invented.features_removed)), "method-removed", "logging/setLevel")
    assert "logLevel" not in change.replacement and "stderr" in change.replacement


def test_bounds():
    assert breaking(invented.bounds) == {
        ("bound-tightened", "Cursor", "maxLength", BOTH),
        ("bound-tightened", "ListToolsResult.tools", "maxItems", SERVER),
        ("pattern-added", "Icon.src", None, BOTH),
    }


@pytest.mark.parametrize("edit", invented.EDITS)
def test_swapping_mirrors_the_facts(edit):
    assert_mirrored(next_report(edit), diff(revision(edit), load(E)))
