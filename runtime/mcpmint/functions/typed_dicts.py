"""On Python 3.11 pydantic takes only the `TypedDict` of typing_extensions, so one from `typing` gets a twin."""

import threading
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions

_HOOK = "__get_pydantic_core_schema__"
_lock = threading.RLock()


@contextmanager
def backported(hint: Any) -> Iterator[None]:
    """Within the block, each `typing.TypedDict` that the hint reaches gives pydantic the schema of its twin."""
    with _lock, ExitStack() as hooks:
        for cls in _classes_in(hint):
            if is_typeddict(cls) and not hasattr(cls, _HOOK):
                setattr(cls, _HOOK, _hook_for(_twin_of(cls)))
                hooks.callback(delattr, cls, _HOOK)
        yield


def _classes_in(hint: Any) -> list[type]:
    seen: dict[int, Any] = {}
    pending = [hint]
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        pending += [get_origin(item), *get_args(item)]
        if isinstance(item, type):
            pending += getattr(item, "__annotations__", {}).values()
            with suppress(NameError, TypeError):  # pydantic reports a hint that cannot be read.
                pending += get_type_hints(item, localns={item.__name__: item}).values()
        else:  # An alias, a `NewType` or a `TypeVar`.
            pending += [getattr(item, name, None) for name in ("__value__", "__supertype__", "__bound__")]
    return [item for item in seen.values() if isinstance(item, type)]


def _twin_of(cls: Any) -> Any:
    generic: Any = Generic
    parameters = getattr(cls, "__parameters__", ())
    bases = (typing_extensions.TypedDict, generic[parameters]) if parameters else (typing_extensions.TypedDict,)
    own = {
        name: value for name, value in vars(cls).items() if name not in ("__dict__", "__weakref__", "__orig_bases__")
    }
    twin: Any = types.new_class(cls.__name__, bases, exec_body=lambda namespace: namespace.update(own))
    twin.__required_keys__, twin.__optional_keys__ = cls.__required_keys__, cls.__optional_keys__
    return twin


def _hook_for(twin: Any) -> Any:
    def core_schema(source: Any, handler: Any) -> Any:
        arguments = get_args(source)
        return handler.generate_schema(twin[arguments] if arguments else twin)

    return staticmethod(core_schema)
