"""Where a JSON Schema holds other schemas, as opposed to data (`default`, `enum`) or property names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"})
_ONE_OR_LIST = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)


_DATA = frozenset({"const", "default", "enum", "examples"})


def subschemas(schema: Mapping[str, Any], *, unknown: bool = False) -> Iterator[tuple[str, str | None, Schema]]:
    """Each schema object directly inside, with its keyword and, under a keyword such as `properties`, its name.

    With `unknown`, the objects under keywords that no dialect has count too, since a reference may lead into them.
    """
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            for name, child in value.items():
                if isinstance(child, dict):
                    yield keyword, name, child
        elif keyword in _ONE_OR_LIST or (unknown and keyword not in _DATA):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, dict):
                    yield keyword, None, child


def walk(schema: Schema, *, unknown: bool = False, skip: Callable[[Schema], bool] | None = None) -> Iterator[Schema]:
    """A schema and all the schemas in it, at any depth, apart from those that `skip` accepts and all inside them."""
    pending = [schema]
    while pending:
        node = pending.pop()
        if skip is None or not skip(node):
            for _, _, child in subschemas(node, unknown=unknown):
                pending.append(child)
            yield node


def at_pointer(root: Any, pointer: str) -> Any:
    """The value at a JSON pointer such as `/$defs/Name`, which may begin with `#`. None if there is none."""
    for step in pointer.split("/")[1:]:
        try:
            root = root[int(step) if isinstance(root, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
    return root


def referred(root: Schema, schema: Schema) -> tuple[str, Any] | None:
    """The pointer and the subschema that a schema's `$ref` leads to, if it has one that is a JSON pointer."""
    pointer = unquote(schema.get("$ref", ""))
    target = at_pointer(root, pointer) if pointer == "#" or pointer.startswith("#/") else None
    return None if target is None else (pointer, target)
