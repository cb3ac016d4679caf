"""Facts about values: walks both specs side by side, from the messages down, through references and renames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from math import inf

from .facts import Fact, flipped
from .pairing import Pair, Pairing, Root, split_by
from .places import MISSING, Graph, Name, Place, Route, literal, spread, type_text

CAPABILITIES = ("ClientCapabilities", "ServerCapabilities")
BOUNDS = {"minimum": -inf, "minItems": 0, "minLength": 0, "maximum": inf, "maxItems": inf, "maxLength": inf}


def shape_facts(old: Graph, new: Graph) -> list[Fact]:
    pairing = Pairing(old, new)
    walk = _Walk(pairing)
    facts = walk.run(pairing.message_roots())
    facts += walk.run(pairing.moved_roots(walk.compared))
    return facts + walk.run(pairing.loose_roots(walk.compared))


class _Walk:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.compared: set[Place] = set()
        self._done: set[Pair] = set()

    def run(self, roots: Iterable[Root]) -> list[Fact]:
        """Compares each pair that no earlier run did, once, and gives its facts the routes of the roots above it."""
        roots = list(roots)
        facts: dict[Pair, list[Fact]] = {}
        edges: dict[Pair, list[Pair]] = {}
        pending = [pair for pair, _ in roots]
        while pending:
            if (pair := pending.pop()) not in self._done:
                self._done.add(pair)
                self.compared.update(pair[0].hops, pair[1].hops)
                found = list(self._compare(*pair))
                facts[pair] = [item for item in found if isinstance(item, Fact)]
                edges[pair] = [item for item in found if not isinstance(item, Fact)]
                pending += edges[pair]
        routes: dict[Pair, set[Route]] = {}
        for pair, through in roots:
            spread(pair, through, edges, routes)
        return [replace(fact, routes=routes[pair]) for pair, listed in facts.items() for fact in listed]

    def _compare(self, old: Place, new: Place) -> Iterator[Fact | Pair]:
        """The facts about two places, and the pairs of places below them."""
        if old.id != new.id and self.pairing.same_type(old, new):
            yield Fact("type-renamed", new.name, {old.mark}, old.id, new.id)
        yield from _annotations(old, new)
        if old.target and new.target and self.pairing.same_type(old.target, new.target):
            yield from _bounds(old, new, old, new)
            yield old.target, new.target
        elif old.is_any or new.is_any:
            if old.is_any != new.is_any:
                yield _retyped("type-widened" if new.is_any else "type-narrowed", old, new)
        elif tag := split_by(old, new) or split_by(new, old):
            yield from _tag_values(old, new, tag)
            for a, b in product(old.arms, new.arms):
                yield from _fields(a, b, a.name, b.name, ignored=(tag,))
        else:
            pairs = self._paired_arms(old, new)
            yield from _alternatives(old, new, pairs)
            for a, b in pairs:
                if (a, b) != (old, new) and self.pairing.same_type(a, b):
                    yield a, b
                else:
                    yield from self._insides(a, b, old, new)

    def _paired_arms(self, old: Place, new: Place) -> list[Pair]:
        def of_kind(place: Place, kinds: tuple[str, ...]) -> list[Place]:
            return [arm for arm in place.arms if arm.kind in kinds and not arm.literals]

        families = (("object",), ("array",), ("string",), ("integer", "number"))
        return [pair for kinds in families for pair in self.pairing.arms(of_kind(old, kinds), of_kind(new, kinds))]

    def _insides(self, old: Place, new: Place, old_site: Place, new_site: Place) -> Iterator[Fact | Pair]:
        """Compares two arms of one kind, met at the two sites."""
        yield from _bounds(old, new, old_site, new_site)
        if old.kind == "array":
            yield old.items, new.items
        elif old.kind == "object":
            # A type that did not itself change is not named as the subject: the site that stopped using it is.
            old_name = new_site.name if self.pairing.is_borrowed(old, new) else old.name
            new_name = old_site.name if self.pairing.is_borrowed(new, old) else new.name
            yield from _fields(old, new, old_name, new_name, ignored=_told_elsewhere(old))
            yield old.values, new.values


def _retyped(rule: str, old: Place, new: Place) -> Fact:
    return Fact(rule, new.name, {old.mark}, type_text(old.schema), type_text(new.schema))


def _literals(place: Place) -> dict[str, str]:
    """Each literal that a place allows, with its JSON type."""
    return {literal(value): arm.kind for arm in place.arms for value in arm.literals}


def _uncovered(place: Place, other: Place, paired: set[Place]) -> tuple[list[str], list[Place]]:
    """The literals and the other arms that `place` allows and `other` does not."""
    kinds = {arm.kind for arm in other.arms if not arm.literals} - {"object", "array"}
    kinds |= {"never", "integer"} if "number" in kinds else {"never"}
    theirs = _literals(other)
    values = [value for value, kind in _literals(place).items() if value not in theirs and kind not in kinds]
    arms = [arm for arm in place.arms if not arm.literals and arm.kind not in kinds]
    return values, [arm for arm in arms if arm not in paired or arm.kind == "number"]


def _alternatives(old: Place, new: Place, pairs: list[Pair]) -> Iterator[Fact]:
    paired = {arm for pair in pairs for arm in pair}
    lost_values, lost_arms = _uncovered(old, new, paired)
    new_values, new_arms = _uncovered(new, old, paired)
    lost, gained = bool(lost_values or lost_arms), bool(new_values or new_arms)
    if not (lost or gained):
        return
    old_kinds, new_kinds = ({arm.kind for arm in place.arms if not arm.literals} for place in (old, new))
    if _literals(old).keys() & _literals(new).keys() or old_kinds & new_kinds:
        for value in lost_values:
            yield Fact("enum-value-removed", new.name, {(old.id, f"={value}")}, value=value)
        for value in new_values:
            yield Fact("enum-value-added", new.name, {old.mark}, value=value)
        for arm in lost_arms:
            yield Fact("union-arm-removed", new.name, {(old.id, f"|{arm.id}")}, value=_arm_text(arm))
        for arm in new_arms:
            yield Fact("union-arm-added", new.name, {old.mark}, value=_arm_text(arm))
    elif len(lost_values) == len(new_values) == 1 and not old_kinds and not new_kinds:
        yield Fact("constant-changed", new.name, {old.mark}, lost_values[0], new_values[0])
    else:
        yield _retyped("type-changed" if lost and gained else "type-narrowed" if lost else "type-widened", old, new)


def _tag_values(old: Place, new: Place, tag: str) -> Iterator[Fact]:
    was, now = ({value for arm in place.arms for value in arm.tags[tag]} for place in (old, new))
    for value in sorted(was ^ now):
        marks = {(arm.fields[tag].id, f"={value}") for arm in old.arms} if value in was else {old.mark}
        yield Fact(
            "enum-value-removed" if value in was else "enum-value-added", new.name.field(tag, {}), marks, value=value
        )


def _arm_text(arm: Place) -> str:
    if arm.is_definition:
        return arm.id
    return "{" + ", ".join(arm.fields) + "}" if arm.fields else type_text(arm.schema)


def _annotations(old: Place, new: Place) -> Iterator[Fact]:
    """Changes to the values that an open enum names, and to those that are deprecated."""
    if old.target and new.target and old.target.id == new.target.id:
        before, after = [old], [new]
    else:
        before, after = old.hops, new.hops
    for keyword, added, removed in (
        ("x-known-values", "known-value-added", "known-value-removed"),
        ("x-deprecated-values", "enum-value-deprecated", "enum-value-undeprecated"),
    ):
        was, now = ({literal(v) for hop in hops for v in hop.schema.get(keyword, ())} for hops in (before, after))
        for value in sorted(was ^ now):
            yield Fact(added if value in now else removed, new.name, {(old.id, f"={value}")}, value=value)


def _bounds(old: Place, new: Place, old_site: Place, new_site: Place) -> Iterator[Fact]:
    """A bound or a format may sit on the type, or on the field that refers to it."""
    before, after = old.schema | old_site.schema, new.schema | new_site.schema
    if before.get("format") != after.get("format"):
        yield Fact(
            "format-changed", new_site.name, {old_site.mark}, before.get("format", "none"), after.get("format", "none")
        )
    for keyword, unbounded in BOUNDS.items():
        was, now = before.get(keyword, unbounded), after.get(keyword, unbounded)
        if was != now:
            rule = "bound-tightened" if (now > was) == keyword.startswith("min") else "bound-loosened"
            texts = [str(schema.get(keyword, "none")) for schema in (before, after)]
            yield Fact(rule, new_site.name, {old_site.mark}, texts[0], texts[1], keyword)


def _fields(old: Place, new: Place, old_name: Name, new_name: Name, ignored: tuple[str, ...]) -> Iterator[Fact | Pair]:
    kind = "capability" if new_name.definition in CAPABILITIES else "field"
    for key, was in old.fields.items():
        if key not in new.fields and key not in ignored:
            rule = _presence(kind, "removed", key in old.required)
            rule = "field-loosened" if _takes_over(new, old) else rule
            yield Fact(rule, old_name.field(key, was.schema), {was.mark}, old=type_text(was.schema))
    for key, now in new.fields.items():
        if key in ignored:
            continue
        name = new_name.field(key, now.schema)
        if key not in old.fields:
            rule = _presence(kind, "added", key in new.required)
            rule = "field-constrained" if _takes_over(old, new) else rule
            mark = old.mark if key in new.required else (old.id, f".{key}")
            yield Fact(rule, name, {mark}, new=type_text(now.schema))
            continue
        was = old.fields[key]
        if key in new.required and key not in old.required:
            yield Fact("field-now-required", name, {was.mark, (was.id, MISSING)})
        if key in old.required and key not in new.required:
            yield Fact("field-now-optional", name, {was.mark})
        if change := flipped(kind, was.schema.get("deprecated", False), now.schema.get("deprecated", False)):
            yield Fact(change, name, {was.mark})
        yield was, now


def _presence(kind: str, verb: str, required: bool) -> str:
    return f"required-field-{verb}" if required else f"{kind}-{verb}"


def _told_elsewhere(place: Place) -> tuple[str, ...]:
    """An envelope leaves its payload to the methods, and a method's message leaves the rest to the envelope."""
    if place in place.graph.messages:
        return "jsonrpc", "id", "method"
    return ("params", "result") if place in place.graph.envelopes.values() else ()


def _takes_over(place: Place, other: Place) -> bool:
    """Whether an index signature, which `other` lacks, stands beside the fields that `place` itself declares."""
    is_open = place.schema.get("additionalProperties") == {} and "additionalProperties" not in other.schema
    return is_open and bool(place.fields) and "x-extends" not in place.schema
