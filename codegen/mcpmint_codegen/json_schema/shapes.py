"""Gives each value of canonical definitions one type, as a model needs, without changing what they accept.

The unit of work is a list of schemas that one value must all satisfy. Their unions are split, and each alternative is
merged into one object, array or scalar. What does not merge is kept beside the type, as a condition.
"""

import copy
import itertools
import json
from collections.abc import Iterable
from typing import Any

from ..keywords import Checker, comparable, json_type, schemas_for_key, type_names
from ..module import Module
from ..spec import Schema, ref, ref_name, walk
from .canonical import NOTES, conjuncts

MAX_SHAPES = 50_000
MAX_ALTERNATIVES = 64
"""Past this many alternatives, a further union is checked as a condition and not multiplied out."""

NEVER: Schema = {"not": {}}
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_STRUCTURE = {"properties", "additionalProperties", "patternProperties", "items", "prefixItems"}
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_CHECKS: dict[str | None, tuple[str, ...]] = {
    None: ("not", "if"),
    "object": ("minProperties", "maxProperties", "propertyNames", "dependentRequired", "dependentSchemas"),
    "array": ("minItems", "maxItems", "uniqueItems", "contains"),
    "string": ("minLength", "maxLength", "pattern"),
    "number": _NUMERIC,
    "integer": _NUMERIC,
}
"""The keywords that are carried over as they are, by the type that they are about."""

_COMPANIONS = {"if": ("then", "else"), "contains": ("minContains", "maxContains")}

Union = tuple[int, str]
"""The id of a schema, and `anyOf` or `oneOf`."""


def shaped_definitions(definitions: dict[str, Schema], module: Module) -> dict[str, Schema]:
    shaper = _Shaper(definitions, module)
    shaped = {name: copy.deepcopy(shaper.shape([schema])) for name, schema in definitions.items()}
    # Only a class can be a base, and that is known once every definition has its shape.
    classes = {name for name, schema in shaped.items() if "properties" in schema and "type" in schema}
    for _, schema in (found for definition in shaped.values() for found in walk(definition)):
        if schema.get("x-from") not in classes:
            schema.pop("x-from", None)
        if bases := [base for base in schema.pop("x-extends", ()) if base in classes]:
            schema["x-extends"] = bases
    return shaped


