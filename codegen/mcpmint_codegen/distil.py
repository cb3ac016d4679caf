"""From a schema file to a Spec, which still has the file's descriptions."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

from . import overlay
from .flatten import flatten, imported_definitions
from .messages import complete_messages, find_messages, restore_unions
from .module import Module
from .pins import Pin
from .reader import ENVELOPE, read
from .rules import apply_rules
from .serving import decide_pinned
from .spec import Extension, Schema, Sides, Source, Spec, Traits, is_dated, ref_name, walk

UNNAMED = "unnamed"
"""The id of an extension that gives none. It can be compared with another, but not declared."""

Definitions = Callable[[Module, Spec | None], dict[str, Schema]]
"""Gives a module's flat definitions, followed by those of the core revision if there is one."""


@dataclass(frozen=True)
class Options:
    """A user's options for a file: an extension's id and who declares it, and a JSON Schema's root name."""

    extension_id: str | None = None
    declared_by: Sides | None = None
    root: str | None = None


def distil_pin(pin: Pin, data: bytes, core: Spec | None) -> Spec:
    """Builds the Spec of a pin from its schema.ts. `core` is the revision that an extension imports from."""
    module = read(data, f"{pin.folder}/schema.ts")
    if pin.id and core:
        return _extension(module, flatten, pin.name, pin.source, pin.id, core)
    return _revision(module, flatten, pin.name, pin.source, pin.name)


def distil_unpinned(
    data: bytes, origin: str, name: str, source: Source, revisions: list[Spec], options: Options | None = None
) -> Spec:
    """Builds the Spec of a draft or a user's extension from TypeScript. Imports come from the pinned `revisions`."""
    return _unpinned(read(data, origin), flatten, name, source, revisions, options or Options())


def distil_json_schema(
    data: bytes, origin: str, name: str, source: Source, revisions: list[Spec], options: Options
) -> Spec:
    """Builds a Spec from a JSON Schema. It has methods only if it is the core spec's or is given an extension id."""
    from . import json_schema

    module = json_schema.read(data, origin, options.root)
    if ENVELOPE not in module.types and not options.extension_id:
        return document_spec(module, name, source)
    restore_unions(module.types)
    return _unpinned(module, _already_flat, name if is_dated(name) else "draft", source, revisions, options)


def document_spec(module: Module, name: str, source: Source) -> Spec:
    """The Spec of what `json_schema.normalise` gives, with no methods."""
    return _checked(Spec(name, source, {}, Traits(), {}, module.types, is_exact=True), module)


def _already_flat(module: Module, core: Spec | None) -> dict[str, Schema]:
    return module.types | (imported_definitions(core, module.types) if core else {})


def _unpinned(
    module: Module, flat: Definitions, name: str, source: Source, revisions: list[Spec], options: Options
) -> Spec:
    own_id = module.constants.get("EXTENSION_ID", module.extension_id)
    if own_id and options.extension_id not in (None, own_id):
        module.report("EXTENSION_ID", f"its id is {own_id!r}, not {options.extension_id!r}")
    if extension_id := str(own_id or options.extension_id or (UNNAMED if module.imports else "")):
        if not re.fullmatch(r"([\w.-]+/)?[^\W_][\w.-]*", extension_id, re.ASCII) or not isinstance(own_id, str | None):
            module.report("EXTENSION_ID", f"{extension_id!r} is not an extension id such as com.example/widgets")
        named = [spec for spec in revisions if any(spec.name in path for path in module.import_paths)]
        if module.imports and not named:
            held_back = decide_pinned(revisions).held_back
            named = [spec for spec in revisions if spec.name not in held_back]
            module.assumptions.append(f"the imported types are those of the latest revision, {named[-1].name}")
        slug = re.sub(r"[^a-z0-9]+", "-", extension_id.rpartition("/")[2].lower())
        spec = _extension(module, flat, f"ext-{slug}", source, extension_id, (named or revisions)[-1])
        rows = {key: replace(row, declared_by=options.declared_by or "both") for key, row in spec.methods.items()}
        return replace(spec, methods=rows)
    # A draft gets the overlay's traits for the date it claims. With no date, it gets those of the newest revision
    # that agrees with it on whether there is a handshake.
    claims = [name, str(module.constants.get("LATEST_PROTOCOL_VERSION"))]
    same_era = [spec for spec in revisions if spec.traits.handshake == ("InitializeRequest" in module.types)]
    spec = _revision(module, flat, name, source, next(filter(is_dated, claims), (same_era or revisions)[-1].name))
    # A file with no messages is no draft of the spec.
    return spec if spec.methods or is_dated(name) else replace(spec, name=PurePath(module.origin).stem)


def _revision(module: Module, flat: Definitions, name: str, source: Source, as_of: str) -> Spec:
    if module.imports:
        module.report(next(iter(module.imports)), "a revision of the core spec cannot import types")
    spec = Spec(name, source, module.constants, Traits(), {}, flat(module, None))
    return _checked(_with_methods(spec, module, as_of), module)


def _extension(module: Module, flat: Definitions, name: str, source: Source, extension_id: str, core: Spec) -> Spec:
    """Builds an extension's Spec, with a copy of each core definition that it needs so that it is self-contained."""
    spec = Spec(name, source, module.constants, core.traits, {}, flat(module, core), Extension(extension_id, core.name))
    return _checked(_without_unused_imports(_with_methods(spec, module, core.name)), module)


def _with_methods(spec: Spec, module: Module, as_of: str) -> Spec:
    complete_messages(spec.definitions, module)
    spec = apply_rules(spec, overlay.load(), as_of)
    for message in find_messages(spec.definitions):
        if not message.is_listed:
            other = ("Client" if message.senders == ("server",) else "Server") + message.kind.title()
            sender = message.senders[0]
            module.assumptions.append(f"{message.method} is sent by the {sender}, since no union {other} lists it")
    for row in spec.methods.values():
        expected = row.message.removesuffix("Request") + "Result"
        if row.result and row.result not in spec.definitions:
            module.report(row.message, f"{row.name!r} has no result: define {expected} or EmptyResult")
        elif row.result == "EmptyResult" and spec.extension:
            module.assumptions.append(f"{row.name} has an empty result, since there is no {expected}")
    return spec


def _checked(spec: Spec, module: Module) -> Spec:
    if not spec.definitions and not module.problems:
        module.report(0, "defines no types")
    module.check()
    assumptions = tuple(dict.fromkeys(module.assumptions))
    return replace(spec, definitions=dict(sorted(spec.definitions.items())), assumptions=assumptions)


def _without_unused_imports(spec: Spec) -> Spec:
    pending = [name for name, definition in spec.definitions.items() if "x-imported" not in definition]
    pending += [row.result for row in spec.methods.values() if row.result in spec.definitions]
    needed = set()
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            for _, schema in walk(spec.definitions[name]):
                pending += filter(None, (ref_name(schema), schema.get("x-from"), *schema.get("x-extends", ())))
    return replace(spec, definitions={name: value for name, value in spec.definitions.items() if name in needed})
