"""A spec as a graph of places: each definition, and each field, item or arm inside one."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ..spec import MethodRow, Schema, Spec, arm_label, copied, ref, ref_name, referred_names, walk
from .rules import ROLES, Role, other

# Something that a message can use: a place's id, then "" (any value), ".key", "=literal", "|arm" or MISSING.
UsageKey = tuple[str, str]
MISSING = "missing"

# Keywords that say nothing about which values are valid. So do all that start with `x-`.
ANNOTATIONS = {"title", "description", "examples", "deprecated", "readOnly", "writeOnly", "$comment", "$id", "$schema"}
# Keywords that a validator may ignore, but whose change is worth reporting.
HINTS = {"format", "default"}
# The keywords that the walk follows itself, in a place of each kind.
STRUCTURE = {"object": {"properties", "required", "additionalProperties"}, "array": {"items"}, "never": {"not"}}


class Route(NamedTuple):
    """A method that carries a value, and the side that writes it. `method` is empty if no one method applies."""

    method: str
    writer: Role


class Name(NamedTuple):
    """A path below a definition. `base` is the definition that declares it, which differs if it is inherited."""

    definition: str
    base: str
    path: str = ""

    def field(self, key: str, schema: Schema) -> "Name":
        base = self.base if self.path else schema.get("x-from", self.base)
        return Name(self.definition, base, self.path + field_step(key))

    def arm(self, schema: Schema, index: int) -> "Name":
        return self._replace(path=self.path + arm_label(schema, index))

    def __str__(self) -> str:
        return self.definition + self.path


class Step(NamedTuple):
    """From an object or an array to a value in it. `member` is which of the keyword's keys, patterns or positions."""

    parent: "Place"
    keyword: str
    member: str | int | None
    text: str


class Place:
    """One position in a spec's schemas. Each is created once per graph, so places compare by identity."""

    def __init__(self, graph: "Graph", name: Name, schema: Schema, id: str, step: Step | None = None) -> None:
        self.graph, self.name, self.schema, self.id, self.step = graph, name, schema, id, step
        self.results_of: MethodRow | None = None  # set on the union of all that a method may answer
        self.is_definition = id == name.definition

    @property
    def usage_key(self) -> UsageKey:
        return self.id, ""

    @cached_property
    def kind(self) -> str:
        """The JSON type of a place that is neither a reference nor a union."""
        return "never" if self.schema.get("not") == {} else str(self.schema.get("type", "any"))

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
            key: Place(
                self.graph,
                self.name.field(key, schema),
                schema,
                f"{self.id}.{literal(key)}",
                Step(self, "properties", key, field_step(key)),
            )
            for key, schema in self.schema.get("properties", {}).items()
        }

    @cached_property
    def items(self) -> "Place":
        return self._below("items", None, "[]", self.schema.get("items", {}))

    @cached_property
    def values(self) -> "Place":
        """What an object holds under the keys that it does not declare."""
        schema = self.schema.get("additionalProperties", {})
        return self._below("additionalProperties", None, ".*", {"not": {}} if schema is False else schema)

    @cached_property
    def slots(self) -> dict[str, "Place"]:
        """The positions of a tuple, and what an object holds under the keys that match a pattern."""
        slots = {}
        for index, schema in enumerate(self.schema.get("prefixItems", ())):
            slots[f"[{index}]"] = self._below("prefixItems", index, f"[{index}]", schema)
        for pattern, schema in self.schema.get("patternProperties", {}).items():
            slots[f"[/{pattern}/]"] = self._below("patternProperties", pattern, f"[/{pattern}/]", schema)
        return slots

    @cached_property
    def keywords(self) -> dict[str, Any]:
        """The keywords that constrain or hint at a value here, without those that define its type or its children."""
        structure = {"type", "const", "enum", *STRUCTURE.get(self.kind, ())}
        if self.options:
            structure = {"$ref" if self.target else "anyOf"}
        found = {key: value for key, value in self.schema.items() if key not in structure and is_significant(key)}
        # What the slots hold is compared place by place, so only which slots there are counts here.
        if self.kind == "array" and "prefixItems" in found:
            found["prefixItems"] = [{} for _ in found["prefixItems"]]
        if self.kind == "object" and "patternProperties" in found:
            found["patternProperties"] = {pattern: {} for pattern in found["patternProperties"]}
        return found

    @cached_property
    def constraints_by_arm(self) -> dict["Place", list["Place"]]:
        """For each arm, the places with keywords on the way to it, the arm itself included."""
        found: dict[Place, list[Place]] = {arm: [] for arm in self.arms}
        for member in self.expansion:
            for arm in member.arms if member.keywords else ():
                found[arm].append(member)
        return found

    def limits(self, arm: "Place") -> dict[str, Any]:
        """The keywords that constrain one of this place's arms."""
        expansion = self.constraints_by_arm[arm]
        return {key: value for member in expansion for key, value in member.keywords.items() if key not in HINTS}

    def _below(self, keyword: str, member: str | int | None, text: str, schema: Schema) -> "Place":
        name = self.name._replace(path=self.name.path + text)
        return Place(self.graph, name, schema, self.id + text, Step(self, keyword, member, text))

    @cached_property
    def options(self) -> list["Place"]:
        """What this place stands for, one step down: the target of a reference, or the arms of a union."""
        if self.target:
            return [self.target]
        arms = self.schema.get("anyOf", ())
        several = sum("properties" in arm for arm in arms) > 1
        names = [self.name.arm(arm, n) if several and "properties" in arm else self.name for n, arm in enumerate(arms)]
        return [Place(self.graph, names[n], arm, f"{self.id}|{n}") for n, arm in enumerate(arms)]

    @cached_property
    def expansion(self) -> list["Place"]:
        """This place and every place reached from it through references and unions."""
        return list(dict.fromkeys([self, *(member for option in self.options for member in option.expansion)]))

    @cached_property
    def arms(self) -> list["Place"]:
        return [member for member in self.expansion if not member.options]

    @cached_property
    def is_any(self) -> bool:
        """True for `unknown`, and for a recursive union that spells out every JSON value."""
        plain = {arm.kind: arm for arm in self.arms if not (arm.literals or arm.fields or self.limits(arm))}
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

    @property
    def result_type(self) -> str | None:
        """The one `resultType` that this object has, as a literal."""
        tags = self.tags.get("resultType", set())
        return min(tags) if len(tags) == 1 else None


