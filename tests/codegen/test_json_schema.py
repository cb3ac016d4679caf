"""JSON Schema as a source: its models must judge as JSON Schema does."""

import json
import random

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import ValidationError

from mcpmint_codegen import sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.json_schema import normalise
from mcpmint_codegen.keywords import matcher
from mcpmint_codegen.spec import ref
from tests.codegen import random_schemas
from tests.drift.agreement import accepts, adapter
from tests.models.packages import generate, import_folder

DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
STRING = {"type": "string"}


def build(folder, document, *options):
    """The package, and what the command printed."""
    (folder / "given.json").write_text(json.dumps(document))
    result = generate(folder / "given.json", folder / "out", *options)
    assert result.exit_code == 0, result.output
    return import_folder(folder / "out"), result.output


def disagreements(folder, seed, is_draft7, count=120, values=40):
    rng = random.Random(seed)
    document = random_schemas.document(rng, count, is_draft7)
    package, _ = build(folder, document)
    group = "definitions" if is_draft7 else "$defs"
    theirs = (Draft7Validator if is_draft7 else Draft202012Validator)(document)
    distilled = Draft202012Validator({"$defs": sources.load(str(folder / "given.json")).definitions})
    verdicts = []
    for name, schema in document[group].items():
        model, judge = adapter(getattr(package, name)), theirs.evolve(schema={"$ref": f"#/{group}/{name}"})
        for value in (random_schemas.value(rng) for _ in range(values)):
            verdicts.append(is_valid := judge.is_valid(value))
            if distilled.evolve(schema=ref(name)).is_valid(value) != is_valid:
                yield "distilled", name, schema, value
            elif accepts(model, value) != is_valid:
                yield "model", name, schema, value
            elif is_valid and json.loads(model.dump_json(model.validate_json(json.dumps(value)))) != value:
                yield "round trip", name, schema, value
    assert 0.15 < sum(verdicts) / len(verdicts) < 0.85


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_draft7", [True, False])
def test_models_of_random_schemas_judge_as_jsonschema_does(tmp_path, is_draft7):
    assert list(disagreements(tmp_path, 1, is_draft7))[:3] == []


PARCEL = DRAFT7 | {
    "$id": "https://example.com/parcel.json",
    "$ref": "#/definitions/parcel",
    "definitions": {
        "place": {"type": "object", "properties": {"postCode": STRING | {"pattern": r"^\d{4}$"}}},
        "locker": {
            "allOf": [
                {"$ref": "#/definitions/place"},
                {
                    "properties": {"kind": {"enum": ["locker"]}, "doorCode": STRING, "phone": STRING},
                    "required": ["kind"],
                    "anyOf": [{"required": ["doorCode"]}, {"required": ["phone"]}],
                },
            ]
        },
        "home": {"type": "object", "properties": {"kind": {"const": "home"}}, "required": ["kind"]},
        "parcel": {
            "type": "object",
            "properties": {
                "edition": {"const": "1"},
                "to": {"oneOf": [{"$ref": "#/definitions/locker"}, {"$ref": "#/definitions/home"}]},
                "label": STRING | {"not": {"const": "none"}, "format": "uri"},
                "size": {"type": "array", "items": [{"type": "number"}, STRING], "minItems": 2, "maxItems": 2},
                "note": {"$ref": "#/definitions/parcel/properties/label", "maxLength": 3},
                "inner": {"type": "array", "items": {"$ref": "#"}},
                "weight": {"type": ["number", "null"], "multipleOf": 0.1, "nullable": True},
            },
            "required": ["edition", "to"],
            "additionalProperties": False,
        },
    },
}
LEAST = {"edition": "1", "to": {"kind": "home"}}


@pytest.fixture(scope="module")
def parcels(tmp_path_factory):
    return build(tmp_path_factory.mktemp("parcels"), PARCEL)


