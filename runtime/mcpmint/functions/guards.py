"""Adjustments to a core schema that bound what validating a value can cost.

pydantic collects every error, and tries every arm of a union to its full depth. Left alone, it needs a thousand times
the size of an invalid list, and time that is exponential in the depth of a recursive union.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

from pydantic_core import PydanticCustomError, SchemaError, SchemaValidator, ValidationError, to_json
from pydantic_core import core_schema as core

from mcpmint.errors import MAX_REASONS, McpError, TooManyValues, explain
from mcpmint.functions.core_schemas import ARRAYS, CLASSES, FIELDS, TIMES, Node, members_of, nodes
from mcpmint.json_schema import UnusableSchema
from mcpmint.json_schema.keywords import KEYWORDS
from mcpmint.jsonrpc.codec import count_values, parse
from mcpmint.limits import Limits
from mcpmint.utils.deadline import TooCostly, tick

MAX_SCALAR_LENGTH = 65_536
"""Characters of a string that is read as a date, a number, a path, an address or a pattern."""
MAX_OWN_INIT_VALUES = 20_000
"""JSON values in the input of a model that has its own `__init__`."""
MAX_UNKNOWN_KEYS = 100
"""Up to this many keys that an object may not have are named one by one."""

_MAPS = frozenset({"dict", "frozendict", "ordered-dict", "counter"})
_NUMBERS = frozenset({"decimal", "fraction", "complex"})
_CHEAP = frozenset({"any", "none", "bool", "int", "float", "str", "literal"})
_FLAT = _CHEAP | {"typed-dict", "typed-dict-field", "default", "nullable"}
_LONG_EXPONENT = re.compile(r"[eE][+-]?[\d_]{5}")

_ANY = core.any_schema()

_before = core.no_info_before_validator_function
_around = core.no_info_wrap_validator_function
_has_bad_extra: ContextVar[bool] = ContextVar("has_bad_extra")


def is_flat(schema: Any) -> bool:
    """Whether it only has fields of simple types. Checking those is quicker than parsing them, so needs no deadline."""
    return all(node["type"] in _FLAT and "pattern" not in node for node in nodes(schema))


def bound_errors(node: Node) -> Any:
    """Makes validation stop after its first few errors."""
    kind = node["type"]
    if kind in _MAPS or kind in ARRAYS - {"named-tuple"}:
        return {**node, "fail_fast": True}
    if kind == "definition-ref":
        return _around(_summarize_errors, node)
    if kind in CLASSES:
        return {**node, "schema": _bound_fields(node["schema"], node.get("config", {}))}
    return _bound_fields(node, node.get("config", {})) if kind == "typed-dict" else node


def bound_time(limits: Limits, node: Node) -> Any:
    """Looks at the deadline wherever input can make work repeat, and refuses what one step would take too long on."""
    kind = node["type"]
    for key in node.keys() & {"items_schema", "values_schema", "extras_schema"}:
        # Numbers can be chosen to have one hash, which makes filling a set or a dict with them quadratic.
        if isinstance(node[key], list):
            node[key] = [item if item["type"] in _CHEAP else _before(tick, item) for item in node[key]]
        elif node[key]["type"] not in _CHEAP or kind in ("set", "frozenset"):
            node[key] = _before(tick, node[key])
    if kind in ("set", "frozenset") and "items_schema" not in node:
        node["items_schema"] = _before(tick, _ANY)
    if "keys_schema" in node and node["keys_schema"]["type"] not in ("any", "str"):
        is_number = any(inner["type"] in _NUMBERS for inner in nodes(node["keys_schema"]))
        node["keys_schema"] = _before(_short_number if is_number else _short_text, node["keys_schema"])
    if node.get("custom_init"):
        return _before(_few_for_own_init, node)
    if kind == "json":
        return _before(partial(_few_values, limits), node)
    if kind in _NUMBERS:
        return _before(_short_number, node)
    return _before(_short_text, node) if kind in TIMES or _is_parsed_in_python(node) else node


def bound_pattern(node: Node) -> Any:
    """Keeps patterns from Python's engine, which nothing can interrupt. Lookaround gets bounded backtracking."""
    if node["type"] != "str" or not isinstance(pattern := node.get("pattern"), str):
        return node
    with suppress(SchemaError):
        SchemaValidator(core.str_schema(pattern=pattern))
        return {**node, "regex_engine": "rust-regex"}
    matches = KEYWORDS["pattern"](pattern)
    try:
        matches("")
    except UnusableSchema:  # Only Python can read it.
        return {**node, "regex_engine": "python-re"}

    def check(text: str) -> str:
        if not matches(tick(text)):
            raise _error(f"String should match pattern '{pattern}'")
        return text

    del node["pattern"]
    return core.no_info_after_validator_function(check, node)


