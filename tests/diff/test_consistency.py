"""No two entries of a report seem to contradict each other, and each is true of the subject that it names."""

import json
import re
from itertools import permutations

import pytest

from mcpmint_codegen.diff import RULES, diff
from tests.diff import invented
from tests.diff.helpers import REVISIONS, C, D, E, found, load, report, the

GONE = {"method-removed", "capability-removed", "field-removed", "required-field-removed", "field-loosened"}
FRESH = {RULES[rule].mirror for rule in GONE}
OF_A_VALUE = ("enum-value", "known-value", "union-arm", "result", "bound")


def reports():
    for pair in permutations([*REVISIONS, "ext-tasks"], 2):
        yield pytest.param(lambda pair=pair: report(*pair), id="->".join(pair))
    for edit in invented.EDITS:
        yield pytest.param(lambda edit=edit: invented.next_report(edit), id=edit.__name__)
        yield pytest.param(lambda edit=edit: diff(invented.revision(edit), load(E)), id=f"{edit.__name__} undone")


def has_field(spec, subject):
    """None if the spec lacks the type itself, or the path passes through a list or a map."""
    name, path = re.fullmatch(r"([^.\[<]*)(.*)", subject).groups()
    if name not in spec.definitions or re.search(r"\[\]|\*|<", path):
        return None
    schemas = [spec.definitions[name]]
    for plain, quoted in re.findall(r'\.([^.\[]+)|\[(".*?")\]', path):
        key = plain or json.loads(quoted)
        schemas = [arm["properties"][key] for s in schemas for arm in spec.arms(s) if key in arm.get("properties", {})]
    return bool(schemas)


@pytest.mark.parametrize("make", list(reports()))
def test_report_is_consistent(make):
    result = make()
    old, new = result.specs
    changes = [change for change in result.changes if change.source == "schema"]
    for change in changes:
        if change.rule in GONE | FRESH and not change.rule.startswith("method"):
            having, lacking = (old, new) if change.rule in GONE else (new, old)
            assert has_field(having, change.subject) is not False, change.summary
            assert not has_field(lacking, change.subject), change.summary

    for one, other in permutations(changes, 2):
        both = one.summary, other.summary
        below = other.subject == one.subject or other.subject.startswith((f"{one.subject}.", f"{one.subject}["))
        assert not (one.rule in GONE | FRESH and below and other.rule != one.rule), both
        if one.subject == other.subject and one.rule.startswith(OF_A_VALUE) and other.rule.startswith(OF_A_VALUE):
            assert one.value != other.value, both
        if one.subject == other.subject and one.value == other.value:
            assert other.rule != RULES[one.rule].mirror, both

    # What a breaking entry tells the reader to use is not listed among the things that can be ignored.
    demands = [c for c in result.changes if c.severity == "breaking" and not c.summary.startswith("Not so before")]
    named = {name for change in demands for name in re.findall(r"`(.*?)`", f"{change.summary} {change.replacement}")}
    free = [c for c in changes if c.severity == "compatible" and c.rule in ("method-added", "capability-added")]
    assert not named & {c.subject.partition(".")[2] or c.subject for c in free} - {"extensions", "elicitation/create"}


def test_type_that_stops_extending_a_base_is_named_itself():
    meta = {(rule, subject) for rule, subject in found(report(D, E)) if subject.endswith("._meta")}
    heirs = "CreateMessageRequestParams ElicitRequestFormParams ElicitRequestURLParams ElicitResult ListRootsResult"
    assert meta == {
        ("field-now-required", "RequestParams._meta"),
        *(("field-removed", f"{heir}._meta") for heir in heirs.split()),
    }


def test_rename_says_that_the_old_name_lives_on():
    assert "old name now means" in the(report(C, D), "type-renamed", "ElicitRequestFormParams").summary
    assert "old name" not in the(report(C, D), "type-renamed", "JSONRPCErrorResponse").summary


def test_addition_that_a_breaking_change_calls_for_is_breaking_and_says_why():
    discover = the(report(D, E), "method-added", "server/discover")
    assert (discover.severity, discover.remarks) == ("breaking", ("replaces `initialize`",))
    context = the(report(C, D), "capability-added", "ClientCapabilities.sampling.context")
    assert context.severity == "breaking" and "includeContext" in context.summary
    assert the(report(C, D), "capability-added", "ClientCapabilities.sampling.tools").severity == "compatible"


def test_field_that_is_new_and_deprecated_says_both():
    level = the(report(D, E), "field-added", 'RequestMetaObject["io.modelcontextprotocol/logLevel"]')
    assert "already deprecated" in level.summary
