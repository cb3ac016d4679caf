"""Names anonymous types by their position, so that every class and every checked value is a definition."""

from dataclasses import dataclass

from ..spec import Schema, Spec, ref, ref_name
from ..widen import Path, bare
from .text import pascal

CONSTRAINTS = {
    "minimum": "ge",
    "maximum": "le",
    "minItems": "min_length",
    "maxItems": "max_length",
    "minLength": "min_length",
    "maxLength": "max_length",
    "pattern": "pattern",
}
"""The JSON Schema keywords that bound a value, with pydantic's name for each."""

_BOUNDED = {
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength", "pattern"),
}


@dataclass(frozen=True)
class Definition:
    """`path` is where the spec has it: its name, and for one that was anonymous, the keys down from there."""

    schema: Schema
    path: Path


def is_class(schema: Schema) -> bool:
    has_fields = "properties" in schema and not schema.get("x-free-form")
    return has_fields or schema.get("additionalProperties") is False


def constants(schema: Schema) -> Schema:
    """The required constant fields of an object, with their values."""
    fields = schema.get("properties", {})
    return {key: fields[key]["const"] for key in schema.get("required", ()) if "const" in fields[key]}


def is_choice(spec: Spec, schema: Schema) -> bool:
    """Whether it is a union in which a constant tells an arm from the others."""
    return any(constants(spec.resolve(arm)) for arm in schema.get("anyOf", ()))


def is_ambiguous(schema: Schema) -> bool:
    """Whether it is a constant that a Literal cannot judge: a float, or one of those where Python has True == 1."""
    return isinstance(schema.get("const"), float) or schema.get("const") in (0, 1)


def hoist(spec: Spec) -> dict[str, Definition]:
    hoister = _Hoister(spec)
    for name, schema in spec.definitions.items():
        hoister.found[name] = Definition(hoister.inside(schema, name, (name,)), (name,))
    return hoister.found


class _Hoister:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.found: dict[str, Definition] = {}
        self.originals: dict[str, Schema] = {}

    def inside(self, schema: Schema, name: str, path: Path) -> Schema:
        """The schema with the anonymous types inside it replaced by references."""
        schema = self._with_bounds_in_place(schema)
        result = dict(schema)
        if is_class(schema):
            fields = schema.get("properties", {})
            result["properties"] = {key: self._field(key, field, name, path) for key, field in fields.items()}
        if "items" in schema:
            result["items"] = self._nested(schema["items"], f"{name}Item", (*path, "[]"))
        if isinstance(schema.get("additionalProperties"), dict):
            result["additionalProperties"] = self._nested(schema["additionalProperties"], f"{name}Value", (*path, "*"))
        if "anyOf" in schema:
            result["anyOf"] = [
                self._nested(arm, _arm_name(name, arm, schema["anyOf"]), path) for arm in schema["anyOf"]
            ]
        return result

    def _with_bounds_in_place(self, schema: Schema) -> Schema:
        """In JSON Schema a bound says nothing about a value of another type, while pydantic would fail on one."""
        if not (bounds := {key: schema[key] for key in CONSTRAINTS if key in schema}):
            return schema
        rest = {key: value for key, value in schema.items() if key not in bounds}
        fitting, *others = {_BOUNDED.get(arm.get("type", ""), ()) for arm in self.spec.arms(schema)}
        if not others:
            return rest | {key: value for key, value in bounds.items() if key in fitting}
        rest.pop("$ref", None)
        return rest | {"anyOf": [arm | bounds for arm in self.spec.resolve(schema)["anyOf"]]}

    def _field(self, key: str, schema: Schema, owner: str, path: Path) -> Schema:
        # Heirs share the type of an inherited field with the base that declares it.
        base = self.spec.definitions.get(schema.get("x-from", ""), {})
        if bare(base.get("properties", {}).get(key, {})) == bare(schema) and base:
            owner, path = schema["x-from"], (schema["x-from"],)
        word = pascal(key) or "Field"
        name = owner + ("Body" if owner.endswith(word) else word)
        if is_class(schema):
            return self._name(schema, name, (*path, key))
        return self.inside(schema, name, (*path, key))

    def _nested(self, schema: Schema, name: str, path: Path) -> Schema:
        schema = self._with_bounds_in_place(schema)
        # A check can be written on a field or an alias, but not inside a list, a dict or a union.
        if (
            is_class(schema)
            or is_choice(self.spec, schema)
            or is_ambiguous(schema)
            or CONSTRAINTS.keys() & schema.keys()
        ):
            return self._name(schema, name, path)
        return self.inside(schema, name, path)

    def _name(self, schema: Schema, name: str, path: Path) -> Schema:
        original = bare(schema)
        while name in self.spec.definitions or self.originals.get(name, original) != original:
            name += "Inline"
        if name not in self.originals:
            self.originals[name] = original
            deprecation = {"deprecated": True} if schema.get("deprecated") else {}
            self.found[name] = Definition(self.inside(original, name, path) | deprecation, path)
        return ref(name) | {keyword: value for keyword, value in schema.items() if keyword not in original}


def _arm_name(union: str, arm: Schema, arms: list[Schema]) -> str:
    """The union's name with what sets the arm apart: a constant, a field, or its type."""
    if ref_name(arm):
        return union
    others = [other.get("properties", {}) for other in arms if other is not arm]
    for key, value in constants(arm).items():
        if all(fields.get(key, {}).get("const") != value for fields in others):
            return union + pascal(str(value))
    own = (key for key in arm.get("properties", {}) if all(key not in fields for fields in others))
    return union + pascal(next(own, arm.get("type", "value")))
