"""Declaring and checking capabilities, for both roles, from the method table."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from mcpmint.errors import MissingCapability
from mcpmint.shaping import ShapeError, shape_type, shaper
from mcpmint_types import METHODS

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import Gate, Method, Revision

EXTENSIONS = "extensions."
OTHER_ROLE = {"client": "server", "server": "client"}


@lru_cache(maxsize=1024)
def keys_of(capability: str) -> tuple[str, ...]:
    # An extension's id is one key, dots and all.
    return tuple(capability.split(".", 1 if capability.startswith(EXTENSIONS) else -1))


def has(declared: Mapping[str, Any], capability: str, revision: Revision) -> bool:
    """Whether a capability is declared. `{}` means supported, though it is falsy; `false` and null do not."""
    if "." not in capability and (value := declared.get(capability)) is not None:
        return value is not False
    *parents, last = keys_of(capability)
    parent: Any = declared
    for key in parents:
        parent = parent.get(key)
        if not isinstance(parent, dict):
            return False
    value = parent.get(last)
    if value is None and revision.implied.get(".".join(parents)) == capability:
        return not any(isinstance(sibling, dict) for sibling in parent.values())
    return value is not None and value is not False


def declare(declared: Json, capability: str, revision: Revision) -> Json:
    """Add the capability to `declared`, keeping any value that is there."""
    *parents, last = keys_of(capability)
    parent = declared
    for key in parents:
        parent = parent.setdefault(key, {})
    parent.setdefault(last, True if capability in revision.flags else {})
    return declared


def merge_capabilities(declared: Json, more: Json) -> None:
    """Add a copy of each capability in `more`, keeping any value that is there."""
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(inner := declared.setdefault(key, {}), dict):
            merge_capabilities(inner, value)
        elif not declared.get(key):
            declared[key] = value


def declare_changes(declared: Json, rows: Iterable[Method[Any, Any]], revision: Revision) -> None:
    """Declare what a side's change notifications among `rows` need, such as `listChanged`, for the features it has."""
    for row in rows:
        announces = row.kind == "notification" and row.owner == "sender"
        if announces and row.capability and keys_of(row.capability)[0] in declared:
            declare(declared, row.capability, revision)


def shape_capabilities(revision: Revision, type_name: str, declared: Json) -> Json:
    """Shape capabilities, but keep `extensions`: every revision allows extra keys, and hosts send it in a handshake."""
    shaped: Json = shape_type(revision, type_name, declared)
    return {**shaped, "extensions": declared["extensions"]} if declared.get("extensions") else shaped


def extension_settings(declared: Mapping[str, Any], extension_id: str) -> Json | None:
    extensions = declared.get("extensions")
    settings = extensions.get(extension_id) if isinstance(extensions, dict) else None
    return settings if isinstance(settings, dict) else None


def needed_extension(method: Method[Any, Any], side: str) -> str | None:
    """The capability of an extension's method, if that side must have declared the extension."""
    is_extension = method.capability and method.capability.startswith(EXTENSIONS)
    return method.capability if is_extension and method.declared_by in ("both", side) else None


def owner_of(method: Method[Any, Any], sender: str) -> str:
    if method.declared_by != "both":
        return method.declared_by
    return sender if method.owner == "sender" else OTHER_ROLE[sender]


def applies(gate: Gate, params: Mapping[str, Any]) -> bool:
    value: Any = params
    for key in gate.param.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value in gate.values if gate.values is not None else value is not None and value is not False


def first_undeclared(
    method: Method[Any, Any], params: Mapping[str, Any], declared: Mapping[str, Any], revision: Revision
) -> str | None:
    """The first capability that this message needs and its owner has not declared."""
    if method.capability is not None and not has(declared, method.capability, revision):
        return method.capability
    for gate in method.gates:
        if applies(gate, params) and not has(declared, gate.capability, revision):
            return gate.capability
    return None


def missing(method: str, capability: str, owner: str, revision: Revision) -> MissingCapability:
    message = f"{method} needs the {owner} capability {capability!r}, which this {revision.name} {owner} lacks"
    return MissingCapability(message, owner, declare({}, capability, revision))


def prepare(method: Method[Any, Any], params: Json, sender: str, declared: Json | None, revision: Revision) -> Json:
    """Params that are fit to send: allowed by what the owner `declared` (None skips that), and shaped."""
    owner = owner_of(method, sender)
    if declared is not None and (capability := first_undeclared(method, params, declared, revision)):
        raise missing(method.name, capability, owner, revision)
    try:
        shaped = shaper(revision, method, "params")(params, None)
    except ShapeError:
        _refuse_lost_gates(method, params, {}, owner, revision)
        raise
    if shaped is not params:
        _refuse_lost_gates(method, params, shaped, owner, revision)
    return shaped


def _refuse_lost_gates(method: Method[Any, Any], params: Json, shaped: Json, owner: str, revision: Revision) -> None:
    """Raise MissingCapability if shaping dropped a param that has its own capability: that changes the request."""
    for gate in METHODS.get(method.name, method).gates:
        if gate not in method.gates and applies(gate, params) and not applies(gate, shaped):
            raise missing(method.name, gate.capability, owner, revision)
