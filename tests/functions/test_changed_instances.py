"""A model or a dataclass that was changed after it was built does not go out against its own constraints."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, RootModel, field_validator
from pydantic.dataclasses import dataclass as pydantic_dataclass
from typing_extensions import TypedDict

from tests.functions.helpers import call, failure, giving


class Stock(BaseModel):
    count: int = Field(1, ge=0, alias="n")
    code: str = Field("é", pattern=r"^\w+$")
    kind: Literal["new", "used"] = "new"
    price: Decimal = Field(Decimal(1), gt=0)
    since: date = Field(date(2020, 1, 1), ge=date(2000, 1, 1))
    keeps: timedelta = Field(timedelta(1), lt=timedelta(2))
    tags: list[str] = Field([], max_length=1)
    parts: "list[Stock]" = []


@pydantic_dataclass
class Shelf:
    stock: Stock | None


@dataclass
class Room:
    shelves: dict[str, Shelf]


class Shop(TypedDict):
    rooms: tuple[Room, ...]


PLACES = [
    (Stock, lambda stock: stock),
    (Stock, lambda stock: Stock(parts=[Stock(parts=[stock])])),
    (RootModel[list[Stock]], lambda stock: RootModel[list[Stock]]([stock])),
    (Shop, lambda stock: {"rooms": [Room({"a": Shelf(stock)})]}),
]
CHANGES = [
    ("count", -4, "n: is less than"),
    ("code", "a b", "code: does not match"),
    ("kind", "lost", "kind: is not one of"),
    ("price", Decimal(-4), "price: does not satisfy bounds"),
    ("since", date(1999, 1, 1), "since: does not satisfy bounds"),
    ("keeps", timedelta(3), "keeps: does not satisfy bounds"),
    ("tags", ["a", "b"], "tags: has more items"),
]


@pytest.mark.parametrize(("hint", "place"), PLACES)
async def test_a_change_at_any_depth_is_caught(hint, place):
    assert "isError" not in await call(giving(place(Stock()), hint))
    for field, value, reason in CHANGES:
        result = place(stock := Stock())
        setattr(stock, field, value)
        assert reason in failure(await call(giving(result, hint)))


async def test_validators_do_not_run_again():
    class Doubled(BaseModel):
        n: Annotated[int, Field(ge=0)]

        @field_validator("n")
        @classmethod
        def double(cls, n):
            return 2 * n

    assert (await call(giving(Doubled(n=1), Doubled)))["structuredContent"] == {"n": 2}
