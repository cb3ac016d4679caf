"""Turns what a client sent into the arguments of a function: JSON for a tool, text for a prompt or a resource."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mcpmint.errors import MAX_REASONS, InvalidParams, ToolError, explain, shortened
from mcpmint.functions.guards import is_flat
from mcpmint.functions.hint_checker import hint_checker
from mcpmint.functions.lenient import read_leniently
from mcpmint.functions.settings import Settings
from mcpmint.functions.signatures import Signature
from mcpmint.functions.validators import json_validator, text_validator
from mcpmint.json_schema import SchemaChecker
from mcpmint.utils.deadline import TooCostly, within


class JsonArguments:
    """Reads a tool's arguments: strictly, and only if that fails, leniently.

    Args:
        given: Checks the tool's explicit input schema, if it has one.
        mirrored: The arguments that headers mirror. A gateway may have acted on those, so they are read as sent.
    """

    def __init__(
        self, signature: Signature, settings: Settings, given: SchemaChecker | None, mirrored: Collection[str]
    ) -> None:
        self._signature = signature
        self._limits = settings.limits
        self._ignore_unknown = settings.ignore_unknown_arguments
        self._given = given
        self._mirrored = mirrored
        adapter = signature.adapter(closed=given is None and not self._ignore_unknown)
        self._convert = json_validator(adapter.core_schema, self._limits)
        self._is_flat = given is None and is_flat(adapter.core_schema)

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises ToolError if they do not fit."""
        if self._is_flat:
            try:
                return self._convert(arguments)
            except ValidationError:
                pass
        try:
            return within(self._limits.validation, self._read, arguments)
        except TooCostly as error:
            raise ToolError(f"Invalid arguments: {error}") from None

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._given is not None and not self._given.fits(arguments):
            arguments = self._check_given(self._leniently(self._given, arguments, set()))
        try:
            return self._convert(arguments)
        except ValidationError as error:
            failure = error
        try:
            if (lenient := self._by_hints(arguments, failure)) is not arguments:
                return self._convert(self._check_given(lenient))
        except ValidationError as error:
            failure = error
        except TooCostly as error:
            raise TooCostly(f"{explain(failure)}; {error}") from None
        raise ToolError(_refusal(failure, self._signature))

    def _check_given(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._given is not None and (problems := self._given.problems(arguments)):
            known = self._given.schema.get("properties", {})
            is_closed = self._given.schema.get("additionalProperties") is False
            unknown = [key for key in arguments if key not in known] if is_closed else []
            raise ToolError(f"Invalid arguments: {problems}{_suggestion(unknown, known)}")
        return arguments

    def _by_hints(self, arguments: dict[str, Any], failure: ValidationError) -> dict[str, Any]:
        places = [problem["loc"] for problem in failure.errors(include_url=False, include_input=False)]
        # A hint may take more than its schema says, and what it took must not change.
        fitting = self._signature.keys - {place[0] for place in places} if all(places) else set()
        if blank := [key for key in self._signature.absent_if_blank - fitting if arguments.get(key) == ""]:
            arguments = {key: value for key, value in arguments.items() if key not in blank}
        return arguments if self._hinted is None else self._leniently(self._hinted, arguments, fitting)

    def _leniently(self, checker: SchemaChecker, arguments: dict[str, Any], fitting: set[Any]) -> dict[str, Any]:
        keep = fitting | {key for key in self._mirrored if arguments.get(key) is not None}
        return read_leniently(checker, arguments, self._limits.message_values, keep, self._ignore_unknown)

    @cached_property
    def _hinted(self) -> SchemaChecker | None:
        return hint_checker(self._signature, self._limits)


class TextArguments:
    """Converts a prompt's arguments or a URI's variables by their hints."""

    def __init__(self, signature: Signature, settings: Settings) -> None:
        self._signature = signature
        self._limits = settings.limits
        adapter = signature.adapter(closed=not settings.ignore_unknown_arguments)
        self._convert = text_validator(adapter.core_schema, self._limits)

    def read(self, texts: Mapping[str, Any]) -> dict[str, Any]:
        """Raises InvalidParams if they do not fit."""
        absent = self._signature.absent_if_blank
        given = {key: text for key, text in texts.items() if text != "" or key not in absent}
        try:
            return within(self._limits.validation, self._convert, given)
        except ValidationError as error:
            raise InvalidParams(_refusal(error, self._signature)) from None
        except TooCostly as error:
            raise InvalidParams(f"Invalid arguments: {error}") from None


def _refusal(error: ValidationError, signature: Signature) -> str:
    problems = error.errors(include_url=False, include_input=False)
    unknown = [str(each["loc"][0]) for each in problems if each["type"] == "extra_forbidden" and len(each["loc"]) == 1]
    return f"Invalid arguments: {explain(error)}{_suggestion(unknown, signature.parameters)}"


def _suggestion(unknown: list[str], known: Collection[str]) -> str:
    """A sentence that helps a model to correct the names of its arguments, or "" if they are all known."""
    if not unknown:
        return ""
    from difflib import get_close_matches

    names = {name.lower(): name for name in known}
    guesses = [
        f"{names[close]!r} for {key!r}"
        for key in map(shortened, unknown[:MAX_REASONS])
        for close in get_close_matches(key.lower(), names, 1)
    ]
    if guesses:
        return f". Did you mean {' and '.join(guesses)}?"
    return shortened(f". The arguments are: {', '.join(known)}") if known else ". There are no arguments"
