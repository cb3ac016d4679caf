"""Validation stops early, and its cost is linear or the input is refused."""

import json
import re
import tracemalloc
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Json, model_validator
from typing_extensions import TypedDict

from mcpmint import Client, Limits, McpError, Server
from tests.functions.helpers import call, failure, giving, taking, text


class And(BaseModel):
    args: "list[And | Or | str]"
    op: Literal["and"]


class Op(Enum):
    OR = "or"


@dataclass
class Or:
    args: "list[And | Or | str]"
    op: Literal[Op.OR] = Op.OR


class Plain(BaseModel):
    child: "Plain | Named | None"


class Named(BaseModel):
    child: "Plain | Named | None"
    name: str


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    a: int = 0

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, value):
        return value


class ClosedDict(TypedDict, closed=True):
    a: int


def nested(depth, leaf, wrap):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


def conjunction(depth, leaf):
    return nested(depth, leaf, lambda inner: {"args": [inner], "op": "and"})


async def call_within(limits, hint, value):
    server = Server("limited", limits=limits)
    server.tool(taking(hint))
    async with Client(server) as client:
        return await client.send("tools/call", {"name": "tool", "arguments": {"value": value}})


@pytest.mark.parametrize(
    ("container", "value"),
    [
        (lambda item: list[item], list(range(100))),
        (lambda item: tuple[item, ...], list(range(100))),
        (lambda item: frozenset[item], list(range(100))),
        (lambda item: TypedDict("Open", {}, extra_items=item), dict.fromkeys(map(str, range(100)), 1)),
        (lambda item: dict[str, list[item]], {str(key): [1, 2] for key in range(100)}),
    ],
)
async def test_arguments_and_results_are_validated_up_to_the_first_bad_item(container, value):
    seen = []

    def refuse(item):
        seen.append(item)
        raise ValueError("no")

    hint = container(Annotated[int, AfterValidator(refuse)])
    assert "no" in failure(await call(taking(hint), {"value": value}))
    assert "does not fit" in failure(await call(giving(value, hint)))
    assert len(seen) == 2


@pytest.mark.parametrize("hint", [Closed, ClosedDict])
async def test_many_unknown_keys_are_one_error(hint):
    assert "value.0: Extra inputs" in failure(await call(taking(hint), {"value": {"a": 1, "0": 1}}))
    many = dict.fromkeys(map(str, range(1000)), 1)
    assert failure(await call(taking(hint), {"value": many})).endswith("at most 1 keys, not 1000")
    assert failure(await call(taking(hint), many)).endswith("at most 1 keys, not 1000")


@pytest.mark.parametrize("hint", [date, Decimal, Fraction, complex, Path, IPv6Address, re.Pattern])
async def test_a_long_string_is_not_read_as_a_scalar(hint):
    assert "at most 65536 characters" in failure(await call(taking(hint), {"value": "1" * 65_537}))


@pytest.mark.parametrize("number", ["1e999999999", "1E-1_0000"])
async def test_a_short_string_cannot_stand_for_a_huge_number(number):
    for hint, value in [(Decimal, number), (Fraction, number), (dict[Decimal, int], {number: 1})]:
        assert "exponent" in failure(await call(taking(hint), {"value": value}))
    assert text(await call(taking(Decimal), {"value": "1e300"})) == "Decimal('1E+300')"


async def test_a_deep_recursive_union_is_read_by_its_tags():
    assert text(await call(taking(And | Or), {"value": conjunction(40, {"args": ["x"]})})).count("And(") == 40
    reason = failure(await call(taking(And | Or), {"value": conjunction(40, 1)}))
    assert "value.And" in reason
    assert "Limits.validation" not in reason
    assert len(reason) < 4000


async def test_a_recursive_union_without_tags_takes_the_best_arm_or_runs_out_of_time():
    value = {"child": {"child": {"child": None}, "name": "b"}}
    expected = Plain(child=Named(child=Plain(child=None), name="b"))
    assert text(await call(taking(Plain | Named), {"value": value})) == repr(expected)
    deep = nested(60, None, lambda inner: {"child": inner})
    assert "Limits.validation" in failure(await call_within(Limits(validation=0.05), Plain | Named, deep))


@pytest.mark.parametrize(
    ("hint", "value"),
    [(list[Closed], [{}] * 3), (set[int], [1, 2, 3]), (set, [1, 2, 3]), (dict[int, int], {"1": 1, "2": 2})],
)
async def test_the_deadline_is_looked_at_wherever_work_repeats(hint, value):
    assert "Limits.validation" in failure(await call_within(Limits(validation=0), hint, value))
    assert text(await call_within(Limits(), hint, value))


async def test_values_inside_a_string_are_limited_too():
    limits, many = Limits(message_values=100), json.dumps([1] * 101)
    assert "Limits.message_values" in failure(await call_within(limits, Json[list[int]], many))
    server = Server("limited", limits=limits)

    @server.prompt
    def count(items: list[Any]) -> str:
        return str(len(items))

    async with Client(server) as client:
        assert (await client.get_prompt("count", {"items": "a,b"})).messages[0].content.text == "2"
        for items in (many, many[1:-1]):
            with pytest.raises(McpError, match=r"Limits\.message_values"):
                await client.get_prompt("count", {"items": items})


async def test_a_model_with_its_own_init_takes_few_values():
    class Own(BaseModel):
        numbers: list[int]

        def __init__(self, **fields):
            super().__init__(**fields)

    assert text(await call(taking(Own), {"value": {"numbers": [1]}})) == "Own(numbers=[1])"
    assert "at most 20000 values" in failure(await call(taking(Own), {"value": {"numbers": ["x"] * 20_001}}))


async def test_comparing_nested_values_copies_no_string():
    value, schema = "x" * 4_000_000, {"type": "object", "properties": {"value": {"uniqueItems": True}}}
    for _ in range(50):
        value = [value]

    async def tool(value):
        return "ok"

    await call(tool, {"value": []}, input_schema=schema)
    tracemalloc.start()
    try:
        assert text(await call(tool, {"value": value}, input_schema=schema)) == "ok"
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
