"""The JSON Schema that pydantic exports for a model judges wire values as the model does."""

import random
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

import mcpmint_types
from mcpmint_codegen import sources
from mcpmint_codegen.merge import merge
from mcpmint_codegen.render import package_name
from mcpmint_codegen.spec import ref
from mcpmint_types import Annotations, CallToolResult, TextContent, Tool, UnknownContent
from tests.drift import agreement
from tests.models.packages import generate, import_folder
from tests.shaping.samples import sample

MODES = ("validation", "serialization")
PACKAGES = {
    "merged": (merge(sources.pinned()).spec, mcpmint_types),
    **{s.name: (s, getattr(mcpmint_types, package_name(s))) for s in (*sources.pinned(), *sources.pinned_extensions())},
}


def judges(adapters):
    """A validator for each name and mode. One export serves them all, which is much quicker than one for each."""
    schemas, shared = TypeAdapter.json_schemas([(name, mode, adapters[name]) for name in adapters for mode in MODES])
    root = Draft202012Validator(shared)
    return {key: root.evolve(schema=schema) for key, schema in schemas.items()}


@pytest.mark.parametrize(("spec", "package"), PACKAGES.values(), ids=PACKAGES)
def test_every_type_accepts_its_own_wire_form(spec, package):
    rng = random.Random(0)
    names = [name for name, schema in spec.definitions.items() if "x-imported" not in schema]
    adapters = {name: agreement.adapter(getattr(package, name)) for name in names}
    for (name, _), judge in judges(adapters).items():
        for _ in range(2):
            model = adapters[name].validate_python(sample(spec, ref(name), rng))
            judge.validate(adapters[name].dump_python(model, mode="json"))


def test_odd_types_are_exported_as_they_judge(tmp_path):
    path = Path(__file__).with_name("odd.ts")
    assert generate(path, tmp_path / "odd").exit_code == 0
    spec, odd, rng = sources.load(str(path)), import_folder(tmp_path / "odd"), random.Random(0)
    adapters = {name: agreement.adapter(getattr(odd, name)) for name in spec.definitions if name in odd.__all__}
    del adapters["Model"]
    for (name, mode), judge in judges(adapters).items():
        for value in agreement.cases(spec, spec.definitions[name], rng):
            assert judge.is_valid(value) == agreement.accepts(adapters[name], value), (name, mode, value)


@pytest.mark.parametrize("mode", MODES)
def test_a_block_of_an_unknown_type_is_accepted(mode):
    result = CallToolResult(content=[TextContent(text="hi"), UnknownContent(type="hologram", depth=3)])
    schema = CallToolResult.model_json_schema(mode=mode)
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(result.to_wire())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("model", "value"),
    [
        (CallToolResult, {"content": [{"type": "text"}]}),
        (CallToolResult, {"content": [{"text": "hi"}]}),
        (Annotations, {"priority": 2}),
        (Tool, {"name": "t", "inputSchema": {"type": "array"}}),
    ],
)
def test_what_the_model_refuses_is_refused(model, value, mode):
    assert not Draft202012Validator(model.model_json_schema(mode=mode)).is_valid(value)
