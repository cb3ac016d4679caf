"""Applies a JSDoc comment to a schema: its tags become keywords, and its prose the description."""

import difflib
import json
import re
from collections.abc import Callable

from .keywords import matcher
from .spec import CONDITIONS, Schema

_NUMBER = "a number", r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?"
_COUNT = "a whole number, zero or more", r"0|[1-9][0-9]{0,17}"
_ARGUMENTS = {
    **dict.fromkeys(("minimum", "maximum"), _NUMBER),
    **dict.fromkeys(("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"), _COUNT),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), _NUMBER),
    "multipleOf": ("a number above zero", r"(?=.*[1-9])(0|[1-9][0-9]{0,17})(\.[0-9]+)?"),
    "uniqueItems": ("true, false or nothing", "true|false|"),
}
"""The tags that become the keyword of the same name, with what each takes."""

_CONSTRAINTS = {
    *_ARGUMENTS,
    *CONDITIONS,
    *("pattern", "format", "type", "asType", "integer", "int", "nullable", "items", "min", "max", "length", "regex"),
    *("const", "enum", "required", "anyOf", "properties", "additionalProperties", "additionalItems", "schema"),
    *("prefixItems", "patternProperties", "dependencies", "dependentRequired", "strict", "discriminator"),
}
"""Tags that TypeScript's schema generators read as constraints. To skip one would give a model that is too lax."""

_DOCUMENTATION = {
    *("alpha", "author", "beta", "category", "default", "defaultValue", "deprecated", "description", "example"),
    *("examples", "experimental", "group", "hidden", "internal", "link", "note", "public", "readonly", "remarks"),
    *("see", "since", "summary", "title", "todo", "version"),
}
_TAG = re.compile(r"(?:^|(?<=\s))@([A-Za-z][\w.-]*\w):?(?![\w/-])(.*?)(?=\s@[A-Za-z]|$)", re.MULTILINE)


def documented(schema: Schema, doc: str, refuse: Callable[[str], None], assume: Callable[[str], None]) -> Schema:
    """Applies `doc` to the schema. `refuse` is called for each bad tag, and `assume` for each unchecked one."""
    tags = {tag: argument.strip() for tag, argument in _TAG.findall(doc)}
    for tag, argument in tags.items():
        name = tag.removeprefix("TJS-")
        try:
            changed = _constrained(schema, name, argument)
        except ValueError as error:
            refuse(f"@{tag} needs {error}")
            continue
        if changed is not None:
            schema = changed
            if name == "format" and "format" in schema:
                assume(f"the format {argument!r} is a note, and is not checked")
        elif name not in _DOCUMENTATION:
            # A near miss such as `@maxlength` was meant as a constraint too.
            if name != tag or difflib.get_close_matches(name.partition(".")[0], _CONSTRAINTS, cutoff=0.8):
                refuse(f"unsupported constraint tag @{tag} {argument}".strip())
            else:
                assume(f"the tag @{tag} is documentation, and constrains nothing")
    if "deprecated" in tags:
        schema["deprecated"] = True
    if "category" in tags:
        schema["x-category"] = tags["category"].strip("`")
    if prose := re.split(r"(?m)^\s*@\w", re.sub(r"(?m)^\s*@description\s", "", doc))[0].strip():
        schema["description"] = prose
    return schema


def _constrained(schema: Schema, name: str, argument: str) -> Schema | None:
    """Applies one tag, or returns None if it is no known constraint. A ValueError says what argument it needs."""
    match name, argument:
        case "type" | "asType", "number" | "integer":
            return with_numbers_as(argument, schema)
        case ("format", "int") | ("integer" | "int", ""):
            return with_numbers_as("integer", schema)
        case "type" | "asType", _ if argument == schema.get("type"):
            return schema
        case "format", _:
            return schema | {"format": argument}
        case "nullable", "" | "true":
            arms = schema.get("anyOf", [schema])
            return schema if {"type": "null"} in arms else {"anyOf": [schema, {"type": "null"}]}
        case "pattern", _:
            try:
                matcher(argument or "(")
            except re.error as error:
                raise ValueError(f"a regular expression ({error.msg if argument else 'it has none'})") from None
            return schema | {"pattern": argument}
        case _ if name in _ARGUMENTS:
            wanted, pattern = _ARGUMENTS[name]
            if not re.fullmatch(pattern, argument):
                raise ValueError(wanted)
            return schema | {name: json.loads(argument or "true")}
        case _ if name.startswith("items.") and "items" in schema:
            items = _constrained(schema["items"], name.removeprefix("items."), argument)
            return None if items is None else schema | {"items": items}
    return None


def with_numbers_as(kind: str, schema: Schema) -> Schema:
    """Makes a `number` an integer or a fraction, also in the arms of a union and the items of a list."""
    if "anyOf" in schema:
        return schema | {"anyOf": [with_numbers_as(kind, arm) for arm in schema["anyOf"]]}
    if "items" in schema:
        return schema | {"items": with_numbers_as(kind, schema["items"])}
    return schema | {"type": kind} if schema.get("type") in ("integer", "number") and "const" not in schema else schema
