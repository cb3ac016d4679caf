"""Functions that are prepared together are listed as each would be alone."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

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


def test_no_function_then_needs_a_pass_of_its_own(monkeypatch):
    monkeypatch.delattr(signatures, "adapter_for")
    assert schemas(SHARED, prepare_all)[0]["properties"]["value"]["description"] == "Where it is."


def test_the_error_names_the_function_at_fault():
    tools = [FunctionTool(taking(Place), name="good"), FunctionTool(taking(Closed), name="bad")]
    with pytest.raises(TypeError, match=r"^bad cannot be served"):
        prepare_all(tools)
