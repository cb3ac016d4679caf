"""Translates between the merged form of a message and a revision's own, where the overlay says that they differ.

This is the last step on the way out, after shaping, and the first on the way in, before validation. So the rest of the
runtime sees only the merged form. Neither direction changes its input, and each leaves alone what it cannot recognise.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Literal

from mcpmint.shaping.downgrades import STRUCTURED, Object, set_flag, spell_out_structured, texts_of
from mcpmint.shaping.losses import record_loss
from mcpmint.shaping.steps import matches
from mcpmint_types.shaping import Arm, Block, Default, Flag, Move, Split, table

if TYPE_CHECKING:
    from collections.abc import Mapping

    from mcpmint.shaping.losses import Place
    from mcpmint_types import Revision
    from mcpmint_types.shaping import Edit, Rewrite

Part = Literal["params", "result", "error"]
ABSENT = object()


def to_wire_form(revision: Revision | None, method: str, part: Part, value: Object, losses: Place = None) -> Object:
    """A shaped value as it travels in this revision."""
    if revision is None or not revision.rewritten:
        return value
    rules = table(revision.name).rewrites
    return _walk(rules, _root(rules, method, part), value, losses, writing=True)  # type: ignore[no-any-return]


def to_merged_form(revision: Revision | None, method: str, part: Part, value: Any) -> Any:
    """A value that came from a peer of this revision, as the merged types have it."""
    if revision is None or not revision.rewritten:
        return value
    rules = table(revision.name).rewrites
    return _walk(rules, _root(rules, method, part), value, None, writing=False)


def _root(rules: Mapping[str, Rewrite], method: str, part: Part) -> Rewrite | None:
    return rules.get(part if part == "error" else f"{method} {part}")


def _walk(rules: Mapping[str, Rewrite], rule: Rewrite | str | None, value: Any, at: Place, writing: bool) -> Any:
    rule = rules.get(rule) if isinstance(rule, str) else rule
    if rule is None:
        return value
    if rule.cases:
        case = next((case for pattern, case in rule.cases if matches(pattern, value)), None)
        return _walk(rules, case, value, at, writing)
    if isinstance(value, list):
        return [_walk(rules, rule.items, item, (at, index), writing) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if rule.edits and not writing:
        for edit in rule.edits:
            value = _read(edit, value)
        if STRUCTURED in value and value.get("content") == []:
            value = spell_out_structured(value, None)  # Readers of the merged form expect it as text too.
    value = {
        key: _walk(rules, rule.fields.get(key, rule.others), item, (at, key), writing) for key, item in value.items()
    }
    for edit in reversed(rule.edits) if writing else ():
        value = _write(edit, value, at)
    return value


def _write(edit: Edit, value: Object, at: Place) -> Object:
    match edit:
        case Move():
            return _move(value, edit.path, edit.to, edit.values)
        case Block() if edit.key in value:
            block = {"type": edit.type, edit.inner: value[edit.key]}
            return {**_without(value, edit.key), "content": [*value.get("content", ()), block]}
        case Flag() if edit.key in value:
            if value[edit.key] and edit.to not in value:
                text = {edit.text: next(iter(texts_of(value)), "")} if edit.text else {}
                value = {**value, edit.to: {**edit.fill, **text}}
            return _without(value, edit.key)
        case Split() if arms := [arm for arm in edit.arms if all(key in value for key in arm.need)]:
            return _as_arm(min(arms, key=lambda arm: len(_lost(arm, value))), value, at)
    return value


def _read(edit: Edit, value: Object) -> Object:
    match edit:
        case Move():
            return _move(value, edit.to, edit.path, tuple((wire, merged) for merged, wire in edit.values))
        case Default() if _get(value, edit.path) in (ABSENT, None):
            return _put(value, edit.path, copy.deepcopy(edit.value))
        case Block() if edit.key not in value and isinstance(content := value.get("content"), list):
            for index, block in enumerate(content):
                if matches({"type": (edit.type,), edit.inner: None}, block):
                    return {**value, "content": content[:index] + content[index + 1 :], edit.key: block[edit.inner]}
        case Flag() if edit.to in value:
            return set_flag(edit, value, None)
        case Split():
            for arm in edit.arms:
                if arm.tags and arm.tags.items() <= value.items():
                    return _without(value, *arm.tags)
    return value


def _lost(arm: Arm, value: Object) -> list[str]:
    """The keys that say something for which the arm has no place. A flag that is false says nothing."""
    return [key for key in arm.lacks if value.get(key, False) is not False]


def _as_arm(arm: Arm, value: Object, at: Place) -> Object:
    for key in _lost(arm, value):
        record_loss((at, key), "dropped: the revision has no place for it beside the other fields")
        if key == STRUCTURED and "content" not in arm.lacks:
            value = spell_out_structured(value, at)
    return {**_without(value, *arm.lacks), **arm.tags}


def _move(value: Object, source: tuple[str, ...], goal: tuple[str, ...], pairs: tuple[tuple[Any, Any], ...]) -> Object:
    if (moved := _get(value, source)) is ABSENT:
        return value
    return _put(_remove(value, source), goal, next((new for old, new in pairs if old == moved), moved))


def _get(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def _put(value: Any, path: tuple[str, ...], item: Any) -> Object:
    holder = value if isinstance(value, dict) else {}
    return {**holder, path[0]: _put(holder.get(path[0]), path[1:], item) if path[1:] else item}


def _remove(value: Object, path: tuple[str, ...]) -> Object:
    """An object that this leaves empty goes too."""
    rest = _remove(value[path[0]], path[1:]) if path[1:] else None
    return {**value, path[0]: rest} if rest else _without(value, path[0])


def _without(value: Object, *keys: str) -> Object:
    return {key: item for key, item in value.items() if key not in keys}
