"""Validators for values that came as JSON or as text.

Neither of pydantic's modes agrees with JSON Schema: the lax one takes `true` and `"1"` for integers, and the strict one
refuses `2.0`, or a string for a date. So a copy of the core schema is adjusted node by node.
"""

import re
from collections.abc import Callable
from enum import Enum
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_core import PydanticCustomError, SchemaValidator, from_json, to_json
from pydantic_core import core_schema as core

Node = dict[str, Any]

# Not `keys_schema`: the keys of a JSON object are text, whatever they stand for.
_CHILDREN = frozenset(
    {"schema", "definitions", "fields", "choices", "steps", "items_schema", "values_schema", "extras_schema"}
    | {"lax_schema", "python_schema", "arguments_schema"}
)
_TIMES = frozenset({"date", "time", "datetime", "timedelta"})
_ARRAYS = frozenset({"list", "tuple", "set", "frozenset", "deque", "named-tuple"})
_OBJECTS = frozenset({"dict", "typed-dict", "model", "dataclass"})
_CONSTRAINTS = frozenset({"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "expected"})
_NUMERAL = re.compile(r"[\d.eE+-](?:[\d.]|[eE][+-]?)*")
_NUMBER = core.union_schema(
    [core.int_schema(strict=True), core.float_schema(strict=True)], mode="left_to_right", custom_error_type="int_type"
)


def json_validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Accepts what the type's JSON Schema accepts."""
    return _validator(adapter, _for_json)


def text_validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Converts from text, as prompt arguments and URI variables need."""
    return _validator(adapter, _for_text)


def dataclass_checker(adapter: TypeAdapter[Any]) -> SchemaValidator | None:
    """Checks the constraints of dataclass instances, which pydantic takes on trust. None if there are none."""
    found = nodes(adapter.core_schema)
    if any(map(_is_plain_dataclass, found)) and any(_CONSTRAINTS & node.keys() for node in found):
        return _validator(adapter, _for_instances)
    return None


def as_text(value: Any) -> str:
    """How a member of a Literal or an Enum is written as text."""
    plain = value.value if isinstance(value, Enum) else value
    return plain if isinstance(plain, str) else to_json(plain).decode()


def nodes(schema: Any) -> list[Node]:
    """Every node of a core schema."""
    found: list[Node] = []

    def collect(node: Node) -> Node:
        found.append(node)
        return node

    _rewrite(schema, collect)
    return found


def _validator(adapter: TypeAdapter[Any], adjust: Callable[[Node], Any]) -> SchemaValidator:
    # A model's prebuilt validator would bypass the adjusted copy of its schema.
    return SchemaValidator(_rewrite(adapter.core_schema, adjust), _use_prebuilt=False)


def _rewrite(value: Any, adjust: Callable[[Node], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_rewrite(item, adjust) for item in value)
    if not isinstance(value, dict):
        return value
    if not isinstance(value.get("type"), str):  # Fields by name, or choices by tag.
        return {key: _rewrite(item, adjust) for key, item in value.items()}
    node = dict(value)
    if node["type"] == "union":
        node["choices"] = [_labelled(choice) for choice in node["choices"]]
    node.update({key: _rewrite(node[key], adjust) for key in _CHILDREN & node.keys()})
    node.pop("strict", None)
    if "config" in node:
        node["config"] = {**node["config"], "strict": False}
    if node["type"] == "float":
        node.setdefault("allow_inf_nan", False)
    ref = node.pop("ref", None)
    adjusted = adjust(node)
    if node["type"] in _TIMES:
        adjusted = core.no_info_before_validator_function(_refuse_number, adjusted)
    return adjusted if ref is None else {**adjusted, "ref": ref}


def _labelled(choice: Any) -> Any:
    """Errors name the arm of a union by its label, which would otherwise spell out the adjustments."""
    if isinstance(choice, tuple):
        return choice
    return choice, choice["cls"].__name__ if "cls" in choice else choice["type"]


def _members(node: Node) -> list[Any]:
    members = node["expected"] if node["type"] == "literal" else node["members"] if node["type"] == "enum" else []
    return cast(list[Any], members)


def _for_json(node: Node) -> Any:
    kind = node["type"]
    if kind in ("bool", "float"):
        return {**node, "strict": True}
    if kind == "int":
        return core.chain_schema([_NUMBER, node])
    if kind in ("set", "frozenset"):
        return core.no_info_before_validator_function(_refuse_repeats, node)
    values = [member.value if isinstance(member, Enum) else member for member in _members(node)]
    if kind == "literal" and any(isinstance(member, Enum) for member in node["expected"]):
        return _translating(node, dict(zip(values, node["expected"], strict=True)))
    if any(isinstance(value, int | float) for value in values):
        return core.no_info_before_validator_function(_exact_choice(values), node)
    return node


def _for_text(node: Node) -> Any:
    if members := _members(node):
        return _translating(node, {as_text(member): member for member in members})
    if node["type"] in _ARRAYS:
        return core.no_info_before_validator_function(_parse_array, node)
    if node["type"] in _OBJECTS and not node.get("root_model"):
        return core.no_info_before_validator_function(_parse_json, node)
    return node


def _is_plain_dataclass(node: Node) -> bool:
    if node["type"] != "dataclass":
        return False
    return node["schema"]["type"] == "dataclass-args" and not hasattr(node["cls"], "__pydantic_validator__")


def _for_instances(node: Node) -> Any:
    """Reads a dataclass as a dict of its fields, so that no `__post_init__` runs again."""
    if not _is_plain_dataclass(node):
        return _for_json(node)
    cls, names = node["cls"], node["fields"]
    fields = {f["name"]: core.typed_dict_field(f["schema"]) for f in node["schema"]["fields"] if f["name"] in names}

    def as_dict(value: Any) -> Any:
        return {name: getattr(value, name) for name in fields} if isinstance(value, cls) else value

    return core.no_info_before_validator_function(as_dict, core.typed_dict_schema(fields))


def _translating(node: Node, members: dict[Any, Any]) -> Any:
    def translate(value: Any) -> Any:
        return members.get(value, value) if type(value) in (str, int, float) else value

    return core.no_info_before_validator_function(translate, node)


def _exact_choice(values: list[Any]) -> Callable[[Any], Any]:
    """Python takes True for 1, and pydantic "1" for a member of an IntEnum; JSON does neither."""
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
    """pydantic would take it for a Unix time, and so read "20240229" as a day in 1970."""
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMERAL.fullmatch(value)):
        raise PydanticCustomError("time_type", "Input should be a string in ISO 8601 format")
    return value


def _refuse_repeats(value: Any) -> Any:
    if isinstance(value, list) and len(set(map(repr, value))) < len(value):
        raise PydanticCustomError("unique_items", "Items should be unique")
    return value


def _parse_array(value: Any) -> Any:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return [item.strip() for item in value.split(",")] if value else []
    return _parse_json(value)


def _parse_json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError:
        raise PydanticCustomError("json_invalid", "Input should be valid JSON") from None
