"""Judging a JSON value by a tree of nodes, and saying in a few words where and why it fails."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pydantic_core import ValidationError

from mcpmint.errors import explain
from mcpmint.json_schema import UnusableSchema
from mcpmint.json_schema.keywords import KEYWORDS
from mcpmint.utils.deadline import TooCostly

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence


Path: TypeAlias = tuple[str | int, ...]

KINDS: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    type(None): "null",
}
MAX_QUOTED = 80
MAX_PROBLEMS = 20_000
"""Most problems collected for one message, since all are kept in memory until its check ends."""
PLAIN_KEY = re.compile(r"[A-Za-z_]\w{0,60}", re.ASCII)


class Problem(NamedTuple):
    rule: str
    path: Path
    reason: str
    is_missing: bool = False


def quoted(value: Any) -> str:
    """A short, printable form of a value from the transcript."""
    if isinstance(value, dict | list):
        return KINDS[type(value)]
    text = json.dumps(value[:MAX_QUOTED] if isinstance(value, str) else value)
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}..."


def format_path(path: Path) -> str:
    """Such as `result.content[0].type`."""
    steps = (f".{step}" if type(step) is str and PLAIN_KEY.fullmatch(step) else f"[{quoted(step)}]" for step in path)
    return "".join(steps).removeprefix(".")


def either(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last


def has_fault(problems: Iterable[Problem]) -> bool:
    return any(problem.rule == "schema" for problem in problems)


class SchemaNode(ABC):
    kinds: tuple[type, ...]
    """The Python types of the JSON values that it may accept."""
    plain: type | None = None
    """Every value of this type is valid, so a parent need not ask."""
    values: tuple[Any, ...] = ()
    """The only values allowed, if they are listed."""

    @abstractmethod
    def check(self, value: Any, path: Path, found: list[Problem]) -> None: ...

    def wanted(self) -> list[str]:
        kinds = [kind for kind in self.kinds if kind is not int or float not in self.kinds]
        return [quoted(value) for value in self.values] or [KINDS[kind] for kind in kinds]

    def mismatch(self, value: Any, path: Path) -> Problem:
        # A string is named only where one was to be chosen: any other may be long, or secret.
        given = KINDS[str] if type(value) is str and not self.values else quoted(value)
        return Problem("schema", path, f"should be {either(self.wanted())}, not {given}")


class AnyNode(SchemaNode):
    kinds = tuple(KINDS)

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        return


BOUNDS: dict[str, tuple[Callable[[Any, Any], bool] | None, str]] = {
    "minimum": (lambda value, bound: value >= bound, "should be greater than or equal to {bound}"),
    "maximum": (lambda value, bound: value <= bound, "should be less than or equal to {bound}"),
    "exclusiveMinimum": (lambda value, bound: value > bound, "should be greater than {bound}"),
    "exclusiveMaximum": (lambda value, bound: value < bound, "should be less than {bound}"),
    "minLength": (lambda value, bound: len(value) >= bound, "should have at least {bound} characters"),
    "maxLength": (lambda value, bound: len(value) <= bound, "should have at most {bound} characters"),
    "minItems": (lambda value, bound: len(value) >= bound, "should have at least {bound} items, not {size}"),
    "maxItems": (lambda value, bound: len(value) <= bound, "should have at most {bound} items, not {size}"),
    "minProperties": (lambda value, bound: len(value) >= bound, "should have at least {bound} keys, not {size}"),
    "maxProperties": (lambda value, bound: len(value) <= bound, "should have at most {bound} keys, not {size}"),
    "multipleOf": (None, "should be a multiple of {bound}"),
    "pattern": (None, "should match the pattern {bound!r}"),
    "uniqueItems": (None, "should have unique items"),
}
"""For each keyword, its test and what is said of a value that fails. None stands for the test in `json_schema`."""


def _check_bounds(bounds: Mapping[str, Any], value: Any, path: Path, found: list[Problem]) -> None:
    for keyword, bound in bounds.items():
        test, reason = BOUNDS[keyword]
        try:
            fits = KEYWORDS[keyword](bound)(value) if test is None else test(value, bound)
        except (TooCostly, UnusableSchema) as error:
            return found.append(Problem("unchecked", path, str(error)))
        if not fits:
            size = len(value) if isinstance(value, list | dict) else None
            return found.append(Problem("schema", path, reason.format(bound=bound, size=size)))


class ScalarNode(SchemaNode):
    """Any value of `open_kinds` that is within `bounds`, or one of those that are `listed`."""

    def __init__(self, open_kinds: tuple[type, ...], listed: tuple[Any, ...], bounds: Mapping[str, Any]) -> None:
        self.open_kinds, self.listed, self.bounds = open_kinds, listed, bounds
        self.kinds = tuple(dict.fromkeys([*open_kinds, *map(type, listed)]))
        self.values = () if open_kinds else listed
        self.plain = open_kinds[0] if open_kinds and not bounds else None

    def wanted(self) -> list[str]:
        return super().wanted() or ["left out"]

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        kind = type(value)
        if kind in self.open_kinds or (kind is float and int in self.open_kinds and value.is_integer()):
            _check_bounds(self.bounds, value, path, found)
        elif not any(value == each and (kind is bool) == (type(each) is bool) for each in self.listed):
            found.append(self.mismatch(value, path))


class ModelNode(SchemaNode):
    """An object that a generated model validates, where there is no schema to go by."""

    kinds = (dict,)

    def __init__(self, validate: Callable[[Any], object]) -> None:
        self._validate = validate

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        try:
            self._validate(value)
        except ValidationError as error:
            found.append(Problem("schema", path, f"does not fit the extension's model: {explain(error)}"))


class ContainerNode(SchemaNode):
    """An array or a map of one kind of item. A tuple has other kinds first, in `prefix`."""

    def __init__(
        self, kind: type, item: SchemaNode, bounds: Mapping[str, Any], prefix: Sequence[SchemaNode] = ()
    ) -> None:
        self.kinds = (kind,)
        self.item = item
        self.bounds = bounds
        self.prefix = prefix
        if isinstance(item, AnyNode) and not bounds and not prefix:
            self.plain = kind

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        if type(value) not in self.kinds:
            return found.append(self.mismatch(value, path))
        _check_bounds(self.bounds, value, path, found)
        for index, (node, item) in enumerate(zip(self.prefix, value, strict=False)):
            node.check(item, (*path, index), found)
        node, start = self.item, len(self.prefix)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[start:], start):
            if type(item) is not node.plain:
                if len(found) >= MAX_PROBLEMS:
                    return found.append(Problem("unchecked", path, "has too many findings to be checked to its end"))
                node.check(item, (*path, key), found)


class LazyNode(SchemaNode):
    """A reference to a recursive type, resolved on first use."""

    def __init__(self, resolve: Callable[[], SchemaNode]) -> None:
        self._resolve = resolve

    @cached_property
    def node(self) -> SchemaNode:
        return self._resolve()

    @property
    def kinds(self) -> tuple[type, ...]:  # type: ignore[override]
        return self.node.kinds

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        self.node.check(value, path, found)


class ObjectNode(SchemaNode):
    """An object's schema. Its attributes are set after construction, since a field may refer back to it."""

    kinds = (dict,)

    def __init__(self, name: str) -> None:
        self.name = name
        self.fields: dict[str, SchemaNode] = {}
        self.required: list[str] = []
        self.others: SchemaNode | None = AnyNode()
        """What any other key may hold; None if there may be none."""
        self.is_deprecated = False
        self.notes: Mapping[str, tuple[str, str]] = {}
        """The rule and the reason for keys that are valid, but deprecated or of another revision."""

    @cached_property
    def tags(self) -> dict[str, tuple[Any, ...]]:
        """The fields with listed values, which tell it from the other arms of a union."""
        return {key: node.values for key, node in self.fields.items() if node.values}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_folded(key): key for key in self.fields}

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        if type(value) is not dict:
            return found.append(self.mismatch(value, path))
        if self.is_deprecated:
            found.append(Problem("deprecated", path, f"{self.name} is deprecated"))
        for key in self.required:
            if key not in value:
                found.append(self._missing(key, value, path))
        fields, notes = self.fields, self.notes
        for key, item in value.items():
            node = fields.get(key)
            if key in notes:
                found.append(Problem(notes[key][0], (*path, key), notes[key][1]))
            if node is None:
                self._check_other(key, value, path, found)
            elif (kind := type(item)) is not node.plain and not (kind is str and item in node.values):
                before = len(found)
                node.check(item, (*path, key), found)
                if item is None and len(found) > before and key not in self.required:
                    found[before:] = [Problem("schema", (*path, key), "should be left out, not null")]

    def _missing(self, key: str, value: dict[str, Any], path: Path) -> Problem:
        unknown_keys = [other for other in list(value)[:50] if other not in self.fields and len(other) < MAX_QUOTED]
        near = [other for other in unknown_keys if _folded(other) == _folded(key)]
        near = near or get_close_matches(key, unknown_keys, 1, 0.75)
        hint = f"; is {quoted(near[0])} meant to be it?" if near else ""
        return Problem("schema", (*path, key), f"is missing{hint}", is_missing=True)

    def _check_other(self, key: str, value: dict[str, Any], path: Path, found: list[Problem]) -> None:
        if self.others is None:
            return found.append(Problem("schema", (*path, key), "is not allowed here"))
        self.others.check(value[key], (*path, key), found)
        meant = self._spellings.get(_folded(key))
        if meant is not None and meant not in value and meant not in self.required:
            found.append(Problem("misspelt-key", (*path, key), f"will be ignored; the field is {quoted(meant)}"))


