"""Functions that are prepared together are listed as each would be alone."""

import dataclasses
from typing import Annotated, Literal, NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from mcpmint import Header
from mcpmint.functions import FunctionTool, hints, signatures
from mcpmint.functions.preparation import prepare_all
from tests.functions.helpers import taking


class Place(BaseModel):
    """Where it is."""

    city: str = "Oslo"


class Trip(BaseModel):
    start: Place
    stops: list[Place] = Field([], description="On the way")


class Tree(BaseModel):
    children: list["Tree"]


class Venue(BaseModel):
    model_config = ConfigDict(title="Place", extra="forbid")


class Address(TypedDict):
    zip_code: str


@dataclasses.dataclass
class Parcel:
    zip_code: str


class Label(NamedTuple):
    address: Address


def shouting(hint):
    """A model whose config also applies to the classes in it that have none."""
    return create_model("Order", __config__=ConfigDict(alias_generator=str.upper, extra="forbid"), to=hint)


class Closed:
    def __get_pydantic_json_schema__(self, schema, handler):
        described = handler(schema)
        handler.resolve_ref_schema(described)["additionalProperties"] = False
        return described


SHARED = [
    Place,
    Trip,
    list[Trip] | None,
    Annotated[Place, Field(description="The goal", title="Goal")],
    Annotated[int, Field(ge=1, default=3)],
    Annotated[str, Header("Region")],
    Literal["north", "south"],
    Venue,
    Annotated[int, Field(field_title_generator=lambda name, _: name.upper())],
]
OWN = [Tree, list[Tree], Annotated[int, Field(alias="from")], Annotated[str, Field(alias="from")]]


def schemas(each_hint, prepare):
    hints._built_from.cache_clear()
    tools = [FunctionTool(taking(hint)) for hint in each_hint]
    prepare(tools)
    return [tool.listing["inputSchema"] for tool in tools]


@pytest.mark.parametrize("each_hint", [SHARED, SHARED + OWN, [Annotated[Place, Closed()], *SHARED]])
def test_the_schemas_are_the_same(each_hint):
    assert schemas(each_hint, prepare_all) == [schemas([hint], list)[0] for hint in each_hint]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("hint", [Address, Parcel, Label])
def test_a_model_s_config_does_not_reach_other_uses_of_a_class_in_it(hint, order):
    each_hint = [hint, shouting(hint)][::order]
    assert schemas(each_hint, prepare_all) == [schemas([hint], list)[0] for hint in each_hint]


def test_a_function_with_both_uses_changes_no_other():
    order = shouting(Address)

    def both(first: order, second: Address): ...

    hints._built_from.cache_clear()
    prepare_all([FunctionTool(both), other := FunctionTool(taking(Address))])
    assert other.listing["inputSchema"]["properties"]["value"]["required"] == ["zip_code"]


def test_titles_are_each_parameter_s_own():
    titled = SHARED[-1]

    def book(nights: titled, guests: titled, venue: Venue, place: Place): ...

    prepare_all([tool := FunctionTool(book)])
    titles = [each.get("title") for each in tool.listing["inputSchema"]["properties"].values()]
    assert titles == ["NIGHTS", "GUESTS", "Place", None]


def test_no_function_then_needs_a_pass_of_its_own(monkeypatch):
    monkeypatch.delattr(signatures, "adapter_for")
    assert schemas(SHARED, prepare_all)[0]["properties"]["value"]["description"] == "Where it is."


def test_the_error_names_the_function_at_fault():
    tools = [FunctionTool(taking(Place), name="good"), FunctionTool(taking(Closed), name="bad")]
    with pytest.raises(TypeError, match=r"^bad cannot be served"):
        prepare_all(tools)
