"""The registered functions of a server and of all that are mounted in it, by the keys that requests use."""

from __future__ import annotations

import logging
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from mcpmint.errors import McpError
from mcpmint.server.provider import LIST_METHODS, NOUNS, Component
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from mcpmint.server.context import Context
    from mcpmint.server.provider import Kind


class KeyIndex:
    """Finds a component with no await, and refuses a clash as soon as it arises, at whatever depth."""

    def __init__(self) -> None:
        self.components: dict[Kind, dict[str, Component]] = {kind: {} for kind in LIST_METHODS}
        self._outer: list[tuple[KeyIndex, Callable[[Kind, Component], Component]]] = []

    def add(self, kind: Kind, component: Component) -> None:
        _put(self._places(kind, component))

    def remove(self, kind: Kind, key: str) -> None:
        for _, held, component in self._places(kind, self.components[kind][key]):
            del held[component.key]

    def include_in(self, outer: KeyIndex, mounted: Callable[[Kind, Component], Component]) -> None:
        """Keep each component in `outer` too, now and later, as `mounted` presents it there."""
        if outer.is_within(self):
            raise ValueError("A server cannot be mounted in itself, or in one that is mounted in it")
        known = [(kind, component) for kind, held in self.components.items() for component in held.values()]
        _put([place for kind, component in known for place in outer._places(kind, mounted(kind, component))])
        self._outer.append((outer, mounted))

    def is_within(self, other: KeyIndex) -> bool:
        return self is other or any(outer.is_within(other) for outer, _ in self._outer)

    def _places(self, kind: Kind, component: Component) -> list[tuple[Kind, dict[str, Component], Component]]:
        places = [(kind, self.components[kind], component)]
        for outer, mounted in self._outer:
            places += outer._places(kind, mounted(kind, component))
        return places


def _put(places: list[tuple[Kind, dict[str, Component], Component]]) -> None:
    """Add all of them or none."""
    for kind, held, component in places:
        if (taken := held.get(component.key)) is not None:
            if taken.source == component.source:
                problem = f"There is already a {NOUNS[kind]} {taken.key!r}; remove it first, or choose another name"
                raise ValueError(problem)
            raise ValueError(clash(kind, taken, component))
    for _, held, component in places:
        held[component.key] = component


class Ambiguous(Component):
    """A key that several upstreams have. It is listed as the first of them, and using it is an error.

    Mounts and filters treat each of the `rivals` by itself, so that a hidden one clashes with nothing.
    """

    trusted = True

    def __init__(self, kind: Kind, rivals: Sequence[Component]) -> None:
        super().__init__(rivals[0].listing, scopes=rivals[0].scopes, tags=rivals[0].tags)
        self.kind, self.rivals = kind, rivals

    async def run(self, ctx: Context) -> None:
        raise McpError(INTERNAL_ERROR, clash(self.kind, *self.rivals[:2]))

    complete = run


def as_one(kind: Kind, rivals: Sequence[Component]) -> Component:
    """The component that stands for all that have one key."""
    return rivals[0] if len(rivals) == 1 else Ambiguous(kind, rivals)


def clash_log() -> Callable[[str], None]:
    """A function that logs each clash once. What a provider has is known only as it is listed, and lists recur."""
    return lru_cache(maxsize=1024)(partial(logging.getLogger("mcpmint").error, "%s"))


def clash(kind: Kind, one: Component, other: Component) -> str:
    advice = "give one a prefix" if kind in ("tool", "prompt") else "a prefix does not change URIs"
    return f"The {NOUNS[kind]} {other.key[:200]!r} is in both {one.source} and {other.source}; {advice}"
