"""Seeded edits to the pinned schemas. What each should give is worked out here, from the raw schemas."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest

from mcpmint_codegen import sources
from mcpmint_codegen.diff import RULES, diff
from mcpmint_codegen.spec import ref, ref_name, walk
from tests.diff.helpers import BOTH, REVISIONS, C, D, E, editable, found, load, rename, report, the

OTHER = {"client": "server", "server": "client"}
OPPOSITE = {"narrowed": "widened", "widened": "narrowed", "changed": "changed", "none": "none"}


def writers(spec):
    """For each definition below the params or the result of a method: its methods, and who writes it."""
    table = {}
    for row in spec.methods.values():
        answers = [(name, OTHER[s]) for name in (row.result, *row.other_results) if name for s in row.senders]
        pending = [(row.params, sender) for sender in row.senders] + answers
        while pending:
            name, writer = pending.pop()
            if (row.name, writer) not in table.setdefault(name, set()):
                table[name].add((row.name, writer))
                pending += [(ref_name(s), writer) for _, s in walk(spec.definitions[name]) if "$ref" in s]
    return table


def add_optional(owner, key):
    owner["properties"]["fresh"] = {"type": "string"}
    return "field-added", "fresh", "widened"


def add_required(owner, key):
    owner["properties"]["fresh"] = {"type": "string"}
    owner["required"] = [*owner.get("required", ()), "fresh"]
    return "required-field-added", "fresh", "narrowed"


def remove_optional(owner, key):
    if key not in owner.get("required", ()):
        del owner["properties"][key]
        return "field-removed", key, "narrowed"


def require(owner, key):
    if key not in owner.get("required", ()):
        owner["required"] = [*owner.get("required", ()), key]
        return "field-now-required", key, "narrowed"


def make_optional(owner, key):
    if key in owner.get("required", ()):
        owner["required"].remove(key)
        return "field-now-optional", key, "widened"


def retype(owner, key):
    if owner["properties"][key] == {"type": "string"}:
        owner["properties"][key] = {"type": "boolean"}
        return "type-changed", key, "changed"


def allow_fractions(owner, key):
    if owner["properties"][key] == {"type": "integer"}:
        owner["properties"][key] = {"type": "number"}
        return "type-widened", key, "widened"


def close_string(owner, key):
    if owner["properties"][key] == {"type": "string"}:
        owner["properties"][key]["enum"] = ["one", "two"]
        return "type-narrowed", key, "narrowed"


def allow_null(owner, key):
    if owner["properties"][key].get("type") in ("string", "array", "object"):
        owner["properties"][key] = {"anyOf": [owner["properties"][key], {"type": "null"}]}
        return "union-arm-added", key, "widened"


def remove_arm(owner, key):
    if "anyOf" in owner["properties"][key] and "type" in owner["properties"][key]["anyOf"][-1]:
        owner["properties"][key]["anyOf"].pop()
        return "union-arm-removed", key, "narrowed"


def add_value(owner, key):
    if "enum" in owner["properties"][key]:
        owner["properties"][key]["enum"].append("fresh")
        return "enum-value-added", key, "widened"


def remove_value(owner, key):
    if "enum" in owner["properties"][key]:
        owner["properties"][key]["enum"].pop(0)
        return "enum-value-removed", key, "narrowed"


def change_constant(owner, key):
    if "const" in owner["properties"][key]:
        owner["properties"][key]["const"] = "fresh"
        return "constant-changed", key, "changed"


def bound(owner, key):
    keyword = {"string": "maxLength", "array": "minItems", "integer": "maximum"}.get(
        owner["properties"][key].get("type")
    )
    if keyword and not owner["properties"][key].keys() & {"const", "enum"}:
        owner["properties"][key][keyword] = 7
        return "bound-tightened", key, "narrowed"


def deprecate(owner, key):
    if "deprecated" not in owner["properties"][key]:
        owner["properties"][key]["deprecated"] = True
        return "field-deprecated", key, "none"


EDITS = [add_optional, add_required, remove_optional, require, make_optional, retype, allow_fractions, close_string]
EDITS += [allow_null, remove_arm, add_value, remove_value, change_constant, bound, deprecate]


def assert_mirrored(forward, backward):
    """Subjects are left out, since a renamed type goes by its name in NEW."""
    assert Counter((RULES[c.rule].mirror, OPPOSITE[c.direction], c.new, c.old, c.value) for c in forward.changes) == (
        Counter((c.rule, c.direction, c.old, c.new, c.value) for c in backward.changes)
    )


@pytest.mark.parametrize("edit", EDITS)
def test_random_edit_is_reported_with_its_subject_and_direction(edit):
    for seed in range(8):
        rng = random.Random(f"{edit.__name__} {seed}")
        revision = rng.choice([C, D, E] if edit is not remove_arm else [D, E])
        spec, routes = editable(revision), writers(load(revision))
        skipped = {row.message for row in spec.methods.values()} | {"ClientCapabilities", "ServerCapabilities"}
        places = [
            (name, key)
            for name in sorted(routes.keys() - skipped)
            for key in spec.definitions[name].get("properties", ())
            if key.isidentifier()
        ]
        rng.shuffle(places)
        name, (rule, key, direction) = next((n, made) for n, k in places if (made := edit(spec.definitions[n], k)))

        forward, backward = diff(load(revision), spec), diff(spec, load(revision))
        [change] = forward.changes
        assert (change.rule, change.subject, change.direction) == (rule, f"{name}.{key}", direction)
        assert set(change.methods) == {method for method, _ in routes[name]}
        written_by = {writer for _, writer in routes[name]}
        if rule in ("field-added", "field-removed", "field-deprecated") or direction == "changed":
            assert change.affects == BOTH
        else:
            assert set(change.affects) == (written_by if direction == "narrowed" else {OTHER[w] for w in written_by})
        assert_mirrored(forward, backward)
        assert backward.changes[0].subject == change.subject


@pytest.mark.parametrize("seed", range(10))
def test_restructuring_is_no_change(seed):
    rng = random.Random(seed)
    revision = rng.choice(REVISIONS)
    spec = editable(revision)
    fields = [(d["properties"], key) for d in spec.definitions.values() for key in d.get("properties", ())]
    for number, (properties, key) in enumerate(rng.sample(fields, 60)):
        field = properties[key]
        kept = {word: value for word, value in field.items() if word in ("deprecated", "x-from")}
        inner = spec.resolve(field) if "$ref" in field else field
        inner = {word: value for word, value in inner.items() if word not in ("deprecated", "x-from")}
        if "$ref" in field:
            properties[key] = inner | kept
        else:
            spec.definitions[f"Extracted{number}"] = inner
            properties[key] = ref(f"Extracted{number}") | kept
    for definition in spec.definitions.values():
        for _, schema in walk(definition):
            rng.shuffle(schema.get("anyOf", []))
            rng.shuffle(schema.get("enum", []))
    assert not found(diff(load(revision), spec))
    assert not found(diff(spec, load(revision)))


@pytest.mark.parametrize("name", ["Tool", "TextContent", "Role", "Implementation", "ContentBlock", "ModelHint"])
def test_rename_that_the_overlay_does_not_know(name):
    spec = editable(D)
    rename(spec, name, "Renamed")
    [change] = diff(load(D), spec).changes
    assert (change.rule, change.old, change.new) == ("type-renamed", name, "Renamed")


@pytest.mark.parametrize("name", sources.names())
def test_spec_against_itself_is_empty(name):
    assert (diff(name, name).changes, diff(name, name).caveats) == ((), ())
    # Types that are written alike are passed over, so an annotation on each makes the diff go through them all.
    titled = {key: schema | {"title": key} for key, schema in load(name).definitions.items()}
    assert diff(load(name), replace(load(name), definitions=titled)).changes == ()


@pytest.mark.parametrize(("old", "new"), list(combinations([*REVISIONS, "ext-tasks"], 2)))
def test_swapping_mirrors_the_facts(old, new):
    assert_mirrored(report(old, new), report(new, old))


def test_each_rule_is_the_mirror_of_its_mirror():
    assert all(RULES[rule.mirror].mirror == name for name, rule in RULES.items())


def test_edits_to_the_method_table_and_the_constants():
    spec = editable(E)
    spec.methods["tools/list"] = replace(spec.methods["tools/list"], senders=BOTH, capability="tools.list")
    spec.methods["prompts/list"] = replace(spec.methods["prompts/list"], declared_by="client")
    spec.constants.update(HEADER_MISMATCH=-32099, PAGE_SIZE=50)
    assert found(diff(load(E), spec)) == {
        ("sender-added", "tools/list"),
        ("gate-changed", "tools/list"),
        ("gate-changed", "prompts/list"),
        ("error-code-changed", "HEADER_MISMATCH"),
        ("constant-added", "PAGE_SIZE"),
    }


def test_type_that_no_method_leads_to_is_compared():
    spec = editable(E)
    error = spec.definitions["UnsupportedProtocolVersionError"]["properties"]["error"]
    error["properties"]["data"]["required"].remove("requested")
    assert found(diff(load(E), spec)) == {
        ("field-now-optional", "UnsupportedProtocolVersionError.error.data.requested")
    }


def test_object_split_into_a_tagged_union_loses_no_value():
    assert not [change for change in report(D, "ext-tasks").changes if change.rule.startswith(("enum", "union"))]
    assert the(report(D, "ext-tasks"), "required-field-added", "FailedGetTaskResult.error").methods == ("tasks/get",)


def test_recursive_types_are_compared():
    old, new = editable(E), editable(E)
    for spec, kind in ((old, "integer"), (new, "number")):
        children = {"type": "array", "items": ref("Tree")}
        spec.definitions["Tree"] = {"type": "object", "properties": {"size": {"type": kind}, "children": children}}
        spec.definitions["Tool"]["properties"]["tree"] = ref("Tree")
    assert found(diff(old, new)) == {("type-widened", "Tree.size")}
