"""A distilled revision or extension: the typed model between the reader and everything that uses it."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from .errors import CodegenError

Schema = dict[str, Any]
Constant = str | int | float | bool

FORMAT = 1
DIALECT = "https://json-schema.org/draft/2020-12/schema"
REF_PREFIX = "#/$defs/"

BOUND_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)
"""The keywords that limit a value of one type by a number, a flag or a pattern."""

CONDITIONS = (
    *("not", "if", "then", "else", "oneOf", "allOf", "contains", "minContains", "maxContains"),
    *("propertyNames", "dependentRequired", "dependentSchemas"),
)
"""The keywords that a value must satisfy beside its type. The schemas in them are plain JSON Schema."""

Sides = Literal["both", "client", "server"]
META_PREFIX = "io.modelcontextprotocol/"


@dataclass(frozen=True)
class Gate:
    """A capability that a method also needs when the dotted `param` has one of `values`.

    None among the values stands for an absent param. With no values, any present value but false counts.
    """

    param: str
    values: tuple[str | None, ...] | None
    capability: str


@dataclass(frozen=True)
class MethodRow:
    """One method. `message`, `params`, `result` and `other_results` name definitions."""

    name: str
    kind: Literal["request", "notification"]
    senders: tuple[str, ...]
    message: str
    params: str
    result: str | None
    other_results: tuple[str, ...] = ()
    capability: str | None = None
    owner: Literal["sender", "receiver"] = "receiver"
    gates: tuple[Gate, ...] = ()
    embedded: bool = False
    deprecated: bool = False
    paginated: bool = False
    items: str | None = None
    cacheable: bool = False
    asks: bool = False
    taskable: bool = False
    name_field: str | None = None
    declared_by: Sides = "both"
    invalidates: tuple[str, ...] = ()
    requested_results: tuple[tuple[str, str, str], ...] = ()
    """Of `other_results`, those that only a param asks for: each one's `resultType`, param and definition."""


@dataclass(frozen=True)
class Traits:
    """What a revision does beyond its types. An extension has those of its core revision."""

    handshake: bool = False
    request_terms: bool = False
    server_requests: bool = False
    result_types: bool = False
    result_server_info: bool = False
    listen_streams: bool = False
    batches: bool = False
    streamable_http: bool = False
    http_sessions: bool = False
    routing_headers: bool = False
    version_header: bool = False
    sse_priming: bool = False
    resource_not_found: int = 0
    reserved_codes: dict[str, int] = field(default_factory=dict)
    implied: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Where a spec came from: the commit, if there was one, and the sha256 of each file by name."""

    commit: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Extension:
    """`core` is the revision it imports from; `results` maps each `resultType` it adds to a definition."""

    id: str
    core: str
    results: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Spec:
    """A distilled schema. Its definitions are flat, and use these keywords beyond JSON Schema's:

    - `x-extends` has a type's bases, and `x-from` the base that declares a property.
    - `x-constant` is the name of the constant behind a `const`.
    - `x-known-values` has the values that an open enum names, and `x-deprecated-values` those that are deprecated.
    - `x-category` is the spec's `@category`.
    - `x-imported` marks an extension's copy of a core definition.
    """

    name: str
    source: Source
    constants: dict[str, Constant]
    traits: Traits
    methods: dict[str, MethodRow]
    definitions: dict[str, Schema]
    extension: Extension | None = None
    is_exact: bool = False
    """Whether the spec describes plain documents, whose models validate without the leniencies of messages."""
    assumptions: tuple[str, ...] = field(default=(), compare=False)
    """What had to be assumed because the source does not say it."""

    @classmethod
    def of_types(cls, name: str, definitions: dict[str, Schema]) -> Self:
        """A spec with no methods and no source."""
        return cls(name, Source(), {}, Traits(), {}, definitions)

    def resolve(self, schema: Schema) -> Schema:
        """The schema itself, or the definition at the end of its chain of references."""
        while name := ref_name(schema):
            schema = self.definitions[name]
        return schema

    def arms(self, schema: Schema) -> list[Schema]:
        """The resolved alternatives of a union, at any depth, or else the one resolved schema."""
        schema = self.resolve(schema)
        return [leaf for arm in schema["anyOf"] for leaf in self.arms(arm)] if "anyOf" in schema else [schema]

    def field_at(self, definition: str, path: str) -> Schema | None:
        """The property at a dotted path below a definition, in the first arm that has it."""
        found = [self.definitions[definition]] if definition in self.definitions else []
        for key in path.split("."):
            arms = [arm for schema in found for arm in self.arms(schema)]
            found = [arm["properties"][key] for arm in arms if key in arm.get("properties", {})]
        return found[0] if found else None

    def without_descriptions(self) -> Self:
        definitions = copied(self.definitions)
        for definition in definitions.values():
            for _, schema in walk(definition):
                schema.pop("description", None)
        return replace(self, definitions=definitions)

    def to_json(self) -> str:
        """The text of the distilled file. The spec's sentences never go into it."""
        document = {
            "$schema": DIALECT,
            "format": FORMAT,
            "revision": self.name,
            "source": asdict(self.source),
            **({"extension": asdict(self.extension)} if self.extension else {}),
            "constants": self.constants,
            "traits": asdict(self.traits),
            "methods": {name: asdict(row) for name, row in self.methods.items()},
            "$defs": self.without_descriptions().definitions,
        }
        return json.dumps(document, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str, origin: str) -> Self:
        try:
            document = json.loads(text)
            if document["format"] != FORMAT:
                raise CodegenError(f"{origin}: format {document['format']!r} is not the supported format {FORMAT}")
            return cls(
                name=document["revision"],
                source=Source(**document["source"]),
                constants=document["constants"],
                traits=Traits(**document["traits"]),
                methods={name: _read_row(row) for name, row in document["methods"].items()},
                definitions=document["$defs"],
                extension=Extension(**document["extension"]) if "extension" in document else None,
            )
        except (ValueError, KeyError, TypeError) as error:
            raise CodegenError(f"{origin}: not a distilled schema ({type(error).__name__}: {error})") from None


