"""One set of types and methods for all revisions, and the lifecycle of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from . import overlay
from .spec import MethodRow, Schema, Source, Spec, copied, ref, ref_name, walk
from .widen import Version, Widener

T = TypeVar("T")


@dataclass(frozen=True)
class Lifecycle:
    """The revisions that have an item, the one that deprecated it, and the first one after its last appearance."""

    revisions: tuple[str, ...]
    deprecated: str | None = None
    removed: str | None = None

    @property
    def since(self) -> str:
        return self.revisions[0]


@dataclass(frozen=True)
class Merged:
    """`spec` accepts what any revision accepts. A key of `fields` is a type's name, then the wire keys down from it."""

    spec: Spec
    methods: dict[str, Lifecycle]
    types: dict[str, Lifecycle]
    fields: dict[tuple[str, ...], Lifecycle]


def renamed(spec: Spec, renames: dict[str, str] | None = None) -> Spec:
    """The spec with each definition under another name: by default, the one that later revisions give it."""
    renames = overlay.load().renames_for(spec) if renames is None else renames
    if not renames:
        return spec

    def new(name: Any) -> Any:
        return renames.get(name, name)

    definitions = {new(name): value for name, value in copied(spec.definitions).items()}
    for definition in definitions.values():
        for _, schema in walk(definition):
            if name := ref_name(schema):
                schema.update(ref(new(name)))
            if "x-from" in schema:
                schema["x-from"] = new(schema["x-from"])
            if "x-extends" in schema:
                schema["x-extends"] = [new(base) for base in schema["x-extends"]]
    methods = {
        name: replace(
            row,
            message=new(row.message),
            params=new(row.params),
            result=new(row.result),
            other_results=tuple(map(new, row.other_results)),
            requested_results=tuple((tag, param, new(result)) for tag, param, result in row.requested_results),
        )
        for name, row in spec.methods.items()
    }
    return replace(spec, definitions=definitions, methods=methods)


def merge(specs: Sequence[Spec]) -> Merged:
    """Merges revisions, given oldest first."""
    order = [spec.name for spec in specs]
    newest_first = [renamed(spec) for spec in reversed(specs)]
    rows = _by_name((spec.name, spec.methods) for spec in newest_first)
    versions = _by_name((spec.name, spec.definitions) for spec in newest_first)

    widener = Widener(versions, {(entry.definition, entry.property) for entry in overlay.load().free_form})
    for history in rows.values():
        widener.absorb([(revision, ref(row.result)) for revision, row in history if row.result])
    definitions = {name: _without_fills(name, schema) for name, schema in widener.definitions().items()}

    def of_schemas(history: list[Version]) -> Lifecycle:
        return lifecycle(order, [(revision, schema.get("deprecated", False)) for revision, schema in history])

    spec = Spec(
        name="merged",
        source=Source(),
        constants={name: value for spec in specs for name, value in spec.constants.items()},
        traits=specs[-1].traits,
        methods={name: _merge_rows([row for _, row in history]) for name, history in rows.items()},
        definitions=definitions,
    )
    return Merged(
        relaxed(spec, spec),
        methods={name: lifecycle(order, [(at, row.deprecated) for at, row in past]) for name, past in rows.items()},
        types={name: of_schemas(history) for name, history in versions.items()},
        fields={path: of_schemas(history) for path, history in widener.fields.items()},
    )


def _without_fills(name: str, schema: Schema) -> Schema:
    """Makes the fields that shaping fills in optional, so that a handler may omit them. Constants stay required."""
    fields = schema.get("properties", {}).items()
    filled = {key for key, field in fields for entry in overlay.load().fills if entry.covers(name, key, field)}
    if not filled.intersection(schema.get("required", ())):
        return schema
    required = [key for key in schema["required"] if key not in filled or "const" in schema["properties"][key]]
    return schema | {"required": required}


def relaxed(spec: Spec, merged: Spec) -> Spec:
    """The spec with an inherited field optional wherever the merged base has it optional.

    These are the fields that a runtime adds on the way out, such as a request's `_meta`.
    """

    def is_required(key: str, field: Schema) -> bool:
        base = field.get("x-from")
        if spec.extension and base:
            base = spec.definitions.get(base, {}).get("x-imported")
        declared = merged.definitions.get(base or "", {})
        return key not in declared.get("properties", {}) or key in declared.get("required", ())

    definitions = dict(spec.definitions)
    for name, schema in spec.definitions.items():
        if "required" in schema:
            required = [key for key in schema["required"] if is_required(key, schema["properties"][key])]
            definitions[name] = schema | {"required": required}
    return replace(spec, definitions=definitions)


def _by_name(tables: Iterable[tuple[str, dict[str, T]]]) -> dict[str, list[tuple[str, T]]]:
    histories: dict[str, list[tuple[str, T]]] = {}
    for revision, table in tables:
        for name, value in table.items():
            histories.setdefault(name, []).append((revision, value))
    return dict(sorted(histories.items()))


def lifecycle(order: list[str], history: Iterable[tuple[str, bool]]) -> Lifecycle:
    """Builds a Lifecycle from all revisions in order, and (revision, is deprecated) for those that have the item."""
    is_deprecated: dict[str, bool] = {}
    for revision, flag in history:
        is_deprecated[revision] = is_deprecated.get(revision, False) or flag
    present = tuple(revision for revision in order if revision in is_deprecated)
    deprecated = None
    for revision in present:
        deprecated = (deprecated or revision) if is_deprecated[revision] else None
    later = order[order.index(present[-1]) + 1 :]
    return Lifecycle(present, deprecated, later[0] if later else None)


def _merge_rows(rows: list[MethodRow]) -> MethodRow:
    """The newest row, with whatever an older one allows besides."""
    return replace(
        rows[0],
        senders=tuple(sorted({sender for row in rows for sender in row.senders})),
        other_results=tuple(dict.fromkeys(name for row in rows for name in row.other_results)),
        requested_results=tuple(dict.fromkeys(each for row in rows for each in row.requested_results)),
        gates=tuple(dict.fromkeys(gate for row in rows for gate in row.gates)),
        paginated=any(row.paginated for row in rows),
        items=next((row.items for row in rows if row.items), None),
        cacheable=any(row.cacheable for row in rows),
        asks=any(row.asks for row in rows),
        taskable=any(row.taskable for row in rows),
    )
