"""Separates an extension from a revision that has made it core, so that the runtime still sees an extension."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..errors import CodegenError
from ..overlay.settlements import Absorbed
from ..rules import result_type
from ..shaping.rules import Node, node
from ..spec import Schema, Spec, copied, ref_name, walk
from .rewrites import Edits

SIDES = ("ClientCapabilities", "ServerCapabilities")


def absorb(spec: Spec, extension: Spec, entry: Absorbed, earlier: Sequence[Spec], edits: Edits) -> tuple[Spec, Spec]:
    """The revision without the extension, and the part that was taken out, as an extension."""
    assert extension.extension is not None
    core = next((each for each in earlier if each.name == extension.extension.core), spec)
    rows = {name: row for name, row in spec.methods.items() if name in extension.methods}
    tagged = {result_type(spec, name): name for name in spec.definitions}
    results = {tag: tagged[tag] for tag in extension.extension.results if tag in tagged}
    roots = {name for row in rows.values() for name in (row.message, row.result) if name} | {*results.values()}
    reached = _closure(spec, roots)
    # The part needs its methods' other results too. Those also stay in the core, whose methods may share them.
    needed = reached | _closure(spec, (name for row in rows.values() for name in row.other_results))
    for name, row in rows.items():
        if row.capability in (None, entry.capability):
            rows[name] = replace(row, capability=extension.methods[name].capability)
    part = replace(
        extension,
        methods=rows,
        definitions={name: schema for name, schema in spec.definitions.items() if name in needed},
        extension=replace(extension.extension, results=results),
    )

    wrappers = {row.message.removesuffix("Request") + "ResultResponse" for row in rows.values()}
    leaving = ({*reached, *wrappers, *extension.definitions} & spec.definitions.keys()) - core.definitions.keys()
    view = replace(spec, definitions=copied(spec.definitions))
    own_keys = _added_keys(extension)
    for name, definition in view.definitions.items():
        if name not in leaving:
            _prune(definition, leaving & roots)
        if name in core.definitions:
            for key in own_keys - core.definitions[name].get("properties", {}).keys():
                definition.get("properties", {}).pop(key, None)
    for side in SIDES:
        if "properties" not in view.definitions.get(side, {}):
            raise CodegenError(f"overlay.toml: [[absorbed]] needs {side} to be an object with fields in {spec.name}")
        path = ("extensions", entry.extension)
        if view.definitions[side]["properties"].pop(entry.capability, None) is None:
            # A side that has no capability for the extension always supports it.
            edit = Node("Default", {"path": path, "value": {}})
        else:
            edit = node("Move", path=path, to=(entry.capability,))
        edits.setdefault(side, []).append(edit)
    staying = _closure(view, view.definitions.keys() - leaving)
    return replace(view, definitions={name: each for name, each in view.definitions.items() if name in staying}), part


def _added_keys(extension: Spec) -> set[str]:
    """The keys that an extension adds to core types. Its schema has them in types that none of its methods uses."""
    assert extension.extension is not None
    tops = [name for row in extension.methods.values() for name in (row.message, row.result) if name]
    used = _closure(extension, [*tops, *extension.extension.results.values()])
    loose = [schema for name, schema in extension.definitions.items() if name not in used]
    return {key for schema in loose for key in schema.get("properties", ())}


def _closure(spec: Spec, names: Iterable[str]) -> set[str]:
    """These definitions, with their bases and all that they refer to."""
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            for _, schema in walk(spec.definitions[name]):
                pending += filter(None, (ref_name(schema), *schema.get("x-extends", ())))
    return found


def _prune(definition: Schema, names: set[str]) -> None:
    """Takes these definitions out of every union."""
    for _, schema in walk(definition):
        if "anyOf" in schema:
            schema["anyOf"] = [arm for arm in schema["anyOf"] if ref_name(arm) not in names]
