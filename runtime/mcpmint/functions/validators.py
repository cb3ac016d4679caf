"""Validators for values that came as JSON or as text.

Neither of pydantic's modes agrees with JSON Schema: the lax one takes `true` and `"1"` for integers, and the strict one
refuses `2.0`, or a string for a date. So a copy of the core schema is adjusted node by node.
"""

import re
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import CoreSchema, PydanticCustomError, SchemaValidator, to_json
from pydantic_core import core_schema as core

from mcpmint.functions.core_schemas import (
    ARRAYS,
    CLASSES,
    TIMES,
    Node,
    members_of,
    nodes,
    rewrite,
    sees_raw_input,
    stand_in,
)
from mcpmint.functions.guards import bound_errors, bound_pattern, bound_time, parse_text, too_many_values
from mcpmint.functions.repair import from_numpy
from mcpmint.jsonrpc.codec import copied
from mcpmint.limits import Limits
from mcpmint.utils.deadline import TooCostly

_OBJECTS = frozenset({"dict", "typed-dict", "model", "dataclass"})
_NUMERAL = re.compile(r"[\d.eE+-](?:[\d.]++|[eE][+-]?)*+")
_NUMBER = core.union_schema(
    [core.int_schema(strict=True), core.float_schema(strict=True)], mode="left_to_right", custom_error_type="int_type"
)
# pydantic would take numpy's integers and booleans for floats, which loses digits and turns true into 1.
_NUMBER_OF_RESULT = {
    **_NUMBER,
    "choices": [core.int_schema(strict=True), core.no_info_before_validator_function(from_numpy, _NUMBER)],
}

Validator = Callable[[Any], dict[str, Any]]


def json_validator(schema: CoreSchema, limits: Limits) -> Validator:
    """Accepts what the type's JSON Schema accepts. It raises ValidationError, or TooCostly `within` a deadline."""
    validate = _input_validator(schema, _for_json, limits)
    # A user's validator may change its input in place, and a lenient reading validates that input again.
    return (lambda value: validate(copied(value))) if any(map(sees_raw_input, nodes(schema))) else validate


def text_validator(schema: CoreSchema, limits: Limits) -> Validator:
    """Like `json_validator`, but converts from text, as prompt arguments and URI variables need."""
    return _input_validator(schema, partial(_for_text, limits), limits)


def result_validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Return the validator of a function's result. It has no time limit."""
    return _validator(rewrite(adapter.core_schema, bound_errors), _for_result)


def as_text(value: Any) -> str:
    """How a member of a Literal or an Enum is written as text."""
    plain = value.value if isinstance(value, Enum) else value
    return plain if isinstance(plain, str) else to_json(plain).decode()


def _input_validator(schema: CoreSchema, adjust: Callable[[Node], Any], limits: Limits) -> Validator:
    schema = rewrite(rewrite(schema, bound_errors), partial(bound_time, limits))
    return _validator(rewrite(schema, bound_pattern), adjust).validate_python


def _validator(schema: Any, adjust: Callable[[Node], Any]) -> SchemaValidator:
    return SchemaValidator(rewrite(schema, partial(_adjusted, adjust)))


def _adjusted(adjust: Callable[[Node], Any], node: Node) -> Any:
    if node["type"] in CLASSES and not node.get("custom_init"):
        node["cls"] = stand_in(node["cls"])
    node.pop("strict", None)
    if "config" in node:
        node["config"] = {**node["config"], "strict": False}
    if node["type"] == "float":
        node.setdefault("allow_inf_nan", False)
    adjusted = adjust(node)
    return core.no_info_before_validator_function(_refuse_number, adjusted) if node["type"] in TIMES else adjusted


def _for_json(node: Node) -> Any:
    kind = node["type"]
    if kind in ("bool", "float"):
        return {**node, "strict": True}
    if kind == "int":
        return core.chain_schema([_NUMBER, node])
    if kind in ("set", "frozenset"):
        return core.no_info_before_validator_function(_refuse_repeats, node)
    values = [member.value if isinstance(member, Enum) else member for member in members_of(node)]
    if kind == "literal" and any(isinstance(member, Enum) for member in node["expected"]):
        return _translating(node, dict(zip(values, node["expected"], strict=True)))
    if any(isinstance(value, int | float) for value in values):
        return core.no_info_before_validator_function(_exact_choice(values), node)
    return node


def _for_result(node: Node) -> Any:
    if node.get("keys_schema", {}).get("type") == "str":
        # Only with a constraint does pydantic refuse a key that is not valid Unicode. It would else garble the key.
        node["keys_schema"] = {"min_length": 0, **node["keys_schema"]}
    if node["type"] == "int":
        return core.chain_schema([_NUMBER_OF_RESULT, node])
    return core.no_info_before_validator_function(from_numpy, node) if node["type"] == "union" else _for_json(node)


def _for_text(limits: Limits, node: Node) -> Any:
    if members := members_of(node):
        return _translating(node, {as_text(member): member for member in members})
    if node["type"] in ARRAYS:
        return core.no_info_before_validator_function(partial(_parse_array, limits), node)
    if node["type"] in _OBJECTS and not node.get("root_model"):
        return core.no_info_before_validator_function(partial(_parse_json, limits), node)
    return node


def _translating(node: Node, members: dict[Any, Any]) -> Any:
    def translate(value: Any) -> Any:
        return members.get(value, value) if type(value) in (str, int, float) else value

    return core.no_info_before_validator_function(translate, node)


def _exact_choice(values: list[Any]) -> Callable[[Any], Any]:
    """Match choices as JSON does. Python takes True for 1, and pydantic takes "1" for a member of an IntEnum."""
    allowed = {(type(value) is bool, value): value for value in values if isinstance(value, str | int | float)}
    message = f"Input should be one of {to_json(values).decode()}"

    def choose(value: Any) -> Any:
        if type(value) not in (str, int, float, bool):
            return value
        if (key := (type(value) is bool, value)) not in allowed:
            raise PydanticCustomError("choice", "{message}", {"message": message})
        return allowed[key]

    return choose


def _refuse_number(value: Any) -> Any:
    """Refuse a number as a date or a time. pydantic would read "20240229" as a Unix time in 1970."""
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMERAL.fullmatch(value)):
        raise PydanticCustomError("time_type", "Input should be a string in ISO 8601 format")
    return value


def _refuse_repeats(value: Any) -> Any:
    if isinstance(value, list) and len(set(map(repr, value))) < len(value):
        raise PydanticCustomError("unique_items", "Items should be unique")
    return value


def _parse_array(limits: Limits, value: Any) -> Any:
    if not isinstance(value, str) or value.lstrip().startswith("["):
        return _parse_json(limits, value)
    if value.count(",") >= limits.message_values:
        raise TooCostly(too_many_values(limits))
    return [item.strip() for item in value.split(",")] if value else []


def _parse_json(limits: Limits, value: Any) -> Any:
    return parse_text(value, limits) if isinstance(value, str) else value
