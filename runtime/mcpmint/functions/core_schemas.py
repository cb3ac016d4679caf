"""Reading and rewriting pydantic's core schemas."""

from abc import ABCMeta
from collections.abc import Callable
from functools import partial
from typing import Any, cast

Node = dict[str, Any]

CLASSES = frozenset({"model", "dataclass"})
FIELDS = frozenset({"model-fields", "typed-dict", "dataclass-args"})
TIMES = frozenset({"date", "time", "datetime", "timedelta"})
ARRAYS = frozenset({"list", "tuple", "set", "frozenset", "deque", "named-tuple"})

# Not `keys_schema`: the keys of a JSON object are text, whatever they stand for.
_CHILDREN = frozenset(
    {"schema", "definitions", "fields", "choices", "steps", "items_schema", "values_schema", "extras_schema"}
    | {"lax_schema", "python_schema", "arguments_schema"}
)
_JSON_HOOKS = ("pydantic_js_functions", "pydantic_js_annotation_functions")
_CONFIGS = ("model_config", "__pydantic_config__")


def rewrite(value: Any, adjust: Callable[[Node], Any]) -> Any:
    """A copy of a schema with `adjust(node)` in place of each node, innermost first. `adjust` may change its node."""
    if isinstance(value, list | tuple):
        return type(value)(rewrite(item, adjust) for item in value)
    if not isinstance(value, dict):
        return value
    if not isinstance(value.get("type"), str):  # Fields by name, or choices by tag.
        return {key: rewrite(item, adjust) for key, item in value.items()}
    node = dict(value)
    if node["type"] == "union":
        node["choices"] = [_labelled(choice) for choice in node["choices"]]
    node.update({key: rewrite(node[key], adjust) for key in _CHILDREN & node.keys()})
    ref = node.pop("ref", None)
    adjusted = adjust(node)
    return adjusted if ref is None else {**adjusted, "ref": ref}


def nodes(schema: Any) -> list[Node]:
    """Every node of a core schema."""
    found: list[Node] = []
    pending = [schema]
    for value in pending:
        if isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, dict) and isinstance(value.get("type"), str):
            found.append(value)
            pending += [value[key] for key in value if key in _CHILDREN]
        elif isinstance(value, dict):  # Fields by name, or choices by tag.
            pending += value.values()
    return found


def stand_in(real: Any) -> type:
    """A class that makes and accepts instances of `real`, for which pydantic would reuse the unadjusted schema."""
    cls = ABCMeta(real.__name__, (), {"__new__": lambda _: real.__new__(real)})
    cls.register(real)
    return cls


def is_users(function: Any) -> bool:
    """Whether a function in a schema is neither pydantic's nor ours."""
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__module__", "")).partition(".")[0] not in ("pydantic", "mcpmint")


def has_independent_fields(arguments: Any) -> bool:
    """Whether each field of this TypedDict's schema has the JSON Schema that it would have alone.

    pydantic describes a class once for all its uses. A hook of the user's may edit that description. And a class that
    is no model takes its config from the class around it, so the first use decides for the others.
    """
    found = nodes(arguments)
    if any(is_users(hook) for node in found for key in _JSON_HOOKS for hook in node.get("metadata", {}).get(key, ())):
        return False
    is_configured = any(getattr(node.get("cls"), name, None) for node in found for name in _CONFIGS)
    inheriting = [node for node in found if "ref" in node and _unwrapped(node)["type"] not in ("model", "enum")]
    return not (is_configured and len(inheriting) > 1)  # The TypedDict of the arguments is always among them.


def sees_raw_input(node: Node) -> bool:
    """Whether a validator of the user's gets this node's input before pydantic does."""
    if node["type"] in ("function-before", "function-wrap", "function-plain"):
        return is_users(node["function"]["function"])
    return (node["type"] in CLASSES or node["type"] == "function-after") and sees_raw_input(node["schema"])


def turns_aliases_off(schema: Any) -> bool:
    """Whether a class in the schema asks to be written by its fields' names."""
    return any(map(_is_by_name, nodes(schema)))


def without_unwanted_aliases(node: Node) -> Node:
    """For `rewrite`: drop the aliases of a class that turns them off, so that all can be written by alias."""
    if not _is_by_name(node):
        return node
    body = _unwrapped(node.get("schema", node))
    if body["type"] in FIELDS:  # A root model has none.
        for field in body["fields"].values() if isinstance(body["fields"], dict) else body["fields"]:
            field.pop("serialization_alias", None)
        body["computed_fields"] = [
            {key: item for key, item in field.items() if key != "alias"} for field in body.get("computed_fields", ())
        ]
    return node


def _unwrapped(node: Node) -> Node:
    """The node inside any validator functions."""
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return node


def _is_by_name(node: Node) -> bool:
    return node.get("config", {}).get("serialize_by_alias") is False


def members_of(node: Node) -> list[Any]:
    """The values of a Literal or an Enum; none for any other node."""
    members = node["expected"] if node["type"] == "literal" else node["members"] if node["type"] == "enum" else []
    return cast(list[Any], members)


def _labelled(choice: Any) -> Any:
    """Give a union's arm a short label. Errors would otherwise name it by all the validators that wrap it."""
    if isinstance(choice, tuple):
        return choice
    if "schema_ref" in choice:  # It reads `module.Class:id`.
        return choice, choice["schema_ref"].partition(":")[0].partition("[")[0].rpartition(".")[2]
    return choice, choice["cls"].__name__ if "cls" in choice else choice["type"]