def _read_row(row: dict[str, Any]) -> MethodRow:
    gates = tuple(Gate(g["param"], g["values"] and tuple(g["values"]), g["capability"]) for g in row["gates"])
    tuples: dict[str, Any] = {
        "senders": tuple(row["senders"]),
        "other_results": tuple(row["other_results"]),
        "invalidates": tuple(row.get("invalidates", ())),
        "requested_results": tuple(map(tuple, row.get("requested_results", ()))),
        "gates": gates,
    }
    return MethodRow(**row | tuples)


def is_dated(name: str) -> bool:
    return re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", name) is not None


def ref(name: str) -> Schema:
    return {"$ref": REF_PREFIX + name}


def ref_name(schema: Schema) -> str | None:
    return schema["$ref"].removeprefix(REF_PREFIX) if "$ref" in schema else None


def arm_label(arm: Schema, index: int) -> str:
    """Tells an anonymous object from the other arms of its union: by its constant fields, or else by its position."""
    fields = arm["properties"].items()
    tags = [f"{key}={json.dumps(field['const'], ensure_ascii=False)}" for key, field in fields if "const" in field]
    return f"<{', '.join(tags) or index + 1}>"


_SUBSCHEMAS = {
    **dict.fromkeys(("anyOf", "allOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"), ""),
    **dict.fromkeys(("prefixItems", "items", "contains"), "[]"),
    **dict.fromkeys(("patternProperties", "additionalProperties", "propertyNames"), ".*"),
}


def walk(schema: Schema, path: str = "") -> Iterator[tuple[str, Schema]]:
    """The schema and every schema inside it, each with a path such as `Tool.icons[]`. References are not followed."""
    yield path, schema
    for key, child in schema.get("properties", {}).items():
        yield from walk(child, f"{path}.{key}")
    if _SUBSCHEMAS.keys().isdisjoint(schema):
        return
    for keyword in filter(schema.__contains__, _SUBSCHEMAS):
        children = schema[keyword]
        if isinstance(children, dict):
            children = children.values() if keyword in ("patternProperties", "dependentSchemas") else [children]
        for child in children or ():
            yield from walk(child, path + _SUBSCHEMAS[keyword])


def referred_names(schema: Schema) -> list[str]:
    """The definitions that the schema refers to directly, in order."""
    return [name for _, inner in walk(schema) if "$ref" in inner and (name := ref_name(inner))]


def copied(schema: Schema) -> Schema:
    """A deep copy, made several times as fast as `copy.deepcopy` would."""
    found: Schema = json.loads(json.dumps(schema))
    return found
