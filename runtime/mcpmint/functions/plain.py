"""The quick way from a result to JSON data, for types that only declare fields and bounds.

The full way validates a value, serializes it, and checks what was written against the output schema. Here one strict
validator, in which each class is a dict, does all three in a third of the time or less. It converts nothing and runs no
code of the user's. What it refuses is not wrong yet: the full way then decides, and says why.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import SchemaSerializer, SchemaValidator
from pydantic_core import core_schema as core

from mcpmint.functions.core_schemas import Node
from mcpmint.jsonrpc.codec import ONLY_JSON_TYPES

_BOUNDS = frozenset({"gt", "ge", "lt", "le", "min_length", "max_length", "tz_constraint"})
_UNDERSTOOD = _BOUNDS | {
    *("type", "ref", "schema_ref", "definitions", "schema", "items_schema", "keys_schema", "values_schema"),
    *("cls", "model_name", "dataclass_name", "fields", "name", "expected", "members", "sub_type", "missing"),
    *("default", "default_factory", "required", "total", "validation_alias", "serialization_alias", "extra_behavior"),
    *("strict", "frozen", "init", "kw_only", "microseconds_precision", "config", "metadata", "generic_origin"),
    # The keys of a config, and of `Field` as it goes into the JSON Schema.
    *("title", "from_attributes", "validate_by_name", "validate_by_alias", "extra_fields_behavior"),
    *("pydantic_js_functions", "pydantic_js_updates", "description", "examples", "deprecated"),
}
"""The keys of a core schema that the quick way follows, or that cannot matter to it. Any other rules it out."""

_AS_TEXT = frozenset({"date", "time", "datetime", "uuid", "decimal", "enum"})
_ANY = core.any_schema()


class _NotPlain(Exception):
    pass


def plain_dump(value: Any) -> tuple[Any, str]:
    """A copy of a value that is JSON data already, and its text. Raises ValueError or TypeError for any other."""
    text = orjson.dumps(value, option=ONLY_JSON_TYPES)
    if (data := orjson.loads(text)) != value:  # NaN has become null, or a tuple a list.
        raise ValueError("not JSON data")
    return data, text.decode()


def plain_dumper(schema: Any) -> Callable[[Any], tuple[Any, str]] | None:
    """`plain_dump` for the values of a type, or None if the type is not plain."""
    try:
        read = SchemaValidator(_as_data(schema), {"strict": True}).validate_python
    except _NotPlain:
        return None
    return lambda value: (data := read(value), orjson.dumps(data, option=ONLY_JSON_TYPES).decode())


def _copy(value: Any) -> Any:
    return plain_dump(value)[0]


def _as_data(node: Node) -> Any:
    _require_understood(node)
    own = {key: node[key] for key in node.keys() & _BOUNDS} | {"type": node["type"], "strict": True}
    reader: Any
    match node["type"]:
        case "none" | "bool" | "int" | "str":
            reader = own
        case "float":
            reader = own | {"allow_inf_nan": False}
        case "literal" if all(type(value) is str for value in node["expected"]):
            reader = core.literal_schema(node["expected"])
        case kind if kind in _AS_TEXT:
            write = partial(SchemaSerializer(node).to_python, mode="json")
            reader = core.no_info_after_validator_function(write, {k: node[k] for k in node if k != "ref"} | own)
        case "any":
            reader = core.no_info_plain_validator_function(_copy)
        case "list" | "dict" if node.get("keys_schema", _ANY) in (_ANY, core.str_schema()):
            key = "items_schema" if node["type"] == "list" else "values_schema"
            if node.get(key, _ANY) == _ANY:
                reader = core.no_info_after_validator_function(_copy, own)
            else:  # orjson refuses a key that is no string.
                reader = own | {key: _as_data(node[key]), "fail_fast": True}
        case "nullable":
            reader = core.nullable_schema(_as_data(node["schema"]))
        case "definitions":
            reader = core.definitions_schema(_as_data(node["schema"]), [*map(_as_data, node["definitions"])])
        case "definition-ref":
            reader = core.definition_reference_schema(node["schema_ref"])
        case "model" | "dataclass" if node["schema"]["type"] in ("model-fields", "dataclass-args"):
            reader = _as_dict(node, node["schema"])
        case "typed-dict":
            reader = _as_dict(node, node)
        case _:
            raise _NotPlain
    return {**reader, "ref": node["ref"]} if "ref" in node else reader


def _as_dict(node: Node, body: Node) -> Any:
    """Read an instance of exactly this class, or a dict that stands for one."""
    _require_understood(body)
    cls, declared = node.get("cls"), body["fields"]
    extra = body.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior", "ignore")
    if extra == "allow":
        raise _NotPlain
    fields, defaults, takes_dicts = {}, {}, True
    for name, field in declared.items() if isinstance(declared, dict) else ((each["name"], each) for each in declared):
        _require_understood(field)
        inner = field["schema"]
        if is_default := inner["type"] == "default":
            _require_understood(inner)
            defaults.update({name: inner["default"]} if "default" in inner else {})
        takes_dicts &= "validation_alias" not in field and field.get("init", True)
        fields[field.get("serialization_alias", name)] = core.typed_dict_field(
            _as_data(inner["schema"] if is_default else inner),
            required=is_default or field.get("required", True),
            validation_alias=name,
        )

    def attributes(value: Any) -> Any:
        if type(value) is cls:
            return value.__dict__
        return (defaults | value if defaults else value) if takes_dicts and type(value) is dict else None

    reader = core.typed_dict_schema(fields, extra_behavior=extra, strict=True)
    is_dict_already = node is body and takes_dicts and not defaults
    return reader if is_dict_already else core.no_info_before_validator_function(attributes, reader)


def _require_understood(node: Node) -> None:
    metadata = node.get("metadata", {})
    options = node | metadata | metadata.get("pydantic_js_updates", {})
    # pydantic lists a node's options even when they are off, but a config's only when they are set.
    used = {key for key, value in options.items() if key in _UNDERSTOOD or value} | node.get("config", {}).keys()
    if not used <= _UNDERSTOOD or ("pydantic_js_functions" in used and "cls" not in node) or _edits_schema(node):
        raise _NotPlain


def _edits_schema(node: Node) -> bool:
    """Whether a class changes its own JSON Schema, which may then demand more than its fields do."""
    cls = node.get("cls")
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    hooked = [base for base in getattr(cls, "__mro__", ()) if "__get_pydantic_json_schema__" in vars(base)]
    return bool(config.get("json_schema_extra")) or hooked not in ([], [BaseModel])
