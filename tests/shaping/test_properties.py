"""Random messages of every method, from every revision to every other, judged by jsonschema."""

import copy
import itertools
import json
import random
import re

import pytest

from mcpmint.protocol.conversion import convert
from mcpmint.shaping import ShapeError, shaper
from mcpmint_codegen.merge import merge, renamed
from mcpmint_codegen.spec import ref
from mcpmint_types import LATEST, META_CLIENT_CAPABILITIES, META_PROTOCOL_VERSION, REVISIONS, revision
from tests.pinned import SERVED
from tests.shaping.samples import SPECS, assert_valid, marks, sample

ROUNDS = 30
PAIRS = list(itertools.product(REVISIONS, repeat=2))
MERGED = merge(SERVED).spec

# All that no revision's stand-in could say without changing the meaning.
REFUSALS = {
    "elicitation/create": "has no (ElicitRequestURLParams|.*MultiSelectEnumSchema)|content.*takes no array",
    "notifications/cancelled": "requestId: .* requires it",
}
# A later revision may bring refusals of its own, such as a new required field. List them above, and move this on.
LISTED_UP_TO = "2026-07-28"


def is_fair(error, source, target, method):
    if max(LATEST if source == MERGED.name else source, target) > LISTED_UP_TO:
        return source != target
    return source != target and method in REFUSALS and re.search(REFUSALS[method], str(error))


def cases(source, target):
    """(method, part, value, the target's definition, or None if it has no such result)."""
    rng = random.Random(f"{source.name} {target.name}")
    for method in sorted(source.methods.keys() & target.methods.keys()):
        row, goal = source.methods[method], target.methods[method]
        kinds = [("params", row.params, goal.params), *([("result", row.result, goal.result)] if row.result else [])]
        kinds += [("result", name, name if name in goal.other_results else None) for name in row.other_results]
        for (part, name, definition), _ in itertools.product(kinds, range(ROUNDS)):
            yield method, part, sample(source, ref(name), rng), definition


def with_terms(target, method, part, shaped):
    row = revision(target).methods[method]
    if part == "result" or row.kind != "request" or row.embedded or revision(target).handshake:
        return shaped
    return {**shaped, "_meta": {META_PROTOCOL_VERSION: target, META_CLIENT_CAPABILITIES: {}} | shaped.get("_meta", {})}


def check_shaping(source, target):
    for method, part, value, definition in cases(source, SPECS[target]):
        shape, original, losses = shaper(revision(target), method, part), copy.deepcopy(value), []
        if definition is None:
            with pytest.raises(ShapeError, match="cannot answer"):
                shape(value)
            continue
        try:
            shaped = shape(value, losses)
        except ShapeError as error:
            assert is_fair(error, source.name, target, method)
            continue
        assert value == original
        assert_valid(target, definition, with_terms(target, method, part, shaped))
        text = json.dumps(shaped)
        for mark, path in marks(value):
            assert mark in text or any(path.startswith(loss.path) for loss in losses), (method, path)
        again = []
        assert (shape(shaped, again), again) == (shaped, [])
        if source.name == target:
            assert (shaped, losses) == (value, [])


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_what_is_valid_in_one_revision_comes_out_valid_in_another(source, target):
    check_shaping(SPECS[source], target)


@pytest.mark.parametrize("target", REVISIONS)
def test_any_mix_of_revisions_comes_out_valid(target):
    check_shaping(MERGED, target)


def foreign_keys(spec, schema, merged_schema, value):
    """Keys in the value that the merged type names at that place, and the revision does not."""
    goals, sources = spec.arms(schema), MERGED.arms(merged_schema)
    if isinstance(value, list):
        items = [{"anyOf": [arm["items"] for arm in arms if "items" in arm]} for arms in (goals, sources)]
        return [key for item in value for key in foreign_keys(spec, *items, item)]
    found = []
    for key, item in value.items() if isinstance(value, dict) else ():
        own, known = (
            [a["properties"][key] for a in arms if key in a.get("properties", {})] for arms in (goals, sources)
        )
        found += foreign_keys(spec, {"anyOf": own}, {"anyOf": known}, item) if own else [key] if known else []
    return found


@pytest.mark.parametrize("target", REVISIONS)
def test_nothing_that_only_other_revisions_define_goes_out(target):
    spec = renamed(SPECS[target])
    for method, part, value, definition in cases(MERGED, spec):
        if definition == getattr(spec.methods[method], part) and method not in REFUSALS:
            try:
                shaped = shaper(revision(target), method, part)(value)
            except ShapeError as error:
                assert is_fair(error, MERGED.name, target, method)
                continue
            assert foreign_keys(spec, ref(definition), ref(getattr(MERGED.methods[method], part)), shaped) == []


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_whole_messages_convert(source, target):
    for method, part, value, definition in itertools.islice(cases(SPECS[source], SPECS[target]), 0, None, 3):
        row = SPECS[target].methods[method]
        message = {"jsonrpc": "2.0", part: value} | ({"method": method} if part == "params" else {})
        message |= {"id": 7} if row.kind == "request" else {}
        try:
            converted, losses = convert(message, source, target, method=method)
        except ShapeError as error:
            assert definition is None or is_fair(error, source, target, method)
            continue
        assert_valid(target, *((row.message, converted) if part == "params" else (definition, converted["result"])))
        if source == target and META_PROTOCOL_VERSION not in value.get("_meta", {}):
            assert (converted, losses) == (message, [])
