"""Asks datamodel-code-generator for the Python type of every field and alias."""

import json
import re
from dataclasses import dataclass

from datamodel_code_generator import DataModelType, LiteralType, PythonVersion
from datamodel_code_generator.model import get_data_model_types
from datamodel_code_generator.parser.jsonschema import JsonSchemaParser
from datamodel_code_generator.types import DataType

from ..spec import Schema, ref, ref_name
from .hoist import is_never
from .text import literal

SCALARS = {"integer": "Integer", "number": "Number", "never": "Nothing"}
"""The aliases in the generated `_base` that validate a value as JSON Schema does."""


@dataclass(frozen=True)
class Hint:
    """The source of each arm of a type. It has more than one if it is a union."""

    arms: tuple[str, ...]

    def __str__(self) -> str:
        return " | ".join(self.arms)

    def words(self) -> set[str]:
        """The names that its source uses."""
        return set(re.findall(r"\w+", re.sub(r'"(?:[^"\\]|\\.)*"', "", str(self))))

    def helpers(self) -> set[str]:
        """Those of its names that come from `typing` or `_base`."""
        return self.words() & {"Any", "Literal", *SCALARS.values()}


class _Quoted(str):
    """A string whose `repr` uses our quoting, because datamodel-code-generator writes literals with `repr`."""

    def __repr__(self) -> str:
        return literal(str(self))


def type_hints(schemas: list[Schema], names: dict[str, str]) -> list[Hint]:
    """A hint for each schema, none of which holds an anonymous class. `names` gives each definition's Python name."""
    fields = {f"field_{index}": _plain(schema, names) for index, schema in enumerate(schemas)}
    # What a name stands for does not change a hint that uses it.
    named = {name: {"type": "object", "properties": {}} for name in (*SCALARS.values(), *names.values())}
    document = {"type": "object", "properties": fields, "required": list(fields), "$defs": named}
    kinds = get_data_model_types(DataModelType.PydanticV2BaseModel, PythonVersion.PY_311)
    parser = JsonSchemaParser(
        json.dumps(document),
        data_model_type=kinds.data_model,
        data_model_root_type=kinds.root_model,
        data_model_field_type=kinds.field_model,
        data_type_manager_type=kinds.data_type_manager,
        target_python_version=PythonVersion.PY_311,
        class_name="Model",
        custom_class_name_generator=str,
        enum_field_as_literal=LiteralType.All,
        use_standard_collections=True,
        use_union_operator=True,
        allow_remote_refs=False,
        formatters=[],
    )
    parser.parse_raw()
    root = next(model for model in parser.results if model.class_name == "Model")
    return [_hint(field.data_type) for field in root.fields]


def _hint(data_type: DataType) -> Hint:
    for part in data_type.all_data_types:
        part.literals = [_Quoted(value) if isinstance(value, str) else value for value in part.literals]
    is_union = len(data_type.data_types) > 1 and not (data_type.is_list or data_type.is_dict or data_type.is_tuple)
    arms = [arm.type_hint for arm in (data_type.data_types if is_union else [data_type])]
    if set(arms) == {"None"}:
        return Hint(("Literal[None]",))  # A bare None cannot be joined to another by `|`.
    return Hint(("Any",) if "Any" in arms else tuple(sorted(dict.fromkeys(arms), key=lambda arm: arm == "None")))


def _plain(schema: Schema, names: dict[str, str]) -> Schema:
    """Only the keywords that decide the type. Bounds are written beside it; a `format` would alter the value."""
    if name := ref_name(schema):
        return ref(names[name])
    if "anyOf" in schema:
        return {"anyOf": [_plain(arm, names) for arm in schema["anyOf"]]}
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if values and all(isinstance(value, str | int) for value in values):
        return {"enum": values}
    match schema.get("type"):
        case None:
            return ref(SCALARS["never"]) if is_never(schema) else {}
        case "array" if "prefixItems" in schema:
            members = [_plain(member, names) for member in schema["prefixItems"]]
            return {"type": "array", "prefixItems": members, "minItems": len(members), "maxItems": len(members)}
        case "array":
            return {"type": "array", "items": _plain(schema.get("items", {}), names)}
        case "object" if schema.get("additionalProperties"):
            return {"type": "object", "additionalProperties": _plain(schema["additionalProperties"], names)}
        case kind:
            return ref(SCALARS[kind]) if kind in SCALARS else {"type": kind}
