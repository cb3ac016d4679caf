"""Which model a message is held to, and the problems that follow from the message alone."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import mcpmint_types
from mcpmint.checker.models import Models, describe_revisions, models_of
from mcpmint.checker.nodes import Node, Object, Path, Problem
from mcpmint.protocol.tables import MethodTable
from mcpmint_types import METHODS, REVISIONS
from mcpmint_types.names import RESULT_COMPLETE, RESULT_INPUT_REQUIRED

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import Extension, Method, Revision

CORE_TASK = "CreateTaskResult"
RESPONSE_KEYS = frozenset({"jsonrpc", "id", "result", "error"})
REQUEST_KEYS = frozenset({"jsonrpc", "id", "method", "params"})
MAX_REMEMBERED = 10_000


@cache
def pinned_extensions() -> list[Extension]:
    names = [module.name for module in pkgutil.iter_modules(mcpmint_types.__path__) if module.name.startswith("ext_")]
    return [import_module(f"{mcpmint_types.__name__}.{name}").EXTENSION for name in names]


class SchemaRules:
    def __init__(self, extensions: Iterable[Extension]) -> None:
        self.table = MethodTable([*pinned_extensions(), *extensions])
        self._elsewhere: dict[tuple[Any, ...], list[str]] = {}

    def row(self, name: str, revision: Revision) -> Method[Any, Any] | None:
        """An extension may take over the name of a method that the core has dropped, but not of one yet to come."""
        row = revision.methods.get(name)
        return (
            row if row is not None or (not revision.result_types and name in METHODS) else self.table.methods.get(name)
        )

    def of_request(self, message: Json, name: str, revision: Revision) -> list[Problem]:
        """A request or a notification."""
        problems = self._checked(revision, name, lambda models: self._request(models, message, name))
        if not message.keys() <= REQUEST_KEYS:
            problems += _stray_keys(message, REQUEST_KEYS, "params", problems)
        return problems

    def of_result(self, message: Json, name: str | None, kind: str | None, revision: Revision) -> list[Problem]:
        """`kind` is a known `resultType`, or CORE_TASK; None holds the result only to what all results share."""
        problems = self._checked(revision, name, lambda models: self._result(models, message, name, kind))
        if not message.keys() <= RESPONSE_KEYS:
            problems += _stray_keys(message, RESPONSE_KEYS, "result", problems)
        return problems

    def of_error(self, message: Json, revision: Revision, *, by_code: bool) -> list[Problem]:
        models, error = models_of(revision.name), message["error"]
        code = error.get("code") if type(error) is dict else None
        special = models.errors.get(code) if by_code and type(code) is int else None
        node = models.root(special) if special else models.named("JSONRPCErrorResponse", "JSONRPCError")
        problems = _run(node, message, ())
        return problems + _stray_keys(message, RESPONSE_KEYS, "error", problems)

    def of_answer(self, answer: Any, name: str, path: Path, revision: Revision) -> list[Problem]:
        """The answer to an embedded request."""
        models = models_of(revision.name)
        return _run(models.root(models.package.METHODS[name].result), answer, path)

    def _request(self, models: Models, message: Json, name: str) -> list[Problem] | None:
        model, row = models.messages.get(name), self.table.methods.get(name)
        if model is not None:
            return _run(models.root(model), message, ())
        if row is None and name in METHODS:
            return None
        kind = "Request" if (row.kind == "request" if row else "id" in message) else "Notification"
        problems, params = _run(models.named(f"JSONRPC{kind}"), message, ()), message.get("params", {})
        if type(params) is dict:
            for node in (models.named(f"{kind}Params"), *([models.root(row.params)] if row else [])):
                problems += _run(node, params, ("params",))
        return _distinct(problems)

    def _result(self, models: Models, message: Json, name: str | None, kind: str | None) -> list[Problem] | None:
        row, is_core = models.package.METHODS.get(name), True
        if kind in (RESULT_INPUT_REQUIRED, CORE_TASK):
            model = getattr(models.package, CORE_TASK if kind == CORE_TASK else "InputRequiredResult", None)
        elif row is not None and (kind == RESULT_COMPLETE or kind in row.requested_results):
            model = row.result if kind == RESULT_COMPLETE else row.requested_results[kind].model
        else:
            row, is_core = self.table.methods.get(name or "") if kind == RESULT_COMPLETE else None, False
            model = self.table.results.get(kind or "") or (row and row.result)
        if model is None and kind is not None and name in METHODS:
            return None
        envelope = models.named("JSONRPCResultResponse", "JSONRPCResponse")
        if is_core and model is not None:
            return _run(_holding(envelope, models.root(model)), message, ())
        problems = _run(envelope, message, ())
        if model is not None:
            problems += _run(models.root(model), message["result"], ("result",))
        return _distinct(problems)

    def _checked(
        self, revision: Revision, name: str | None, checker: Callable[[Models], list[Problem] | None]
    ) -> list[Problem]:
        """`checker` gives None for a revision that lacks the method. A value that others allow is named as theirs."""
        problems = checker(models_of(revision.name)) or []
        verdicts: dict[str, set[Path]] = {}
        for index, problem in enumerate(problems):
            if problem.rule != "schema" or problem.is_missing or name not in revision.methods:
                continue
            key = (revision.name, name, problem.reason, *(step for step in problem.path if isinstance(step, str)))
            if (others := self._elsewhere.get(key)) is None:
                verdicts = verdicts or {other: _objections(checker(models_of(other))) for other in REVISIONS}
                places = [problem.path[:depth] for depth in range(len(problem.path) + 1)]
                others = [other for other, objections in verdicts.items() if objections.isdisjoint(places)]
                if len(self._elsewhere) < MAX_REMEMBERED:
                    self._elsewhere[key] = others
            if others:
                reason = f"{problem.reason}: that belongs to {describe_revisions(others)}, not to {revision.name}"
                problems[index] = Problem("other-revision", problem.path, reason)
        return problems


def _objections(verdict: list[Problem] | None) -> set[Path]:
    """The places at and below which a revision does not accept what is there, or does not describe it."""
    if verdict is None:
        return {()}
    # A fault in a `type` hides all else in that object.
    return {
        problem.path[:-1] if problem.rule == "schema" and problem.path[-1:] == ("type",) else problem.path
        for problem in verdict
        if problem.rule != "deprecated"
    }


@cache
def _holding(envelope: Object, result: Node) -> Object:
    node = Object(envelope.name)
    node.fields, node.required = {**envelope.fields, "result": result}, envelope.required
    return node


def _run(node: Node, value: Any, path: Path) -> list[Problem]:
    found: list[Problem] = []
    try:
        node.check(value, path, found)
    except RecursionError:
        return [Problem("unchecked", path, "nested too deeply to check")]
    if not found:
        return found
    # What is inside a deprecated thing goes without saying.
    deprecated = {problem.path for problem in found if problem.rule == "deprecated"}
    return [
        problem
        for problem in found
        if problem.rule != "deprecated" or deprecated.isdisjoint(problem.path[:n] for n in range(len(problem.path)))
    ]


def _distinct(problems: list[Problem]) -> list[Problem]:
    return list({(problem.rule, problem.path): problem for problem in problems}.values())


def _stray_keys(message: Json, known: frozenset[str], body: str, problems: list[Problem]) -> list[Problem]:
    """Keys beside the body. One that is missing inside it is told of there, by a change to `problems`."""
    strays = dict.fromkeys(key for key in message if key not in known)
    for index, problem in enumerate(problems):
        if problem.is_missing and problem.path[:-1] == (body,) and problem.path[-1] in strays:
            del strays[str(problem.path[-1])]
            problems[index] = problem._replace(reason=f'is missing: it stands beside "{body}", and belongs in it')
    return [Problem("stray-key", (key,), f'is no part of JSON-RPC; does it belong in "{body}"?') for key in strays]
