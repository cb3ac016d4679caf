"""The result of a diff: changes with their verdicts."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from ..errors import CodegenError
from ..spec import Spec
from .places import Mark
from .rules import SEVERITIES, Direction, Role, Severity
from .wording import unknown


@dataclass(frozen=True, kw_only=True)
class Change:
    """`old`, `new` and `value` hold the particulars. `types` lists every type that inherits the change."""

    rule: str
    subject: str
    severity: Severity
    affects: tuple[Role, ...]
    methods: tuple[str, ...]
    summary: str
    feature: str
    direction: Direction
    source: Literal["schema", "note"] = "schema"
    types: tuple[str, ...] = ()
    old: str | None = None
    new: str | None = None
    value: str | None = None
    link: str | None = None
    marks: frozenset[Mark] = field(default=frozenset(), repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class Diff:
    """`changes` come breaking first, then by feature. `caveats` say what the report does not cover."""

    old: str
    new: str
    changes: tuple[Change, ...]
    caveats: tuple[str, ...] = ()
    role: Role | None = None  # the side that a filter kept
    specs: tuple[Spec, Spec] = field(repr=False, compare=False)

    def counts(self) -> dict[Severity, int]:
        found = Counter(change.severity for change in self.changes)
        return {severity: found[severity] for severity in SEVERITIES}

    def reaches(self, severity: Severity) -> bool:
        """Whether any change is this severe, or worse."""
        return any(SEVERITIES.index(change.severity) <= SEVERITIES.index(severity) for change in self.changes)

    def filter(
        self, *, role: Role | None = None, methods: Collection[str] = (), severities: Collection[Severity] = ()
    ) -> Self:
        """Keeps the changes that pass each of the filters given."""
        known = {name for spec in self.specs for name in spec.methods}
        for method in methods:
            if method not in known:
                raise CodegenError(unknown(f"method in {self.old} or {self.new}", method, known))
        kept = tuple(
            change
            for change in self.changes
            if (role is None or role in change.affects)
            and (not methods or not set(methods).isdisjoint(change.methods))
            and (not severities or change.severity in severities)
        )
        if len(kept) == len(self.changes):
            return self
        caveat = f"The filters hide {len(self.changes) - len(kept)} of {len(self.changes)} changes."
        return replace(self, changes=kept, role=role or self.role, caveats=(*self.caveats, caveat))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "old": self.old,
            "new": self.new,
            "counts": self.counts(),
            "caveats": list(self.caveats),
            "changes": [change.to_json() for change in self.changes],
        }
