"""Links the changes that belong together: a removal to what replaces it, and an addition to what calls for it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from .. import overlay, sources
from ..overlay.settlements import Block, Flag, Keys, Move, path_of
from ..spec import Spec, is_dated
from .changes import Change
from .places import Graph, Name
from .rules import RULES
from .wording import code, listed


def replacement_for(names: Collection[str], spec: Spec, rule: str | None = None) -> overlay.Replacement | None:
    """The overlay's advice on a subject that `spec` lacks or deprecates, unless what it names is gone too."""
    for entry in (*overlay.load().replacements, *_settled()):
        is_later = not is_dated(spec.name) or spec.name >= entry.revision
        is_about = not set(names).isdisjoint(entry.subjects) and (not entry.rules or rule in entry.rules)
        if is_later and is_about and all(_exists(name, spec) for name in entry.by):
            return entry
    return None


def _settled() -> Iterator[overlay.Replacement]:
    """An entry that tells shaping where a field went tells the reader too, so nobody has to say it twice."""
    for _, entry in overlay.load().entries():
        if not isinstance(entry, Move | Flag | Block):
            continue
        old, new = (_subject(entry.definition, keys) for keys in (entry.property, entry.on_the_wire()))
        advice = f"Use {code(new)}."
        if isinstance(entry, Flag):
            advice = f"Use {code(new)}, which is present where this was true."
        elif isinstance(entry, Block):
            advice = f"Use {code(entry.key)} in a block of type {code(entry.type)} in {code(new)}."
        yield overlay.Replacement(revision=entry.since, subjects=[old], by=[new], reason=advice)


def _subject(definition: str, keys: Keys) -> str:
    name = Name(definition, definition)
    for key in path_of(keys):
        name = name.field(key, {})
    return str(name)


def _exists(subject: str, spec: Spec) -> bool:
    return Graph(spec).has(subject) or any(subject in extension.methods for extension in sources.pinned_extensions())


def with_replacements(changes: Iterable[Change], new: Spec) -> list[Change]:
    def advised(change: Change) -> Change:
        names = [change.value or ""] if change.rule.startswith("result-") else change.names
        if RULES[change.rule].retires and (entry := replacement_for(names, new, change.rule)):
            return replace(change, replacement=entry.reason, replaced_by=tuple(entry.by))
        return change

    return [advised(change) for change in changes]


def with_new_neighbours(changes: list[Change]) -> list[Change]:
    """Where the overlay names no replacement for a field, points to the fields that its object gained."""
    additions = [change for change in changes if change.rule in ("field-added", "required-field-added")]

    def pointed(change: Change) -> Change:
        if change.rule not in ("field-removed", "required-field-removed") or change.replacement:
            return change
        objects = {_split(name)[0] for name in change.names}
        keys = {key for other in additions for owner, key in map(_split, other.names) if owner in objects}
        remark = f"its object gained {listed([code(key) for key in sorted(keys)])}" if keys else None
        return replace(change, remarks=(*change.remarks, remark)) if remark else change

    return [pointed(change) for change in changes]


def _split(subject: str) -> tuple[str, str]:
    """The object and the key in the name of a field."""
    owner, _, key = subject.removesuffix('"]').rpartition('["' if subject.endswith('"]') else ".")
    return owner, key


def with_needed_additions(changes: list[Change]) -> list[Change]:
    """Makes an addition breaking if a breaking change calls for it, since nobody is then free to ignore it."""
    breaking = [change for change in changes if change.severity == "breaking"]

    def needed(addition: Change) -> Change:
        if addition.severity != "compatible" or not addition.rule.endswith("-added"):
            return addition
        for words, calls_for in (("replaces", _is_replaced_by), ("needed for", _needs)):
            if subjects := sorted({change.subject for change in breaking if calls_for(change, addition)}):
                remark = f"{words} {listed([code(subject) for subject in subjects])}"
                return replace(addition, severity="breaking", remarks=(remark, *addition.remarks))
        return addition

    return [needed(change) for change in changes]


def _is_replaced_by(change: Change, addition: Change) -> bool:
    return change.rule.endswith("-removed") and _needs(change, addition)


def _needs(change: Change, addition: Change) -> bool:
    if not set(change.replaced_by).isdisjoint(addition.names):
        return True
    if change.rule in ("gate-added", "gate-changed") and addition.rule == "capability-added":
        return change.new == addition.subject.partition(".")[2]
    return change.rule == "result-added" and addition.rule == "known-value-added" and change.new == addition.value
