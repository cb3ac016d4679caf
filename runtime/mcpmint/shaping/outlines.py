"""Shapes an extension's messages: each core type in them by the revision's rule for it, and nothing else.

An extension's generated package says where those are, as outlines. The generator's `render/outlines.py` gives the
notation.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mcpmint.shaping.steps import ShaperBuilder, Step, matches, unchanged

if TYPE_CHECKING:
    from mcpmint.shaping.downgrades import Object
    from mcpmint.shaping.losses import Place

Outlines = Callable[[], Mapping[str, Mapping[str, Any]]]


def outline_step(steps: ShaperBuilder, types: Mapping[str, Any], outline: Any) -> Step:
    """`types` has the outlines of the extension's own types."""
    named: dict[str, Step] = {}

    def own(name: str, value: Any, at: Place) -> Any:
        # A type may hold itself, so its step is built on first use.
        return (named.get(name) or named.setdefault(name, build(types[name])))(value, at)

    def build(outline: Any) -> Step:
        match outline:
            case str() if outline in steps.table.rules:
                return steps.build(outline)
            case {"own": name}:
                return lambda value, at: own(name, value, at)
            case {"items": items}:
                each = build(items)
                return lambda value, at: [each(item, (at, index)) for index, item in enumerate(value)]
            case {"arms": arms}:
                return _union([(pattern, build(arm)) for pattern, arm in arms])
            case {"bases": bases, "fields": fields}:
                by_key = dict.fromkeys(outline.get("inherited", ())) | {
                    key: build(part) for key, part in fields.items()
                }
                others = build(outline["others"]) if "others" in outline else None
                # A base that the revision lacks, such as CacheableResult, has a rule under another name.
                names = [name if (name := f"{base} as a base") in steps.table.rules else base for base in bases]
                return _object([build(name) for name in names], by_key, others)
        return unchanged  # A peer that has the extension knows its types, even those that its revision lacks.

    return build(outline)


def _union(arms: list[tuple[Any, Step]]) -> Step:
    return lambda value, at: next((step for pattern, step in arms if matches(pattern, value)), unchanged)(value, at)


def _object(bases: list[Step], by_key: Mapping[str, Step | None], others: Step | None) -> Step:
    """The bases never see the extension's own keys, since a core key of another revision may have the same name."""

    def shape(value: Object, at: Place) -> Object:
        own = {key: step(item, (at, key)) for key, item in value.items() if (step := by_key.get(key, others))}
        inherited = {key: item for key, item in value.items() if key not in own}
        for base in bases:
            inherited = base(inherited, at)
        return inherited | own

    return shape
