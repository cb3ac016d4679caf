"""Compares a distilled schema with upstream's schema.json, sharing no code with the distiller.

Each definition becomes a set of facts such as `.content.*: number`, in which spelling no longer matters: the order of
a union, `type` lists, `allOf`, and whether a type has a name.
"""

import json
import re

BOUNDS = ("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "format")
# Zod writes the range of JavaScript's safe integers on every integer.
SAFE_INTEGER = 2**53 - 1


def differences(spec, upstream):
    """For each definition on which the two disagree: the facts only we have, and those only upstream has."""
    theirs = upstream.get("$defs") or upstream["definitions"]
    ours = spec.definitions
    shared = ours.keys() & theirs.keys()
    # A type is compared once, under its name, if upstream refers to it and it is an object or contains itself.
    by_name = {
        name
        for name in shared & referred_to(theirs)
        if (theirs[name].get("type") == "object" and "$ref" not in ours[name]) or name in referred_to(theirs[name])
    }
    found = {}
    for name in theirs:
        if name not in ours:
            found[name] = (set(), {"exists"})
        elif "x-imported" not in ours[name]:
            our_facts, their_facts = (Facts(side, by_name).of_definition(name) for side in (ours, theirs))
            only_ours = {fact for fact in our_facts - their_facts if not is_implicit(spec, name, fact, their_facts)}
            only_theirs = their_facts - our_facts
            if only_ours or only_theirs:
                found[name] = (only_ours, only_theirs)
    for name in ours.keys() - shared - referred_to(ours):
        if "x-imported" not in ours[name]:
            found[name] = ({"exists"}, set())
    return found


def referred_to(schema):
    return set(re.findall(r'"#/[$a-z]+/(\w+)"', json.dumps(schema)))


def is_implicit(spec, name, fact, their_facts):
    """Whether a fact is about a field that travels though upstream leaves it out: the envelope, and `params._meta`."""
    is_message = any(row.message == name for row in spec.methods.values())
    fields = [".jsonrpc", ".id"] if is_message else []
    if is_message or name == "PaginatedRequest":
        fields.append(".params._meta")
    return any(
        fact.startswith((f"{field}:", f"{field}.")) and not any(f.startswith(f"{field}:") for f in their_facts)
        for field in fields
    )


class Facts:
    def __init__(self, definitions, by_name):
        self.definitions = definitions
        self.by_name = by_name

    def target(self, schema):
        return self.definitions[schema["$ref"].rpartition("/")[2]]

    def alternatives(self, schema):
        """The schema as a list of plain schemas, with references followed and intersections multiplied out."""
        if "$ref" in schema:
            return self.alternatives(self.target(schema))
        if "anyOf" in schema:
            return [found for arm in schema["anyOf"] for found in self.alternatives(arm)]
        if "allOf" not in schema:
            return [schema]
        merged = [{}]
        for part in schema["allOf"]:
            merged = [
                {
                    **first,
                    **second,
                    "properties": first.get("properties", {}) | second.get("properties", {}),
                    "required": first.get("required", []) + second.get("required", []),
                }
                for first in merged
                for second in self.alternatives(part)
            ]
        return merged

    def of_definition(self, name):
        schema = self.definitions[name]
        while "$ref" in schema:
            schema = self.target(schema)
        return self.of(schema, "")

    def of(self, schema, path):
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return {f"{path}: {name}"} if name in self.by_name else self.of(self.target(schema), path)
        if "anyOf" in schema:
            return {fact for arm in schema["anyOf"] for fact in self.of(arm, path)}
        if "allOf" in schema:
            return {fact for arm in self.alternatives(schema) for fact in self.of(arm, path)}
        types = schema.get("type", "any")
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        kinds = map(json.dumps, values) if values else [types] if isinstance(types, str) else types
        facts = {f"{path}: {kind}" for kind in kinds}
        facts |= {
            f"{path}: {bound} {schema[bound]}"
            for bound in BOUNDS
            if bound in schema and schema[bound] not in (SAFE_INTEGER, -SAFE_INTEGER)
        }
        facts |= {f"{path}.{key}: required" for key in schema.get("required", ())}
        for key, child in schema.get("properties", {}).items():
            facts |= self.of(child, f"{path}.{key}")
        if "items" in schema:
            facts |= self.of(schema["items"], f"{path}[]")
        rest = schema.get("additionalProperties", True)
        if rest is False or rest == {"not": {}}:
            facts.add(f"{path}: closed")
        elif rest not in (True, {}):
            facts |= self.of(rest, f"{path}.*")
        return facts