def _folded(key: str) -> str:
    return key.replace("_", "").replace("-", "").lower()


class UnionNode(SchemaNode):
    """Valid if any arm accepts the value. If none does, only the likeliest arm's problems are reported."""

    def __init__(self, arms: list[SchemaNode]) -> None:
        self.arms = arms

    @cached_property
    def kinds(self) -> tuple[type, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(kind for arm in self.arms for kind in arm.kinds))

    @cached_property
    def _by_kind(self) -> dict[type, list[SchemaNode]]:
        # To JSON, 2.0 is an integer.
        alike = {kind: {kind, int} if kind is float else {kind} for kind in KINDS}
        return {kind: [arm for arm in self.arms if alike[kind].intersection(arm.kinds)] for kind in KINDS}

    @cached_property
    def _by_type(self) -> dict[Any, list[SchemaNode]]:
        """The arms for each value of `type`, if they all have one."""
        arms = self._by_kind[dict]
        types = [arm.tags.get("type", ()) if isinstance(arm, ObjectNode) else () for arm in arms]
        names = {name for values in types for name in values} if all(types) else ()
        return {name: [arm for arm, values in zip(arms, types, strict=True) if name in values] for name in names}

    def wanted(self) -> list[str]:
        return [word for arm in self.arms for word in arm.wanted()]

    def check(self, value: Any, path: Path, found: list[Problem]) -> None:
        arms = self._by_kind[type(value)]
        if not arms:
            return found.append(self.mismatch(value, path))
        if type(value) is dict and type(tag := value.get("type")) is str:
            arms = self._by_type.get(tag, arms)
        if len(arms) > 1 and type(value) is dict:
            fitting = [arm for arm in arms if _has_tags(arm, value)]
            if len(fitting) != 1 and (problem := _wrong_tag(arms, value, path)):
                return found.append(problem)
            arms = fitting or arms
        if len(arms) == 1:
            return arms[0].check(value, path, found)
        tries = []
        for arm in arms:
            problems: list[Problem] = []
            arm.check(value, path, problems)
            if not problems:
                return
            known = len(value.keys() & arm.fields.keys()) if isinstance(arm, ObjectNode) else 0
            depth = max(len(problem.path) for problem in problems)
            tries.append(((has_fault(problems), -known, len(problems), -depth), problems))
        found.extend(min(tries, key=lambda attempt: attempt[0])[1])


def _has_tags(arm: SchemaNode, value: dict[str, Any]) -> bool:
    if isinstance(arm, ObjectNode):
        for key, allowed in arm.tags.items():
            if value[key] not in allowed if key in value else key in arm.required:
                return False
    return True


def _wrong_tag(arms: list[SchemaNode], value: dict[str, Any], path: Path) -> Problem | None:
    """The problem, if there is a key whose value rules out every arm."""
    objects = [arm for arm in arms if isinstance(arm, ObjectNode)]
    for key in objects[0].tags if len(objects) == len(arms) else ():
        if all(key in arm.tags for arm in objects):
            allowed = [tag for arm in objects for tag in arm.tags[key]]
            if key in value and value[key] not in allowed:
                reason = f"should be {either(map(quoted, allowed))}, not {quoted(value[key])}"
                return Problem("schema", (*path, key), reason)
            if key not in value and all(key in arm.required for arm in objects):
                reason = f"is missing; it should be {either(map(quoted, allowed))}"
                return Problem("schema", (*path, key), reason, is_missing=True)
    return None
