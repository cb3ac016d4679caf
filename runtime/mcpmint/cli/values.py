"""Values typed at a shell, read by a JSON Schema. The schema comes from a server, so it may be anything."""

from __future__ import annotations

import json
import math
import re
from typing import TYPE_CHECKING, Any

from mcpmint.checker.nodes import either
from mcpmint.json_schema.subschemas import at_pointer

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json

TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
WORDS = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "null": "null"}
BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(("false", "no", "n", "off", "0"), False)
INTEGER = re.compile(r"[+-]?[0-9]{1,4000}")
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
MAX_ARMS = 500
MAX_SHOWN = 8


def parse_json(text: str | bytes) -> Any:
    """Parse JSON. Raises ValueError if it is invalid, nested too deeply, or holds NaN or Infinity."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value


class SchemaView:
    """What a schema allows at one place, with its references followed and its unions laid flat."""

    def __init__(self, root: Any, schemas: list[Any] | None = None) -> None:
        self._root = root
        self.arms: list[Json] = []
        pending = [root] if schemas is None else schemas[::-1]
        seen: set[int] = set()
        while pending and len(seen) < MAX_ARMS:
            schema = pending.pop()
            if type(schema) is dict and id(schema) not in seen:
                seen.add(id(schema))
                self.arms.append(schema)
                pending.append(self._target(schema.get("$ref")))
                pending += reversed([arm for key in ("anyOf", "oneOf", "allOf") for arm in _list(schema.get(key))])

    def _target(self, reference: Any) -> Any:
        return at_pointer(self._root, reference) if isinstance(reference, str) and reference.startswith("#") else None

    def get(self, keyword: str) -> Any:
        return next((arm[keyword] for arm in self.arms if keyword in arm), None)

    @property
    def choices(self) -> list[Any]:
        """The values that are listed, if no others (but null) are allowed."""
        listed = [[arm["const"]] if "const" in arm else _list(arm.get("enum")) for arm in self.arms]
        typed = (arm for arm, values in zip(self.arms, listed, strict=True) if not values and "type" in arm)
        if any(arm["type"] != "null" and not arm.keys() & {"anyOf", "oneOf", "allOf", "$ref"} for arm in typed):
            return []
        return [value for values in listed for value in values]

    @property
    def types(self) -> list[str]:
        """The JSON types that the schema allows. Empty if it names none."""
        named = [name for arm in self.arms for name in _list(arm.get("type")) or [arm.get("type")]]
        named += [TYPES[type(value)] for value in self.choices]
        return list(dict.fromkeys(name for name in named if name in TYPES.values()))

    @property
    def names(self) -> list[str]:
        return list({name: None for arm in self.arms for name in _dict(arm.get("properties"))})

    @property
    def required(self) -> list[str]:
        return [name for name in _list(self.arms[0].get("required")) if type(name) is str] if self.arms else []

    @property
    def takes_others(self) -> bool:
        """Whether unlisted keys are allowed. By default they are not, since most servers silently drop a typo."""
        stated = any(
            arm.get("additionalProperties", False) is not False or "patternProperties" in arm for arm in self.arms
        )
        return stated or not any("properties" in arm for arm in self.arms)

    def field(self, name: str) -> SchemaView:
        named = [arm["properties"][name] for arm in self.arms if name in _dict(arm.get("properties"))]
        return SchemaView(self._root, named or [arm.get("additionalProperties") for arm in self.arms])

    @property
    def items(self) -> SchemaView:
        return SchemaView(self._root, [arm.get("items") for arm in self.arms])

    def words(self, depth: int = 0) -> str:
        """Such as `integer`, `list of string` or `"a" | "b"`."""
        if choices := self.choices:
            shown = [json.dumps(choice, ensure_ascii=False) for choice in choices[:MAX_SHOWN]]
            return " | ".join([*shown, "..."] if len(choices) > MAX_SHOWN else shown)
        names = [f"list of {self.items.words(depth + 1)}" if t == "array" and depth < 2 else t for t in self.types]
        return " | ".join(names) or "any"

    def read(self, text: str) -> Any:
        """Raises ValueError with what was wanted. One value where a list is wanted becomes a list of one."""
        types, choices = self.types, self.choices
        if text in choices:
            return text
        value = _read_as(text, types)
        if (
            value is NOTHING
            and "array" in types
            and not text.lstrip().startswith("[")
            and "array" not in self.items.types
        ):
            return [self.items.read(text)]
        if choices and value not in choices and value is not None:
            raise ValueError(f"one of {self.words()}")
        if value is NOTHING:
            raise ValueError(either(WORDS.get(name, f"a JSON {name}") for name in types))
        return value


NOTHING: Any = object()


def _read_as(text: str, types: list[str]) -> Any:
    try:
        value = parse_json(text)
    except ValueError:
        value = NOTHING
    kind = TYPES.get(type(value))
    if not types or "string" in types:
        # Where text will do, it is anything else only if nothing is lost: 007 and 1.10 stay as they were typed.
        is_allowed = not types or kind in types or (kind == "integer" and "number" in types)
        is_exact = kind in ("array", "object") or (kind not in (None, "string") and json.dumps(value) == text)
        return value if is_allowed and is_exact and not (types and value is None) else text
    word = text.strip()
    if INTEGER.fullmatch(word) and ("integer" in types or "number" in types):
        return int(word)
    if NUMBER.fullmatch(word) and "number" in types and math.isfinite(float(word)):
        return float(word)
    if "boolean" in types and word.lower() in BOOLEANS:
        return BOOLEANS[word.lower()]
    return value if kind in types else NOTHING


def _list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def _dict(value: Any) -> Json:
    return value if type(value) is dict else {}
