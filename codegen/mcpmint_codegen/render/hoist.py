"""Names anonymous types by their position, so that every class and every checked value is a definition."""

import math
from dataclasses import dataclass
from functools import cache

from ..casing import pascal
from ..spec import BOUND_KEYWORDS, CONDITIONS, Schema, Spec, copied, ref, ref_name, referred_names, walk
from ..widen import NOTES, Path, bare

CONSTRAINTS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "minItems": "min_length",
    "maxItems": "max_length",
    "minLength": "min_length",
    "maxLength": "max_length",
}
"""The bounds that pydantic checks itself, with its name for each."""

CHECK = "x-check"
"""Holds the rest of what a value must satisfy, as a JSON Schema for `keywords.Satisfies`."""

BRANCHING = "x-branching"
"""Marks a union that holds itself in two arms of one JSON type. Trying each in full would take exponential time."""

_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NATIVE = {
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength"),
}


@dataclass(frozen=True)
class Definition:
    """A named schema. `path` is its name in the spec or, if it was anonymous, its owner's name and the keys to it."""

    schema: Schema
    path: Path


def is_class(schema: Schema) -> bool:
    has_fields = "properties" in schema and not schema.get("x-free-form")
    return has_fields or schema.get("additionalProperties") is False


def is_never(schema: Schema) -> bool:
    return schema.get("not") == {}


def constants(schema: Schema) -> Schema:
    """The required constant fields of an object, with their values."""
    fields = schema.get("properties", {})
    return {key: fields[key]["const"] for key in schema.get("required", ()) if "const" in fields[key]}


def is_choice(spec: Spec, schema: Schema) -> bool:
    """Whether it is a union in which a constant tells an arm from the others."""
    return any(constants(spec.resolve(arm)) for arm in schema.get("anyOf", ()))


def is_tuple(schema: Schema) -> bool:
    """Whether it is an array of fixed length with a type for each place."""
    return "prefixItems" in schema and schema.get("minItems") == schema.get("maxItems") == len(schema["prefixItems"])


def is_literal(values: list[object]) -> bool:
    """Whether a Literal can validate these values. It holds no float, and to Python True is 1."""
    return all(isinstance(value, str | int) and value not in (0, 1) for value in values)


def is_ambiguous(schema: Schema) -> bool:
    """Whether it is a constant that a Literal cannot validate: a float, or one of those where Python has True == 1."""
    return isinstance(schema.get("const"), float) or schema.get("const") in (0, 1)


def without_notes(schema: Schema) -> Schema:
    """A copy without descriptions and other annotations, at any depth."""
    schema = copied(schema)
    for _, inner in walk(schema):
        for keyword in NOTES:
            inner.pop(keyword, None)
    return schema


def hoist(spec: Spec) -> dict[str, Definition]:
    hoister = _Hoister(spec)
    for name, schema in spec.definitions.items():
        hoister.current = name
        hoister.found[name] = Definition(hoister.inside(schema, name, (name,)), (name,))
    return hoister.found


