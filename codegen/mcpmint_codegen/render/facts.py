"""The paragraphs of docstrings: our summary, facts from the schema, and the spec's own words if they were asked for."""

from collections.abc import Iterable

from ..merge import Lifecycle, Merged
from ..spec import MethodRow, Schema, Spec, is_dated
from ..widen import Path
from .summaries import Summaries

SITE = "https://modelcontextprotocol.io/specification"


class Facts:
    """Writes the docstring paragraphs for one spec. With `merged`, they say when each item was added or removed."""

    def __init__(self, spec: Spec, merged: Merged | None) -> None:
        self.spec = spec
        self.merged = merged
        self.summaries = Summaries(spec)
        self._field_order = {path: index for index, path in enumerate(merged.fields if merged else ())}
        self._heirs: dict[Path, list[Path]] = {}
        for name, schema in spec.definitions.items() if merged else ():
            for key, field in schema.get("properties", {}).items():
                if "x-from" in field:
                    self._heirs.setdefault((field["x-from"], key), []).append((name,))

    def of_type(self, path: Path, schema: Schema) -> list[str]:
        roles = self._roles(path[0]) if len(path) == 1 else f"The `{'.'.join(path[1:])}` of `{path[0]}`."
        history = _history(self._lifecycle(path), schema)
        link = self._link(path[0], schema) if len(path) == 1 else ""
        facts = _sentences(roles, history, _values(schema))
        return _paragraphs(self.summaries.line(path, {}), facts, schema.get("description"), link)

    def of_field(self, path: Path, schema: Schema) -> list[str]:
        lifecycle = self._lifecycle(path)
        # A field's history is omitted if it matches that of its class and of the subclasses that inherit it.
        owners = [path[:-1], *self._subtypes_with_same_history(path)]
        differs = lifecycle is None or any(lifecycle not in self._implied_lifecycles(owner) for owner in owners)
        history = _history(lifecycle, schema) if differs else ""
        summary, description = self.meaning(path, schema)
        return _paragraphs(_sentences(summary, history, _values(schema)), description)

    def meaning(self, path: Path, schema: Schema) -> tuple[str, str | None]:
        """What a field is for, in our words and in the spec's."""
        return self.summaries.line(path, schema), schema.get("description")

    def of_method(self, row: MethodRow) -> list[str]:
        needs = f"Needs the {row.owner}'s `{row.capability}` capability." if row.capability else ""
        lifecycle = self.merged.methods[row.name] if self.merged else None
        return [_sentences(f"Sends `{row.name}`.", needs, _history(lifecycle, {"deprecated": row.deprecated}))]

    def deprecation(self, path: Path, schema: Schema) -> str | None:
        if not schema.get("deprecated"):
            return None
        lifecycle = self._lifecycle(path)
        return f"Deprecated in MCP {lifecycle.deprecated if lifecycle else self.spec.name}."

    def oldest_first(self, path: Path, keys: Iterable[str]) -> list[str]:
        """A type's keys in the order they were added to the protocol, which no later revision changes."""
        return sorted(keys, key=lambda key: self._field_order.get((*path, key), len(self._field_order)))

    def _lifecycle(self, path: Path) -> Lifecycle | None:
        if self.merged is None:
            return None
        return self.merged.types.get(path[0]) if len(path) == 1 else self.merged.fields.get(path)

    def _subtypes_with_same_history(self, path: Path) -> list[Path]:
        """The types that inherit a field, if it has the same history in them all."""
        subtypes = self._heirs.get(path, [])
        return (
            subtypes
            if all(self._lifecycle((*subtype, path[-1])) == self._lifecycle(path) for subtype in subtypes)
            else []
        )

    def _implied_lifecycles(self, path: Path) -> list[Lifecycle]:
        """The lifecycles that a type's own implies for its fields: the same one, deprecated or not."""
        owner = self._lifecycle(path)
        return [owner, Lifecycle(owner.revisions, None, owner.removed)] if owner else []

    def _roles(self, name: str) -> str:
        rows = self.spec.methods.values()
        for row in rows:
            if row.message == name:
                sent = "asked by the server inside a result" if row.embedded and not self.merged else _senders(row)
                return f"The `{row.name}` {row.kind}, {sent}."
        params = [f"`{row.name}`" for row in rows if row.params == name]
        results = [f"`{row.name}`" for row in rows if name in (row.result, *row.other_results)]
        return _sentences(
            f"The params of {', '.join(params)}." if params else "",
            f"A result of {', '.join(results)}." if results else "",
        )

    def _link(self, name: str, schema: Schema) -> str:
        lifecycle = self._lifecycle((name,))
        revision = lifecycle.revisions[-1] if lifecycle else self.spec.name
        # The site's reference lists the types that have a category.
        if "x-category" not in schema or not (is_dated(revision) or revision == "draft"):
            return ""
        return f"{SITE}/{revision}/schema#{name.lower()}"


def _senders(row: MethodRow) -> str:
    return (
        f"sent by {'either side' if len(row.senders) > 1 else 'the ' + row.senders[0]}" if row.senders else "unlisted"
    )


def _history(lifecycle: Lifecycle | None, schema: Schema) -> str:
    if lifecycle is None:
        return "Deprecated." if schema.get("deprecated") else ""
    deprecated = f"; deprecated in {lifecycle.deprecated}" if lifecycle.deprecated else ""
    removed = f"; removed in {lifecycle.removed}" if lifecycle.removed else ""
    return f"Since {lifecycle.since}{deprecated}{removed}."


def _values(schema: Schema) -> str:
    kinds = {"Known values": "x-known-values", "Deprecated values": "x-deprecated-values"}
    lists = {label: ", ".join(f"`{value}`" for value in schema[key]) for label, key in kinds.items() if key in schema}
    return _sentences(*(f"{label}: {values}." for label, values in lists.items()))


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _paragraphs(*paragraphs: str | None) -> list[str]:
    return [paragraph for paragraph in paragraphs if paragraph]
