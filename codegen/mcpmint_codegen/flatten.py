"""Resolves inheritance, intersections, `Omit`, `typeof` and imports, so that each definition stands by itself."""

import copy
import itertools
import math
import re

from .reader import Module, constant_schema
from .spec import Schema, Spec, ref, ref_name, walk

MAX_ARMS = 4096


def flatten(module: Module, core: Spec | None) -> dict[str, Schema]:
    """The module's definitions. With a `core`, all of its definitions follow, marked `x-imported`."""
    flattener = _Flattener(module, core)
    for name in module.types:
        try:
            flattener.definition(name)
        except RecursionError:
            raise module.error(name, f"{name!r} rests on too long a chain of other types") from None
    own = {key: flattener.done[key] for name in module.types for key in (*flattener.arms.get(name, ()), name)}
    return copy.deepcopy(own | flattener.imported)


def combine(parts: list[tuple[str | None, Schema]], *, override: bool = False) -> Schema:
    """One object with the properties of all parts, each given with its name if it has one.

    With `override` the last part is an interface's body, whose properties replace inherited ones.
    """
    properties: dict[str, Schema] = {}
    required: set[str] = set()
    rest: Schema = {}
    for index, (name, part) in enumerate(parts):
        for key, schema in part.get("properties", {}).items():
            if name:
                schema = schema | {"x-from": schema.get("x-from", name)}
            if override and index == len(parts) - 1:
                required.discard(key)
            elif key in properties:
                schema = _narrower(properties[key], schema)
            properties[key] = schema
        required.update(part.get("required", ()))
        if "additionalProperties" in part:
            rest["additionalProperties"] = part["additionalProperties"]
    bases = [base for name, part in parts for base in ([name] if name else part.get("x-extends", []))]
    return {
        "type": "object",
        **({"x-extends": bases} if bases else {}),
        **({"properties": properties} if properties or not rest else {}),
        **({"required": [key for key in properties if key in required]} if required else {}),
        **rest,
    }


def _narrower(first: Schema, second: Schema) -> Schema:
    if "properties" in first and "properties" in second:
        return combine([(None, first), (None, second)])

    def precision(schema: Schema) -> tuple[bool, ...]:
        return "const" in schema, "enum" in schema, "properties" in schema, "$ref" in schema, "x-from" not in schema

    return max(second, first, key=precision)