class _Shaper:
    def __init__(self, definitions: dict[str, Schema], module: Module) -> None:
        self.definitions = definitions
        self.module = module
        self.checker = Checker(definitions)
        self.open: set[tuple[frozenset[int], frozenset[Union]]] = set()
        self.count = 0
        self.known_types: dict[int, set[str]] = {}
        self.owners = {id(part): name for name, schema in definitions.items() for part in _inline([schema])}

    def atoms(self, parts: Iterable[Schema]) -> list[Schema]:
        """Every schema that `parts` include by `$ref` or `allOf`, so that callers can ignore those two keywords."""
        return conjuncts({"allOf": list(parts)}, self.definitions)[:-1]

    def shape(self, parts: list[Schema], split: frozenset[Union] = frozenset(), width: int = 1) -> Schema:
        """Merges `parts` into one schema. `split` has the unions split so far, and `width` the alternatives made."""
        self.count += 1
        if self.count > MAX_SHAPES:
            self.module.report(0, f"expands to more than {MAX_SHAPES:,} types")
            self.module.check()
        own = _inline(parts[-1:] if split else parts)
        notes = {key: part[key] for part in reversed(own) for key in NOTES if key in part}
        names = [name for part in _inline(parts) if (name := ref_name(part))]
        atoms = self.atoms(parts)
        if name := next((name for name in names if self.is_all_of(name, atoms, split)), None):
            return ref(name) | notes
        key = frozenset(map(id, atoms)), split
        if key in self.open:
            # Merging recursive types would never end, so the inner value is typed by one and checked against all.
            return (ref(names[0]) if names else {}) | {"allOf": [_condition(part) for part in parts]} | notes
        self.open.add(key)
        shaped = self.values(atoms) or self.union(parts, atoms, split, width)
        if shaped is None:
            shaped = self.merged(parts, atoms, split)
        self.open.remove(key)
        return shaped if shaped == NEVER else shaped | notes

    def is_all_of(self, name: str, atoms: list[Schema], split: frozenset[Union]) -> bool:
        """Whether the atoms add no constraint to this definition, so that a reference to it is enough."""
        included = set(map(id, self.atoms([self.definitions[name]])))
        types = self.types(self.definitions[name])
        for atom in atoms:
            pending = {keyword for keyword in atom if (id(atom), keyword) not in split}
            if id(atom) in included:
                # A definition whose union has been split stands for more than this one arm.
                is_covered = len(pending) == len(atom)
            else:
                is_covered = pending <= {"$ref", "allOf", "type", *NOTES} and types <= _allowed(atom)
            if not is_covered:
                return False
        return True

    def types(self, schema: Schema) -> set[str]:
        """The types that a value of the schema may have."""
        if id(schema) not in self.known_types:
            found = set(_TYPES)
            for atom in self.atoms([schema]):
                found &= _allowed(atom)
                if (values := _listed([atom])) is not None:
                    found &= set(map(json_type, values))
                for keyword in atom.keys() & {"anyOf", "oneOf"}:
                    found &= set().union(*map(self.types, atom[keyword]))
            self.known_types[id(schema)] = found
        return self.known_types[id(schema)]

    def values(self, atoms: list[Schema]) -> Schema | None:
        """The `const` or `enum` values that satisfy every atom, as a schema. None if no atom lists its values."""
        if any(_is_never(atom) for atom in atoms):
            return NEVER
        if (listed := _listed(atoms)) is None:
            return None
        by_type: dict[str, list[Any]] = {}
        # Looking each value up in sets keeps a long enum quick.
        enums = [set(map(comparable, atom["enum"])) for atom in atoms if "enum" in atom]
        rest = {"allOf": [{key: atom[key] for key in atom.keys() - {"enum", "$ref", "allOf"}} for atom in atoms]}
        for key, value in {comparable(value): value for value in listed}.items():
            if all(key in enum for enum in enums) and self.checker.accepts(rest, value):
                kind = json_type(value)
                by_type.setdefault(kind, []).append(int(value) if kind == "integer" else value)
        return _any_of([_enum(kind, values) for kind, values in by_type.items()])

    def union(self, parts: list[Schema], atoms: list[Schema], split: frozenset[Union], width: int) -> Schema | None:
        """Splits the first union whose arms differ in type or structure."""
        for atom, keyword in _unions(atoms, split):
            arms = atom[keyword]
            is_small = width == 1 or width * len(arms) <= MAX_ALTERNATIVES
            keywords = {key for inner in self.atoms(arms) for key in inner}
            if is_small and keywords & {*_STRUCTURE, "type", "const", "enum", "anyOf", "oneOf"}:
                chosen = split | {(id(atom), keyword)}
                shaped = _any_of([self.shape([*parts, arm], chosen, width * len(arms)) for arm in arms])
                if keyword == "oneOf" and shaped != NEVER and not self.are_disjoint(parts, arms):
                    shaped = dict(shaped)
                    _add(shaped, _condition({"oneOf": arms}))
                return shaped
        return None

    def are_disjoint(self, parts: list[Schema], arms: list[Schema]) -> bool:
        """Whether no value fits two arms, as is shown by their types, their values or a required key's values."""
        shared = set(_TYPES).intersection(*map(self.types, parts))

        def facts(arm: Schema) -> tuple[set[str], dict[str | None, set[Any]]]:
            atoms = self.atoms([arm, *parts])
            listed: dict[str | None, list[Any] | None] = {None: _listed(atoms)}
            if shared & self.types(arm) == {"object"}:
                for key in (key for atom in atoms for key in atom.get("required", ())):
                    listed[key] = _listed(self.atoms(_for_key(atoms, key)))
            known = {key: set(map(comparable, values)) for key, values in listed.items() if values is not None}
            return shared & self.types(arm), known

        return all(
            not types & other_types or any(not values[key] & others[key] for key in values.keys() & others.keys())
            for (types, values), (other_types, others) in itertools.combinations(map(facts, arms), 2)
        )

    def merged(self, parts: list[Schema], atoms: list[Schema], split: frozenset[Union]) -> Schema:
        if any(atom.keys() & {"type", *_STRUCTURE} for atom in atoms):
            kinds = set(_TYPES).intersection(*map(_allowed, atoms))
            kinds -= {"integer"} if "number" in kinds else set()
            shaped = dict(_any_of([self.of_type(kind, parts, atoms) for kind in _TYPES if kind in kinds]))
            if shaped == NEVER:
                return NEVER
        else:
            shaped = {}
            for kind in ("object", "array", "string", "number"):
                _carry(shaped, atoms, kind)
            for atom in filter(lambda atom: atom.get("required"), atoms):
                shaped.setdefault("allOf", []).append({"required": atom["required"]})
        _carry(shaped, atoms, None)
        for atom, keyword in _unions(atoms, split):
            shaped["allOf"] = [*shaped.get("allOf", ()), _condition({keyword: atom[keyword]})]
        return shaped

    def of_type(self, kind: str, parts: list[Schema], atoms: list[Schema]) -> Schema:
        shaped: Schema = {"type": kind}
        if kind == "array":
            shaped |= self.array(atoms)
        elif kind == "object":
            shaped |= self.object(parts, atoms)
            if any(shaped["properties"][key] == NEVER for key in shaped.get("required", ())):
                return NEVER
        _carry(shaped, atoms, kind)
        return shaped

    def array(self, atoms: list[Schema]) -> Schema:
        def at(index: int) -> Schema:
            lists = [(atom.get("prefixItems", ()), atom.get("items")) for atom in atoms]
            parts = [prefix[index] if index < len(prefix) else rest for prefix, rest in lists]
            return self.shape([part for part in parts if part is not None])

        length = max(len(atom.get("prefixItems", ())) for atom in atoms)
        prefix, rest = [at(index) for index in range(length)], at(length)
        shaped: Schema = {"items": {}, "maxItems": length} if rest == NEVER else {"items": rest}
        return shaped | ({"prefixItems": prefix} if prefix else {})

    def object(self, parts: list[Schema], atoms: list[Schema]) -> Schema:
        required = list(dict.fromkeys(key for atom in atoms for key in atom.get("required", ())))
        keys = dict.fromkeys([*(key for atom in atoms for key in atom.get("properties", ())), *required])
        bases = list(dict.fromkeys(name for part in _inline(parts) if (name := ref_name(part))))
        own = set(map(id, _inline(parts)))
        fields = {}
        for key in keys:
            fields[key] = self.shape(_for_key(atoms, key))
            sayers = [atom for atom in atoms if _for_key([atom], key) or key in atom.get("required", ())]
            owners = {None if id(atom) in own else self.owners.get(id(atom)) for atom in sayers}
            if len(owners) == 1 and (owner := owners.pop()) and fields[key] != NEVER:
                fields[key] = fields[key] | {"x-from": owner}
        shaped: Schema = {"x-extends": bases} if bases else {}
        others = self.other_keys(atoms, keys)
        if fields or (not others and any("properties" in atom for atom in atoms)):
            return shaped | {"properties": fields} | ({"required": required} if required else {}) | others
        return shaped | {"additionalProperties": {}} | others

    def other_keys(self, atoms: list[Schema], keys: Iterable[str]) -> Schema:
        """The keywords for the keys that none of an object's atoms declares."""
        patterned = [atom for atom in atoms if atom.get("patternProperties")]
        plain = [atom for atom in atoms if "additionalProperties" in atom and not atom.get("patternProperties")]
        shaped: Schema = {}
        if len(patterned) == 1 and not plain:
            patterns = patterned[0]["patternProperties"]
            shaped["patternProperties"] = {pattern: self.shape([part]) for pattern, part in patterns.items()}
            plain = [atom for atom in patterned if "additionalProperties" in atom]
        elif patterned:
            named: Schema = {"properties": {key: {} for key in keys}}
            kept = [
                {key: atom[key] for key in ("patternProperties", "additionalProperties") if key in atom}
                for atom in patterned
            ]
            shaped["allOf"] = [_condition(named | each) for each in kept]
        if plain:
            others = self.shape([atom["additionalProperties"] for atom in plain])
            shaped["additionalProperties"] = False if others == NEVER else others
        return shaped


