"""A revision's exact models as nodes.

The models forgive a null for an optional field and a constant that is left out, which suits a runtime. On the wire
both are faults. So the nodes take the models' structure and their validators for single values, but not that leniency.
"""

from __future__ import annotations

import sys
import types
import typing
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

import mcpmint_types
from mcpmint.checker.nodes import Anything, Container, Later, Leaf, Node, Object, Union
from mcpmint_types import REVISIONS
from mcpmint_types.lifecycles import FIELDS

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from pydantic.fields import FieldInfo

    from mcpmint_types.lifecycles import Lifecycle

NULL = type(None)
CAPABILITIES = ("ClientCapabilities", "ServerCapabilities")
"""To declare a capability is not yet to use it, so nothing in these counts as deprecated."""


def describe_revisions(names: list[str]) -> str:
    """Words for some revisions, given oldest first."""
    first, last = REVISIONS.index(names[0]), REVISIONS.index(names[-1])
    if last - first + 1 != len(names) or len(names) == 1:
        return ", ".join(names)
    return f"{names[0]} and later" if names[-1] == REVISIONS[-1] else f"{names[0]} to {names[-1]}"


def revisions_with(lifecycle: Lifecycle) -> list[str]:
    end = REVISIONS.index(lifecycle.removed) if lifecycle.removed else None
    return list(REVISIONS[REVISIONS.index(lifecycle.since) : end])


@cache
def models_of(revision: str) -> Models:
    return Models(revision)


class Models:
    def __init__(self, revision: str) -> None:
        self.revision = revision
        self.package = import_module(f"mcpmint_types.v{revision.replace('-', '_')}")
        self._nodes: dict[Any, Node] = {}
        # These two are asked for at every message.
        self.root: Callable[[Any], Node] = cache(self.node)
        self.named = cache(self._named)

    def _named(self, *names: str) -> Node:
        """The first of these types that the revision has."""
        return self.node(next(getattr(self.package, name) for name in names if hasattr(self.package, name)))

    @cached_property
    def messages(self) -> dict[str, Any]:
        """The class of each method's whole message."""
        return {method: model for model in self._classes() if (method := _constant(model, "method")) is not None}

    @cached_property
    def errors(self) -> dict[int, Any]:
        """The classes of whole responses that carry one error code."""
        fields = ((model, model.model_fields.get("error")) for model in self._classes())
        codes = ((field and _constant(field.annotation, "code"), model) for model, field in fields)
        return {code: model for code, model in codes if code is not None}

    def _classes(self) -> Iterator[Any]:
        return filter(_is_model, (getattr(self.package, name) for name in self.package.__all__))

    def node(self, hint: Any, home: str = "") -> Node:
        """`home` is the module in which a quoted hint was written."""
        hint = _unquoted(hint, home)
        if _is_model(hint):
            return self._nodes.get(hint) or self._object(hint)
        if hasattr(hint, "__value__"):
            return self._nodes.setdefault(hint, Later(lambda: self.node(hint.__value__, hint.__module__)))
        bare, *checks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        if bare is Any:
            return Anything()
        if _is_scalar(bare):
            return _leaf(hint)
        origin, arguments = get_origin(bare), get_args(bare)
        if origin in (list, dict):
            bounds = Leaf(_validator(Annotated[(origin, *checks)]), (origin,), ()) if checks else None
            return Container(origin, self.node(arguments[-1], home), bounds)
        if not _is_union(bare):
            return self.node(bare, home)
        arms = [self.node(arm, home) for arm in arguments if self._counterpart(arm) is not None]
        return Union([leaf for arm in arms for leaf in (arm.arms if isinstance(arm, Union) else [arm])])

    def _counterpart(self, hint: Any) -> Any:
        """An extension borrows merged classes, which allow what any revision does."""
        if _is_model(hint) and hint.__module__.startswith(f"{mcpmint_types.__name__}.models."):
            return getattr(self.package, hint.__name__, None)
        return hint

    def _object(self, model: Any) -> Node:
        if (exact := self._counterpart(model)) not in (model, None):
            return self.node(exact)
        node = self._nodes[model] = Object(model.__name__)
        for name, field in model.model_fields.items():
            key, is_required = field.alias or name, field.is_required() or field.default is not None
            hint = _hint(field, model.__module__)
            if is_required:
                node.required.append(key)
            elif _is_union(hint) and not _keeps_null(model, name):
                hint = typing.Union[tuple(arm for arm in get_args(hint) if arm is not NULL)]  # noqa: UP007
            node.fields[key] = self.node(hint, model.__module__)
        if model.model_config["extra"] == "forbid":
            node.others = None
        elif others := model.__annotations__.get("__pydantic_extra__"):
            extras = self.node(others, model.__module__)
            assert isinstance(extras, Container)
            node.others = extras.item
        node.is_deprecated = "__deprecated__" in vars(model) and not node.name.startswith(CAPABILITIES)
        if model.__module__.startswith(self.package.__name__):
            node.notes = dict(self._notes(node))
        return node

    def _notes(self, node: Object) -> Iterator[tuple[str, tuple[str, str]]]:
        so_far = [name for name in REVISIONS if name <= self.revision]
        for key, lifecycle in _fields_by_type().get(node.name, {}).items():
            if key not in node.fields:
                # Extensions are negotiated in every revision, though older schemas do not name the key.
                if not (node.name in CAPABILITIES and key == "extensions"):
                    yield (
                        key,
                        (
                            "foreign-field",
                            f"is a field of {describe_revisions(revisions_with(lifecycle))}, not of {self.revision}",
                        ),
                    )
            elif lifecycle.deprecated in so_far and node.name not in CAPABILITIES:
                yield key, ("deprecated", f"is deprecated since {lifecycle.deprecated}")


