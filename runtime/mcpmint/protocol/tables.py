"""Looking methods up in the generated tables, and reading their params and results."""

from __future__ import annotations

import re
from collections import ChainMap
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, get_args

from pydantic_core import SchemaValidator, ValidationError

import mcpmint_types
from mcpmint.errors import InvalidParams, explain
from mcpmint.protocol.capabilities import EXTENSIONS, applies
from mcpmint.shaping import other_result_type
from mcpmint_types import HELD_BACK, METHODS, REVISIONS, Gate, Method, revision
from mcpmint_types._prechecks import PARAMS
from mcpmint_types.names import RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.shaping.outlines import Outlines
    from mcpmint_types import Extension, Revision


Declaration: TypeAlias = "Extension | str | tuple[Extension | str, Json]"
"""A generated package's `EXTENSION` or an id, alone or paired with its settings."""

KNOWN_REVISIONS = (*REVISIONS, *HELD_BACK)
LABEL = "[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
EXTENSION_ID = rf"{LABEL}(?:\.{LABEL})*/(?:[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?)?"


def chosen_revisions(names: str | Iterable[str] | None) -> list[str]:
    """Newest first. A held-back revision is among them only if it is named."""
    chosen = set(REVISIONS if names is None else [names] if isinstance(names, str) else names)
    if not chosen or not chosen.issubset(KNOWN_REVISIONS):
        raise ValueError(f"Choose revisions among {', '.join(KNOWN_REVISIONS)}; got {sorted(chosen)}")
    return [name for name in reversed(KNOWN_REVISIONS) if name in chosen]


def newest(names: Iterable[str], *, handshake: bool) -> Revision | None:
    """The first of `names` in one era. Tables are loaded only as far as that."""
    return next((revision(name) for name in names if revision(name).handshake == handshake), None)


def declarations_in(extensions: Any) -> Iterable[Any]:
    """Wrap a single id or `EXTENSION` in a list. Both are iterable, so either would be mistaken for a list."""
    return (
        [extensions] if isinstance(extensions, str) or hasattr(extensions, "id") else cast("Iterable[Any]", extensions)
    )


class MethodTable:
    """The methods that one side knows: each revision's, its extensions', and its own."""

    def __init__(self, extensions: Iterable[Declaration] = ()) -> None:
        self.settings: dict[str, Json] = {}
        """What goes under `capabilities.extensions`."""
        self.methods: dict[str, Method[Any, Any]] = {}
        self.results: Mapping[str, Any] = {}
        """By `resultType`. A class is imported when it is looked up."""
        self.result_needs: dict[str, str] = {}
        """The capability of the extension that adds each of `results`."""
        self.result_outlines: dict[str, Outlines] = {}
        """Where each of `results` holds core types."""
        self.extend(extensions)

    def extend(self, extensions: Iterable[Declaration]) -> None:
        for item in declarations_in(extensions):
            self.add(*(item if type(item) is tuple else (item,)))

    def add(self, extension: Extension | str, settings: Json | None = None) -> None:
        """Declare an extension, and learn its types if it has any."""
        name = extension if isinstance(extension, str) else extension.id
        if not re.fullmatch(EXTENSION_ID, name):
            raise ValueError(f"An extension's id has a prefix and a name, as in 'com.example/gears'; got {name!r}")
        self.settings[name] = to_wire(settings or {})
        if not isinstance(extension, str):
            self.add_types(extension)

    def add_types(self, extension: Extension) -> None:
        """Learn an extension's methods and result types without declaring it."""
        self.methods.update({name: _completed(row) for name, row in extension.methods.items()})
        self.results = ChainMap(extension.results, self.results)  # type: ignore[arg-type]
        self.result_needs.update(dict.fromkeys(extension.results, EXTENSIONS + extension.id))
        if outlines := getattr(extension, "outlines", None):  # A package from an earlier release has none.
            self.result_outlines.update(dict.fromkeys(extension.results, outlines))

    def include(self, other: MethodTable) -> None:
        """Learn another table's methods and result types."""
        self.methods.update(other.methods)
        self.results = ChainMap(other.results, self.results) if other.results else self.results  # type: ignore[arg-type]
        self.result_needs.update(other.result_needs)
        self.result_outlines.update(other.result_outlines)

    def with_undeclared(self, extension: Extension) -> MethodTable:
        """Return a copy that has an extension's types, and does not declare it."""
        table = MethodTable()
        table.include(self)
        table.add_types(extension)
        table.settings = {name: value for name, value in self.settings.items() if name != extension.id}
        return table

    def usable(self, capability: str | None, revision: Revision) -> bool:
        """Whether a capability exists in a revision.

        An extension that adds a `resultType` needs a revision that has those.
        """
        return revision.result_types or capability not in self.result_needs.values()

    def declare(self, declared: Json, revision: Revision) -> None:
        for name, settings in self.settings.items():
            if self.usable(EXTENSIONS + name, revision):
                declared.setdefault("extensions", {})[name] = settings

    def learn(self, method: str | Method[Any, Any]) -> str:
        """The method's name. A row that a user wrote is remembered."""
        if isinstance(method, str):
            return method
        if method.name not in METHODS and self.methods.get(method.name) is not method:
            self.methods[method.name] = _completed(method)
        return method.name

    def row(self, name: str, kind: Literal["request", "notification"]) -> Method[Any, Any]:
        """The row that holds for every revision."""
        return self.methods.get(name) or METHODS.get(name) or vendor_method(name, kind)

    def rows(self, revision: Revision) -> Mapping[str, Method[Any, Any]]:
        own = {name: row for name, row in self.methods.items() if self.usable(row.capability, revision)}
        return {**own, **revision.methods}

    def find(
        self, name: str, revision: Revision, sender: str, kind: Literal["request", "notification"]
    ) -> Method[Any, Any] | None:
        """Return a method's row, or None if `sender` may not send it in this revision.

        An unknown name is a vendor's.
        """
        method = revision.methods.get(name)
        if method is None:
            if (method := self.methods.get(name)) is None:
                return None if name in METHODS else vendor_method(name, kind)
            if not self.usable(method.capability, revision):
                return None
        return method if sender in method.senders and method.kind == kind else None

    def other_result(self, method: Method[Any, Any], kind: Any) -> Any:
        """The class of the result with this `resultType` that may come in place of the method's own, or None."""
        if kind == RESULT_INPUT_REQUIRED:
            return mcpmint_types.InputRequiredResult
        if not isinstance(kind, str):
            return None
        return method.requested_results[kind].model if kind in method.requested_results else self.results.get(kind)

    def result_to_wire(self, method: Method[Any, Any], result: Any) -> Json:
        """What a handler returned, as JSON that is valid for the merged type. A model may have been altered."""
        value = {} if result is None else to_wire(result)
        other = self.other_result(method, value.get("resultType"))
        if other is None and "task" in value and other_result_type(method, value) == "CreateTaskResult":
            other = mcpmint_types.CreateTaskResult
        wire: Json = (method.read_result(value) if other is None else other.model_validate(value)).to_wire()
        return wire


