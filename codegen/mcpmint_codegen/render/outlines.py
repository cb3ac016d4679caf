"""Says where an extension's messages hold core types, so that a runtime can shape those as it does in core messages.

Users keep the packages that hold these outlines, so the notation may grow but must not change. An outline is None
where there is nothing to shape, the name of a merged type, or a dict with one of these sets of keys:

    own                     the name of the extension's own type, whose outline is under "types"
    items                   the outline of each item of a list
    bases, fields           the merged bases of an object, and the outline of each key that they do not know
    others, inherited       beside those two, the outline of any further key, and the keys that the bases do know
    arms                    a pattern and an outline for each arm of a union, the most specific first

A pattern is a dict of required keys, a list of one pattern, a tuple of values, a JSON type, or None for anything.
"""

from typing import Any

from ..spec import Schema, Spec, ref, ref_name
from ..widen import bare
from .layout import references

PATTERN_DEPTH = 3


class Outliner:
    def __init__(self, spec: Spec, borrowed: dict[str, str]) -> None:
        """`spec` must have no anonymous classes. `borrowed` gives the merged name of each core type."""
        self.spec = spec
        self.borrowed = borrowed
        self.own: list[str] = []
        users: dict[str, list[str]] = {}
        for name, schema in spec.definitions.items():
            for used in references(schema):
                users.setdefault(used, []).append(name)
        self.holders = set(borrowed)
        """The types that are a core type or have one at any depth."""
        pending = list(borrowed)
        while pending:
            fresh = set(users.get(pending.pop(), ())) - self.holders
            self.holders |= fresh
            pending += fresh

    def table(self) -> dict[str, dict[str, Any]]:
        rows, results = self.spec.methods.values(), self.spec.extension.results if self.spec.extension else {}
        table = {
            "params": {row.name: self.outline(ref(row.params)) for row in rows},
            "result": {row.name: self.outline(ref(row.result)) for row in rows if row.result},
            "resultType": {kind: self.outline(ref(name)) for kind, name in results.items()},
        }
        types = {}
        for name in self.own:  # Each outline adds to the list the types that it names.
            if name not in types:
                types[name] = self.outline(self.spec.definitions[name])
        return table | {"types": dict(sorted(types.items()))}

    def outline(self, schema: Schema) -> Any:
        if not self.holders.intersection(references(schema)):
            return None
        if name := ref_name(schema):
            if name in self.borrowed:
                return self.borrowed[name]
            self.own.append(name)
            return {"own": name}
        if "anyOf" in schema:
            arms = [(self._pattern(arm, PATTERN_DEPTH), self.outline(arm)) for arm in schema["anyOf"]]
            return {"arms": tuple(sorted(arms, key=lambda arm: _specificity(arm[0]), reverse=True))}
        if schema.get("type") == "array":
            return {"items": self.outline(schema.get("items") or {})}
        return self._object(schema)

    def _object(self, schema: Schema) -> dict[str, Any]:
        bases, fields = self._core_bases(schema), schema.get("properties", {})
        known = [self.spec.definitions[base].get("properties", {}) for base in bases]
        # A field that the extension gives another type is its own. One that it only pins to a constant is the base's.
        inherited = [
            key
            for key, field in fields.items()
            if any(key in theirs and ("const" in field or bare(field) == bare(theirs[key])) for theirs in known)
        ]
        outline = {
            "bases": tuple(self.borrowed[base] for base in bases),
            "fields": {key: self.outline(field) for key, field in fields.items() if key not in inherited},
        }
        if others := self.outline(schema.get("additionalProperties") or {}):
            outline |= {"others": others, "inherited": tuple(inherited)}
        return outline

    def _core_bases(self, schema: Schema) -> list[str]:
        found = [
            [base] if base in self.borrowed else self._core_bases(self.spec.definitions[base])
            for base in schema.get("x-bases", ())
        ]
        return list(dict.fromkeys(base for bases in found for base in bases))

    def _pattern(self, schema: Schema, depth: int) -> Any:
        """A pattern that every value of the schema matches."""
        patterns = [self._leaf_pattern(arm, depth) for arm in self.spec.arms(schema)]
        return _shared(patterns)

    def _leaf_pattern(self, schema: Schema, depth: int) -> Any:
        if "const" in schema or "enum" in schema:
            return tuple(schema.get("enum") or [schema["const"]])
        match schema.get("type"):
            case "object" if depth:
                fields = schema.get("properties", {})
                # The runtime fills in some inherited fields only while it shapes.
                keys = [key for key in schema.get("required", ()) if key not in ("_meta", "resultType")]
                return {key: self._pattern(fields.get(key, {}), depth - 1) for key in keys}
            case "array" if depth:
                return [self._pattern(schema.get("items") or {}, depth - 1)]
            case kind:
                return "number" if kind == "integer" else kind


def _shared(patterns: list[Any]) -> Any:
    """A pattern that matches whatever any of these does."""
    if all(pattern == patterns[0] for pattern in patterns):
        return patterns[0]
    if all(isinstance(pattern, tuple) for pattern in patterns):
        return tuple(value for pattern in patterns for value in pattern)
    if all(isinstance(pattern, dict) for pattern in patterns):
        keys = [key for key in patterns[0] if all(key in pattern for pattern in patterns)]
        return {key: _shared([pattern[key] for pattern in patterns]) for key in keys}
    return None


def _specificity(pattern: Any) -> tuple[int, int]:
    if isinstance(pattern, dict):
        return sum(isinstance(part, tuple) for part in pattern.values()), len(pattern)
    return _specificity(pattern[0]) if isinstance(pattern, list) else (0, -(pattern is None))
