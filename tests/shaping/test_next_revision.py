"""An invented revision is shaped right, in both directions, with nothing but its schema."""

import copy
from dataclasses import replace

import pytest

import mcpmint_types.shaping
from mcpmint.shaping import ShapeError
from mcpmint.shaping.steps import ShaperBuilder
from mcpmint_codegen.merge import merge
from mcpmint_codegen.shaping import render_shaping
from mcpmint_codegen.spec import ref
from tests.shaping.samples import SPECS

LATEST, NEXT = "2026-07-28", "2099-01-01"
STRING = {"type": "string"}


def invented():
    definitions = copy.deepcopy(SPECS[LATEST].definitions)
    hologram = {"type": STRING | {"const": "hologram"}, "url": STRING}
    definitions["HologramContent"] = {"type": "object", "properties": hologram, "required": ["type", "url"]}
    definitions["ContentBlock"]["anyOf"].append(ref("HologramContent"))
    definitions["LoggingLevel"]["enum"].append("whisper")
    definitions["Prompt"]["properties"]["price"] = {"type": "number"}
    definitions["Prompt"]["required"].append("description")
    definitions["Annotations"]["properties"]["priority"]["maximum"] = 10
    definitions["Resource"]["properties"]["size"] = {"type": "number"}
    definitions["Resource"]["properties"]["parts"] = {"type": "array", "items": ref("Resource")}
    del definitions["Resource"]["properties"]["icons"]
    return replace(SPECS[LATEST], name=NEXT, definitions=definitions)


@pytest.fixture(scope="module")
def shape():
    specs = [*(spec for name, spec in SPECS.items() if name <= LATEST), invented()]
    files = render_shaping(specs, specs, merge(specs).spec, {})

    def shape(revision, type_name, value):
        module = {"__package__": mcpmint_types.shaping.__name__}
        exec(files[f"shaping/v{revision.replace('-', '_')}.py"], module)
        return ShaperBuilder(revision, module["TABLE"]).build(type_name)(value, None)

    return shape


def test_a_new_field_is_dropped_for_older_revisions(shape):
    prompt = {"name": "p", "description": "d", "price": 1}
    assert shape(NEXT, "Prompt", prompt) == prompt
    assert shape(LATEST, "Prompt", prompt) == {"name": "p", "description": "d"}


def test_new_content_gets_a_stand_in(shape):
    hologram = {"type": "hologram", "url": "https://example.com/v"}
    assert shape(NEXT, "ContentBlock", hologram) == hologram
    stand_in = shape(LATEST, "ContentBlock", hologram)
    assert stand_in.keys() == {"type", "text"} and hologram["url"] in stand_in["text"]


def test_a_removed_field_is_dropped_at_every_depth_of_a_type_that_holds_itself(shape):
    leaf = {"name": "n", "uri": "a://b"}
    nested = leaf | {"icons": [], "parts": [leaf | {"parts": [leaf | {"icons": []}]}]}
    assert shape(NEXT, "Resource", nested) == leaf | {"parts": [leaf | {"parts": [leaf]}]}


@pytest.mark.parametrize(
    ("refuses", "takes", "type_name", "value"),
    [
        (LATEST, NEXT, "LoggingLevel", "whisper"),
        (LATEST, NEXT, "Annotations", {"priority": 5}),
        (LATEST, NEXT, "Resource", {"name": "n", "uri": "a://b", "size": 1.5}),
        (NEXT, LATEST, "Prompt", {"name": "p"}),
    ],
)
def test_a_value_beyond_the_revision_is_refused(shape, refuses, takes, type_name, value):
    assert shape(takes, type_name, value) == value
    with pytest.raises(ShapeError, match=f"revision {refuses}"):
        shape(refuses, type_name, value)
