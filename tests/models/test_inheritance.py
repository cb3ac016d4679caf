"""What `extends` in a schema is a subclass, and loses nothing where its base is asked for."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel, TypeAdapter

import mcpmint_types as types
from mcpmint_codegen import overlay, sources
from mcpmint_codegen.render import package_name
from mcpmint_codegen.spec import ref
from tests.models.packages import generate, import_folder
from tests.shaping.samples import sample

SPECS = [*sources.pinned(), *sources.pinned_extensions()]
each_spec = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)


def pairs(spec):
    """Each heir with each of its bases that has fields. The others are maps, which are plain dicts."""
    return [
        (name, base)
        for name, schema in spec.definitions.items()
        for base in schema.get("x-extends", ())
        if "properties" in spec.definitions[base] and "x-imported" not in schema
    ]


def class_of(spec, name):
    core_name = spec.definitions[name].get("x-imported")
    return getattr(types, core_name) if core_name else getattr(getattr(types, package_name(spec)), name)


@each_spec
def test_an_heir_is_a_subclass_and_goes_whole_where_its_base_is_asked_for(spec):
    rng = random.Random(0)
    assert pairs(spec)
    for name, base in pairs(spec):
        heir, holder = class_of(spec, name), TypeAdapter(class_of(spec, base))
        assert issubclass(heir, class_of(spec, base))
        model = heir.model_validate(sample(spec, ref(name), rng))
        assert holder.validate_python(model) is model
        assert json.loads(holder.dump_json(model, warnings="error")) == model.to_wire()


@pytest.mark.parametrize("spec", sources.pinned(), ids=lambda spec: spec.name)
def test_a_merged_class_keeps_the_bases_of_every_revision(spec):
    renames = overlay.load().renames_for(spec)
    for pair in pairs(spec):
        assert issubclass(*(getattr(types, renames.get(name, name)) for name in pair)), pair


def test_a_subclass_that_was_only_ever_read_inside_another_model_is_written_whole():
    """Such a class has no serializer of its own yet, so this needs a fresh process."""
    code = """
from mcpmint_types import *
link = {"type": "resource_link", "uri": "a:b", "name": "n"}
wire = {"content": [link], "structuredContent": None}
result = CallToolResultResponse.model_validate({"id": 1, "result": wire}).result
assert JSONRPCResultResponse(id=1, result=result).to_wire()["result"] == wire
assert ListResourcesResult(resources=result.content).to_wire() == {"resources": [link]}
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_kept_null_survives_in_a_subclass():
    response = types.JSONRPCErrorResponse(error=types.ParseError(message="m", data=None))
    assert response.to_wire()["error"] == {"code": -32700, "message": "m", "data": None}


def test_a_users_subclass_is_written_whole():
    class Priced(types.Tool):
        price: int

    class Shelf(BaseModel):
        tool: types.Tool

    tool = Priced(name="t", input_schema={"type": "object"}, price=3)
    assert types.ListToolsResult(tools=[tool]).to_wire()["tools"][0]["price"] == 3
    assert Shelf(tool=tool).model_dump()["tool"]["price"] == 3


def test_a_users_subclass_of_a_block_is_written_whole():
    class Scored(types.TextContent):
        score: int

    result = types.CallToolResult(content=[Scored(text="a", score=1)])
    assert result.to_wire() == {"content": [{"type": "text", "text": "a", "score": 1}]}


def test_a_standalone_package_inherits_wherever_python_can(tmp_path):
    assert generate(Path(__file__).with_name("odd.ts"), tmp_path / "odd").exit_code == 0
    odd = import_folder(tmp_path / "odd")
    assert issubclass(odd.Circle, odd.Shape) and issubclass(odd.Sums, odd.Counts)
    assert issubclass(odd.Crossed, odd.Left) and issubclass(odd.Crossed, odd.Right)
    assert not issubclass(odd.Bare, odd.Shape)
    inner = odd.Circle(radii=[1], note=None)
    assert odd.Shape(note=None, parts=[inner]).to_wire() == {"note": None, "parts": [{"list": "round", "radii": [1]}]}
    wire = {"fooBar": "a", "foo_bar": 1}
    assert odd.Clash.model_validate(wire).to_wire() == wire
