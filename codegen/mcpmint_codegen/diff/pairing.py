"""Decides what in the old spec corresponds to what in the new one."""

from collections.abc import Iterator
from functools import cached_property

from .. import overlay
from ..spec import MethodRow, Schema, referred_names
from .facts import ANY_METHOD
from .places import Graph, Name, Pair, Place, Route, routes_of, type_text

Root = tuple[Pair, set[Route]]

# The share of fields that two differently named objects must have in common to count as the same arm.
LEAST_LIKENESS = 1 / 3
INPUT_REQUIRED = "InputRequiredResult"


class Pairing:
    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new

    @cached_property
    def _renames(self) -> set[tuple[str, str]]:
        forward, backward = (overlay.load().renames_for(graph.spec) for graph in (self.old, self.new))
        renames = {(a, b) for a, b in forward.items() if a not in backward}
        return renames | {(b, a) for a, b in backward.items() if a not in forward}

    @cached_property
    def _changed(self) -> set[str]:
        """The old definitions that the new spec lacks or writes differently, and all that lead to one of those."""
        was, now = self.old.spec.definitions, self.new.spec.definitions
        changed: set[str] = set()
        fresh = {name for name in was if name not in now or not _is_equal(was[name], now[name])}
        while fresh:
            changed |= fresh
            fresh = {name for name, uses in self.old.uses.items() if not fresh.isdisjoint(uses)} - changed
        return changed

    def is_unchanged(self, old: Place, new: Place) -> bool:
        """Whether two places, and all the types that they lead to, are written alike."""
        return _is_equal(old.schema, new.schema) and self._changed.isdisjoint(referred_names(old.schema))

    def same_type(self, old: Place, new: Place) -> bool:
        """Whether two definitions are one type: same name, a listed rename, or each name is in only one spec."""
        exclusive = old.id not in self.new.definitions and new.id not in self.old.definitions
        return old.is_definition and new.is_definition and (self._named_alike(old, new) or exclusive)

    def _named_alike(self, old: Place, new: Place) -> bool:
        return old.id == new.id or (old.id, new.id) in self._renames

    def subject(self, place: Place, counterpart: Place, site: Place) -> Name:
        """The name for a field that only `place` has. `site` is where the other spec has the counterpart.

        If the type itself did not change, the name is that of the place that started or stopped using it.
        """
        a, b = place.name.definition, counterpart.name.definition
        in_both = a in counterpart.graph.definitions
        was_inline = a in place.graph.public and not counterpart.is_definition
        if a == b or {(a, b), (b, a)} & self._renames or not (in_both or was_inline):
            return place.name
        return counterpart.name if b == site.name.definition else site.name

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

    def with_split_arms(self, pairs: list[Pair], old: Place, new: Place) -> list[list[Pair]]:
        """Each pair of arms, and after it a further pair for each arm that the object was split into or joined from.

        Such an arm is paired with nothing else, and has a field of the object that its first partner lacks.
        """
        taken = {arm for pair in pairs for arm in pair}

        def further(whole: Place, first: Place, union: Place) -> list[Place]:
            missing = whole.fields.keys() - first.fields.keys()
            spare = [arm for arm in union.arms if arm not in taken and not tags_differ(whole, arm)]
            found = [arm for arm in spare if not missing.isdisjoint(arm.fields)]
            taken.update(found)
            return found

        groups = []
        for a, b in pairs:
            more: list[Pair] = []
            if not (a.is_definition and self._named_alike(a, b)):
                more = [(a, arm) for arm in further(a, b, new)] or [(arm, b) for arm in further(b, a, old)]
            groups.append([(a, b), *more])
        return groups

    def _likeness(self, old: Place, new: Place) -> float:
        if (old.id, new.id) in self._renames:
            return 2
        if not old.fields and not new.fields:
            if type_text(old.schema) != type_text(new.schema):
                return LEAST_LIKENESS
            return 1 if old.keywords == new.keywords else 2 * LEAST_LIKENESS
        if tags_differ(old, new):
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
            yield self.pair(was.message, now.message), sent
            if was.result and now.result:
                yield from ((pair, answered) for pair in self._results(was, now))
            uses = {was.kind: sent} | ({"result": answered, "error": answered} if was.result else {})
            for kind in uses.keys() & envelope_routes.keys():
                envelope_routes[kind] |= uses[kind]
        for kind, routes in envelope_routes.items():
            if kind in self.new.envelopes:
                yield (self.old.envelopes[kind], self.new.envelopes[kind]), routes | ANY_METHOD
        before, after = self.old.unbound_results, self.new.unbound_results
        for tag in sorted(before.keys() & after.keys()):
            yield (before[tag], after[tag]), {Route("", "server")}

    def _results(self, was: MethodRow, now: MethodRow) -> Iterator[Pair]:
        """Pairs a method's results. Whether it may ask for input is a fact about the method, and is left out."""
        if was.asks and now.asks:
            yield self.pair(INPUT_REQUIRED, INPUT_REQUIRED)
        old, new = ([n for n in (row.result, *row.other_results) if n and n != INPUT_REQUIRED] for row in (was, now))
        if set(old) == set(new):
            yield from (self.pair(name, name) for name in old)
        elif len(old) == len(new) == 1:
            yield self.pair(old[0], new[0])
        else:
            yield self.old.results(was, old), self.new.results(now, new)

    def moved_roots(self, compared: set[Place]) -> Iterator[Root]:
        """Types that both specs send but in different messages, like capabilities after the handshake was removed."""
        rows = [row for graph in (self.old, self.new) for row in graph.spec.methods.values()]
        tops = {name for row in rows for name in (row.message, row.params, row.result)}
        for name in sorted((self.old.routes.keys() & self.new.routes.keys()) - tops):
            was, now = self.old.routes[name], self.new.routes[name]
            writers = {route.writer for route in was} & {route.writer for route in now}
            if writers and compared.isdisjoint(self.pair(name, name)):
                yield self.pair(name, name), {route for route in was | now if route.writer in writers}

    def unreached_roots(self, compared: set[Place]) -> Iterator[Root]:
        """Public types, and objects that no method uses, such as errors, other than bases and response wrappers."""
        schemas = [schema for graph in (self.old, self.new) for schema in graph.spec.definitions.values()]
        bases = {base for schema in schemas for base in schema.get("x-extends", ())}
        known = bases | self.old.routes.keys() | self.new.routes.keys()
        public = self.old.public | self.new.public
        for name in sorted(self.old.definitions.keys() & self.new.definitions.keys()):
            pair = self.pair(name, name)
            if name in public or (
                name not in known and compared.isdisjoint(pair) and all(map(_is_standalone_object, pair))
            ):
                yield pair, set(ANY_METHOD)

    def pair(self, old: str, new: str) -> Pair:
        return self.old.definitions[old], self.new.definitions[new]


def split_by(whole: Place, union: Place) -> str | None:
    """The enum field of an object that the other side has made into a union, with an arm for each value."""
    if len(whole.arms) == 1 < len(union.arms):
        for key, values in whole.arms[0].tags.items():
            parts = [arm.tags.get(key, set()) for arm in union.arms]
            if all(parts) and sum(part < values for part in parts) > 1:
                return key
    return None


def tags_differ(old: Place, new: Place) -> bool:
    return any(old.tags[key].isdisjoint(new.tags[key]) for key in old.tags.keys() & new.tags.keys())


def _is_equal(old: Schema, new: Schema) -> bool:
    """The texts are compared too, because to Python True equals 1."""
    return old == new and repr(old) == repr(new)


def _is_standalone_object(place: Place) -> bool:
    is_wrapper = place.fields.keys() >= {"jsonrpc", "result"}
    return place.kind == "object" and not is_wrapper and "x-imported" not in place.schema
