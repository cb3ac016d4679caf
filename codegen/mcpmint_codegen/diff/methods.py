"""The method table of one spec, and a grid of which revisions have each method."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..spec import MethodRow, Spec
from .rules import ROLES, other
from .verdicts import feature_of, feature_order
from .wording import aligned, visible


@dataclass(frozen=True)
class Cell:
    """`status` is present, deprecated or absent; or added or removed, in the revision where that happened."""

    status: str
    senders: tuple[str, ...] = ()
    embedded: bool = False

    @property
    def initials(self) -> str:
        return " ".join(sender[0].upper() for sender in self.senders) + "*" * self.embedded


@dataclass(frozen=True)
class GridRow:
    name: str
    feature: str
    revisions: dict[str, Cell]


def grid(columns: Mapping[str, Spec]) -> list[GridRow]:
    """A row for each method, given the revisions oldest first. Extensions never mark a method added or removed."""
    specs = list(columns.values())
    rows = [
        GridRow(name, feature_of(name, *specs), dict(zip(columns, _cells(name, specs), strict=True)))
        for name in {name for spec in specs for name in spec.methods}
    ]
    return sorted(rows, key=lambda row: (feature_order(row.feature), row.name.startswith("notifications/"), row.name))


def _cells(name: str, specs: list[Spec]) -> Iterator[Cell]:
    previous = None
    for spec in specs:
        had = None if previous is None or spec.extension else name in previous.methods
        if row := spec.methods.get(name):
            status = "deprecated" if row.deprecated else "added" if had is False else "present"
            yield Cell(status, row.senders, row.embedded)
        else:
            yield Cell("removed" if had else "absent")
        previous = previous if spec.extension else spec


def grid_json(columns: Mapping[str, Spec]) -> dict[str, Any]:
    return {"format": 1, "revisions": list(columns), "methods": [asdict(row) for row in grid(columns)]}


def grid_text(columns: Mapping[str, Spec]) -> str:
    """The revisions side by side, and below them each extension with only its own methods."""
    revisions = {name: spec for name, spec in columns.items() if not spec.extension}
    extensions = [{name: spec} for name, spec in columns.items() if spec.extension]
    legend = "C: the client sends it. S: the server does. S*: inside an input_required result."
    return "\n\n".join([*map(_grid_lines, [revisions, *extensions]), legend])


def _grid_lines(columns: Mapping[str, Spec]) -> str:
    def cell_text(cell: Cell) -> str:
        word = cell.status if cell.status in ("deprecated", "removed") else ""
        return f"{cell.initials} {word}".strip() or "."

    rows = [[row.name, *map(cell_text, row.revisions.values())] for row in grid(columns)]
    return "\n".join(aligned([["METHOD", *columns], *rows]))


def table_json(label: str, spec: Spec) -> dict[str, Any]:
    return {"format": 1, "revision": label, "methods": [asdict(row) for row in spec.methods.values()]}


def table_text(spec: Spec) -> str:
    if not spec.methods:
        return "This schema has no methods."
    rows = [
        [row.name, ", ".join(row.senders), capability_text(row) or "-", row.result or "-", ", ".join(traits(row))]
        for row in (spec.methods[each.name] for each in grid({spec.name: spec}))
    ]
    return "\n".join(aligned([["METHOD", "SENT BY", "CAPABILITY", "RESULT", "NOTES"], *rows]))


def capability_text(row: MethodRow, capability: str | None = None) -> str | None:
    """A capability that the method needs, with the side that declares it."""
    owners = [role if row.owner == "sender" else other(role) for role in ROLES if role in row.senders]
    owners = owners if row.declared_by == "both" else [row.declared_by]
    capability = capability or row.capability
    return capability and f"{owners[0] if len(owners) == 1 else row.owner}: {visible(capability)}"


def traits(row: MethodRow) -> list[str]:
    words = {
        "deprecated": row.deprecated,
        "embedded": row.embedded,
        "paginated": row.paginated,
        "cacheable": row.cacheable,
        "may ask for input": row.asks,
        "may be a task": row.taskable,
        "gated params": bool(row.gates),
    }
    return [word for word, holds in words.items() if holds]
