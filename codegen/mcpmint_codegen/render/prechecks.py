"""The table by which a server finds most params valid without making a model of them, or even importing one.

Each entry is a pydantic core schema that takes only what the merged model takes. It knows objects, lists and scalars.
Anything else fails it, and the model then decides.
"""

from typing import Any

from ..spec import Schema, ref_name
from ..widen import bare
from .hoist import is_class
from .package import Package, fill

Node = dict[str, Any]

LEFT_TO_THE_MODEL: Node = {"type": "callable"}  # No JSON value is one.
SCALARS: dict[str | None, Node] = {
    None: {"type": "any"},
    "null": {"type": "none"},
    "string": {"type": "str"},
    "boolean": {"type": "bool"},
    "integer": {"type": "int"},
    "number": {"type": "float", "allow_inf_nan": False},
}
UNDERSTOOD = {"type", "format", "enum", "anyOf", "items", "properties", "required", "additionalProperties", "x-bases"}
LEVELS = 2
"""How often a type may hold itself. This is enough for the settings of an extension."""


class Variable(str):
    """The name of a schema that the module has already defined."""

    def __repr__(self) -> str:
        return str(self)


def render_prechecks(package: Package) -> str:
    writer = _Writer(package)
    rows = [row for row in package.spec.methods.values() if row.kind == "request" and "client" in row.senders]
    table = {row.name: writer.named(row.params, ()) for row in rows}
    return fill("_prechecks", variables=writer.variables, table=table)


class _Writer:
    def __init__(self, package: Package) -> None:
        self.variables: dict[str, Variable] = {}
        """By source, in the order in which they must be defined."""
        self._spec, self._names = package.resolver, package.names

    def named(self, name: str, within: tuple[str, ...]) -> Node | Variable:
        if within.count(name) == LEVELS:
            return LEFT_TO_THE_MODEL
        source = ascii(self._node(self._spec.definitions[name], (*within, name)))
        return self.variables.setdefault(source, Variable(f"_{self._names[name]}_{len(self.variables)}"))

    def _node(self, schema: Schema, within: tuple[str, ...]) -> Node | Variable:
        schema = bare(schema)
        if (name := ref_name(schema)) and len(schema) == 1:
            return self.named(name, within)
        if not schema.keys() <= UNDERSTOOD or any(is_class(self._spec.resolve(arm)) for arm in schema.get("anyOf", ())):
            return LEFT_TO_THE_MODEL
        if "anyOf" in schema:
            return {"type": "union", "choices": [self._node(arm, within) for arm in schema["anyOf"]]}
        if "enum" in schema:
            is_text = all(isinstance(value, str) for value in schema["enum"])
            return {"type": "literal", "expected": schema["enum"]} if is_text else LEFT_TO_THE_MODEL
        if is_class(schema):
            return self._object(schema, within) if schema.get("additionalProperties", {}) == {} else LEFT_TO_THE_MODEL
        if schema.get("type") == "array":
            return {"type": "list", "items_schema": self._node(schema.get("items", {}), within), "fail_fast": True}
        if schema.get("type") == "object":
            values = self._node(schema.get("additionalProperties", {}), within)
            return {"type": "dict", "values_schema": values, "fail_fast": True}
        return SCALARS[schema.get("type")]

    def _object(self, schema: Schema, within: tuple[str, ...]) -> Node:
        required = schema.get("required", ())
        fields = {
            key: {"type": "typed-dict-field", "schema": self._node(field, within), "required": key in required}
            for key, field in schema["properties"].items()
        }
        return {"type": "typed-dict", "fields": fields, "config": {"strict": True}}