class _Hoister:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.current = ""
        self.found: dict[str, Definition] = {}
        self.originals: dict[str, Schema] = {}
        self.uses = cache(lambda name: referred_names(spec.definitions[name]))

    def inside(self, schema: Schema, name: str, path: Path) -> Schema:
        """The schema with the anonymous types inside it replaced by references."""
        schema = self._with_check(schema)
        result = dict(schema)
        if is_class(schema):
            fields = schema.get("properties", {})
            result["properties"] = {key: self._field(key, field, name, path) for key, field in fields.items()}
        if "items" in schema:
            result["items"] = self._nested(schema["items"], f"{name}Item", (*path, "[]"))
        if "prefixItems" in schema:
            members = enumerate(schema["prefixItems"])
            result["prefixItems"] = [self._nested(part, f"{name}Item{at}", (*path, "[]")) for at, part in members]
        if isinstance(schema.get("additionalProperties"), dict):
            result["additionalProperties"] = self._nested(schema["additionalProperties"], f"{name}Value", (*path, "*"))
        if "anyOf" in schema:
            result["anyOf"] = [self._nested(arm, arm_name(name, arm, schema["anyOf"]), path) for arm in schema["anyOf"]]
        return result | ({BRANCHING: True} if self._is_branching(schema, path) else {})

    def _is_branching(self, schema: Schema, path: Path) -> bool:
        if "anyOf" not in schema:
            return False
        arms = self.spec.arms(schema)
        rivals = ([arm for arm in arms if arm.get("type") == kind] for kind in ("object", "array"))
        owners = {self.current, path[0]}
        return any(len(same) > 1 and sum(self._leads_to(owners, arm) for arm in same) > 1 for same in rivals)

    def _leads_to(self, names: set[str], schema: Schema) -> bool:
        seen: set[str] = set()
        pending = [referred_names(schema)]
        while pending and seen.isdisjoint(names):
            fresh = set(pending.pop()) - seen
            seen |= fresh
            pending += map(self.uses, fresh)
        return not seen.isdisjoint(names)

    def _with_check(self, schema: Schema) -> Schema:
        """Moves what neither a Python type nor a bound of pydantic's can say into CHECK."""
        if is_never(schema):
            return {key: value for key, value in schema.items() if key not in BOUND_KEYWORDS}
        schema = dict(schema)
        # In JSON Schema a bound says nothing about a value of another type, while pydantic would fail on one.
        native, *others = {_native_bounds(arm) for arm in self.spec.arms(schema)}
        moved = [key for key in (*BOUND_KEYWORDS, *CONDITIONS) if key in schema and (others or key not in native)]
        check = {key: schema.pop(key) for key in moved}
        if "enum" in schema and not is_literal(schema["enum"]):
            check["enum"] = schema.pop("enum")
        if "patternProperties" in schema:
            check |= {"properties": {key: {} for key in schema["properties"]}} if "properties" in schema else {}
            check |= {key: schema.pop(key) for key in ("patternProperties", "additionalProperties") if key in schema}
            rest = check.get("additionalProperties", {})
            values = [*check["patternProperties"].values(), *([] if rest is False else [rest])]
            schema["additionalProperties"] = _either(values)
        if "prefixItems" in schema and not is_tuple(schema):
            check |= {"prefixItems": schema.pop("prefixItems"), "items": schema["items"]}
            has_rest = schema.get("maxItems", math.inf) > len(check["prefixItems"])
            schema["items"] = _either([*check["prefixItems"], *([schema["items"]] if has_rest else [])])
        return schema | ({CHECK: without_notes(check)} if check else {})

    def _field(self, key: str, schema: Schema, owner: str, path: Path) -> Schema:
        # Subtypes share the type of an inherited field with the base that declares it.
        base = self.spec.definitions.get(schema.get("x-from", ""), {})
        if bare(base.get("properties", {}).get(key, {})) == bare(schema) and base:
            owner, path = schema["x-from"], (schema["x-from"],)
        word = pascal(key) or "Field"
        name = owner + ("Body" if owner.endswith(word) else word)
        if is_class(schema):
            return self._name(schema, name, (*path, key))
        return self.inside(schema, name, (*path, key))

    def _nested(self, schema: Schema, name: str, path: Path) -> Schema:
        schema = self._with_check(schema)
        # A check can be written on a field or an alias, but not inside a list, a dict or a union.
        if (
            is_class(schema)
            or is_choice(self.spec, schema)
            or self._is_branching(schema, path)
            or is_ambiguous(schema)
            or schema.keys() & {*CONSTRAINTS, CHECK}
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


def _native_bounds(schema: Schema) -> tuple[str, ...]:
    return _NATIVE.get(schema.get("type", ""), ())


def _either(arms: list[Schema]) -> Schema:
    distinct = [arm for index, arm in enumerate(arms) if arm not in arms[:index]]
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def arm_name(union: str, arm: Schema, arms: list[Schema]) -> str:
    """The union's name with what sets the arm apart: a constant, a field, or its type."""
    if ref_name(arm):
        return union
    if "properties" in arm and all(other is arm or other.get("type", "object") != "object" for other in arms):
        return f"{union}Object"
    others = [other.get("properties", {}) for other in arms if other is not arm]
    for key, value in constants(arm).items():
        if all(fields.get(key, {}).get("const") != value for fields in others):
            return union + pascal(str(value))
    own = (key for key in arm.get("properties", {}) if all(key not in fields for fields in others))
    return union + pascal(next(own, arm.get("type", "value")))
