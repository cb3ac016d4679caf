"""A spec as a graph of places: each definition, and each field, item or arm inside one."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ..spec import MethodRow, Schema, Spec, ref_name
from .rules import ROLES, Role, other

# Something a message can be seen to use: a place, then "" for any value there, ".key", "=literal", "|arm" or MISSING.
Mark = tuple[str, str]
MISSING = "missing"


class Route(NamedTuple):
    """One way for a value to travel. The method is empty for a value that belongs to none."""

    method: str
    writer: Role


class Name(NamedTuple):
    """A path below a definition. `base` is the definition that declares it, which differs if it is inherited."""

    definition: str
    base: str
    path: str = ""

    def field(self, key: str, schema: Schema) -> "Name":
        step = f".{key}" if key.replace("$", "_").isidentifier() else f"[{literal(key)}]"
        return Name(self.definition, self.base if self.path else schema.get("x-from", self.base), self.path + step)

    def __str__(self) -> str:
        return self.definition + self.path


class Place:
    """Places are made once for a graph, so they compare by identity."""

    def __init__(self, graph: "Graph", name: Name, schema: Schema, id: str) -> None:
        self.graph, self.name, self.schema, self.id = graph, name, schema, id
        self.is_definition = id == name.definition

    @property
    def mark(self) -> Mark:
        return self.id, ""

    @cached_property
    def kind(self) -> str:
        """The JSON type of a place that is neither a reference nor a union."""
        return "never" if "not" in self.schema else str(self.schema.get("type", "any"))

    @cached_property
    def literals(self) -> list[Any]:
        return [self.schema["const"]] if "const" in self.schema else list(self.schema.get("enum", ()))

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(self.schema.get("required", ()))

    @cached_property
    def target(self) -> "Place | None":
        name = ref_name(self.schema)
        return self.graph.definitions[name] if name else None

    @cached_property
    def fields(self) -> dict[str, "Place"]:
        return {
            key: Place(self.graph, self.name.field(key, schema), schema, f"{self.id}.{literal(key)}")
            for key, schema in self.schema.get("properties", {}).items()
        }

    @cached_property
    def items(self) -> "Place":
        return self._below("[]", self.schema.get("items", {}))

    @cached_property
    def values(self) -> "Place":
        """What an object holds under the keys that it does not declare."""
        schema = self.schema.get("additionalProperties", {})
        return self._below(".*", {"not": {}} if schema is False else schema)

    def _below(self, step: str, schema: Schema) -> "Place":
        return Place(self.graph, self.name._replace(path=self.name.path + step), schema, self.id + step)

    @cached_property
    def options(self) -> list["Place"]:
        """What this place stands for, one step down: the target of a reference, or the arms of a union."""
        arms = enumerate(self.schema.get("anyOf", ()))
        return [self.target] if self.target else [Place(self.graph, self.name, s, f"{self.id}|{n}") for n, s in arms]

    @cached_property
    def hops(self) -> list["Place"]:
        """This place and every reference, union and arm behind it."""
        return list(dict.fromkeys([self, *(hop for option in self.options for hop in option.hops)]))

    @cached_property
    def arms(self) -> list["Place"]:
        return [hop for hop in self.hops if not hop.options]

    @cached_property
    def is_any(self) -> bool:
        """True for `unknown`, and for a recursive union that spells out every JSON value."""
        plain = {arm.kind: arm for arm in self.arms if not arm.literals and not arm.fields}
        if "any" in plain:
            return True
        if not plain.keys() >= {"string", "number", "boolean", "null", "array", "object"}:
            return False
        inside = (plain["array"].items, plain["object"].values)
        return all(not place.schema or set(place.arms) >= set(self.arms) for place in inside)

    @cached_property
    def tags(self) -> dict[str, set[str]]:
        """The fields that allow only some literals, by which the arms of a union are told apart."""
        return {
            key: {literal(value) for arm in field.arms for value in arm.literals}
            for key, field in self.fields.items()
            if all(arm.literals for arm in field.arms)
        }

    def inside(self) -> Iterator["Place"]:
        yield from self.options
        yield from self.fields.values()
        if "items" in self.schema:
            yield self.items
        if "additionalProperties" in self.schema:
            yield self.values


class Graph:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.definitions = {name: Place(self, Name(name, name), s, name) for name, s in spec.definitions.items()}
        self.messages = {self.definitions[row.message]: name for name, row in spec.methods.items()}

    def parts(self, row: MethodRow) -> Iterator[tuple[Place, set[Route]]]:
        """The message and the results of a method, with who writes each."""
        yield self.definitions[row.message], routes_of(row)
        for name in filter(None, (row.result, *row.other_results)):
            yield self.definitions[name], routes_of(row, answer=True)

    @cached_property
    def routes(self) -> dict[str, set[Route]]:
        """For each definition that some method reaches, the ways that it travels."""
        uses = {name: set(_references(place)) for name, place in self.definitions.items()}
        found: dict[str, set[Route]] = {}
        for row in self.spec.methods.values():
            for root, routes in self.parts(row):
                spread(root.id, routes, uses, found)
        return found

    @cached_property
    def envelopes(self) -> dict[str, Place]:
        """The kinds of JSON-RPC message, known by shape since their names have changed."""
        kinds = (("error", "error"), ("result", "result"), ("request", "id"), ("notification", "method"))
        return {
            kind: place
            for name, place in self.definitions.items()
            if name.startswith("JSONRPC") and (kind := next((kind for kind, key in kinds if key in place.fields), None))
        }


def _references(place: Place) -> Iterator[str]:
    for inner in place.inside():
        yield from [inner.id] if inner.is_definition else _references(inner)


def spread(start: Any, routes: set[Route], edges: Mapping[Any, Iterable[Any]], found: dict[Any, set[Route]]) -> None:
    """Adds the routes to every node that `start` leads to."""
    pending = [start]
    while pending:
        node = pending.pop()
        if not routes <= found.setdefault(node, set()):
            found[node] |= routes
            pending += edges.get(node, ())


def routes_of(row: MethodRow, *, answer: bool = False) -> set[Route]:
    return {Route(row.name, other(role) if answer else role) for role in ROLES if role in row.senders}


def literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def type_text(schema: Schema) -> str:
    """A type in a few words, in the notation of schema.ts."""
    if name := ref_name(schema):
        return name
    if "anyOf" in schema:
        return " | ".join(map(type_text, schema["anyOf"]))
    if "const" in schema or "enum" in schema:
        return " | ".join(map(literal, schema.get("enum") or [schema["const"]]))
    if "x-known-values" in schema:
        return " | ".join([*map(literal, schema["x-known-values"]), schema["type"]])
    if schema.get("type") == "array":
        item = type_text(schema.get("items", {}))
        return f"({item})[]" if " | " in item else f"{item}[]"
    if schema.get("additionalProperties") and not schema.get("properties"):
        return f"map of {type_text(schema['additionalProperties'])}"
    return "never" if "not" in schema else str(schema.get("type", "any"))
