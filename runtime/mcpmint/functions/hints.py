"""Reading type hints, and handing them to pydantic."""

import inspect
import re
import sys
import types
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, NewType, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError
from typing_inspection.typing_objects import is_typealiastype

from mcpmint.functions.encoding import BadResult

_WORD = re.compile(r"\w+")
_FASTMCP_PACKAGES = ("fastmcp", "uncalled_for")
"""FastMCP, and the package that holds its `Depends`."""
_PROTOCOL_PACKAGES = ("mcpmint_types", "mcp", "mcp_types")
"""The generated package, and the official SDK's, whose classes have the schema's names too."""
_OFFICIAL_HELPERS = {"Image": "ImageContent", "Audio": "AudioContent"} | dict.fromkeys(
    ("Message", "UserMessage", "AssistantMessage"), "PromptMessage"
)


def arms(hint: Any) -> list[Any]:
    """The members of a union, or the hint alone; without `Annotated` and aliases."""
    if isinstance(hint, type):
        return [hint]
    if is_typealiastype(hint):
        return arms(hint.__value__)
    if (origin := get_origin(hint)) is Annotated:
        return arms(hint.__origin__)
    if origin in (Union, types.UnionType):
        return [arm for member in get_args(hint) for arm in arms(member)]
    return [types.NoneType if hint is None else hint]


def metadata(hint: Any) -> list[Any]:
    """What `Annotated` adds to a hint, or to the members of a union."""
    if isinstance(hint, type):
        return []
    if is_typealiastype(origin := get_origin(hint) or hint):
        return metadata(origin.__value__)
    if origin is Annotated:
        return [*metadata(hint.__origin__), *hint.__metadata__]
    return [item for arm in get_args(hint) for item in metadata(arm)] if origin in (Union, types.UnionType) else []


def built_from(hint: Any) -> dict[str, Any]:
    """A place to keep what is built from a hint. Most functions share a few hints, and building is slow."""
    try:
        return _built_from(hint, repr(hint))  # Hints can be equal and yet differ, as in the order of a union.
    except TypeError:  # It cannot be hashed.
        return {}


def undescribed(hint: Any) -> Any:
    """A key for `built_from` that leaves out the words of a description, which hardly two parameters share."""
    return (hint.__origin__, *map(_undescribed_mark, hint.__metadata__)) if get_origin(hint) is Annotated else hint


def _undescribed_mark(mark: Any) -> Any:
    if type(mark) is not FieldInfo:
        return str if isinstance(mark, str) and mark else mark
    field = mark.asdict()
    options = field["attributes"] | {"description": bool(mark.description)}
    return tuple(field["metadata"]), tuple(option for option in options.items() if option[1] is not None)


@lru_cache(maxsize=4096)
def _built_from(hint: Any, text: str) -> dict[str, Any]:
    return {}


def refuse_fastmcp(cls: type) -> None:
    """Refuse what a port has left over. Taken as data, an error would be a success, and a dependency an argument."""
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in _FASTMCP_PACKAGES:
            raise BadResult(f"{base.__name__.lstrip('_')} is FastMCP's; docs/migrating.md names what replaces it")


def _protocol_name(cls: type) -> str:
    """The name of the protocol's type that `cls` is or extends, or "". Going by name imports no class."""
    refuse_fastmcp(cls)
    name = next((base.__name__ for base in cls.__mro__ if base.__module__.partition(".")[0] in _PROTOCOL_PACKAGES), "")
    return _OFFICIAL_HELPERS.get(name, name).partition("[")[0]  # pydantic names a generic class by its arguments.


protocol_name: Callable[[type], str] = lru_cache(maxsize=1024)(_protocol_name)


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # Its annotations are lazy, and may name what is not defined yet.
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def words_in(annotations: Iterable[Any]) -> list[str]:
    """The words that annotations are written in. Their strings can look up no other names."""
    return [word for each in annotations if not isinstance(each, type) for word in _WORD.findall(_spelling(each))]


def _spelling(hint: Any) -> str:
    """Like `repr`, but without the marks of `Annotated`, which are slow to print."""
    arguments = getattr(hint, "__args__", None)
    return " ".join(map(_spelling, arguments)) if type(arguments) is tuple else repr(hint)


def enclosing_names(fn: Callable[..., Any], annotations: Iterable[Any], known: dict[str, Any]) -> dict[str, Any]:
    """What the string annotations of a nested function name in the scopes around it, which may be gone by first use.

    Those scopes' functions and classes are kept too, to be `known` to its dependencies, which are read only then.
    """
    qualname = getattr(fn, "__qualname__", "")
    if "<locals>" not in qualname:
        return {}
    wanted = words_in(annotations)
    names: dict[str, Any] = {}
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if qualname.startswith(f"{frame.f_code.co_qualname}.") and frame.f_globals is getattr(fn, "__globals__", None):
            names = {name: value for name, value in frame.f_locals.items() if name in wanted or callable(value)} | names
        frame = frame.f_back
    return known | names


def resolve(annotation: Any, module_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """Evaluates the strings in an annotation."""
    if isinstance(annotation, type) or (get_origin(annotation) is Annotated and type(annotation.__origin__) is type):
        return annotation
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    return get_type_hints(holder, module_names, local_names, include_extras=True)["hint"]


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    """Raises TypeError for a hint that pydantic cannot use."""
    try:
        try:
            return _built_adapter(hint)
        except PydanticUserError as error:
            if error.code != "typed-dict-version":
                raise
        from mcpmint.functions.typed_dicts import backported

        with backported(hint):
            return _built_adapter(hint)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise NoJsonForm(error.message) from error


class NoJsonForm(TypeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"JSON cannot express a type hint: {reason.partition('. ')[0]}")


def _built_adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
    except SchemaError:
        # pydantic's own engine has no lookaround. It takes no config beside a class, hence the NewType.
        new_type: Any = NewType
        adapter = TypeAdapter(new_type("Value", hint), config=ConfigDict(regex_engine="python-re"))
    adapter.rebuild()  # Completes a model with forward references or a deferred build.
    return adapter
