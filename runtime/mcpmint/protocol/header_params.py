"""Tool parameters that HTTP requests mirror in headers: the rules for `x-mcp-header` annotations."""

import re
from collections.abc import Mapping
from typing import Any

from mcpmint.json_schema.subschemas import subschemas

ANNOTATION = "x-mcp-header"

HEADER_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_MIRRORED_TYPES = ("string", "integer", "boolean")


def header_params(input_schema: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """Each annotation's name (the part after `Mcp-Param-`) with the path of its value in the arguments.

    Raises ValueError if an annotation makes the tool invalid.
    """
    found: dict[str, tuple[str, ...]] = {}
    taken: set[str] = set()
    # The path is None once the way from the root has passed through any keyword but `properties`.
    pending: list[tuple[Mapping[str, Any], tuple[str, ...] | None]] = [(input_schema, ())]
    for schema, path in pending:
        for keyword, key, child in subschemas(schema):
            reachable = keyword == "properties"
            pending.append((child, (*path, key) if reachable and path is not None and key is not None else None))
        if ANNOTATION not in schema:
            continue
        name = schema[ANNOTATION]
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{ANNOTATION} {name!r:.80} is not a valid HTTP header name")
        if not path:
            raise ValueError(f"{ANNOTATION} {name!r:.80} must be on a property reached through `properties` alone")
        if not _is_mirrored_type(schema.get("type")):
            raise ValueError(f"{ANNOTATION} {name!r:.80} must be on a string, integer or boolean property")
        if name.lower() in taken:
            raise ValueError(f"{ANNOTATION} {name!r:.80} is used twice (case does not count)")
        taken.add(name.lower())
        found[name] = path
    return found


def _is_mirrored_type(declared: object) -> bool:
    """Null may stand beside the type: a null value is sent as no header."""
    types = [kind for kind in (declared if isinstance(declared, list) else [declared]) if kind != "null"]
    return len(types) == 1 and types[0] in _MIRRORED_TYPES
