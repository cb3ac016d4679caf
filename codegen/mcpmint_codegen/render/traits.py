"""The attributes of a generated `Revision`: the distilled traits, and two that follow from the definitions."""

from dataclasses import asdict
from typing import get_origin, get_type_hints

from ..spec import Spec, Traits, walk
from .text import listing, literal


def trait_hints() -> dict[str, str]:
    hints = get_type_hints(Traits)
    own = {
        name: str(hint).replace("dict", "Mapping") if get_origin(hint) else hint.__name__
        for name, hint in hints.items()
    }
    return own | {"anonymous_errors": "bool", "flags": "frozenset[str]"}


def trait_arguments(spec: Spec, indent: int) -> list[str]:
    values = asdict(spec.traits) | {"anonymous_errors": _has_anonymous_errors(spec)}
    flags = listing(map(literal, _flags(spec)), "[", "]", indent + 4)
    margin = " " * indent
    return [
        *(f"{name}={literal(value)}" for name, value in values.items()),
        f"flags=frozenset(\n{margin}    {flags},\n{margin})" if flags != "[]" else "flags=frozenset()",
    ]


def _has_anonymous_errors(spec: Spec) -> bool:
    """Whether an error response may leave out its id."""
    response = spec.definitions.get("JSONRPCErrorResponse") or spec.definitions.get("JSONRPCError")
    return response is not None and "id" not in response.get("required", ())


def _flags(spec: Spec) -> list[str]:
    """The capabilities of either side whose value is a boolean. All others are objects."""
    sides = (spec.definitions.get(side, {}) for side in ("ClientCapabilities", "ServerCapabilities"))
    return sorted({path[1:] for side in sides for path, schema in walk(side) if schema.get("type") == "boolean"})
