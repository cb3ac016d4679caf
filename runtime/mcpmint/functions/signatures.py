"""What a function takes: which parameters the client fills, which the server does, and how it is called."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import FunctionType, GenericAlias
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, NotRequired, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import AliasChoices, BeforeValidator, TypeAdapter
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from mcpmint.functions.core_schemas import has_independent_fields
from mcpmint.functions.docstrings import parse_docstring
from mcpmint.functions.encoding import BadResult, dump
from mcpmint.functions.hints import (
    NoJsonForm,
    adapter_for,
    arms,
    built_from,
    enclosing_names,
    metadata,
    protocol_name,
    refuse_fastmcp,
    resolve,
    signature_of,
    undescribed,
    words_in,
)
from mcpmint.functions.schemas import json_schema, without_null
from mcpmint.functions.threads import is_async
from mcpmint.functions.validators import as_text
from mcpmint.json_schema.subschemas import Schema

_EMPTY = inspect.Parameter.empty


class ContextHint:
    """The base of `Context`. A parameter of this type gets the call's context, and is no argument of the client's."""

    __slots__ = ()

    def __class_getitem__(cls, state: Any) -> GenericAlias:
        return GenericAlias(cls, state)


class Depends:
    """Has the server fill a parameter with a function's value. Clients neither see the parameter nor can set it.

    Args:
        function: A sync or async function, which runs once for each call. It may take the `Context`, and dependencies
            of its own. A generator yields the value once, and is resumed when the call ends, or gets its exception.

    Raises:
        TypeError: `function` cannot be called.

    Example:
        async def connect(ctx: Context):
            async with ctx.state.pool.acquire() as connection:
                yield connection

        @server.tool
        async def count(table: str, db: Annotated[Connection, Depends(connect)]) -> int: ...
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"Depends takes a function, not {type(function).__name__}; do not call it yourself")
        self.function = function

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> NoReturn:
        raise TypeError("Depends must mark a whole parameter; inside another type, a client would set its value")


class Parameter(NamedTuple):
    name: str
    keys: tuple[str, ...]  # Its names on the wire. The first is listed.
    hint: Any
    default: Any  # The function's own, which Python fills in; a `Field` default is part of the hint.
    required: bool
    title: str | None
    description: str | None


