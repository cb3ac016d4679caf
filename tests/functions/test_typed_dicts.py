"""A `TypedDict` from `typing` works as one from typing_extensions does, on every Python."""

from dataclasses import dataclass
from typing import Generic, NotRequired, TypedDict, TypeVar

from pydantic import ConfigDict, with_config

from tests.functions.helpers import call, failure, listed, taking, text

Item = TypeVar("Item")


class Options(TypedDict, total=False):
    size: int


@with_config(ConfigDict(extra="forbid"))
class Tree(Options):
    """A tree."""

    name: str
    children: NotRequired[list["Tree"]]


class Box(TypedDict, Generic[Item]):
    item: Item


@dataclass
class Shelf:
    box: "Box[Tree]"


async def test_inheritance_recursion_generics_and_config_are_kept():
    tree = listed(taking(Shelf))["inputSchema"]["$defs"]["Tree"]
    assert (tree["description"], tree["required"], tree["additionalProperties"]) == ("A tree.", ["name"], False)
    value = {"box": {"item": {"name": "a", "children": [{"size": 1, "name": "b"}]}}}
    assert "{'size': 1, 'name': 'b'}" in text(await call(taking(Shelf), {"value": value}))
    assert "box.item.name" in failure(await call(taking(Shelf), {"value": {"box": {"item": {}}}}))
    assert not hasattr(Tree, "__get_pydantic_core_schema__")
