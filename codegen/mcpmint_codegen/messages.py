"""Finds the messages among the definitions, and completes each with its JSON-RPC envelope and params."""

import copy
from dataclasses import dataclass
from typing import Literal

from .flatten import combine
from .module import Module
from .spec import Schema, ref, ref_name


@dataclass(frozen=True)
class Message:
    """A definition with a constant `method`. An embedded one travels only inside a result, with no envelope."""

    definition: str
    method: str
    kind: Literal["request", "notification"]
    senders: tuple[str, ...]
    embedded: bool
    is_listed: bool
    """Whether a union such as `ClientRequest` says who sends it."""


_UNIONS = ("ClientRequest", "ServerRequest", "ClientNotification", "ServerNotification", "InputRequest")


def find_messages(definitions: dict[str, Schema]) -> list[Message]:
    members = {union: _members(definitions, union) for union in _UNIONS}
    found = []
    for name, definition in definitions.items():
        field = definition.get("properties", {}).get("method", {})
        method = field.get("const")
        if not isinstance(method, str) or "x-from" in field or "x-imported" in definition:
            continue
        notification = _is_notification(method, definition)
        kind: Literal["request", "notification"] = "notification" if notification else "request"
        listed = tuple(side for side in ("client", "server") if name in members[side.title() + kind.title()])
        embedded = name in members["InputRequest"] and not listed
        # Extensions have no direction unions: there the client asks and the server notifies.
        senders = listed or (("server",) if notification or embedded else ("client",))
        found.append(Message(name, method, kind, senders, embedded, bool(listed) or embedded))
    return found


def _is_notification(method: str, definition: Schema) -> bool:
    if method.startswith("notifications/") or "JSONRPCNotification" in definition.get("x-extends", ()):
        return True
    # An extension puts its own prefix first, as in `ui/notifications/initialized`. Only a request has an id.
    return "/notifications/" in method and "id" not in definition["properties"]


def restore_unions(definitions: dict[str, Schema]) -> None:
    """The spec's schema.json writes a union of one message as a copy of it. This makes it an alias again."""
    messages = {message.definition: message.method for message in find_messages(definitions)}
    originals = {method: name for name, method in messages.items() if name not in _UNIONS}
    for union in _UNIONS:
        if original := originals.get(messages.get(union, "")):
            definitions[union] = ref(original)


def _members(definitions: dict[str, Schema], union: str) -> set[str]:
    """The names that a union lists, at any depth. A union of one is a plain alias."""
    if union not in definitions or "x-imported" in definitions[union]:
        return set()
    definition = definitions[union]
    names = {name for arm in definition.get("anyOf", [definition]) if (name := ref_name(arm))}
    return names.union(*(_members(definitions, name) for name in names))


def complete_messages(definitions: dict[str, Schema], module: Module) -> None:
    """Gives every message its envelope, and named params that have `_meta`. Old revisions leave both implicit."""
    seen: dict[tuple[str, bool], str] = {}
    for message in find_messages(definitions):
        name, kind = message.definition, None if message.embedded else message.kind.title()
        if (first := seen.setdefault((message.method, message.embedded), name)) != name:
            module.report(name, f"{first!r} already has the method {message.method!r}")
        schema = definitions[name]
        # An extension that leaves the envelope out, as Apps does, describes its messages without one.
        has_envelope = f"JSONRPC{kind}" in definitions and "x-imported" not in definitions[f"JSONRPC{kind}"]
        if has_envelope and "jsonrpc" not in schema["properties"]:
            schema.update(_inherit(schema, f"JSONRPC{kind}", definitions))
        params = schema["properties"].setdefault("params", {"type": "object", "properties": {}})
        if "$ref" not in params:
            _name_params(definitions, name, kind)
        if not _is_object(definitions, schema["properties"]["params"]):
            module.report(name, f"the params of {name!r} must be an object")


def _is_object(definitions: dict[str, Schema], schema: Schema) -> bool:
    if name := ref_name(schema):
        return _is_object(definitions, definitions[name])
    if "anyOf" in schema:
        return all(_is_object(definitions, arm) for arm in schema["anyOf"])
    return schema.get("type") == "object"


def _inherit(schema: Schema, base: str, definitions: dict[str, Schema]) -> Schema:
    # The base's index signature is not inherited, because the subtype lists its own keys.
    inherited = {key: value for key, value in definitions[base].items() if key != "additionalProperties"}
    return copy.deepcopy(combine([(base, inherited), (None, schema)], override=True))


def _name_params(definitions: dict[str, Schema], message: str, kind: str | None) -> None:
    params = definitions[message]["properties"]["params"]
    owner = params.get("x-from", message)
    name, base = f"{owner}Params", f"{kind}Params"
    if base not in definitions and "params" in definitions.get(kind or "", {}).get("properties", {}):
        _hoist(definitions, kind or "", base)
    if name not in definitions:
        _hoist(definitions, owner, name)
        if base in definitions and definitions[name].get("type") == "object":
            definitions[name].update(_inherit(definitions[name], base, definitions))
    elif owner == message:
        # The natural name is taken by another type.
        name = f"{owner}Parameters"
        _hoist(definitions, owner, name)
    definitions[message]["properties"]["params"] = ref(name) | ({"x-from": owner} if owner != message else {})


def _hoist(definitions: dict[str, Schema], owner: str, name: str) -> None:
    properties = definitions[owner]["properties"]
    notes = {key: definitions[owner][key] for key in ("deprecated", "x-category") if key in definitions[owner]}
    definitions[name] = properties["params"] | notes
    properties["params"] = ref(name)
