"""Schemas with no methods, and the keywords that limit a value."""

import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from mcpmint_codegen.diff import diff, to_text
from mcpmint_codegen.spec import Source, Spec, Traits, ref, walk
from tests.diff.helpers import BOTH, GEARS, found, mcpmint, the, write_schema
from tests.diff.invented import TEXT, shape, tag
from tests.diff.test_properties import assert_mirrored

NUMBER, LIST = {"type": "number"}, {"type": "array", "items": {}}
CARD = "export interface Card { name: string; theme: Theme }\nexport type Theme = 'light' | 'dark';\n"


def plain(**definitions):
    return Spec("plain", Source(), {}, Traits(), {}, definitions)


def between(old, new, **shared):
    """The changes to one field. The report for the way back must mirror them."""
    specs = [plain(Card=shape(key=schema), **shared) for schema in (old, new)]
    assert_mirrored(diff(*specs), diff(*specs[::-1]))
    return {(change.rule, change.subject.removeprefix("Card.key"), change.value) for change in diff(*specs).changes}


def test_every_type_is_public_without_methods(tmp_path):
    old = write_schema(tmp_path / "old", CARD + "export interface Pkg { id: string }\nexport type Id = string;")
    new = write_schema(
        tmp_path / "new", CARD.replace("'dark'", "'dim'") + "export type Id = boolean;\nexport type N = 1;"
    )
    result = diff(old, new)
    assert {(change.rule, change.subject, change.severity, change.affects) for change in result.changes} == {
        ("type-removed", "Pkg", "breaking", BOTH),
        ("type-changed", "Id", "breaking", BOTH),
        ("enum-value-removed", "Theme", "breaking", BOTH),
        ("enum-value-added", "Theme", "breaking", BOTH),
        ("type-added", "N", "compatible", BOTH),
    }
    assert "clients" not in to_text(result) and not result.caveats
    assert mcpmint("diff", old, new, "--fail-on", "breaking").exit_code == 1


def test_renamed_public_type_is_removed_and_names_its_successor():
    old, new = (plain(Card=shape(theme=ref(name)), **{name: TEXT}) for name in ("Theme", "Look"))
    result = diff(old, new)
    assert found(result) == {("type-removed", "Theme"), ("type-added", "Look")}
    assert the(result, "type-removed", "Theme").replacement == "Use `Look`."


def test_base_is_public_too():
    heir = shape(id=TEXT | {"x-from": "Base"}) | {"x-extends": ["Base"]}
    old, new = plain(Base=shape(id=TEXT), Heir=heir), plain(Base=shape(id=NUMBER), Heir=shape(id=TEXT))
    assert found(diff(old, new)) == {("type-changed", "Base.id")}


def test_extension_type_that_no_method_reaches_is_public(tmp_path):
    old = write_schema(tmp_path / "old", GEARS + "export interface Meta { on: boolean }\nexport type Side = 'l' | 'r';")
    new = write_schema(tmp_path / "new", GEARS + "export type Side = 'l';")
    assert found(diff(old, new)) == {("type-removed", "Meta"), ("enum-value-removed", "Side")}


