"""From distilled specs to the text of Python packages. Nothing here touches the disk."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

from .. import keywords, overlay
from ..merge import Merged, merge, relaxed
from ..renames import under_known_names
from ..shaping import render_shaping
from ..spec import Spec, ref
from .borrow import extension_package
from .calls import render_calls
from .declare import tag
from .facts import SITE
from .names import render_names
from .package import HEADER, Package, fill
from .text import identifier
from .traits import MEANINGS, trait_hints

__all__ = ["HEADER", "package_name", "render_package", "render_standalone"]


def package_name(spec: Spec) -> str:
    return identifier(spec.name, (), "v")


def render_package(specs: Sequence[Spec], extensions: Sequence[Spec] = ()) -> dict[str, str]:
    """The files of `mcpmint_types` by relative path, for revisions given oldest first."""
    steady, merged, package = _merged_package(specs)
    subpackages = {package_name(spec): Package(spec, root="..") for spec in specs}
    for spec in extensions:
        subpackages[package_name(spec)] = extension_package(spec, package, specs, root="..")

    summary = "The types of the Model Context Protocol, merged over all its revisions. Models load on first use."
    files = _shared_files() | package.files(summary, revisions=[spec.name for spec in specs], children=subpackages)
    files["calls.py"] = render_calls(package)
    files["names.py"] = render_names(merged.spec, extensions)
    files["lifecycles.py"] = fill("lifecycles", merged=merged)
    files["revisions.py"] = _render_revisions(package, specs)
    files |= render_shaping(steady, merged.spec)
    for name, subpackage in subpackages.items():
        files |= {f"{name}/{path}": text for path, text in _exact_files(subpackage).items()}
    return files


def render_standalone(spec: Spec, pinned: Sequence[Spec], *, copy_core: bool = False) -> dict[str, str]:
    """The files of a package for one revision or extension.

    An extension takes its core types from `mcpmint_types`, or with `copy_core` declares them again.
    """
    if spec.extension and not copy_core:
        package = extension_package(spec, _merged_package(pinned)[2], pinned, root=".")
    else:
        package = Package(relaxed(spec, merge(pinned).spec) if spec.extension else spec)
    return _shared_files(is_exact=spec.is_exact) | _exact_files(package)


def _merged_package(specs: Sequence[Spec]) -> tuple[list[Spec], Merged, Package]:
    """The revisions under the merged names, their merge, and its package."""
    steady, aliases = under_known_names(specs)
    merged = merge(steady)
    return steady, merged, Package(_with_aliases(_with_open_unions(merged.spec), aliases), merged=merged)


def _shared_files(*, is_exact: bool = False) -> dict[str, str]:
    table = fill("_table", traits=trait_hints(), meanings=MEANINGS)
    checker = f"{HEADER}\n{inspect.getsource(keywords)}"
    return {"_base.py": fill("_base", is_exact=is_exact), "_keywords.py": checker, "_table.py": table, "py.typed": ""}


def _exact_files(package: Package) -> dict[str, str]:
    spec = package.spec
    if spec.extension:
        summary = f"The types of the `{spec.extension.id}` extension of the Model Context Protocol."
    elif not spec.methods:
        summary = f"The types of `{spec.name}`."
    else:
        summary = f"The types of revision {spec.name} of the Model Context Protocol.\n\n{SITE}/{spec.name}"
    return package.files(summary, revisions=[], children={})


def _render_revisions(package: Package, specs: Sequence[Spec]) -> str:
    """Each row is written as its difference from the merged row, whose classes it keeps."""
    changes = {}
    for spec in specs:
        for name, row in spec.methods.items():
            like = package.spec.methods[name]
            changes[spec.name, name] = package.columns(replace(row, params=like.params, result=like.result), like)
    has_gates = any("Gate(" in column for columns in changes.values() for column in columns)
    return fill("revisions", specs=specs, changes=changes, has_gates=has_gates)


def _with_aliases(spec: Spec, aliases: dict[str, str]) -> Spec:
    later = {new: ref(old) | {"description": f"A later revision's name for `{old}`."} for new, old in aliases.items()}
    return replace(spec, definitions=later | spec.definitions)


def _with_open_unions(spec: Spec) -> Spec:
    definitions = dict(spec.definitions)
    for entry in overlay.load().open_unions:
        union = spec.definitions.get(entry.definition, {})
        if key := tag(spec, union):
            definitions[entry.definition] = union | {"anyOf": [*union["anyOf"], ref(entry.other)], "x-open-tag": key}
            definitions[entry.other] = {
                "type": "object",
                "properties": {key: {"type": "string"}},
                "required": [key],
                "x-catch-all": True,
                "description": f"An object whose `{key}` no known revision allows here. It keeps every key.",
            }
    return replace(spec, definitions=definitions)