def _inline(parts: Iterable[Schema]) -> list[Schema]:
    """The parts and the members of their `allOf`, at any depth."""
    return [found for part in parts for found in (part, *_inline(part.get("allOf", ())))]


def _allowed(atom: Schema) -> set[str]:
    return type_names(atom.get("type", list(_TYPES)))


def _unions(atoms: list[Schema], split: frozenset[Union]) -> list[tuple[Schema, str]]:
    return [(atom, key) for atom in atoms for key in ("anyOf", "oneOf") if key in atom and (id(atom), key) not in split]


def _for_key(atoms: list[Schema], key: str) -> list[Schema]:
    return [part for atom in atoms for part in schemas_for_key(atom, key) if part]


def _is_never(schema: Schema) -> bool:
    return "not" in schema and _condition(schema["not"]) == {}


def _listed(atoms: list[Schema]) -> list[Any] | None:
    """The first list of values that the atoms have."""
    lists = ([atom["const"]] if "const" in atom else atom["enum"] for atom in atoms if atom.keys() & {"const", "enum"})
    return next(lists, None)


def _enum(kind: str, values: list[Any]) -> Schema:
    if kind == "null" or (kind == "boolean" and len(values) == 2):
        return {"type": kind}
    members: dict[str, Schema] = {"array": {"items": {}}, "object": {"additionalProperties": {}}}
    is_constant = len(values) == 1 and kind not in members
    return {"type": kind, **members.get(kind, {}), **({"const": values[0]} if is_constant else {"enum": values})}