@cache
def _fields_by_type() -> dict[str, dict[str, Lifecycle]]:
    found: dict[str, dict[str, Lifecycle]] = {}
    for (name, key, *deeper), lifecycle in FIELDS.items():
        if not deeper:
            found.setdefault(name, {})[key] = lifecycle
    return found


def _unquoted(hint: Any, home: str) -> Any:
    """The text is generated code's own, never a transcript's."""
    text = hint.__forward_arg__ if isinstance(hint, ForwardRef) else hint
    return eval(text, vars(sys.modules[home])) if isinstance(text, str) else hint


def _hint(field: FieldInfo, home: str) -> Any:
    hint = _unquoted(field.annotation, home)
    return Annotated[(hint, *field.metadata)] if field.metadata else hint


def _keeps_null(model: Any, name: str) -> bool:
    """Whether an optional field may hold null: only then does the model write it."""
    if not model.__pydantic_decorators__.model_serializers:
        return False
    model.model_rebuild()
    return name in model.model_construct(**{name: None}).model_dump(by_alias=False, warnings=False)


def _constant(model: Any, name: str) -> Any:
    field = model.model_fields.get(name) if _is_model(model) else None
    return None if field is None or field.is_required() else field.default


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and not get_args(hint) and issubclass(hint, BaseModel)


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType)


def _scalars(hint: Any) -> Iterator[Any]:
    """The arms of a hint, without their checks."""
    if get_origin(hint) is Annotated or _is_union(hint):
        for arm in get_args(hint) if _is_union(hint) else get_args(hint)[:1]:
            yield from _scalars(arm)
    else:
        yield hint


def _is_scalar(hint: Any) -> bool:
    return all(arm in (str, int, float, bool, NULL, None) or get_origin(arm) is Literal for arm in _scalars(hint))


def _validator(hint: Any) -> Any:
    return TypeAdapter(hint, config={"strict": True}).validator


def _leaf(hint: Any) -> Leaf:
    arms = [arm or NULL for arm in _scalars(hint)]
    values = tuple(value for arm in arms for value in get_args(arm))
    kinds = tuple(dict.fromkeys([*(arm for arm in arms if isinstance(arm, type)), *map(type, values)]))
    leaf = Leaf(_validator(hint), kinds, values if all(map(get_args, arms)) else ())
    if hint in (str, bool):
        leaf.plain = hint
    return leaf
