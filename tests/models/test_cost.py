"""Validation stops early: the number of errors does not grow with the size of a message."""

import pytest
from pydantic import TypeAdapter, ValidationError

import mcpmint_types as types
from mcpmint_codegen import sources
from mcpmint_codegen.render import package_name
from mcpmint_codegen.spec import ref_name
from tests.models.packages import generate, import_folder

MANY = 300
SCHEMA = """
export interface Counts { total: number; /** @format int */ [key: string]: number }
export interface Folder { name: string; [key: string]: string | Folder }
export type Closed = Record<string, never>;
export interface Grid { rows: number[][]; either?: string | string[]; named?: { [key: string]: string[] } }
export interface Tree { children: Forest }
export type Forest = Tree[];
export type Part = Plain | Numbered;
export interface Plain { parts: Part[]; name: string }
export interface Numbered { parts: Part[]; name: string; serial: number }
export interface Left { next?: (Left | Right)[]; left: true }
export interface Right { next?: (Left | Right)[] }
export type Nest = Nest[] | (Nest | string)[];
"""


def errors(annotation, value):
    try:
        TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        return error.errors()
    return []


def floods(spec, schema, size):
    """For each list and map of a definition, a value that has `size` items there which no JSON type allows."""
    if ref_name(schema):
        return
    for key, field in schema.get("properties", {}).items():
        yield from ({key: value} for value in floods(spec, field, size))
    for arm in schema.get("anyOf", ()):
        yield from floods(spec, arm, size)
    if schema.get("items"):
        yield [object()] * size
    if schema.get("additionalProperties", {}) != {}:
        yield {f"key{number}": object() for number in range(size)}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cost")
    (folder / "schema.ts").write_text(SCHEMA)
    assert generate(folder / "schema.ts", folder / "own").exit_code == 0
    return import_folder(folder / "own")


@pytest.mark.parametrize("is_merged", [False, True])
def test_every_list_and_map_stops_at_its_first_bad_item(is_merged):
    spec, refused = sources.pinned()[-1], 0
    package = types if is_merged else getattr(types, package_name(spec))
    for name, schema in spec.definitions.items():
        for small, large in zip(floods(spec, schema, 1), floods(spec, schema, MANY), strict=True):
            count = len(errors(getattr(package, name), small))
            assert len(errors(getattr(package, name), large)) == count, name
            refused += bool(count)
    assert refused > 30


@pytest.mark.parametrize(
    ("name", "value", "place"),
    [
        ("Counts", {"total": 1, **{f"k{n}": "a" for n in range(MANY)}}, ("k0",)),
        ("Closed", {f"k{n}": 1 for n in range(MANY)}, ("k0",)),
        ("Grid", {"rows": [["a"] * MANY] * MANY}, ("rows", 0, 0)),
        ("Grid", {"rows": [], "named": {f"k{n}": [1] * MANY for n in range(MANY)}}, ("named", "k0", 0)),
        ("Forest", [{"children": [1] * MANY}] * MANY, (0, "children", 0)),
    ],
    ids=["typed keys", "forbidden keys", "nested lists", "lists in a map", "recursive list"],
)
def test_one_error_names_the_first_fault(own, name, value, place):
    assert [problem["loc"] for problem in errors(getattr(own, name), value)] == [place]


def test_a_list_in_a_union_gives_one_error_for_each_arm(own):
    assert len(errors(own.Grid, {"rows": [], "either": [1] * MANY})) == 2


def test_typed_keys_are_read_once_at_any_depth(own):
    wire = {"name": "leaf"}
    for _ in range(40):
        wire = {"name": "folder", "child": wire}
    folder = own.Folder.model_validate(wire)
    assert (type(folder.child), folder.to_wire()) == (own.Folder, wire)
    assert own.Counts(total=1, more=2.0).model_dump_json() == '{"total":1,"more":2}'


def nested(leaf, wrap):
    """So deep that trying both arms at every level would never end."""
    for _ in range(50):
        leaf = wrap(leaf)
    return leaf


def test_a_recursive_union_with_no_tag_reads_each_value_once(own):
    wire = nested({"parts": [], "name": "a"}, lambda inner: {"parts": [inner], "name": "b", "serial": 1})
    part = own.Plain.model_validate(wire)
    assert (type(part.parts[0]), part.to_wire()) == (own.Numbered, wire)
    wire = nested({"parts": [], "name": 1}, lambda inner: {"parts": [inner], "name": "b", "serial": 1})
    assert len(errors(own.Part, wire)) == 1
    wire = nested({}, lambda inner: {"next": [inner], "left": True})
    assert own.Right.model_validate(wire).to_wire() == wire
    assert len(errors(own.Right, nested(1, lambda inner: {"next": [inner], "left": True}))) == 1
    assert errors(own.Nest, nested("a", lambda inner: [inner])) == []
    assert len(errors(own.Nest, nested(1, lambda inner: [inner]))) == 1


def test_a_deep_json_value_gives_one_error():
    value = [float("nan")] * MANY
    for depth in range(100):
        value = [value] if depth % 2 else {"a": value}
    found = errors(types.ClientCapabilities, {"extensions": {"com.example/a": {"deep": value}}})
    assert [problem["loc"] for problem in found] == [("extensions", "com.example/a", "deep")]