def _any_of(arms: list[Schema]) -> Schema:
    leaves = [leaf for arm in arms for leaf in (arm["anyOf"] if arm.keys() == {"anyOf"} else [arm]) if leaf != NEVER]
    arms = list({json.dumps(_condition(arm), sort_keys=True): arm for arm in leaves}.values())
    if len(arms) < 2:
        return arms[0] if arms else NEVER
    if any(arm.keys() <= set(NOTES) for arm in arms):
        return {}
    if all(arm.get("type") == "string" and "const" in arm for arm in arms):
        return {"type": "string", "enum": [arm["const"] for arm in arms]}
    return {"anyOf": arms}


def _condition(schema: Schema) -> Schema:
    """A copy with no notes at any depth."""
    schema = copy.deepcopy(schema)
    for _, inner in walk(schema):
        for keyword in NOTES:
            inner.pop(keyword, None)
    return schema


def _carry(shaped: Schema, atoms: list[Schema], kind: str | None) -> None:
    """Adds the atoms' keywords about values of this type."""
    for atom, keyword in itertools.product(atoms, _CHECKS.get(kind, ())):
        if keyword in atom and atom[keyword] is not False:
            _add(
                shaped, _condition({key: atom[key] for key in (keyword, *_COMPANIONS.get(keyword, ())) if key in atom})
            )


def _add(shaped: Schema, condition: Schema) -> None:
    """Adds a condition to `shaped`. Of two bounds the tighter is kept; other repeated keywords go into `allOf`."""
    keyword, value = next(iter(condition.items()))
    if keyword not in shaped:
        shaped.update(condition)
    elif keyword.startswith(("min", "exclusiveMin")):
        shaped[keyword] = max(shaped[keyword], value)
    elif keyword.startswith(("max", "exclusiveMax")):
        shaped[keyword] = min(shaped[keyword], value)
    else:
        shaped["allOf"] = [*shaped.get("allOf", ()), condition]