def parse_text(text: str, limits: Limits) -> Any:
    """Reads JSON that came inside a string, where the limit on a message's values has not seen it."""
    tick()
    try:
        return parse(text.encode(), limits.message_values)
    except TooManyValues:
        raise TooCostly(too_many_values(limits)) from None
    except McpError:
        raise PydanticCustomError("json_invalid", "Input should be valid JSON") from None


def too_many_values(limits: Limits) -> str:
    return f"a string holds over {limits.message_values} values (Limits.message_values)"


def _bound_fields(node: Node, config: Node) -> Any:
    if node["type"] not in FIELDS:  # A class's own validators stand between it and its fields.
        return {**node, "schema": _bound_fields(node["schema"], config)} if _is_wrapper(node) else node
    fields = node["fields"]
    bounded: Any = node
    if typed := [key for key in ("extras_schema", "extras_keys_schema") if node.get(key, _ANY)["type"] != "any"]:
        bounded = _around(_track_extras, {**node, **{key: _around(_until_a_bad_extra, node[key]) for key in typed}})
    elif (node.get("extra_behavior") or config.get("extra_fields_behavior")) == "forbid":
        bounded = _before(_few_unknown_keys(len(fields)), node)
    if any(inner["type"] == "definition-ref" for inner in nodes(fields)):
        for name, field in fields.items() if isinstance(fields, dict) else ((f["name"], f) for f in fields):
            key = field.get("validation_alias", name)
            if isinstance(key, str) and (tags := _tags(field["schema"])):
                bounded = _before(partial(_check_tag, key, tags), bounded)
    return bounded


def _is_wrapper(node: Node) -> bool:
    return node["type"].startswith("function-") and "schema" in node


def _tags(node: Node) -> list[str]:
    """The strings that a field is limited to, if it is."""
    if node["type"] == "default" and "on_error" not in node:
        node = node["schema"]
    if node["type"] != "literal":
        return []
    values = [member.value if isinstance(member, Enum) else member for member in members_of(node)]
    return values if all(isinstance(value, str) for value in values) else []


def _check_tag(key: str, tags: list[str], value: Any) -> Any:
    """Rules out the wrong arm of a recursive union before pydantic descends into it."""
    if type(value) is dict and type(tag := value.get(key)) is str and tag not in tags:
        raise _error(f"{key}: Input should be one of {to_json(tags).decode()}")
    return value


def _few_unknown_keys(known: int) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) is dict and len(value) > known + MAX_UNKNOWN_KEYS:
            raise _error(f"Input should have at most {known} keys, not {len(value)}")
        return value

    return check


def _track_extras(value: Any, validate: Callable[[Any], Any]) -> Any:
    token = _has_bad_extra.set(False)
    try:
        return validate(value)
    finally:
        _has_bad_extra.reset(token)


def _until_a_bad_extra(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Skips an object's further keys once one has failed, as `fail_fast` does for a dict."""
    if _has_bad_extra.get():
        return value
    try:
        return validate(value)
    except ValidationError:
        _has_bad_extra.set(True)
        raise


def _summarize_errors(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Turns many errors into one, so that they do not multiply with each level of a recursive type."""
    tick()
    try:
        return validate(value)
    except ValidationError as error:
        tick()
        if error.error_count() <= MAX_REASONS:
            raise
        raise _error(explain(error)) from None


def _is_parsed_in_python(node: Node) -> bool:
    """Whether it is a path, or a type that one of pydantic's own functions builds, such as an address or a pattern."""
    if node["type"] == "function-plain":
        return str(getattr(node["function"]["function"], "__module__", "")).startswith("pydantic.")
    if node["type"] != "lax-or-strict":
        return False
    cls = node["strict_schema"].get("python_schema", {}).get("cls")
    return isinstance(cls, type) and issubclass(cls, PurePath)


def _few_for_own_init(value: Any) -> Any:
    """Limit the input of a model with its own `__init__`, whose validator collects every error."""
    if count_values(value) > MAX_OWN_INIT_VALUES:
        raise TooCostly(f"a model with its own __init__ takes at most {MAX_OWN_INIT_VALUES} values")
    return tick(value)


def _short_text(value: Any) -> Any:
    if isinstance(value, str) and len(value) > MAX_SCALAR_LENGTH:
        raise _error(f"Input should have at most {MAX_SCALAR_LENGTH} characters")
    return tick(value)


def _short_number(value: Any) -> Any:
    """Refuse a long number or exponent: "1e999999999" stands for a gigabyte of digits."""
    if isinstance(_short_text(value), str) and _LONG_EXPONENT.search(value):
        raise _error("Input should have an exponent of at most 4 digits")
    return value


def _few_values(limits: Limits, value: Any) -> Any:
    if isinstance(value, str) and len(value) > limits.message_values:
        parse_text(value, limits)
    return tick(value)


def _error(message: str) -> PydanticCustomError:
    return PydanticCustomError("invalid", "{message}", {"message": message})
