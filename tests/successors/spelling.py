"""Spells a distilled schema as a schema.ts, with one declaration a line, for tests to edit into a next revision."""

import json

from mcpmint_codegen.spec import ref_name

TAGS = ("minimum", "maximum", "minItems", "maxItems", "format")


def schema_ts(spec):
    """Of an extension, only what it declares itself."""
    constants = [f"export const {name} = {json.dumps(value)};" for name, value in spec.constants.items()]
    own = {name: schema for name, schema in spec.definitions.items() if "x-imported" not in schema}
    return "\n".join([*constants, *(_declaration(name, schema) for name, schema in own.items())]) + "\n"


def _declaration(name, schema):
    bases = schema.get("x-extends")
    if not bases and "properties" not in schema:
        return f"{_tags(schema)}export type {name} = {_type(schema)};"
    return f"{_tags(schema)}export interface {name}{' extends ' + ', '.join(bases) if bases else ''} {_object(schema)}"


def _object(schema):
    members = [
        f"{_tags(field)}{key if key.isidentifier() else json.dumps(key)}"
        f"{'' if key in schema.get('required', ()) else '?'}: {_type(field)};"
        for key, field in schema.get("properties", {}).items()
        if "x-from" not in field
    ]
    if "additionalProperties" in schema:
        members.append(f"[key: string]: {_type(schema['additionalProperties'] or {})};")
    return "{ " + " ".join(members) + " }"


def _type(schema):
    if name := ref_name(schema):
        return name
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if "x-constant" in schema:
        return f"typeof {schema['x-constant']}"
    if values := [schema["const"]] if "const" in schema else schema.get("enum") or schema.get("x-known-values"):
        return " | ".join([*map(json.dumps, values), *(["string"] if "x-known-values" in schema else [])])
    match schema.get("type"):
        case "object" if "x-extends" in schema:
            return " & ".join([*schema["x-extends"], _object(schema)])
        case "object":
            return _object(schema) if schema.keys() & {"properties", "additionalProperties"} else "object"
        case "array":
            return f"Array<{_type(schema['items'])}>"
        case kind:
            return {"integer": "number", None: "unknown"}.get(kind, kind)


def _tags(schema):
    tags = [f"@{tag} {schema[tag]}" for tag in TAGS if tag in schema]
    tags += [f"@category {schema['x-category']}"] if "x-category" in schema else []
    tags += ["@TJS-type number"] * (schema.get("type") == "number")
    tags += ["@deprecated"] * ("deprecated" in schema or "x-deprecated-values" in schema)
    return f"/** {' '.join(tags)} */ " if tags else ""
