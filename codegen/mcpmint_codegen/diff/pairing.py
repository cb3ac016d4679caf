"""Decides what in the old spec corresponds to what in the new one."""

from collections.abc import Iterator

from .. import overlay
from .facts import ANY_METHOD
from .places import Graph, Place, Route, routes_of, type_text

Pair = tuple[Place, Place]
Root = tuple[Pair, set[Route]]

# The share of their fields that two differently named objects must have in common to be one arm, changed.
LEAST_LIKENESS = 1 / 3


class Pairing:
    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        forward, backward = (overlay.load().renames_for(graph.spec) for graph in (old, new))
        self._renames = {(a, b) for a, b in forward.items() if a not in backward}
        self._renames |= {(b, a) for a, b in backward.items() if a not in forward}

    def same_type(self, old: Place, new: Place) -> bool:
        """Whether two definitions are one type: by name, by the overlay, or as a name that only one side has."""
        exclusive = old.id not in self.new.definitions and new.id not in self.old.definitions
        return old.is_definition and new.is_definition and (self._named_alike(old, new) or exclusive)

    def _named_alike(self, old: Place, new: Place) -> bool:
        return old.id == new.id or (old.id, new.id) in self._renames

    def is_borrowed(self, place: Place, counterpart: Place) -> bool:
        """Whether a place lies in a type that both specs have, while its counterpart lies in another."""
        a, b = place.name.definition, counterpart.name.definition
        return a != b and a in counterpart.graph.definitions and not {(a, b), (b, a)} & self._renames

    def arms(self, old: list[Place], new: list[Place]) -> list[Pair]:
        """Pairs the arms of one JSON type in two unions, the most alike first."""
        if len(old) == len(new) == 1:
            return [(old[0], new[0])]
        by_id = {arm.id: arm for arm in new if arm.is_definition}
        pairs = {arm: by_id[arm.id] for arm in old if arm.id in by_id}
        taken = set(pairs.values())
        candidates = [(a, b) for a in old if a not in pairs for b in new if b not in taken]
        scores = {pair: self._likeness(*pair) for pair in candidates}
        for a, b in sorted(candidates, key=lambda pair: -scores[pair]):
            if scores[a, b] >= LEAST_LIKENESS and a not in pairs and b not in taken:
                pairs[a] = b
                taken.add(b)
        return list(pairs.items())

    def _likeness(self, old: Place, new: Place) -> float:
        if (old.id, new.id) in self._renames:
            return 2
        if not old.fields and not new.fields:
            return 1 if type_text(old.schema) == type_text(new.schema) else LEAST_LIKENESS
        if any(old.tags[key].isdisjoint(new.tags[key]) for key in old.tags.keys() & new.tags.keys()):
            return 0
        likeness = len(old.fields.keys() & new.fields.keys()) / len(old.fields.keys() | new.fields.keys())
        swapped = old.id in self.new.definitions and new.id in self.old.definitions
        return 0 if swapped and likeness < 1 else likeness

    def message_roots(self) -> Iterator[Root]:
        """What both specs send: the messages and results of their common methods, and the envelopes around them."""
        envelope_routes: dict[str, set[Route]] = {kind: set() for kind in self.old.envelopes}
        for name, was in self.old.spec.methods.items():
            if not (now := self.new.spec.methods.get(name)):
                continue
            sent = routes_of(was) & routes_of(now) or routes_of(now)
            answered = routes_of(was, answer=True) & routes_of(now, answer=True) or routes_of(now, answer=True)
            yield self._pair(was.message, now.message), sent
            if was.result and now.result:
                yield self._pair(was.result, now.result), answered
            for result in was.other_results:
                if result in now.other_results:
                    yield self._pair(result, result), answered
            uses = {was.kind: sent} | ({"result": answered, "error": answered} if was.result else {})
            for kind in uses.keys() & envelope_routes.keys():
                envelope_routes[kind] |= uses[kind]
        for kind, routes in envelope_routes.items():
            if kind in self.new.envelopes:
                yield (self.old.envelopes[kind], self.new.envelopes[kind]), routes | ANY_METHOD
        if (before := self.old.spec.extension) and (after := self.new.spec.extension):
            for tag in sorted(before.results.keys() & after.results.keys()):
                yield self._pair(before.results[tag], after.results[tag]), {Route("", "server")}

    def moved_roots(self, compared: set[Place]) -> Iterator[Root]:
        """Types that still travel, but in other messages, as the capabilities did when the handshake went."""
        rows = [row for graph in (self.old, self.new) for row in graph.spec.methods.values()]
        tops = {name for row in rows for name in (row.message, row.params, row.result)}
        for name in sorted((self.old.routes.keys() & self.new.routes.keys()) - tops):
            was, now = self.old.routes[name], self.new.routes[name]
            writers = {route.writer for route in was} & {route.writer for route in now}
            if writers and compared.isdisjoint(self._pair(name, name)):
                yield self._pair(name, name), {route for route in was | now if route.writer in writers}

    def loose_roots(self, compared: set[Place]) -> Iterator[Root]:
        """Objects that no method leads to, such as errors. Bases and wrappers of results say nothing new."""
        schemas = [schema for graph in (self.old, self.new) for schema in graph.spec.definitions.values()]
        bases = {base for schema in schemas for base in schema.get("x-extends", ())}
        known = bases | self.old.routes.keys() | self.new.routes.keys()
        for name in sorted((self.old.definitions.keys() & self.new.definitions.keys()) - known):
            pair = self._pair(name, name)
            if compared.isdisjoint(pair) and all(map(_stands_alone, pair)):
                yield pair, set(ANY_METHOD)

    def _pair(self, old: str, new: str) -> Pair:
        return self.old.definitions[old], self.new.definitions[new]


def split_by(whole: Place, union: Place) -> str | None:
    """The enum field of an object that the other side has made into a union, with an arm for each value."""
    if len(whole.arms) == 1 < len(union.arms):
        for key, values in whole.arms[0].tags.items():
            parts = [arm.tags.get(key, set()) for arm in union.arms]
            if all(parts) and sum(part < values for part in parts) > 1:
                return key
    return None


def _stands_alone(place: Place) -> bool:
    is_wrapper = place.fields.keys() >= {"jsonrpc", "result"}
    return place.kind == "object" and not is_wrapper and "x-imported" not in place.schema
