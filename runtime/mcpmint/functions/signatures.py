"""What a function takes: which parameters the client fills, which one gets the context, and how it is called."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, get_args, get_origin

from pydantic import BeforeValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from mcpmint.errors import InvalidParams, explain
from mcpmint.functions.docstrings import parse_docstring
from mcpmint.functions.encoding import BadResult, dump
from mcpmint.functions.hints import adapter_for, arms, enclosing_names, resolve, signature_of
from mcpmint.functions.schemas import json_schema, without_null
from mcpmint.functions.threads import as_async
from mcpmint.functions.validators import as_text, text_validator
from mcpmint.json_schema.subschemas import Schema
from mcpmint.limits import Limits
from mcpmint.utils.deadline import TooCostly

_EMPTY = inspect.Parameter.empty


class ContextHint:
    """The base of `Context`. A parameter of this type gets the call's context, and is no argument of the client's."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    key: str  # Its name on the wire.
    hint: Any
    default: Any  # The function's own, which Python fills in; a `Field` default is part of the hint.
    required: bool
    title: str | None
    description: str | None


class Signature:
    """A function's parameters. Hints are resolved on first use, so they may name what is defined after the function."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {fn!r}; give options such as the name by keyword")
        named, bound = fn, set[str]()
        while isinstance(named, functools.partial):
            bound |= named.keywords.keys()
            named = named.func
        is_instance = not (inspect.isroutine(named) or inspect.isclass(named) or hasattr(named, "__wrapped__"))
        self._source = inspect.unwrap(type(named).__call__ if is_instance else named)
        self.name: str = getattr(fn, "__name__", None) or getattr(named, "__name__", type(named).__name__)
        if inspect.isgeneratorfunction(named) or inspect.isasyncgenfunction(named):
            raise TypeError(f"{self.name} is a generator; return the whole result, and report progress through ctx")
        self._docstring = (self._source.__doc__ if is_instance else None) or named.__doc__
        self._signature = signature_of(fn)
        self._local_names = enclosing_names(self._source, self._signature)
        # What a partial has bound is not the client's to see or change.
        self.declared = {name: p for name, p in self._signature.parameters.items() if name not in bound}
        kinds = {p.kind: p for p in self.declared.values()}
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            raise TypeError(f"{self.name} takes *args, but arguments arrive by name")
        self.extras = kinds.get(inspect.Parameter.VAR_KEYWORD)
        self._bound = bound
        self._fn = fn
        self.limits = Limits()

    @cached_property
    def _documentation(self) -> tuple[str | None, dict[str, str]]:
        return parse_docstring(self._docstring)

    @property
    def description(self) -> str | None:
        return self._documentation[0]

    @cached_property
    def returns(self) -> Any:
        return self._resolve(self._signature.return_annotation)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return {name: self._resolve(p.annotation) for name, p in self.declared.items() if p is not self.extras}

    @cached_property
    def _context_names(self) -> list[str]:
        bare = ["ctx"] if "ctx" in self._hints and self.declared["ctx"].annotation is _EMPTY else []
        return bare + [name for name, hint in self._hints.items() if any(map(_is_context, arms(hint)))]

    @property
    def takes_context(self) -> bool:
        return bool(self._context_names)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters that the client fills, by their names on the wire."""
        found = [self._parameter(name, hint) for name, hint in self._hints.items() if name not in self._context_names]
        return {parameter.key: parameter for parameter in found}

    def adapter(self, *, closed: bool) -> TypeAdapter[Any]:
        """For all the arguments as one dict. Unknown ones go to `**kwargs`; else they are refused if `closed`."""
        # A TypedDict, unlike a model, reserves no names and validates straight into the dict to call with.
        fields = {p.name: p.hint if p.required else NotRequired[p.hint] for p in self.parameters.values()}
        options: dict[str, Any] = {"closed": True} if closed else {}
        if self.extras:
            options = {"extra_items": self._resolve(self.extras.annotation)}
        typed_dict: Any = TypedDict
        hint = typed_dict("Arguments", fields, **options)
        if self.extras and (reserved := (self._bound | self._hints.keys()) - self.parameters.keys()):
            hint = Annotated[hint, BeforeValidator(functools.partial(_refuse_names, reserved))]
        return adapter_for(hint, self.name)

    def input_schema(self, adapter: TypeAdapter[Any]) -> Schema:
        schema = json_schema(adapter, "validation", self.name)
        for key, described in schema["properties"].items():
            parameter = self.parameters[key]
            if parameter.description:
                described["description"] = parameter.description
            # None often only marks "not given", where null is no valid value.
            if parameter.default is not _EMPTY and (
                parameter.default is not None or without_null(described) != described
            ):
                with suppress(BadResult):
                    described["default"] = dump(parameter.default)[0]
        return schema

    @cached_property
    def invoke(self) -> Callable[[dict[str, Any], Any], Awaitable[Any]]:
        """Calls the function with a dict of validated arguments, which it may change, and the context."""
        call = as_async(self._fn)
        context_names = self._context_names
        positional = [p for p in self.declared.values() if p.kind is p.POSITIONAL_ONLY]

        def invoke(arguments: dict[str, Any], ctx: Any) -> Awaitable[Any]:
            for name in context_names:
                arguments[name] = ctx
            if not positional:
                return call(**arguments)
            values = [arguments.pop(p.name, p.default) for p in positional]
            return call(*values, **arguments)

        return invoke

    def convert(self, texts: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments from their text. Raises InvalidParams."""
        given = {key: text for key, text in texts.items() if text != "" or key not in self._absent_if_blank}
        try:
            arguments: dict[str, Any] = self._from_text(given)
        except ValidationError as error:
            raise InvalidParams(f"Invalid arguments: {explain(error)}") from None
        except TooCostly as error:
            raise InvalidParams(f"Invalid arguments: {error}") from None
        return arguments

    def choices(self, argument: str) -> list[str]:
        """The values of a Literal, Enum or bool parameter, as text."""
        values: list[Any] = []
        for arm in arms(self.parameters[argument].hint) if argument in self.parameters else ():
            if get_origin(arm) is Literal:
                values += get_args(arm)
            elif isinstance(arm, type) and issubclass(arm, Enum):
                values += arm
            elif arm is bool:
                values += [True, False]
        return [as_text(value) for value in values if value is not None]

    @cached_property
    def _from_text(self) -> Callable[[Any], Any]:
        return text_validator(self.adapter(closed=True), self.limits)

    @cached_property
    def _absent_if_blank(self) -> set[str]:
        """The optional parameters for which "" means absent. Hosts send "" for a field that the user left empty."""
        optional = (p for p in self.parameters.values() if not p.required)
        return {p.key for p in optional if not any(arm is str or arm is Any for arm in arms(p.hint))}

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _EMPTY:
            return Any
        module_names = getattr(self._source, "__globals__", {})
        # Linters move the import of Context under TYPE_CHECKING.
        local_names = ({} if "Context" in module_names else {"Context": ContextHint}) | self._local_names
        try:
            return resolve(annotation, module_names, local_names)
        except NameError as error:
            raise TypeError(f"A type hint of {self.name} cannot be resolved: {error}") from error

    def _parameter(self, name: str, hint: Any) -> Parameter:
        default = self.declared[name].default
        if isinstance(default, FieldInfo):
            hint, default = Annotated[hint, default], _EMPTY
        key, required, title, description = name, default is _EMPTY, None, self._documentation[1].get(name)
        for field in get_args(hint)[1:] if get_origin(hint) is Annotated else ():
            if isinstance(field, str):
                description = field
            elif isinstance(field, FieldInfo):
                if field.validation_alias is not None and not isinstance(field.validation_alias, str):
                    raise TypeError(f"The alias of {name} in {self.name} must be a plain string")
                key = field.validation_alias or key
                required = required and field.is_required()
                title = field.title or title
                description = field.description or description
        return Parameter(name, key, hint, default, required, title, description)


def _is_context(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, ContextHint)


def _refuse_names(reserved: set[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse reserved names. Through `**kwargs`, a client could set a bound, aliased or context parameter unchecked."""
    if clashes := reserved & arguments.keys():
        raise ValueError(f"{min(clashes)!r} is not permitted")
    return arguments
