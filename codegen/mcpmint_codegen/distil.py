"""From the bytes of a schema.ts to a Spec, which still has the spec's descriptions."""

import re
from dataclasses import replace

from . import overlay
from .flatten import flatten
from .messages import complete_messages
from .pins import Pin
from .reader import Module, read
from .rules import apply_rules
from .spec import Extension, Source, Spec, Traits, is_dated, ref_name, walk


def distil_pin(pin: Pin, data: bytes, core: Spec | None) -> Spec:
    """`core` is the revision that an extension imports from."""
    module = read(data, f"{pin.folder}/schema.ts")
    if pin.id and core:
        return _extension(module, pin.name, pin.source, pin.id, core)
    return _revision(module, pin.name, pin.source, pin.name)


def distil_unpinned(data: bytes, origin: str, name: str, source: Source, revisions: list[Spec]) -> Spec:
    """A draft, a proposal or a user's extension, read in the light of the pinned `revisions`."""
    module = read(data, origin)
    if extension_id := module.constants.get("EXTENSION_ID", module.extension_id):
        if not isinstance(extension_id, str) or not re.fullmatch(r"([\w.-]+/)?[^\W_][\w.-]*", extension_id, re.ASCII):
            raise module.error("EXTENSION_ID", f"{extension_id!r} is not an extension id such as com.example/widgets")
        named = [spec for spec in revisions if any(spec.name in path for path in module.import_paths)]
        slug = re.sub(r"[^a-z0-9]+", "-", extension_id.rpartition("/")[2].lower())
        return _extension(module, f"ext-{slug}", source, extension_id, (named or revisions)[-1])
    # A draft's prose is taken to be that of the date it claims, or else that of the newest revision of its era.
    claims = [name, str(module.constants.get("LATEST_PROTOCOL_VERSION"))]
    same_era = [spec for spec in revisions if spec.traits.handshake == ("InitializeRequest" in module.types)]
    return _revision(module, name, source, next(filter(is_dated, claims), (same_era or revisions)[-1].name))


def _revision(module: Module, name: str, source: Source, as_of: str) -> Spec:
    if module.imports:
        advice = 'an extension declares its id: export const EXTENSION_ID = "com.example/widgets";'
        raise module.error(next(iter(module.imports)), f"only an extension can import types, and {advice}")
    definitions = flatten(module, None)
    complete_messages(definitions, module)
    spec = apply_rules(Spec(name, source, module.constants, Traits(), {}, definitions), overlay.load(), as_of)
    return _checked(spec, module)


def _extension(module: Module, name: str, source: Source, extension_id: str, core: Spec) -> Spec:
    """It gets a copy of each core definition that it needs, and so stands by itself."""
    definitions = flatten(module, core)
    complete_messages(definitions, module)
    spec = Spec(name, source, module.constants, core.traits, {}, definitions, Extension(extension_id, core.name))
    return _checked(_without_unused_imports(apply_rules(spec, overlay.load(), core.name)), module)


def _checked(spec: Spec, module: Module) -> Spec:
    if not spec.definitions:
        raise module.error("", "defines no types")
    for row in spec.methods.values():
        if row.result and row.result not in spec.definitions:
            expected = row.message.removesuffix("Request") + "Result"
            raise module.error(row.message, f"{row.name!r} has no result: define {expected} or EmptyResult")
    return replace(spec, definitions=dict(sorted(spec.definitions.items())))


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