@pytest.mark.parametrize(
    ("kind", "old", "new", "rule", "value"),
    [
        (TEXT, {}, {"pattern": "^a"}, "pattern-added", None),
        (TEXT, {"pattern": "^a"}, {}, "pattern-removed", None),
        ({}, {}, {"pattern": "^a"}, "pattern-added", None),
        (TEXT, {"pattern": "^a"}, {"pattern": "^b"}, "pattern-changed", None),
        (TEXT, {"default": "a"}, {"default": "b"}, "default-changed", None),
        (NUMBER, {"minimum": 0}, {"exclusiveMinimum": 0}, "bound-tightened", "minimum"),
        (NUMBER, {"exclusiveMaximum": 5}, {"maximum": 5}, "bound-loosened", "maximum"),
        (NUMBER, {}, {"multipleOf": 2}, "constraint-changed", "multipleOf"),
        (LIST, {}, {"uniqueItems": True}, "bound-tightened", "uniqueItems"),
        (LIST, {"prefixItems": [TEXT]}, {"prefixItems": [TEXT, TEXT]}, "constraint-changed", "prefixItems"),
        (shape(), {}, {"maxProperties": 3}, "bound-tightened", "maxProperties"),
        (shape(), {}, {"not": {"required": ["a"]}}, "constraint-changed", "not"),
        (shape(), {"ofTheFuture": 1}, {"ofTheFuture": 2}, "constraint-changed", "ofTheFuture"),
        ({"anyOf": [TEXT, {"type": "null"}]}, {}, {"maxLength": 3}, "bound-tightened", "maxLength"),
    ],
)
def test_keyword(kind, old, new, rule, value):
    assert between(kind | old, kind | new) == {(rule, "", value)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TEXT | {"title": "A", "examples": ["a"]}, TEXT | {"description": "B", "minLength": 0}),
        (ref("Short"), TEXT | {"maxLength": 3}),
        (ref("Short"), ref("Short") | {"maxLength": 9}),
        (shape() | {"not": {"required": ["a", "b"], "title": "A"}}, shape() | {"not": {"required": ["b", "a"]}}),
        ({"anyOf": [TEXT | {"pattern": p} for p in "ab"]}, {"anyOf": [TEXT | {"pattern": p} for p in "ba"]}),
    ],
)
def test_same_values_written_another_way_are_no_change(old, new):
    assert between(old, new, Short=TEXT | {"maxLength": 3}) == set()


def test_slots_are_compared_in_place():
    pair = LIST | {"prefixItems": [TEXT, TEXT]}
    assert between(pair, LIST | {"prefixItems": [TEXT, NUMBER]}) == {("type-changed", "[1]", None)}
    old, new = (shape() | {"patternProperties": {"^x-": kind}} for kind in (TEXT, NUMBER))
    assert between(old, new) == {("type-changed", "[/^x-/]", None)}


def test_nameless_arms_are_told_apart():
    old = {"anyOf": [shape(kind=tag("a"), x=TEXT), shape(kind=tag("b"))]}
    new = {"anyOf": [shape(kind=tag("a")), shape(kind=tag("b"), x=TEXT)]}
    assert between(old, new) == {("field-removed", '<kind="a">.x', None), ("field-added", '<kind="b">.x', None)}


def test_new_field_of_a_closed_object_breaks_its_old_readers():
    old, new = (plain(Card=card | {"additionalProperties": False}) for card in (shape(), shape(url=TEXT)))
    change = the(diff(old, new), "field-added", "Card.url")
    assert change.severity == "breaking" and "unknown keys were refused" in change.summary


def test_pattern_is_text_in_a_report():
    old, new = (plain(Id=TEXT | {"pattern": pattern}) for pattern in ("^[a-z]{2}$", "^`\x1b{0}"))
    assert "Id (^[a-z]{2}$ -> ^\\u0060\\u001b{0})" in to_text(diff(old, new))


VALUES = [None, True, 0, 1, 2, 3, 1.5, "", "a", "b", "ab", "abc", [], [1], [1, 1], ["a"], ["a", 1], ["ab", "b", 2], {}]
VALUES += [{key: value} for key in "abx" for value in VALUES] + [{"a": v, "b": v} for v in (1, "a", "abc", [])]
KEYWORDS = {
    "string": {"pattern": ["^a", "b$"], "minLength": [1, 2], "maxLength": [1, 2]},
    "number": {"minimum": [1, 2], "exclusiveMinimum": [1], "exclusiveMaximum": [2, 3], "multipleOf": [1, 2]},
    "array": {
        "minItems": [1],
        "uniqueItems": [True],
        "contains": [TEXT, ref("Part")],
        "prefixItems": [[TEXT], [NUMBER]],
    },
    "object": {
        "required": [["a"], ["b"]],
        "maxProperties": [1],
        "additionalProperties": [False, TEXT],
        "propertyNames": [{"pattern": "^a"}],
        "patternProperties": [{"^x": TEXT}, {"^x": ref("Part")}],
        "dependentRequired": [{"a": ["b"]}],
    },
}
CONDITIONS = {
    "not": [{"const": "a"}, {"required": ["a"]}, ref("Part")],
    "allOf": [[{"minLength": 2}], [{"minimum": 2}]],
}


