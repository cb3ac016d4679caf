"""Facts about values: walks both specs side by side, from the messages down, through references and renames."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from .alternatives import alternative_facts, named_value_facts, tag_facts, type_fact
from .constraints import constraint_facts
from .facts import ANY_METHOD, Fact
from .fields import confined_keys, field_facts, split_facts
from .pairing import Pairing, Root, split_by
from .places import Graph, Pair, Place, Route, propagate_routes
from .results import result_facts

FAMILIES = (("object",), ("array",), ("string",), ("integer", "number"), ("any",))


def shape_facts(old: Graph, new: Graph) -> list[Fact]:
    pairing = Pairing(old, new)
    walk = Walker(pairing)
    facts = walk.run(pairing.message_roots())
    facts += walk.run(pairing.moved_roots(walk.compared))
    facts += walk.run(pairing.unreached_roots(walk.compared))
    return _attributed_to_bases(facts, pairing)


def _attributed_to_bases(facts: list[Fact], pairing: Pairing) -> list[Fact]:
    """Attributes a change in an inherited field to the base type only if the base itself changed.

    A type that stops extending a base loses its fields, while the base keeps them.
    """
    inherited = [fact for fact in facts if fact.name.base != fact.name.definition]
    in_both = {fact.name.base for fact in inherited} & pairing.old.definitions.keys() & pairing.new.definitions.keys()
    roots = [(pairing.pair(base, base), set(ANY_METHOD)) for base in sorted(in_both)]
    of_bases = {fact.key for fact in Walker(pairing).run(roots) if fact.name.base == fact.name.definition}

    # A base that only one spec has gets the change if all its subtypes changed in the same way.
    by_field: dict[tuple[str, str], dict[str, set[object]]] = {}
    for fact in inherited:
        by_field.setdefault(fact.name[1:], {}).setdefault(fact.name.definition, set()).add(fact.key)
    of_all = {field: set.intersection(*subtypes.values()) for field, subtypes in by_field.items()}

    def holds(fact: Fact) -> bool:
        return fact.key in (of_bases if fact.name.base in in_both else of_all.get(fact.name[1:], {fact.key}))

    return [
        fact if holds(fact) else replace(fact, name=fact.name._replace(base=fact.name.definition)) for fact in facts
    ]


class Walker:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.compared: set[Place] = set()
        self.trails: dict[Pair, tuple[Pair, ...]] = {}
        """Each pair that was compared, with the shortest way to it from a root."""

    def run(self, roots: Iterable[Root]) -> list[Fact]:
        """Compares each pair that no earlier run did, once, and gives its facts the routes of the roots above it."""
        roots = list(roots)
        facts: dict[Pair, list[Fact]] = {}
        edges: dict[Pair, list[Pair]] = {}
        trails: list[tuple[Pair, ...]] = [(pair,) for pair, _ in roots]
        for trail in trails:
            if (pair := trail[-1]) not in self.trails:
                self.trails[pair] = trail
                self.compared.update(pair[0].expansion, pair[1].expansion)
                found = list(self._compare(*pair))
                facts[pair] = [item for item in found if isinstance(item, Fact)]
                edges[pair] = [item for item in found if not isinstance(item, Fact)]
                trails += ((*trail, below) for below in edges[pair])
        routes: dict[Pair, set[Route]] = {}
        for pair, through in roots:
            propagate_routes(pair, through, edges, routes)
        return [replace(fact, routes=routes[pair], trail=self.trails[pair]) for pair in facts for fact in facts[pair]]

    def _compare(self, old: Place, new: Place) -> Iterator[Fact | Pair]:
        """The facts about two places, and the pairs of places below them."""
        if old.id != new.id and self.pairing.same_type(old, new):
            reused = old.id in new.graph.definitions
            remarks = ("the old name now means another type",) if reused else ()
            yield Fact("type-renamed", new.name, {old.usage_key}, old.id, new.id, remarks=remarks)
        if self.pairing.is_unchanged(old, new):
            return
        yield from named_value_facts(old, new)
        if old.target and new.target and self.pairing.same_type(old.target, new.target):
            yield from constraint_facts(old, new, (old.target.expansion, new.target.expansion), own=False)
            yield old.target, new.target
        elif old.is_any != new.is_any and not all(any(arm.kind == "any" for arm in p.arms) for p in (old, new)):
            yield type_fact("type-widened" if new.is_any else "type-narrowed", old, new)
        elif old.is_any and new.is_any:
            yield from constraint_facts(old, new, (old.arms, new.arms), own=True)
        elif tag := split_by(old, new) or split_by(new, old):
            pairs = [(a, b) for a in old.arms for b in new.arms]
            yield from tag_facts(old, new, pairs, tag)
            yield from self._compare_with_union(pairs, old, new, [tag])
        else:
            yield from self._compare_arms(old, new)

    def _compare_arms(self, old: Place, new: Place) -> Iterator[Fact | Pair]:
        """Compares two places arm by arm. A place that is no union has one arm."""

        def of_kind(place: Place, kinds: tuple[str, ...]) -> list[Place]:
            return [arm for arm in place.arms if arm.kind in kinds and not arm.literals]

        pairs = [pair for kinds in FAMILIES for pair in self.pairing.arms(of_kind(old, kinds), of_kind(new, kinds))]
        groups = self.pairing.with_split_arms(pairs, old, new)
        pairs = [pair for group in groups for pair in group]
        yield from result_facts(old, new, pairs) if old.results_of else alternative_facts(old, new, pairs)
        for group in groups:
            a, b = group[0]
            if len(group) > 1:
                yield from self._compare_with_union(group, old, new, [])
            elif (a, b) != (old, new) and self.pairing.same_type(a, b):
                yield from constraint_facts(old, new, ([a], [b]), own=False)
                yield a, b
            else:
                yield from self._compare_contents(a, b, old, new, ())
        was, now = ([arm for arm in p.arms if arm.literals or arm.kind in ("boolean", "null")] for p in (old, new))
        if was and now:
            yield from constraint_facts(old, new, (was, now), own=True)

    def _compare_with_union(
        self, pairs: list[Pair], old: Place, new: Place, ignored: list[str]
    ) -> Iterator[Fact | Pair]:
        """Compares an object with each arm of the union that it is in the other spec."""
        whole_is_old = pairs[0][0] is pairs[1][0]
        whole, parts = pairs[0][not whole_is_old], [pair[whole_is_old] for pair in pairs]
        yield from split_facts(whole, parts, whole_is_old=whole_is_old)
        confined = confined_keys(whole, parts)
        for (a, b), part in zip(pairs, parts, strict=True):
            yield from self._compare_contents(
                a, b, old, new, [*ignored, *(key for key in confined if key not in part.fields)]
            )

    def _compare_contents(
        self, old: Place, new: Place, old_site: Place, new_site: Place, ignored: Collection[str]
    ) -> Iterator[Fact | Pair]:
        """Compares two arms of one JSON type. The sites are the places whose arms they are."""
        for fact in constraint_facts(old_site, new_site, ([old], [new]), own=True):
            yield replace(fact, arms=(old, new))
        yield from ((slot, new.slots[step]) for step, slot in old.slots.items() if step in new.slots)
        if old.kind == "array":
            yield old.items, new.items
        elif old.kind == "object":
            old_name, new_name = self.pairing.subject(old, new, new_site), self.pairing.subject(new, old, old_site)
            for found in field_facts(old, new, old_name, new_name, ignored):
                yield replace(found, arms=(old, new)) if isinstance(found, Fact) else found
            yield old.values, new.values
