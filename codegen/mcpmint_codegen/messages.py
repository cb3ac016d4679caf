"""Finds the messages among the definitions, and makes each describe what really travels."""

import copy

from .flatten import combine
from .spec import Schema, ref, ref_name


def find_messages(definitions: dict[str, Schema]) -> dict[str, str]:
    """Each method, with the name of the definition that has it as a constant."""
    found = {}
    for name, definition in definitions.items():
        method = definition.get("properties", {}).get("method", {})
        if isinstance(method.get("const"), str) and "x-from" not in method and "x-imported" not in definition:
            found[method["const"]] = name
    return found


def members(definitions: dict[str, Schema], union: str) -> set[str]:
    """The names that a union lists, at any depth. A union of one is a plain alias."""
    if union not in definitions or "x-imported" in definitions[union]:
        return set()
    definition = definitions[union]
    names = {name for arm in definition.get("anyOf", [definition]) if (name := ref_name(arm))}
    return names.union(*(members(definitions, name) for name in names))


def is_notification(method: str) -> bool:
    return method.startswith("notifications/")


def is_embedded(definitions: dict[str, Schema], message: str) -> bool:
    """Whether a request travels only inside another's result, and so has no envelope."""
    return message in members(definitions, "InputRequest") - members(definitions, "ServerRequest")


def complete_messages(definitions: dict[str, Schema]) -> None:
    """Gives every message its envelope, and named params that have `_meta`. Old revisions leave both implicit."""
    for method, name in find_messages(definitions).items():
        kind = None if is_embedded(definitions, name) else "Notification" if is_notification(method) else "Request"
        message = definitions[name]
        if kind and "jsonrpc" not in message["properties"] and f"JSONRPC{kind}" in definitions:
            message.update(_inherit(message, f"JSONRPC{kind}", definitions))
        params = message["properties"].setdefault("params", {"type": "object", "properties": {}})
        if "$ref" not in params:
            _name_params(definitions, name, kind)


def _inherit(schema: Schema, base: str, definitions: dict[str, Schema]) -> Schema:
    # An index signature is the base's own business: the heir's params list their keys.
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
