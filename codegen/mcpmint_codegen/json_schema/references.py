"""Finds what a `$ref` leads to inside one document, by JSON Pointer, `$id` or anchor."""

from typing import Any
from urllib.parse import unquote, urljoin

from ..spec import Schema

_DATA = ("const", "enum", "default", "example", "examples")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")


class References:
    """Objects are told apart by identity, so none may stand in two places of the document."""

    def __init__(self, document: Schema, is_draft7: bool) -> None:
        self.is_draft7 = is_draft7
        self.bases: dict[int, str] = {}
        self.places: dict[tuple[str, str], Schema] = {("", ""): document}
        """Each schema that has an address of its own, by its URI and its anchor."""
        self._index(document, "")

    def _index(self, value: Any, base: str) -> None:
        if isinstance(value, list):
            for item in value:
                self._index(item, base)
        elif isinstance(value, dict):
            self.bases[id(value)] = base = self._register(value, base)
            for keyword, inner in value.items():
                if keyword not in _DATA:
                    self._index(list(inner.values()) if keyword in _MAPS and isinstance(inner, dict) else inner, base)

    def _register(self, schema: Schema, base: str) -> str:
        """Records the schema's addresses, and returns the URI that references inside it are relative to."""
        anchors = [] if self.is_draft7 else [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        # Draft 7 ignores an `$id` beside `$ref`, but a document keeps its own address.
        is_ignored = self.is_draft7 and "$ref" in schema and schema is not self.places["", ""]
        if isinstance(schema.get("$id"), str) and not is_ignored:
            base, anchor = _joined(base, schema["$id"])
            anchors.append(anchor)
        self.places |= {(base, anchor): schema for anchor in anchors if isinstance(anchor, str)}
        return base

    def target(self, source: Schema) -> Any:
        """What the `$ref` of `source` leads to. Raises LookupError if that is not in the document."""
        uri, fragment = _joined(self.bases.get(id(source), ""), source["$ref"])
        if not fragment.startswith("/"):
            return self.places[uri, fragment]
        found: Any = self.places[uri, ""]
        for step in fragment.split("/")[1:]:
            if isinstance(found, list) and step.isdecimal():
                found = found[int(step)]
            elif isinstance(found, dict):
                found = found[step.replace("~1", "/").replace("~0", "~")]
            else:
                raise LookupError(step)
        return found


def _joined(base: str, reference: str) -> tuple[str, str]:
    uri, _, fragment = reference.partition("#")
    try:
        return urljoin(base, uri), unquote(fragment)
    except ValueError:  # An address that is no URI can still be matched as text.
        return uri, unquote(fragment)