def test_a_document_reads_into_typed_models(parcels):
    package, _ = parcels
    to = {"kind": "locker", "postCode": "1234", "phone": "5"}
    wire = LEAST | {"to": to, "size": [1.5, "kg"], "inner": [LEAST], "note": "long", "weight": 0.3}
    parcel = package.Root.model_validate(wire)
    assert type(parcel) is type(parcel.inner[0]) is package.Parcel
    assert isinstance(parcel.to, package.Place) and parcel.to.post_code == "1234"
    assert (parcel.size, parcel.to_wire()) == ((1.5, "kg"), wire)
    assert Draft202012Validator(package.Parcel.model_json_schema()).is_valid(wire | {"weight": 2})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"to": {"kind": "locker"}}, "anyOf"),
        ({"to": {"kind": "locker", "phone": "5", "postCode": "12345"}}, "pattern"),
        ({"label": "none"}, "not"),
        ({"label": None}, "label"),
        ({"size": [1.5, 2]}, "size.1"),
        ({"weight": 0.35}, "multipleOf"),
        ({"inner": [{"to": {"kind": "home"}}]}, "edition"),
        ({"other": 1}, "other"),
    ],
)
def test_a_refusal_names_the_rule_or_the_field(parcels, change, message):
    with pytest.raises(ValidationError, match=message):
        parcels[0].Parcel.model_validate(LEAST | change)


def test_a_constructor_fills_constants_takes_none_for_absent_and_checks_the_rest(parcels):
    package, _ = parcels
    parcel = package.Parcel(to=package.Locker(door_code="7", phone=None), label=None)
    assert parcel.to_wire() == {"edition": "1", "to": {"kind": "locker", "doorCode": "7"}}
    with pytest.raises(ValidationError, match="anyOf"):
        package.Locker(phone=None)


def test_what_is_not_checked_is_printed(parcels):
    assert [line for line in parcels[1].splitlines() if line.startswith("Assumed")] == [
        "Assumed: the format 'uri' is a note, and is not checked",
        "Assumed: #/definitions/parcel/properties/note: draft 7 ignores maxLength beside $ref",
        "Assumed: 'nullable' is no keyword of draft 7, and is ignored",
    ]


@pytest.mark.parametrize(
    ("document", "root", "names"),
    [
        (STRING, None, {"Root"}),
        (True, None, {"Root"}),
        (STRING | {"title": "book a room"}, None, {"BookARoom", "Root"}),
        (STRING | {"title": "ignored", "$defs": {"Stay": {}}}, "Stay", {"Stay", "Stay2", "Root"}),
        ({"title": "only", "$defs": {"a_b": {}, "a/b": False, "Root": {}}}, None, {"AB", "AB2", "Root"}),
        ({"$ref": "#/parts/x", "parts": {"x": STRING}}, None, {"Root", "PartsX"}),
    ],
)
def test_names(document, root, names):
    assert normalise(document, "tool", root).types.keys() == names


@pytest.mark.parametrize(
    "target", ["#/$defs/a~1b", "#/%24defs/a~1b", "inner.json", "inner.json#mark", "/d/inner.json#"]
)
def test_a_reference_is_a_pointer_an_id_or_an_anchor(target):
    inner = {"$id": "inner.json", "$anchor": "mark", "$defs": {"c": STRING}, "items": {"$ref": "#/$defs/c"}}
    document = {"$id": "https://example.com/d/outer.json", "$ref": target, "$defs": {"a/b": inner | {"type": "array"}}}
    types = normalise(document, "tool").types
    assert (types["Root"], types["AB"]["items"], types["ABC"]) == (ref("AB"), ref("ABC"), STRING)


def test_the_document_is_left_as_it_was():
    before = json.dumps(PARCEL)
    normalise(PARCEL, "parcel")
    assert json.dumps(PARCEL) == before


