"""Where a JSON Schema holds other schemas, as opposed to data (`default`, `enum`) or property names."""

from collections.abc import Iterator, Mapping
from typing import Any

Schema = dict[str, Any]

_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"})
_ONE_OR_LIST = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)


def subschemas(schema: Mapping[str, Any]) -> Iterator[tuple[str, str | None, Schema]]:
    """Each schema object directly inside, with its keyword and, under a keyword such as `properties`, its name."""
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            yield from ((keyword, name, child) for name, child in value.items() if isinstance(child, dict))
        elif keyword in _ONE_OR_LIST:
            children = value if isinstance(value, list) else [value]
            yield from ((keyword, None, child) for child in children if isinstance(child, dict))


def walk(schema: Schema) -> Iterator[Schema]:
    """A schema and all the schemas in it, at any depth."""
    pending = [schema]
    while pending:
        node = pending.pop()
        pending.extend(child for _, _, child in subschemas(node))
        yield node