class Signature:
    """A function's parameters.

    Hints are resolved on first use, so they may name what is defined after the function. Until it is, that raises
    NameError.
    """

    traits: list[Any] | None = None
    """What another function must have in common with this one to share its signature."""

    def __init__(self, fn: Callable[..., Any], needed_by: "Signature | None" = None) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {fn!r}; give options such as the name by keyword")
        named, bound = fn, set[str]()
        while isinstance(named, functools.partial):
            bound |= named.keywords.keys()
            named = named.func
        is_instance = not (inspect.isroutine(named) or inspect.isclass(named) or hasattr(named, "__wrapped__"))
        self._source = inspect.unwrap(type(named).__call__ if is_instance else named)
        self.name: str = getattr(fn, "__name__", None) or getattr(named, "__name__", type(named).__name__)
        self._named = named
        self._docstring = (self._source.__doc__ if is_instance else None) or named.__doc__
        self._signature = signature_of(fn)
        known = {} if needed_by is None else needed_by._local_names
        annotations = [self._signature.return_annotation, *(p.annotation for p in self._signature.parameters.values())]
        self._local_names: dict[str, Any] = enclosing_names(self._source, annotations, known)
        # What a partial has bound is not the client's to see or change.
        self._declared = {name: p for name, p in self._signature.parameters.items() if name not in bound}
        kinds = {p.kind: p for p in self._declared.values()}
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            raise TypeError(f"{self.name} takes *args, but arguments arrive by name")
        self.extras = kinds.get(inspect.Parameter.VAR_KEYWORD)
        self._bound = bound
        self._fn = fn

    @cached_property
    def is_generator(self) -> bool:
        return inspect.isgeneratorfunction(self._named) or inspect.isasyncgenfunction(self._named)

    @cached_property
    def yields(self) -> bool:
        """Whether it is a generator, or wraps one as `contextmanager` does."""
        return inspect.isgeneratorfunction(self._source) or inspect.isasyncgenfunction(self._source)

    @property
    def is_async(self) -> bool:
        return is_async(self._fn) or inspect.isasyncgenfunction(self._source)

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
        return {name: self._resolve(p.annotation) for name, p in self._declared.items() if p is not self.extras}

    @cached_property
    def dependencies(self) -> dict[str, Callable[..., Any]]:
        """The function that fills each parameter that has a `Depends`, in its hint or as its default."""
        return {
            name: mark.function
            for name, hint in self._hints.items()
            for mark in (*metadata(hint), self._declared[name].default)
            if isinstance(mark, Depends)
        }

    @cached_property
    def context_names(self) -> list[str]:
        return [
            name
            for name, hint in self._hints.items()
            if any(map(_is_context, arms(hint))) or (name == "ctx" and self._declared[name].annotation is _EMPTY)
            if name not in self.dependencies
        ]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters that the client fills, by their listed names."""
        found: dict[str, Parameter] = {}
        for name, hint in self._hints.items():
            if name not in self.context_names and name not in self.dependencies:
                parameter = self._parameter(name, hint)
                if found.setdefault(parameter.keys[0], parameter) is not parameter:
                    raise TypeError(f"Two parameters of {self.name} have the name {parameter.keys[0]!r}")
        return found

    @cached_property
    def keys(self) -> set[str]:
        """Every name under which a client may send an argument."""
        return {key for parameter in self.parameters.values() for key in parameter.keys}

    @cached_property
    def absent_if_blank(self) -> set[str]:
        """The optional parameters for which "" means absent. Hosts send "" for a field that the user left empty."""
        optional = (p for name, p in self.parameters.items() if not p.required and "" not in self.choices(name))
        return {key for p in optional if not any(arm is str or arm is Any for arm in arms(p.hint)) for key in p.keys}

    def adapter(self, *, closed: bool) -> TypeAdapter[Any]:
        """For all the arguments as one dict. Unknown ones go to `**kwargs`; else they are refused if `closed`."""
        return self._adapter_of(self.parameters.values(), closed)

    def _adapter_of(self, parameters: Iterable[Parameter], closed: bool) -> TypeAdapter[Any]:
        # A TypedDict, unlike a model, reserves no names and validates straight into the dict to call with.
        fields = {p.name: p.hint if p.required else NotRequired[p.hint] for p in parameters}
        options: dict[str, Any] = {"closed": True} if closed else {}
        if self.extras:
            options = {"extra_items": self._resolve(self.extras.annotation)}
        typed_dict: Any = TypedDict
        hint = typed_dict("Arguments", fields, **options)
        if self.extras and (reserved := (self._bound | self._hints.keys()) - self.parameters.keys()):
            hint = Annotated[hint, BeforeValidator(functools.partial(_refuse_names, reserved))]
        return adapter_for(hint)

    def check_hints(self) -> None:
        """Raise TypeError if arguments cannot be validated."""
        try:
            _ = self._schema_of_hints  # This is the quick way, since its parts are shared.
        except NoJsonForm:
            self.adapter(closed=True)

    @cached_property
    def input_schema(self) -> Schema:
        schema = dict(self._schema_of_hints)
        schema["properties"] = {key: dict(each) for key, each in schema["properties"].items()}
        for key, described in schema["properties"].items():
            parameter = self.parameters[key]
            if parameter.title:
                described["title"] = parameter.title
            if parameter.description:
                described["description"] = parameter.description
            # None often only marks "not given", where null is no valid value.
            if parameter.default is not _EMPTY and (
                parameter.default is not None or without_null(described) != described
            ):
                with suppress(BadResult):
                    described["default"] = dump(parameter.default)[0]
        if required := [key for key in schema["properties"] if self.parameters[key].required]:
            schema["required"] = required
        return dict(sorted(schema.items()))

    @cached_property
    def shared_parts(self) -> dict[str, dict[str, Any]]:
        """By parameter, what it shares with all that have its hint. Its schema is under "property", once known."""
        return {key: built_from(undescribed(parameter.hint)) for key, parameter in self.parameters.items()}

    @cached_property
    def _schema_of_hints(self) -> Schema:
        """pydantic sees only the hints that no function has had before, so that many functions start quickly."""
        properties = {key: shared.get("property") for key, shared in self.shared_parts.items()}
        new = [key for key, described in properties.items() if described is None]
        schema: Schema = {"type": "object", "additionalProperties": self.extras is not None}
        if new or (self.extras and self._resolve(self.extras.annotation) is not Any):
            adapter = self._adapter_of([self.parameters[key] for key in new], closed=True)
            schema = json_schema(adapter, "validation")
            schema.pop("required", None)
            properties |= schema["properties"]
            # A reference holds only within its own schema, so a schema with `$defs` shares nothing.
            if "$defs" not in schema and has_independent_fields(adapter.core_schema):
                for key in new:
                    self.shared_parts[key]["property"] = properties[key]
        return {**schema, "properties": {key: each for key, each in properties.items() if each is not None}}

    def by_keywords(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A function that has this signature, as one that takes even its positional-only parameters by name."""
        positional = [p for p in self._declared.values() if p.kind is p.POSITIONAL_ONLY]

        def call(**arguments: Any) -> Any:
            values = [arguments.pop(p.name, p.default) for p in positional]
            return fn(*values, **arguments)

        return call if positional else fn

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

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _EMPTY:
            return Any
        module = sys.modules.get(getattr(self._source, "__module__", ""))  # A class has no globals of its own.
        module_names = getattr(self._source, "__globals__", None) or getattr(module, "__dict__", {})
        # Linters move the import of Context under TYPE_CHECKING.
        local_names = ({} if "Context" in module_names else {"Context": ContextHint}) | self._local_names
        try:
            return resolve(annotation, module_names, local_names)
        except NameError as error:
            raise NameError(f"a type hint of {self.name} cannot be resolved: {error}") from error

    def _parameter(self, name: str, hint: Any) -> Parameter:
        if any(isinstance(arm, type) and protocol_name(arm) == "Context" for arm in arms(hint)):
            raise TypeError(f"{name!r} has the official SDK's Context; import Context from mcpmint")
        default = self._declared[name].default
        for mark in (*metadata(hint), default):
            refuse_fastmcp(type(mark))
        if isinstance(default, FieldInfo):
            hint, default = Annotated[hint, default], _EMPTY
        keys: tuple[str, ...] = (name,)
        required, title, description = default is _EMPTY, None, self._documentation[1].get(name)
        for field in get_args(hint)[1:] if get_origin(hint) is Annotated else ():
            if isinstance(field, str):
                description = field
            elif isinstance(field, FieldInfo):
                if (alias := field.validation_alias) is not None:
                    paths = (alias if isinstance(alias, AliasChoices) else AliasChoices(alias)).convert_to_aliases()
                    if not (keys := tuple(str(path[0]) for path in paths if len(path) == 1)):
                        raise TypeError(f"The parameter {name!r} of {self.name} needs an alias that is no path")
                required = required and field.is_required()
                generate = field.field_title_generator
                title = field.title or title or (generate(name, field) if generate else None)
                description = field.description or description
        return Parameter(name, keys, hint, default, required, title, description)