def is_unasked(method: Method[Any, Any], params: Json, kind: Any) -> bool:
    """Whether a result of this `resultType` needs a param that the request does not have."""
    requested = method.requested_results.get(kind) if isinstance(kind, str) else None
    return requested is not None and not applies(Gate(requested.param, None, ""), params)


def _completed(row: Method[Any, Any]) -> Method[Any, Any]:
    """Fill in defaults for the columns that a row lacks because an earlier release generated it."""
    for column, default in vars(Method(row.name, params=object)).items():
        vars(row).setdefault(column, default)
    return row


@lru_cache(maxsize=256)
def vendor_method(name: str, kind: Literal["request", "notification"]) -> Method[Any, Any]:
    senders = ("client", "server")
    if kind == "request":
        return Method(name, params=mcpmint_types.RequestParams, result=mcpmint_types.Result, senders=senders)
    return Method(name, params=mcpmint_types.NotificationParams, kind=kind, senders=senders)


def to_wire(value: Any) -> Json:
    """A model of any generated package, or a mapping by wire key."""
    if type(value) is dict:
        return value
    if hasattr(value, "to_wire"):
        wire: Json = value.to_wire()
        return wire
    if isinstance(value, str | bytes | list | int | float):
        raise TypeError(f"Expected a model of mcpmint_types or a dict, not a value of type {type(value).__name__}")
    return dict(value)


def params_to_wire(method: Method[Any, Any], params: Any) -> Json:
    """The caller's params as JSON. Raises ValidationError before anything is sent."""
    try:
        wire: Json = method.read_params({} if params is None else to_wire(params)).to_wire()
    except AttributeError:
        if isinstance(method, str):
            raise TypeError(f"Give a row of a method table, such as METHODS[{method!r}], not its name") from None
        raise
    return wire


def precheck(method: Method[Any, Any], revision: Revision) -> Callable[[Json], bool]:
    """A quick test that a request's params are valid, which makes no model. If it fails, `decode` decides."""
    is_merged = method.name in PARAMS and method is revision.methods.get(method.name)
    return _precheck(method.name) if is_merged else lambda params: False


@cache
def _precheck(name: str) -> Callable[[Json], bool]:
    return SchemaValidator(PARAMS[name]).isinstance_python


def decode(method: Method[Any, Any], params: Json) -> Any:
    try:
        return method.read_params(params)
    except ValidationError as error:
        raise InvalidParams(f"Invalid params for {method.name}: {explain(error)}") from None


def check_answer(key: str, question: Json, answer: Any) -> None:
    """Raises InvalidParams unless this entry of `inputResponses` is a result of its question's method."""
    try:
        METHODS[question["method"]].read_result(answer)
    except ValidationError as error:
        raise InvalidParams(f"inputResponses.{key} does not answer its question: {explain(error)}") from None


def severity(level: str) -> int:
    """Return the rank of a log level. The schema lists the levels by rising severity."""
    levels = get_args(mcpmint_types.LoggingLevel)
    if level not in levels:
        raise ValueError(f"{level!r} is not one of the log levels: {', '.join(levels)}")
    return levels.index(level)
