"""Builds the nodes that check a value from the generated schemas of a revision or an extension."""

from __future__ import annotations

from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import mcpmint_types
from mcpmint.checker.nodes import (
    BOUNDS,
    AnyNode,
    ContainerNode,
    LazyNode,
    ModelNode,
    ObjectNode,
    ScalarNode,
    SchemaNode,
    UnionNode,
)
from mcpmint_types import REVISIONS
from mcpmint_types.lifecycles import FIELDS, Lifecycle
from mcpmint_types.names import RESULT_COMPLETE

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from mcpmint.json_schema.subschemas import Schema

_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
CAPABILITIES = ("ClientCapabilities", "ServerCapabilities")
"""To declare a capability is not yet to use it, so nothing in these counts as deprecated."""


def describe_revisions(names: list[str]) -> str:
    """Words for some revisions, given oldest first."""
    first, last = REVISIONS.index(names[0]), REVISIONS.index(names[-1])
    if last - first + 1 != len(names) or len(names) == 1:
        return ", ".join(names)
    return f"{names[0]} and later" if names[-1] == REVISIONS[-1] else f"{names[0]} to {names[-1]}"


def revisions_with(lifecycle: Lifecycle) -> list[str]:
    end = REVISIONS.index(lifecycle.removed) if lifecycle.removed else None
    return list(REVISIONS[REVISIONS.index(lifecycle.since) : end])


@cache
def _fields_by_type() -> dict[str, dict[str, Lifecycle]]:
    found: dict[str, dict[str, Lifecycle]] = {}
    for (name, key, *deeper), lifecycle in FIELDS.items():
        if not deeper:
            found.setdefault(name, {})[key] = lifecycle
    return found


class WireTypes:
    """The types of one revision, or with `core`, those of an extension as it is used in that revision."""

    def __init__(self, revision: str, table: Mapping[str, Mapping[Any, Any]], core: WireTypes | None = None) -> None:
        self.revision = revision
        self.errors: Mapping[int, str] = table["errors"]
        """By code, the type of a whole error response."""
        self._table, self._types, self._core = table, table["types"], core
        self._nodes: dict[str, SchemaNode] = {}

    def find(self, name: str | None) -> SchemaNode | None:
        return self.named(name) if name in self._types else None

    def message(self, method: str) -> SchemaNode | None:
        return self._part(method, 0)

    def params(self, method: str) -> SchemaNode | None:
        return self._part(method, 1)

    def result(self, method: str | None, kind: str | None = RESULT_COMPLETE) -> SchemaNode | None:
        """The type of a method's result with this `resultType`."""
        if kind == RESULT_COMPLETE:
            return self._part(method, 2)
        results = self._table["results"]
        return self.find(results.get(method, {}).get(kind) or results.get("", {}).get(kind))

    def _part(self, method: str | None, index: int) -> SchemaNode | None:
        names = self._table["methods"].get(method)
        return self.named(names[index]) if names and names[index] else None

    def named(self, name: str | None, otherwise: str | None = None) -> SchemaNode:
        """The type of this name, or if the revision calls it differently, of the other."""
        name = name if name in self._types else otherwise
        assert name is not None
        if (node := self._nodes.get(name)) is not None:
            return node
        if self._core is not None and (node := self._core.find(self._table["core"].get(name))) is not None:
            return node
        if "properties" in (schema := self._types[name] or {}):
            return self._object(name, schema)
        self._nodes[name] = LazyNode(lambda: self._nodes[name])  # The type may hold itself.
        node = self._nodes[name] = self._node(self._types[name])
        return node

    def _node(self, schema: Schema | bool) -> SchemaNode:
        if isinstance(schema, bool):
            return AnyNode() if schema else ScalarNode((), (), {})
        if "$ref" in schema:
            return self.named(schema["$ref"])
        if "anyOf" in schema:
            return self._union([arm for arm in schema["anyOf"] if not self._is_foreign(arm)] or schema["anyOf"])
        bounds = {keyword: schema[keyword] for keyword in BOUNDS if keyword in schema}
        if "const" in schema or "enum" in schema:
            return ScalarNode((), tuple(schema.get("enum") or [schema["const"]]), {})
        match schema.get("type"):
            case "array":
                prefix = [self._node(item) for item in schema.get("prefixItems", ())]
                return ContainerNode(list, self._node(schema.get("items", True)), bounds, prefix)
            case "object" if "properties" in schema:
                return self._object("", schema)
            case "object":
                return ContainerNode(dict, self._node(schema.get("additionalProperties", True)), bounds)
            case str(kind):
                return ScalarNode(_KINDS[kind], (), bounds)
        return AnyNode()

    def _is_foreign(self, arm: Schema | bool) -> bool:
        """Whether an extension's union has a core type here that the revision lacks."""
        name = None if isinstance(arm, bool) else self._table["core"].get(arm.get("$ref"))
        return name is not None and self._core is not None and name not in self._core._types

    def _union(self, schemas: list[Schema]) -> SchemaNode:
        nodes = [self._node(schema) for schema in schemas]
        arms = [leaf for node in nodes for leaf in (node.arms if isinstance(node, UnionNode) else [node])]
        plain = [arm for arm in arms if isinstance(arm, ScalarNode) and not arm.bounds]
        if len(plain) < len(arms):
            return UnionNode(arms)
        open_kinds = tuple(kind for arm in plain for kind in arm.open_kinds)
        return ScalarNode(open_kinds, tuple(value for arm in plain for value in arm.listed), {})

    def _object(self, name: str, schema: Schema) -> SchemaNode:
        node = self._nodes[name] = ObjectNode(name)
        node.required = [key for key in schema["properties"] if key in schema.get("required", ())]
        node.fields = {key: self._node(field) for key, field in schema["properties"].items()}
        others = schema.get("additionalProperties", True)
        node.others = None if others is False else self._node(others)
        node.is_deprecated = bool(schema.get("deprecated")) and not name.startswith(CAPABILITIES)
        if self._core is None:
            node.notes = dict(self._notes(node))
        return node

    def _notes(self, node: ObjectNode) -> Iterator[tuple[str, tuple[str, str]]]:
        so_far = [name for name in REVISIONS if name <= self.revision]
        for key, lifecycle in _fields_by_type().get(node.name, {}).items():
            if key not in node.fields:
                # Extensions are negotiated in every revision, though older schemas do not name the key.
                if not (node.name in CAPABILITIES and key == "extensions"):
                    yield (
                        key,
                        (
                            "foreign-field",
                            f"is a field of {describe_revisions(revisions_with(lifecycle))}, not of {self.revision}",
                        ),
                    )
            elif lifecycle.deprecated in so_far and node.name not in CAPABILITIES:
                yield key, ("deprecated", f"is deprecated since {lifecycle.deprecated}")