def random_schema(rng, depth, references):
    leaves = [TEXT, NUMBER, {"type": "integer"}, {"type": "boolean"}, {}, TEXT | {"enum": ["a", "ab"]}, *references]
    if depth == 0 or rng.random() < 0.3:
        return dict(rng.choice(leaves))
    a, b = (random_schema(rng, depth - 1, references) for _ in "ab")
    return rng.choice([shape(a=a, b=b), LIST | {"items": a}, {"anyOf": [a, b]}])


def toggle(rng, definitions):
    """Sets or takes away one keyword. Only `Top` may refer to `Part`."""
    name = rng.choice(["Top", "Top", "Part"])
    schema = rng.choice([inner for _, inner in walk(definitions[name])])
    kind = "number" if schema.get("type") == "integer" else schema.get("type")
    choices = CONDITIONS | KEYWORDS.get(kind, {} if kind else KEYWORDS["string"] | KEYWORDS["number"])
    keyword = rng.choice(sorted(choices.keys() - (set() if "properties" in schema else {"required"})))
    value = rng.choice([value for value in choices[keyword] if name == "Top" or "Part" not in str(value)])
    if schema.pop(keyword, None) != value:
        schema[keyword] = copy.deepcopy(value)


def test_change_that_a_validator_notices_is_breaking():
    noticed = 0
    for seed in range(400):
        rng = random.Random(seed)
        old = {"Top": random_schema(rng, 2, [ref("Part")]), "Part": random_schema(rng, 1, [])}
        for _ in range(rng.randrange(4)):
            toggle(rng, old)
        new = copy.deepcopy(old)
        toggle(rng, new)
        validators = [Draft202012Validator(ref("Top") | {"$defs": definitions}) for definitions in (old, new)]
        if any(validators[0].is_valid(value) != validators[1].is_valid(value) for value in VALUES):
            noticed += 1
            assert diff(plain(**old), plain(**new)).reaches("breaking"), (old, new)
    assert noticed > 100


def write_json(path, **properties):
    path.write_text(json.dumps({"$defs": {"Card": shape(["name"], **properties)}}))
    return path


def test_json_schemas(tmp_path):
    old = write_json(tmp_path / "old.json", name=TEXT | {"pattern": "^a"}, size={"type": ["number", "null"]})
    new = write_json(tmp_path / "new.json", name=TEXT | {"not": {"const": "b"}}, size={"type": ["integer", "null"]})
    assert {change.summary for change in diff(old, new).changes} == {
        "`Card.name` need no longer match `^a`.",
        'The `not` of `Card.name` went from `none` to `{"const": "b"}`.',
        "`Card.size` may no longer be `number` (integers remain).",
    }


def test_what_a_json_schema_cannot_hold_is_not_reported_as_removed(tmp_path):
    typescript = 'export const LIMIT = 3;\nexport interface Card {\n/** @deprecated */\nname: "a" | string }'
    result = diff(write_schema(tmp_path / "old", typescript), write_json(tmp_path / "new.json", name=TEXT))
    assert not result.changes and "constants" in result.caveats[0]


def test_field_of_an_inlined_type_is_named_by_where_it_was_used():
    old = plain(Card=shape(owner=ref("Owner")), Owner=shape(name=TEXT, url=TEXT))
    new = plain(Card=shape(owner=shape(name=TEXT)))
    assert found(diff(old, new)) == {("type-removed", "Owner"), ("field-removed", "Card.owner.url")}


def test_look_ups_in_a_json_schema(tmp_path):
    path = write_json(tmp_path / "card.json", name=TEXT | {"pattern": "^a"})
    assert mcpmint("show", "Card", "--revision", path).output == "Card: type\n  name  required  string (pattern ^a)\n"
    assert "no methods" in mcpmint("methods", path).output
