"""From the bytes of a schema.ts to a Spec."""

from dataclasses import replace

from . import overlay
from .flatten import flatten
from .messages import complete_messages
from .reader import Module
from .rules import apply_rules
from .spec import Extension, Source, Spec, Traits, ref_name, walk


def distil_revision(module: Module, name: str, source: Source, as_of: str) -> Spec:
    """A revision, with the spec's descriptions. `as_of` is the revision whose prose holds for it."""
    for alias in module.imports:
        raise module.error(alias, "a revision cannot import types; only an extension can")
    definitions = flatten(module, None)
    complete_messages(definitions)
    spec = apply_rules(Spec(name, source, module.constants, Traits(), {}, definitions), overlay.load(), as_of)
    return _checked(spec, module)


def distil_extension(module: Module, name: str, source: Source, extension_id: str, core: Spec) -> Spec:
    """An extension, with its descriptions and a copy of each core definition that it needs."""
    definitions = flatten(module, core)
    complete_messages(definitions)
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