class _Flattener:
    def __init__(self, module: Module, core: Spec | None) -> None:
        self.module = module
        self.constants = dict(module.constants)
        self.done: dict[str, Schema] = {}
        self.arms: dict[str, list[str]] = {}
        self.open: list[str] = []
        self.imported: dict[str, Schema] = {}
        self.aliases: dict[str, str] = {}
        if core:
            self.bring_in(core)

    def bring_in(self, core: Spec) -> None:
        local = {name: f"Core{name}" if name in self.module.types else name for name in core.definitions}
        for name, definition in copy.deepcopy(core.definitions).items():
            for _, schema in walk(definition):
                if target := ref_name(schema):
                    schema.update(ref(local[target]))
                if "x-from" in schema:
                    schema["x-from"] = local[schema["x-from"]]
                if "x-extends" in schema:
                    schema["x-extends"] = [local[base] for base in schema["x-extends"]]
            self.imported[local[name]] = definition | {"x-imported": name}
        for alias, name in self.module.imports.items():
            if name in local:
                self.aliases[alias] = local[name]
            elif name in core.constants:
                self.constants[alias] = core.constants[name]
            else:
                raise self.module.error(alias, f"imports {name!r}, which revision {core.name} does not define")

    def definition(self, name: str) -> Schema:
        if name in self.imported:
            return self.imported[name]
        if name not in self.done:
            if name in self.open:
                raise self.module.error(name, f"{name!r} is defined in terms of itself")
            self.open.append(name)
            schema = self.schema(self.module.types[name])
            if "allOf" in self.module.types[name] and "anyOf" in schema:
                schema["anyOf"] = [self.name_arm(name, arm, schema["anyOf"]) for arm in schema["anyOf"]]
            # Following aliases and unions now finds the cycles that no value could satisfy.
            self.alternatives(schema)
            self.done[name] = schema
            self.open.pop()
        return self.done[name]

    def name_arm(self, name: str, arm: Schema, arms: list[Schema]) -> Schema:
        """Names one arm of `Base & (WorkingTask | FailedTask)` by the words that set it apart: `Working<name>`."""

        def words(schema: Schema) -> list[str]:
            return re.findall(r"[A-Z]+[^A-Z]*", "".join(schema.get("x-extends", ())))

        shared = set.intersection(*(set(words(other)) for other in arms))
        arm_name = "".join(word for word in words(arm) if word not in shared) + name
        if arm_name in self.module.types or arm_name in self.done or arm_name in self.imported:
            return arm
        self.done[arm_name] = arm
        self.arms.setdefault(name, []).append(arm_name)
        return ref(arm_name)

    def schema(self, source: Schema) -> Schema:
        schema = dict(source)
        if ref_name(schema) == "Date" and "Date" not in self.module.lines:
            del schema["$ref"]
            return {"type": "string", "format": "date-time"} | schema
        if name := ref_name(schema):
            if name not in self.module.types and name not in self.aliases:
                raise self.module.error(name, f"{name!r} is used but never defined")
            schema.update(ref(self.aliases.get(name, name)))
        if name := schema.get("x-constant"):
            if name not in self.constants:
                raise self.module.error(name, f"{name!r} is not a defined constant")
            schema = constant_schema(self.constants[name]) | schema
        if "properties" in schema:
            schema["properties"] = {key: self.schema(value) for key, value in schema["properties"].items()}
        if "anyOf" in schema:
            schema["anyOf"] = [self.schema(arm) for arm in schema["anyOf"]]
        for keyword in ("items", "additionalProperties"):
            if isinstance(schema.get(keyword), dict):
                schema[keyword] = self.schema(schema[keyword])
        return self.intersection(schema) if "allOf" in schema else schema

    def intersection(self, schema: Schema) -> Schema:
        choices = [self.alternatives(self.schema(part)) for part in schema.pop("allOf")]
        override, omitted = schema.pop("x-interface", False), schema.pop("x-omit", ())
        others = [choice for choice in choices if any(part.get("type") != "object" for _, part in choice)]
        if others:
            # In `number & { brand: ... }` the object exists for the type checker only.
            if len(choices) > 1 and len(others) == len(others[0]) == 1 and "type" in others[0][0][1] and not override:
                return others[0][0][1] | schema
            current = self.open[-1]
            raise self.module.error(current, f"{current!r} extends or intersects a type that is not an object")
        self.limit(math.prod(map(len, choices)))
        arms = [
            combine([(name, _without(part, omitted)) for name, part in parts], override=override)
            for parts in itertools.product(*choices)
        ]
        return (arms[0] if len(arms) == 1 else {"anyOf": arms}) | schema

    def limit(self, arms: int) -> None:
        if arms > MAX_ARMS:
            raise self.module.error(self.open[-1], f"{self.open[-1]!r} expands to more than {MAX_ARMS} alternatives")

    def alternatives(self, schema: Schema, name: str | None = None) -> list[tuple[str | None, Schema]]:
        if target := ref_name(schema):
            return self.alternatives(self.definition(target), target)
        if "anyOf" in schema:
            found = [leaf for arm in schema["anyOf"] for leaf in self.alternatives(arm)]
            self.limit(len(found))
            return found
        return [(name, schema)]


def _without(schema: Schema, keys: list[str]) -> Schema:
    properties = {key: value for key, value in schema.get("properties", {}).items() if key not in keys}
    return schema | {"properties": properties, "required": [k for k in schema.get("required", ()) if k not in keys]}