@cache
def types_of(revision: str) -> WireTypes:
    return WireTypes(revision, import_module(f"mcpmint_types.v{revision.replace('-', '_')}.wire_schemas").SCHEMAS)


class ExtensionTypes:
    """The types of the known extensions, as they are used in one revision."""

    def __init__(self, revision: str, extensions: Iterable[mcpmint_types.Extension]) -> None:
        self._params: dict[str, Callable[[], SchemaNode | None]] = {}
        self._results: dict[str, Callable[[], SchemaNode | None]] = {}
        self._added_results: dict[str, Callable[[], SchemaNode | None]] = {}
        for extension in extensions:
            if (load := getattr(extension, "wire_schemas", None)) is not None:
                self._add(extension, WireTypes(revision, load(), types_of(revision)))
            else:
                self._add_models(extension)

    def _add(self, extension: mcpmint_types.Extension, types: WireTypes) -> None:
        self._params |= {name: partial(types.params, name) for name in extension.methods}
        self._results |= {name: partial(types.result, name) for name in extension.methods}
        self._added_results |= {kind: partial(types.result, None, kind) for kind in extension.results}

    def _add_models(self, extension: mcpmint_types.Extension) -> None:
        """A package from an earlier release has no schemas, so its models decide."""
        for name, row in extension.methods.items():
            self._params[name] = partial(ModelNode, row.read_params)
            if row.result is not None:
                self._results[name] = partial(ModelNode, row.read_result)
        self._added_results |= {
            kind: partial(ModelNode, model.model_validate) for kind, model in extension.results.items()
        }

    def params(self, method: str) -> SchemaNode | None:
        return self._params[method]() if method in self._params else None

    def result(self, method: str | None, kind: str | None) -> SchemaNode | None:
        make = self._results.get(method or "") if kind == RESULT_COMPLETE else self._added_results.get(kind or "")
        return None if make is None else make()