_latest: WeakValueDictionary[int, Signature] = WeakValueDictionary()
"""By the id of a function's code."""


def signature_for(fn: Callable[..., Any]) -> Signature:
    """A function's signature. Functions that a loop makes from one `def` share theirs, so thousands start quickly."""
    if type(fn) is not FunctionType or fn.__dict__:
        return Signature(fn)
    latest = _latest.get(id(fn.__code__))
    try:
        # Most are the only function of their `def`, so the first has no traits read, and shares with none.
        traits = None if latest is None else _traits(fn)
    except NameError:  # From Python 3.14, for a hint that is not defined yet.
        return Signature(fn)
    if latest is None or latest.traits != traits:
        latest = _latest[id(fn.__code__)] = Signature(fn)
        latest.traits = traits
    return latest


def _traits(fn: FunctionType) -> list[Any]:
    """All that a `Signature` reads of a plain function, beside its code."""
    annotations = fn.__annotations__.copy()
    traits: list[Any] = [fn.__name__, fn.__doc__, id(fn.__globals__), annotations]
    if fn.__defaults__:
        traits += map(id, fn.__defaults__)
    if fn.__kwdefaults__:
        traits += [(name, id(default)) for name, default in fn.__kwdefaults__.items()]
    if words := words_in(annotations.values()):
        scope = enclosing_names(fn, annotations.values(), {})
        traits += words, [id(scope[word] if word in scope else fn.__globals__.get(word)) for word in words]
    return traits


def _is_context(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, ContextHint)


def _refuse_names(reserved: set[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse reserved names. Through `**kwargs`, a client could set a bound, aliased or context parameter unchecked."""
    if clashes := reserved & arguments.keys():
        raise ValueError(f"{min(clashes)!r} is not permitted")
    return arguments
