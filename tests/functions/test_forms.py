from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import AnyUrl, BaseModel, Field, SecretStr, create_model

from mcpmint.errors import InvalidParams
from mcpmint.functions import Form
from mcpmint_types import ElicitRequestFormParams


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


Titled = Annotated[Literal["r"], Field(title="Red")] | Annotated[Literal["g"], Field(title="Green")]
TITLES = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


class Order(BaseModel):
    name: str = Field(min_length=1, title="Name", description="Yours")
    count: int = Field(1, gt=0, lt=10)
    score: float = 95.5
    gift: bool = False
    day: date | None = None
    site: AnyUrl | None
    size: Size = Size.SMALL
    colour: Titled = "r"
    sizes: set[Size] = Field(default_factory=set, max_length=2)
    colours: list[Titled] = ["g"]


def test_schema():
    schema = Form(Order).schema
    assert schema == {
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": {"type": "string", "minLength": 1, "title": "Name", "description": "Yours"},
            "count": {"type": "integer", "minimum": 1, "maximum": 9, "default": 1},
            "score": {"type": "number", "default": 95.5},
            "gift": {"type": "boolean", "default": False},
            "day": {"type": "string", "format": "date"},
            "site": {"type": "string", "format": "uri", "minLength": 1},
            "size": {"type": "string", "enum": ["s", "l"], "default": "s"},
            "colour": {"type": "string", "oneOf": TITLES, "default": "r"},
            "sizes": {"type": "array", "items": {"type": "string", "enum": ["s", "l"]}, "maxItems": 2},
            "colours": {"type": "array", "items": {"anyOf": TITLES}, "default": ["g"]},
        },
    }
    params = {"message": "m", "requestedSchema": schema}
    assert ElicitRequestFormParams.model_validate(params).to_wire()["requestedSchema"] == schema
    assert Form(schema).schema == schema


def test_answers():
    answer = Form(Order).read({"name": "n", "count": 2.0, "day": "2024-02-29", "sizes": ["l"], "score": None})
    assert answer == Order(name="n", count=2, day=date(2024, 2, 29), site=None, sizes={Size.LARGE})
    answer = Form(Form(Order).schema).read({"name": "n", "unasked": 1})
    assert answer == {
        "name": "n",
        "count": 1,
        "score": 95.5,
        "gift": False,
        "size": "s",
        "colour": "r",
        "colours": ["g"],
    }


@pytest.mark.parametrize(
    "wrong", [{"name": None}, {"gift": "yes"}, {"gift": 1}, {"count": 0}, {"day": "x"}, {"size": "m"}]
)
def test_wrong_answers(wrong):
    for form in (Form(Order), Form(Form(Order).schema)):
        with pytest.raises(InvalidParams, match=next(iter(wrong))):
            form.read({"name": "n", **wrong})


def test_dataclass_and_empty_forms():
    @dataclass
    class Confirm:
        sure: bool

    assert Form(Confirm).read({"sure": True}) == Confirm(True)
    empty = create_model("Empty")
    assert Form(empty).schema == {"type": "object", "properties": {}}
    assert Form(empty).read(None) == empty()


@pytest.mark.parametrize(
    "hint",
    [Order, dict[str, str], list[str], list[Order], int | str, Any, Literal[1, 2], SecretStr, tuple[Size, Size]],
    ids=str,
)
def test_fields_that_a_form_cannot_have(hint):
    with pytest.raises(TypeError, match="field 'odd'"):
        Form(create_model("Odd", odd=hint))


@pytest.mark.parametrize(
    "schema",
    [
        str,
        {"type": "string"},
        {"type": "object", "properties": {"a": {"type": "object"}}},
        {"type": "object", "properties": {"a": {"type": "integer", "default": True}}},
        {"type": "object", "properties": {"a": {"type": "string", "oneOf": [{"const": "a"}]}}},
        {"type": "object", "properties": {}, "required": ["a"]},
    ],
)
def test_what_is_not_a_form(schema):
    with pytest.raises(TypeError, match="form"):
        Form(schema)
