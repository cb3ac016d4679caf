import random

import pytest

from mcpmint.cli import UsageFailure
from mcpmint.cli.arguments import read_pairs, typed
from mcpmint.cli.listing import parameter_lines
from mcpmint.cli.values import SchemaView

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def read(schema, text):
    root = {"properties": {"x": schema}, "$defs": {"n": INTEGER, "loop": {"$ref": "#/$defs/loop"}}}
    return typed(read_pairs([f"x={text}"]), SchemaView(root), {})["x"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        *[(STRING, text, text) for text in ("5", "true", "null", "", "a=b", "@file", '{"a": 1}')],
        (INTEGER, "-007", -7),
        (INTEGER, "12345678901234567890", 12345678901234567890),
        ({"type": "number"}, "1", 1),
        ({"type": "number"}, ".5", 0.5),
        ({"type": "boolean"}, "False", False),
        ({"$ref": "#/$defs/n"}, "3", 3),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "null", None),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"anyOf": [INTEGER, STRING]}, "7", 7),
        ({"anyOf": [INTEGER, STRING]}, "007", "007"),
        ({"type": ["number", "string"]}, "1.10", "1.10"),
        ({"enum": [1, "2"]}, "2", "2"),
        ({"enum": [1, "2"]}, "1", 1),
        ({"anyOf": [{"const": "a"}, STRING]}, "b", "b"),
        ({"type": "array", "items": STRING}, "1,2", ["1,2"]),
        ({"type": "array", "items": INTEGER}, "[1, 2]", [1, 2]),
        ({"type": "object"}, '{"a": null}', {"a": None}),
        ({}, "12", 12),
        ({}, "012", "012"),
        ({"$ref": "#/$defs/loop"}, "a", "a"),
    ],
)
def test_a_value_is_read_by_its_schema(schema, text, value):
    assert repr(read(schema, text)) == repr(value)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        *[(INTEGER, text) for text in ("1.5", "1,000", "1_000", "true", "", "null")],
        *[({"type": "number"}, text) for text in ("nan", "inf", "1e999", "1,5")],
        ({"type": "boolean"}, "maybe"),
        ({"enum": ["a"]}, "b"),
        ({"type": "array", "items": STRING}, "[a, b]"),
        ({"type": "object"}, "[]"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(schema, text):
    with pytest.raises(UsageFailure, match="x must be"):
        read(schema, text)


def test_a_name_with_a_dot_wins_over_a_path():
    assert typed(read_pairs(["a.b=1"]), SchemaView({"properties": {"a.b": INTEGER, "a": {}}}), {}) == {"a.b": 1}


def test_any_schema_at_all_gives_a_value_or_a_message():
    rng = random.Random(1)
    keywords = ["type", "properties", "items", "anyOf", "enum", "const", "$ref", "required", "default", "x"]

    def junk(depth):
        if depth and rng.random() < 0.7:
            return (
                {key: junk(depth - 1) for key in rng.sample(keywords, 4)} if rng.random() < 0.7 else [junk(depth - 1)]
            )
        return rng.choice([None, True, 1, "array", "object", "string", "#", "#/items", ["array", {}]])

    outcomes = set()
    for _ in range(3000):
        shape = SchemaView({"properties": {"x": junk(3)}, "items": junk(2)})
        assert next(parameter_lines(shape, ""))
        try:
            outcomes.add(type(typed(read_pairs(rng.choices(["x=1", "x.x=a", "x=[1]"], k=2)), shape, {})))
        except UsageFailure:
            outcomes.add(UsageFailure)
    assert outcomes == {dict, UsageFailure}