def test_unevaluated_properties_see_through_all_of():
    base = {"type": "object", "properties": {"a": STRING}}
    closed = {"$ref": "#/$defs/Base", "properties": {"b": STRING}, "unevaluatedProperties": False}
    root = normalise(closed | {"$defs": {"Base": base}}, "tool").types["Root"]
    assert (list(root["properties"]), root["additionalProperties"]) == (["a", "b"], False)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not valid in draft 2020-12"),
        ({"items": [STRING]}, "#/items: not valid in draft 2020-12"),
        (DRAFT7 | {"$defs": {"A": {"type": "text"}}}, r"#/\$defs/A/type: not valid in draft 7"),
        ({"$schema": "http://json-schema.org/draft-04/schema#"}, "is not JSON Schema draft 7 or 2020-12"),
        ({"items": DRAFT7}, "cannot mix drafts"),
        ({"$ref": "#/$defs/Gone"}, "leads nowhere"),
        ({"$ref": "other.json"}, "other files are not read"),
        ({"$ref": "#/title", "title": "text"}, "not valid"),
        ({"$dynamicRef": "#a"}, "not supported"),
        ({"anyOf": [STRING, {"$ref": "#"}]}, "in terms of itself"),
        ({"anyOf": [{"properties": {"a": {}}}, {}], "unevaluatedProperties": False}, "which branch"),
        ({"pattern": "(", "items": {"$ref": "#/a"}}, "(?s)leads nowhere.*cannot be used"),
        (nested(80), "nested more than"),
        ({"$defs": {f"T{n}": {"$ref": f"#/$defs/T{n + 1}"} for n in range(1100)} | {"T1100": {}}}, "too long a chain"),
    ],
)
def test_bad_documents(document, message):
    with pytest.raises(CodegenError, match=message):
        normalise(document, "tool")


@pytest.mark.parametrize("text", ["", "{,}", '{"type": "string", "type": "null"}', '{"minimum": NaN}', "[" * 10**5])
def test_a_file_that_is_not_json(tmp_path, text):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(CodegenError, match="not JSON"):
        sources.load(str(tmp_path))


@pytest.mark.parametrize("lookahead", ["", "(?=)"], ids=["pydantic's engine", "Python's engine"])
@pytest.mark.parametrize(
    ("pattern", "matches", "others"),
    [
        (r"^\d+$", ["12"], ["12\n", "\u0661"]),
        (r"^[\w-.]$", ["_", "-", "."], ["\xe9", "/"]),
        (r"^[^\s]\S[\D][\W]$", ["aa\u0661\xe9", "\x85a-`"], ["\ufeffaa-", "a\xa0a-", "aa1-", "aaa_"]),
        (r"a\b", ["a\xe9"], ["ab"]),
        (r"^.[^]$", ["a\n"], ["\ra", "\u2028a"]),
        (r"[]", [], ["", "a"]),
        (r"^[[&&~~$]+\/\<{,2}$", ["[&~$/<{,2}"], ["[/<"]),
        (r"^(?<x>[ab])\k<x>\1$", ["aaa"], ["aba"]),
        (r"^\u{1F600}[\ud83d\ude00-\ud83d\ude01]\cJ\x41\0[\b]$", ["\U0001f600\U0001f601\nA\0\b"], [""]),
    ],
)
def test_patterns_are_ecmascripts(pattern, matches, others, lookahead):
    assert list(filter(matcher(lookahead + pattern), matches + others)) == matches


def test_a_pattern_may_use_unicode_properties():
    assert list(filter(matcher(r"^[\p{Lu}_]\P{L}$"), ["\xc91", "\xe91", "Aa"])) == ["\xc91"]


def message(method, **fields):
    return {"type": "object", "properties": {"method": {"const": method}, **fields}, "required": ["method"]}


def test_the_specs_own_json_has_a_method_table(tmp_path):
    stop = message("notifications/stop")
    definitions = {
        "JSONRPCRequest": {"type": "object", "properties": {"method": STRING}},
        "AskRequest": message("ask", params={"type": "object", "properties": {"text": STRING}}),
        "AskResult": {"type": "object", "properties": {"answer": STRING}},
        "StopNotification": stop,
        "ServerRequest": {"anyOf": [{"$ref": "#/$defs/AskRequest"}]},
        "ClientNotification": stop,
    }
    package, _ = build(tmp_path, {"$defs": definitions})
    assert {name: (row.kind, *row.senders) for name, row in package.METHODS.items()} == {
        "ask": ("request", "server"),
        "notifications/stop": ("notification", "client"),
    }
    assert package.METHODS["ask"].read_result({"answer": "yes"}).answer == "yes"


def test_a_constant_named_method_makes_a_message_only_in_an_extension(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps({"$defs": {"GetRequest": message("GET")}}))
    assert not sources.load(str(tmp_path)).methods
    assert sources.load(str(tmp_path), extension_id="a.b/c").methods["GET"].result == "EmptyResult"
