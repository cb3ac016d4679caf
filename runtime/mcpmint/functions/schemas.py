"""JSON Schemas from type hints: self-contained where they can be, since some hosts lose `$defs`."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Flag
from typing import Any

from pydantic import GetJsonSchemaHandler, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import CoreSchema

from mcpmint.functions.core_schemas import rewrite, turns_aliases_off, without_unwanted_aliases
from mcpmint.functions.hints import NoJsonForm
from mcpmint.json_schema.subschemas import Schema, walk
from mcpmint.jsonrpc.codec import copied
from mcpmint.protocol.header_params import ANNOTATION, header_params

# Models that share models can grow exponentially when inlined.
MAX_INLINED_SUBSCHEMAS = 500

_DEFS = "#/$defs/"
_NULL = {"type": "null"}


@dataclass(frozen=True)
class Header:
    """Has HTTP requests also carry a tool's parameter in a header, so that a gateway can route on it.

    Args:
        name: What follows `Mcp-Param-` in the header's name.

    Raises:
        ValueError: The name cannot be part of a header's.

    Example:
        def query(region: Annotated[str, Header("Region")], sql: str) -> str: ...
    """

    name: str

    def __post_init__(self) -> None:
        header_params({"properties": {"": {"type": "string", ANNOTATION: self.name}}})

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Schema:
        return {**handler(schema), ANNOTATION: self.name}


class SchemaGenerator(GenerateJsonSchema):
    """Corrects pydantic where a valid value would not fit its schema. Drops titles that repeat a class's name."""

    def __init__(self) -> None:
        super().__init__()
        self._root: CoreSchema | None = None
        self._classes: list[tuple[str, Schema]] = []
        """Each class's name, with its schema or a reference to that."""

    def generate(self, schema: CoreSchema, mode: JsonSchemaMode = "validation") -> Schema:
        if mode == "serialization" and turns_aliases_off(schema):
            schema = rewrite(schema, without_unwanted_aliases)
        self._root = schema
        return super().generate(schema, mode)

    def generate_inner(self, schema: Any) -> Schema:
        described = super().generate_inner(schema)
        # `self.mode` is tested last, since pydantic computes it on each read.
        if (untrue := _untrue_keywords(schema, described)) and self.mode == "serialization":
            for keyword in untrue:
                described.pop(keyword, None)
        if "cls" in schema:
            self._classes.append((schema["cls"].__name__, described))
        if schema is self._root:  # The user's hooks have all run, and they may read a title.
            self._drop_class_titles()
        return described

    def _drop_class_titles(self) -> None:
        for name, described in self._classes:
            own = self.get_schema_from_definitions(described["$ref"]) if "$ref" in described else described
            if own is not None and own.get("title") == name:
                del own["title"]

    def encode_default(self, dft: Any) -> Any:
        # pydantic would build an adapter for each.
        return dft if dft is None or type(dft) in (str, int, bool) else super().encode_default(dft)

    def enum_schema(self, schema: Any) -> Schema:
        # Flags combine into values that are no member.
        return {"type": "integer"} if issubclass(schema["cls"], Flag) else super().enum_schema(schema)

    def dict_schema(self, schema: Any) -> Schema:
        described = super().dict_schema(schema)
        names = described.get("propertyNames")
        if names is not None and self.resolve_ref_schema(names).get("type", "string") != "string":
            del described["propertyNames"]  # A key is written as text, so it never fits an enum of numbers.
        return described

    def tagged_union_schema(self, schema: Any) -> Schema:
        described = super().tagged_union_schema(schema)
        if "discriminator" not in described:  # A function chooses the arm, and a value may fit several.
            described["anyOf"] = described.pop("oneOf")
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _untrue_keywords(schema: Any, described: Schema) -> tuple[str, ...]:
    """Constraints that pydantic checks on a value, and that need not hold for what is written."""
    if schema["type"] == "bytes" or described.get("format") == "password":
        return "minLength", "maxLength"
    if schema["type"] in ("datetime", "time", "timedelta") and schema.get("tz_constraint") != "aware":
        # Clients check formats by RFC 3339, which has no time without an offset, and no duration such as 1.5 s.
        return ("format",)
    pattern = schema.get("pattern")
    has_flags = isinstance(pattern, re.Pattern) and pattern.flags != re.UNICODE
    return ("pattern",) if has_flags or schema.get("to_upper") or schema.get("to_lower") else ()


def json_schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode, generator: SchemaGenerator | None = None) -> Schema:
    generator = generator or SchemaGenerator()
    try:
        schema: Schema = copied(generator.generate(adapter.core_schema, mode))  # It may share the user's own dicts.
    except PydanticUserError as error:
        raise NoJsonForm(error.message) from error
    definitions: dict[str, Schema] = schema.pop("$defs", {})
    _inline(schema, definitions)
    for node in walk(schema):
        _tidy(node)
    return schema


def without_null(schema: Schema) -> Schema:
    """The schema of `T`, given that of `T | None`."""
    if _NULL not in schema.get("anyOf", ()):
        return schema
    others = [arm for arm in schema["anyOf"] if arm != _NULL]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and (key, value) != ("default", None)}
    return (others[0] if len(others) == 1 else {"anyOf": others}) | rest


def references(schema: Schema) -> list[tuple[Schema, str]]:
    return [(node, node["$ref"].removeprefix(_DEFS)) for node in walk(schema) if node.get("$ref", "").startswith(_DEFS)]


def _inline(root: Schema, definitions: dict[str, Schema]) -> None:
    uses = {name: [target for _, target in references(body)] for name, body in definitions.items()}
    counts = Counter(name for _, name in references(root)) + Counter(name for used in uses.values() for name in used)
    kept = {name for name in definitions if name in _reachable(uses[name], uses)}
    expanded: set[str] = set()

    def replace(node: Schema, name: str) -> None:
        del node["$ref"]
        node.update(copied(definitions[name]) | node)

    def expand(schema: Schema) -> None:
        for node, name in references(schema):
            if name not in expanded:
                expanded.add(name)
                expand(definitions[name])
                if counts[name] > 1 and sum(1 for _ in walk(definitions[name])) > MAX_INLINED_SUBSCHEMAS:
                    kept.add(name)
            if name not in kept:
                replace(node, name)

    expand(root)
    if root.get("$ref", "").startswith(_DEFS):  # Hosts look for `type` at the top.
        replace(root, root["$ref"].removeprefix(_DEFS))
    if kept:
        root["$defs"] = {name: body for name, body in definitions.items() if name in kept}


def _reachable(start: list[str], uses: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(start)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += uses[name]
    return found


def _tidy(node: Schema) -> None:
    if isinstance(node.get("discriminator"), dict):
        # An OpenAPI keyword that points into `$defs`. What it means for validation is that the tag must be given.
        node["required"] = [node.pop("discriminator")["propertyName"]]
    if node.get("type") == "array" and "items" not in node:
        # Hosts refuse an array without `items`. Those that know no `prefixItems` apply it to all of a tuple's items.
        kinds = list({repr(item): item for item in node.get("prefixItems", [{}])}.values())
        node["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    for name, child in node.get("properties", {}).items():
        # Clients drop a tool whose mirrored property has no plain `type`, so an optional one is only not required.
        if isinstance(child, dict) and ANNOTATION in (plain := without_null(child)):
            node["properties"][name] = plain
