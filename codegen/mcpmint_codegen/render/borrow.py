"""Finds the core types that an extension's package takes from the merged package instead of declaring them again."""

from collections.abc import Sequence
from dataclasses import replace

from .. import overlay
from ..merge import relaxed
from ..spec import Spec
from .hoist import is_class
from .package import Package


def extension_package(spec: Spec, merged: Package, revisions: Sequence[Spec], root: str) -> Package:
    """Builds an extension's package, which imports its core types from `merged`. `root` is as for `Package`."""
    core = next(each for each in revisions if spec.extension and each.name == spec.extension.core)
    renames, definitions = overlay.load().renames_for(core), dict(spec.definitions)
    borrowed = {}
    for name, copy in spec.definitions.items():
        there = renames.get(copy.get("x-imported", ""), copy.get("x-imported", ""))
        # A class that later became a union can no longer be a base, so the extension keeps its copy.
        if there in merged.definitions and (not is_class(copy) or is_class(merged.definitions[there].schema)):
            borrowed[name] = there
    # The order of a class's bases must suit the merged classes, which may have more bases than the copies.
    for name, there in borrowed.items():
        ancestors = _ancestors(merged, there)
        keys = [key for each in (there, *ancestors) for key in merged.definitions[each].schema.get("properties", {})]
        definitions[name] = definitions[name] | {"x-merged-keys": sorted(set(keys))}
        definitions[name] = definitions[name] | {
            "x-extends": [base for base in borrowed if borrowed[base] in ancestors]
        }
    spec = relaxed(replace(spec, definitions=definitions), merged.spec)
    return Package(spec, root=root, borrowed={name: merged.names[there] for name, there in borrowed.items()})


def _ancestors(merged: Package, name: str) -> set[str]:
    bases = merged.definitions[name].schema.get("x-bases", ())
    return {*bases, *(ancestor for base in bases for ancestor in _ancestors(merged, base))}
