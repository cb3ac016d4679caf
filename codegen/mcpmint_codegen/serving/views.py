"""A revision as the runtime sees it: in the form of the merged types, with the overlay's rewrites undone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import CodegenError
from ..overlay import Overlay
from ..overlay.settlements import Block, Bound, Default, Flag, Move, PropertyEntry, Split, find, inline_arms, path_of
from ..rules import apply_rules
from ..shaping.rules import Node, flag_node, node
from ..spec import Schema, Spec, copied, ref, ref_name, walk
from ..widen import bare
from .absorption import SIDES, absorb
from .rewrites import Edits, rewrite_table


@dataclass(frozen=True)
class View:
    """One revision in the form of the merged types. `rewrites` convert its values to and from the wire form.

    `absorbed` pairs each extension that the revision has made core with the revision's version of it.
    `undeclared` names the capabilities type of each side that always supports a newly absorbed extension.
    `applied` has the entries that found their property.
    """

    spec: Spec
    rewrites: dict[str, Node]
    absorbed: list[tuple[Spec, Spec]]
    undeclared: set[str]
    applied: list[PropertyEntry]


def view_of(spec: Spec, extensions: Sequence[Spec], earlier: Sequence[Spec], overlay: Overlay) -> View:
    undoer = _RewriteReverser(spec, overlay)
    whole = view = apply_rules(undoer.undo_all(), overlay, spec.name)
    absorbed = []
    undeclared: set[str] = set()
    for entry in overlay.absorbed:
        if entry.fits(spec):
            extension = next(
                (each for each in extensions if each.extension and each.extension.id == entry.extension), None
            )
            if extension is None:
                raise CodegenError(f"overlay.toml: [[absorbed]] names {entry.extension}, which is not pinned")
            if not (earlier and entry.fits(earlier[-1])):
                undeclared.update(side for side in SIDES if view.field_at(side, entry.capability) is None)
            view, part = absorb(view, extension, entry, earlier, undoer.edits)
            view = apply_rules(view, overlay, spec.name)
            absorbed.append((extension, part))
    return View(view, rewrite_table(whole, extensions, undoer.edits, overlay), absorbed, undeclared, undoer.applied)


class _RewriteReverser:
    """Changes a copy of the definitions. `edits` gains, for each type, the steps that read its wire form."""

    def __init__(self, spec: Spec, overlay: Overlay) -> None:
        self.exact, self.overlay = spec, overlay
        self.spec = replace(spec, definitions=copied(spec.definitions))
        self.edits: Edits = {}
        self.applied: list[PropertyEntry] = []

    def undo_all(self) -> Spec:
        overlay = self.overlay
        for split in overlay.splits:
            if split.fits(self.exact):
                self._join(split)
        entries: list[Move | Default | Block | Flag] = [
            *overlay.moves,
            *overlay.defaults,
            *overlay.blocks,
            *overlay.flags,
        ]
        for entry in entries:
            for name, holder in self._holders(entry):
                self.edits.setdefault(name, []).append(self._undo(entry, name, holder))
                self.applied.append(entry)
        for bound in overlay.bounds:
            if bound.fits(self.exact):
                self._mark(bound)
        return self.spec

    def _holders(self, entry: PropertyEntry) -> Iterator[tuple[str, Schema]]:
        for name, holder in self.spec.definitions.items() if self.exact.name >= entry.since else ():
            is_subtype = "properties" in holder and entry.definition in self._with_ancestors(name)
            if is_subtype and find(self.spec, holder, entry.on_the_wire()) is not None:
                yield name, holder

    def _with_ancestors(self, name: str) -> set[str]:
        bases = self.spec.definitions.get(name, {}).get("x-extends", ())
        return {name}.union(*map(self._with_ancestors, bases))

    def _undo(self, entry: Move | Default | Block | Flag, name: str, holder: Schema) -> Node:
        path = path_of(entry.property)
        if self._is_read_first(name, path[0]):
            raise _unfit(entry, "transports read this before they know the revision, so it needs code")
        inherited = {} if name == entry.definition else {"x-from": entry.definition}
        match entry:
            case Move():
                schema, is_required = self._take(holder, path_of(entry.to))
                self._put(holder, path, self._mapped(entry, schema) | inherited, is_required)
                return node("Move", path=path, to=path_of(entry.to), values=tuple(map(tuple, entry.values)))
            case Default():
                self._put(holder, path, find(self.spec, holder, entry.property) or {}, True)
                return Node("Default", {"path": path, "value": entry.value})
            case Block():
                self._put(holder, path, self._in_block(entry, holder) | inherited, False)
                return node("Block", key=entry.property, type=entry.type, inner=entry.key)
            case Flag():
                needed = self.spec.resolve(holder["properties"][entry.to]).get("required", ())
                if missing := [key for key in needed if key != entry.text and key not in entry.fill]:
                    raise _unfit(entry, f"`fill` needs a value for {', '.join(missing)}")
                self._put(holder, path, {"type": "boolean"} | inherited, False)
                return flag_node(entry)

    def _is_read_first(self, name: str, key: str) -> bool:
        """Whether transports read this key before rewriting: envelope, request `_meta`, cancellation or headers."""
        if name.startswith("JSONRPC") or name in ("Error", "RequestMetaObject", "CancelledNotificationParams"):
            return True
        mirrored = {(entry.method, key) for entry in self.overlay.name_fields for key in (entry.param, "arguments")}
        rows = [row for row in self.exact.methods.values() if row.params == name]
        return any(key == "_meta" or (row.name, key) in mirrored for row in rows)

    def _take(self, holder: Schema, path: tuple[str, ...]) -> tuple[Schema, bool]:
        """Removes a property, and says whether it was required all the way down."""
        key, required = path[0], holder.get("required", [])
        if len(path) == 1:
            taken, is_required = holder["properties"].pop(key), key in required
            inner: Schema = {}
        else:
            # Other fields may share a named type, so this one gets a copy of it.
            field = holder["properties"][key]
            inner = copied(self.spec.resolve(field))
            taken, is_required = self._take(inner, path[1:])
            is_required = is_required and key in required
            if key == "_meta":
                self.spec.resolve(field).update(inner)
            elif inner["properties"]:
                holder["properties"][key] = bare(inner) | {k: v for k, v in field.items() if k == "x-from"}
            else:
                del holder["properties"][key]
        if key in required and not inner.get("required") and (key != "_meta" or len(path) == 1):
            required.remove(key)
        return {keyword: value for keyword, value in taken.items() if keyword != "x-from"}, is_required

    def _put(self, holder: Schema, path: tuple[str, ...], schema: Schema, is_required: bool) -> None:
        key, properties = path[0], holder.setdefault("properties", {})
        if len(path) == 1:
            properties[key] = schema
        else:
            inner = self.spec.resolve(properties.setdefault(key, {"type": "object"}))
            self._put(inner, path[1:], {k: v for k, v in schema.items() if k != "x-from"}, is_required)
        if is_required and key not in holder.setdefault("required", []):
            holder["required"].append(key)

    def _mapped(self, entry: Move, schema: Schema) -> Schema:
        """The schema of the merged values."""
        if not entry.values:
            return schema
        allowed = listed_values(self.spec, schema)
        if any(len(pair) != 2 for pair in entry.values) or not set(allowed or [None]) <= {b for _, b in entry.values}:
            raise _unfit(entry, "`values` needs a pair for each value that the revision allows")
        merged = list(dict.fromkeys(a for a, _ in entry.values))
        if merged in ([True, False], [False, True]):
            return {"type": "boolean"}
        return {"type": "string" if isinstance(merged[0], str) else "integer", "enum": merged}

    def _in_block(self, entry: Block, holder: Schema) -> Schema:
        for arm in self.spec.arms(self.spec.resolve(holder["properties"]["content"]).get("items", {})):
            properties = arm.get("properties", {})
            is_it = properties.get("type", {}).get("const") == entry.type and entry.key in properties
            if is_it and set(arm.get("required", ())) <= {"type", entry.key}:
                return dict(properties[entry.key])
        raise _unfit(entry, f"the content has no block of this type that needs only {entry.key!r}")

    def _join(self, entry: Split) -> None:
        """Puts one object with the properties of all arms in place of the union."""
        definitions = self.spec.definitions
        inline = inline_arms(self.spec, entry.definition)
        arms = [inline.get(name) or definitions.pop(name) for name in entry.arms]
        fields = [{k: v for k, v in arm.get("properties", {}).items() if bare(v) != {"not": {}}} for arm in arms]
        bases = list(dict.fromkeys(base for arm in arms for base in arm.get("x-extends", ())))
        properties: dict[str, Schema] = {}
        tags = {key for each in fields for key, schema in each.items() if "const" in schema}
        for key in dict.fromkeys(key for each in fields for key in each):
            versions = [each[key] for each in fields if key in each]
            if key in tags:
                # The joined object drops a discriminator, unless a base declares that property.
                declared = [(base, find(self.spec, definitions[base], key)) for base in bases]
                versions = [schema | {"x-from": schema.get("x-from", base)} for base, schema in declared if schema]
            distinct = [
                schema for index, schema in enumerate(versions) if bare(schema) not in map(bare, versions[:index])
            ]
            if distinct:
                properties[key] = distinct[0] if len(distinct) == 1 else {"anyOf": [*map(bare, distinct)]}
        required = [key for key in properties if all(key in arm.get("required", ()) for arm in arms)]
        notes: Schema = {key: arms[0][key] for key in ("x-category", "additionalProperties") if key in arms[0]}
        definitions[entry.definition] = {"type": "object", "x-extends": bases, "properties": properties, **notes}
        definitions[entry.definition]["required"] = required
        _redirect(definitions, entry.arms, entry.definition)
        nodes = [
            node(
                "Arm",
                need=tuple(key for key in arm.get("required", ()) if key not in tags),
                lacks=tuple(key for key in properties if key not in own),
                tags={key: schema["const"] for key, schema in own.items() if "const" in schema},
            )
            for arm, own in zip(arms, fields, strict=True)
        ]
        self.edits.setdefault(entry.definition, []).append(node("Split", arms=tuple(nodes)))

    def _mark(self, entry: Bound) -> None:
        for name, definition in self.spec.definitions.items():
            for path, schema in walk(definition):
                if any(base + path in entry.places for base in self._with_ancestors(name)):
                    schema["x-beyond"] = entry.beyond


def listed_values(spec: Spec, schema: Schema) -> list[object]:
    """Every value that a schema allows, or none if it does not list them."""
    lists = [
        [True, False] if arm.get("type") == "boolean" and "const" not in arm else arm.get("enum") or [arm.get("const")]
        for arm in spec.arms(schema)
    ]
    values = [value for each in lists for value in each]
    return [] if None in values else values


def _redirect(definitions: dict[str, Schema], arms: list[str], joined: str) -> None:
    for definition in definitions.values():
        for _, schema in walk(definition):
            if "anyOf" in schema:
                options = [ref(joined) if ref_name(arm) in arms else arm for arm in schema["anyOf"]]
                schema["anyOf"] = [arm for index, arm in enumerate(options) if arm not in options[:index]]
            elif ref_name(schema) in arms:
                schema.update(ref(joined))


def _unfit(entry: PropertyEntry, problem: str) -> CodegenError:
    return CodegenError(
        f"overlay.toml: the entry for {entry.definition}.{'.'.join(path_of(entry.property))}: {problem}"
    )
