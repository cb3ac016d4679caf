"""Part 3: with upstream's files at hand, the distilled schemas and the models agree with them."""

import importlib
import json
from dataclasses import replace

import pytest
from pydantic import TypeAdapter, ValidationError, create_model

from mcpmint_codegen import overlay, pins, sources
from mcpmint_codegen.distil import distil_pin
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.pull import Puller
from mcpmint_codegen.spec import Source
from tests.codegen.project import NEXT_SCHEMA
from tests.drift.oracle import differences

PINS = pins.load()
REVISIONS = [name for name, pin in PINS.items() if not pin.id]
ERRATA = overlay.load().errata
WITH_EXAMPLES = "2026-07-28"


def lacking(what, name):
    pytest.skip(f"{what} of {name} is not in the cache or in {PINS[name].variable}; `make drift` pulls it")


def upstream_file(name, file):
    return Puller().files(PINS[name]).get(file) or lacking(file, name)


def examples_of(name):
    found = Puller().examples(PINS[name])
    return lacking("the folder of examples", name) if found is None else found


def distils_the_same(pin, data, committed):
    return distil_pin(pin, data, pin.core and sources.committed(pin.core)).to_json() == committed.to_json()


def undeclared(spec):
    """The differences from upstream's schema.json that no erratum declares."""
    found = differences(spec, json.loads(upstream_file(spec.name, "schema.json")))
    declared = [(e.definition, (set(e.only_ours), set(e.only_theirs))) for e in ERRATA]
    return {name: facts for name, facts in found.items() if (name, facts) not in declared}


def models_of(name):
    return importlib.import_module(f"mcpmint_types.v{name.replace('-', '_')}")


def round_trips(model, text):
    adapter = TypeAdapter(model)
    try:
        written = adapter.dump_json(adapter.validate_json(text))
    except ValidationError:
        return False
    # Compared as text, since Python holds 1, 1.0 and true to be equal.
    return json.dumps(json.loads(written), sort_keys=True) == json.dumps(json.loads(text), sort_keys=True)


@pytest.mark.parametrize("name", PINS)
def test_distilling_again_gives_the_same(name):
    assert distils_the_same(PINS[name], upstream_file(name, "schema.ts"), sources.committed(name))


@pytest.mark.parametrize("name", [name for name, pin in PINS.items() if "schema.json" in pin.source.hashes])
def test_agrees_with_schema_json_but_for_errata(name):
    assert undeclared(sources.committed(name)) == {}


def test_every_erratum_is_still_needed():
    needed = set()
    for name in REVISIONS:
        if "schema.json" in PINS[name].source.hashes:
            needed |= differences(sources.committed(name), json.loads(upstream_file(name, "schema.json"))).keys()
    assert {erratum.definition for erratum in ERRATA if not erratum.invalid_example} == needed


@pytest.mark.parametrize("name", [name for name in REVISIONS if name >= WITH_EXAMPLES])
def test_official_examples_round_trip(name):
    examples = examples_of(name)
    failed = {
        path for path, text in examples.items() if not round_trips(getattr(models_of(name), path.split("/")[0]), text)
    }
    invalid = {f"{erratum.definition}/{erratum.invalid_example}" for erratum in ERRATA} & examples.keys()
    if name == WITH_EXAMPLES:
        assert len(examples) > 100
        assert failed == invalid
    assert failed <= invalid


def test_no_sentence_of_the_spec_is_committed():
    upstream = json.loads(upstream_file(WITH_EXAMPLES, "schema.json"))["$defs"]
    openings = {definition["description"][:40] for definition in upstream.values() if "description" in definition}
    root = overlay.SCHEMAS.parents[1]
    text = "".join(path.read_text() for path in (*overlay.SCHEMAS.glob("*.*"), *(root / "generated").rglob("*.py")))
    assert [opening for opening in openings if len(opening) == 40 and opening in text] == []


EDITS = {
    "a type": lambda types: types["Tool"]["properties"]["name"].update(type="integer"),
    "a constant": lambda types: types["TextContent"]["properties"]["type"].update(const="txt"),
    "required": lambda types: types["Tool"]["required"].remove("name"),
    "a field less": lambda types: types["Tool"]["properties"].pop("title"),
    "a field more": lambda types: types["CallToolRequestParams"]["properties"].update(extra={}),
    "a union arm": lambda types: types["ContentBlock"]["anyOf"].pop(),
    "an enum value": lambda types: types["Role"]["enum"].append("system"),
    "a bound": lambda types: types["Annotations"]["properties"]["priority"].update(maximum=2),
    "beside an erratum": lambda types: types["ElicitResult"]["required"].clear(),
    "a type more": lambda types: types.update(Extra={"type": "string"}),
    "a type less": lambda types: types.pop("ClientResult"),
}


@pytest.mark.parametrize("change", EDITS)
def test_fails_when_a_schema_is_edited(change):
    spec = sources.committed("2025-06-18")
    EDITS[change](spec.definitions)
    assert undeclared(spec) != {}


def test_fails_when_a_method_table_is_edited():
    pin, data = pins.revision_pin("2099-01-01"), NEXT_SCHEMA.encode()
    spec = distil_pin(pin, data, None)
    assert distils_the_same(pin, data, spec)
    spec.methods["widgets/list"] = replace(spec.methods["widgets/list"], capability="tools")
    assert not distils_the_same(pin, data, spec)


def test_fails_when_a_model_is_edited():
    model = models_of(WITH_EXAMPLES).TextContent
    text = next(text for path, text in examples_of(WITH_EXAMPLES).items() if path.startswith("TextContent/"))
    assert round_trips(model, text)
    assert not round_trips(create_model("Retyped", __base__=model, text=(int, ...)), text)
    assert not round_trips(create_model("Padded", __base__=model, extra=(int, 1)), text)


def test_fails_when_a_pin_is_edited(tmp_path, monkeypatch):
    pin = PINS["2025-06-18"]
    (tmp_path / pin.folder).mkdir(parents=True)
    (tmp_path / pin.folder / "schema.json").write_bytes(upstream_file(pin.name, "schema.json"))
    monkeypatch.setenv(pin.variable, str(tmp_path))
    with pytest.raises(CodegenError, match=r"schema\.json in .* has sha256"):
        Puller().files(replace(pin, source=Source(hashes={"schema.json": "0" * 64})))