Pair = tuple[Place, Place]
"""A place of the old spec, and the one that corresponds to it in the new."""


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

    def results(self, row: MethodRow, names: list[str]) -> Place:
        """Some results of a method as one union."""
        place = Place(self, Name(row.name, row.name), {"anyOf": [ref(name) for name in names]}, f"{row.name} results")
        place.results_of = row
        return place

    def has(self, subject: str) -> bool:
        """Whether there is a method, a constant, a type or a field that a report would call by this name."""
        pending = [(place.name, place) for place in self.definitions.values()]
        while pending:
            name, place = pending.pop()
            if str(name) == subject:
                return True
            if subject.startswith(str(name)):
                pending += ((name.field(key, {}), field) for arm in place.arms for key, field in arm.fields.items())
        return subject in self.spec.methods or subject in self.spec.constants

    def fingerprint(self, schema: Schema) -> str:
        """A text that two schemas share only if they, and all the types that they refer to, allow the same values."""
        found: dict[str, Schema] = {}
        pending = [("", schema)]
        while pending:
            name, original = pending.pop()
            if name not in found:
                found[name] = copied(original)
                for _, inner in list(walk(found[name])):
                    for key in [key for key in inner if not is_significant(key)]:
                        del inner[key]
                    inner.update({key: sorted(inner[key], key=literal) for key in inner.keys() & {"required", "enum"}})
                pending += ((target, self.spec.definitions[target]) for target in referred_names(original))
        return json.dumps(found, sort_keys=True)

    @cached_property
    def public(self) -> set[str]:
        """The types that others use directly, and not only through a method.

        In a schema with no methods that is every type. In an extension it is those that no method accounts for, such as
        what it puts in `_meta`.
        """
        own = {name for name, schema in self.spec.definitions.items() if "x-imported" not in schema}
        if not self.spec.methods:
            return own
        if not self.spec.extension:
            return set()
        sent = self.routes.keys() | set(self.spec.extension.results.values())
        bases = {base for schema in self.spec.definitions.values() for base in schema.get("x-extends", ())}
        unions = {name for name in own if any(arm.id in sent | bases for arm in self.definitions[name].arms)}
        return {name for name in own - sent - bases - unions if "jsonrpc" not in self.definitions[name].fields}

    @cached_property
    def unbound_results(self) -> dict[str, Place]:
        """By their `resultType`, the results that no method lists, and that any request may therefore get."""
        if self.spec.extension:
            return {literal(tag): self.definitions[name] for tag, name in self.spec.extension.results.items()}
        unreached = [place for name, place in self.definitions.items() if self.routes and name not in self.routes]
        return {tag: place for place in unreached if (tag := place.result_type) and tag != literal("complete")}

    @cached_property
    def uses(self) -> dict[str, list[str]]:
        """For each definition, those that it refers to directly."""
        return {name: referred_names(schema) for name, schema in self.spec.definitions.items()}

    @cached_property
    def routes(self) -> dict[str, set[Route]]:
        """For each definition that some method reaches, the methods that carry it and the sides that write it."""
        found: dict[str, set[Route]] = {}
        for row in self.spec.methods.values():
            for root, routes in self.parts(row):
                propagate_routes(root.id, routes, self.uses, found)
        return found

    @cached_property
    def envelopes(self) -> dict[str, Place]:
        """The kinds of JSON-RPC message, known by shape since their names have changed."""
        kinds = (("error", "error"), ("result", "result"), ("request", "id"), ("notification", "method"))
        return {
            kind: place
            for name, place in self.definitions.items()
            if self.spec.methods and name.startswith("JSONRPC")
            if (kind := next((kind for kind, key in kinds if key in place.fields), None))
        }


def field_step(key: str) -> str:
    return f".{key}" if key.replace("$", "_").isidentifier() else f"[{literal(key)}]"


def is_significant(keyword: str) -> bool:
    """Whether a keyword constrains a value, or hints at it."""
    return keyword not in ANNOTATIONS and not keyword.startswith("x-")


def propagate_routes(
    start: Any, routes: set[Route], edges: Mapping[Any, Iterable[Any]], found: dict[Any, set[Route]]
) -> None:
    """Adds the routes to every node that `start` leads to."""
    pending = [start]
    while pending:
        node = pending.pop()
        if not routes <= found.setdefault(node, set()):
            found[node] |= routes
            pending += edges.get(node, ())


def routes_of(row: MethodRow, *, answer: bool = False) -> set[Route]:
    return {Route(row.name, other(role) if answer else role) for role in ROLES if role in row.senders}


literal = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
"""A value as JSON text that equal values share."""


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
    if "prefixItems" in schema:
        return f"[{', '.join(map(type_text, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        item = type_text(schema.get("items", {}))
        return f"({item})[]" if " | " in item else f"{item}[]"
    if schema.get("additionalProperties") and not schema.get("properties"):
        return f"map of {type_text(schema['additionalProperties'])}"
    return "never" if schema.get("not") == {} else str(schema.get("type", "any"))
