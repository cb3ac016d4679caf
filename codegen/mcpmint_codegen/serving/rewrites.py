"""The table that finds, in each message of a revision, the objects whose wire form differs from the merged one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..overlay import Overlay
from ..rules import result_type
from ..shaping.rules import Node, Rule, node
from ..spec import Schema, Spec, copied, ref, ref_name, walk

Edits = dict[str, list[Node]]
"""By definition, the steps that read an object's wire form, in their order."""


def rewrite_table(spec: Spec, extensions: Sequence[Spec], edits: Edits, overlay: Overlay) -> dict[str, Node]:
    """Rules by a type's name, and by "<method> params", "<method> result" and "error". Empty if nothing differs."""
    if not edits:
        return {}
    builder = _RewriteTableBuilder(spec, edits, overlay)
    for extension in extensions:
        builder.add(extension)
    return builder.table()


class _RewriteTableBuilder:
    def __init__(self, spec: Spec, edits: Edits, overlay: Overlay) -> None:
        self.spec = replace(spec, definitions=copied(spec.definitions))
        self.edits, self.overlay = edits, overlay
        self.parts = {name: (row.params, row.result) for name, row in spec.methods.items()}
        others = [name for row in spec.methods.values() for name in row.other_results]
        self.results = {tag: name for name in others if (tag := result_type(spec, name))}
        self.affected: set[str] = set()
        self._inline(self.spec.definitions)

    def add(self, extension: Spec) -> None:
        """Adds an extension's messages, because the core types in them also take the revision's wire form."""
        assert extension.extension is not None
        own = copied(extension.definitions)
        names = {name: schema.get("x-imported", f"{extension.name} {name}") for name, schema in own.items()}
        for definition in own.values():
            for _, schema in walk(definition):
                if name := ref_name(schema):
                    schema.update(ref(names[name]))
        self._inline(own)
        for name, definition in own.items():
            self.spec.definitions.setdefault(names[name], definition)
        for method, row in extension.methods.items():
            self.parts.setdefault(method, (names[row.params], row.result and names[row.result]))
        for tag, name in extension.extension.results.items():
            self.results.setdefault(tag, names[name])

    def _inline(self, definitions: dict[str, Schema]) -> None:
        for entry in self.overlay.inlined:
            for name, definition in definitions.items():
                field = definition.get("properties", {}).get(entry.property)
                if field is not None and entry.definition in (name, field.get("x-from")):
                    definition["properties"][entry.property] = ref(entry.holds)

    def table(self) -> dict[str, Node]:
        definitions = self.spec.definitions
        uses = {name: {ref_name(inner) for _, inner in walk(schema)} for name, schema in definitions.items()}
        fresh = set(self.edits)
        while fresh:
            self.affected |= fresh
            fresh = {name for name in definitions if name not in self.affected and uses[name] & fresh}

        rules: dict[str, Rule] = {"error": self._errors()}
        others = [({"resultType": (tag,)}, self._rule(ref(name))) for tag, name in self.results.items()]
        for method, (params, result) in self.parts.items():
            rules[f"{method} params"] = self._rule(ref(params))
            rules[f"{method} result"] = result and _first_of([*others, ({}, self._rule(ref(result)))])
        rules |= {name: self._rule(definitions[name], self.edits.get(name, ())) for name in sorted(self.affected)}
        return {key: rule if isinstance(rule, Node) else _only(rule) for key, rule in rules.items() if rule}

    def _errors(self) -> Rule:
        """The rule for errors, chosen by code, because `data` has a type only for some codes."""
        errors = [self.spec.field_at(name, "error") or ref(name) for name in self.spec.definitions]
        codes = [self.spec.resolve(error).get("properties", {}).get("code", {}).get("const") for error in errors]
        return _first_of([({"code": (code,)}, self._rule(e)) for code, e in zip(codes, errors, strict=True) if code])

    def _rule(self, schema: Schema, edits: Sequence[Node] = ()) -> Rule:
        if name := ref_name(schema):
            return name if name in self.affected else None
        if "anyOf" in schema:
            cases = [(self._pattern(arm), self._rule(arm)) for arm in schema["anyOf"]]
            return _first_of(sorted(cases, key=lambda case: -len(case[0]) if isinstance(case[0], dict) else 0))
        fields = {key: self._rule(field) for key, field in schema.get("properties", {}).items()}
        others = schema.get("additionalProperties")
        others = self._rule(others) if isinstance(others, dict) else None
        rule = node(
            "Rewrite",
            edits=tuple(edits),
            fields={key: field for key, field in fields.items() if field or others},
            others=others,
            items=self._rule(schema["items"]) if "items" in schema else None,
        )
        return rule if rule.arguments else None

    def _pattern(self, arm: Schema) -> Any:
        """What tells an arm from the others in both forms: its JSON type, tags and required keys that no edit moves."""
        leaves = self.spec.arms(arm)
        if len(leaves) > 1 or leaves[0].get("type") != "object":
            return leaves[0].get("type") if len(leaves) == 1 else {}
        edits = self.edits.get(ref_name(arm) or "", ())
        edited = {edit.arguments["path"][0] for edit in edits if "path" in edit.arguments}
        fields = {key: leaves[0]["properties"][key] for key in leaves[0].get("required", ()) if key not in edited}
        return {key: (field["const"],) if "const" in field else None for key, field in fields.items()}


def _first_of(cases: list[tuple[Any, Rule]]) -> Rule:
    return node("Rewrite", cases=tuple(cases)) if any(rule for _, rule in cases) else None


def _only(name: str) -> Node:
    return node("Rewrite", cases=((None, name),))
