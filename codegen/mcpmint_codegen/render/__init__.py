"""From distilled specs to the text of Python packages. Nothing here touches the disk."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

from .. import keywords, overlay
from ..merge import Merged, merge, relaxed
from ..serving import Serving, View, decide_pinned
from ..shaping import render_shaping
from ..spec import Spec, ref
from .borrow import extension_package
from .calls import render_calls
from .declare import tag
from .facts import SITE
from .names import render_names
from .package import HEADER, Package, fill
from .prechecks import render_prechecks
from .text import identifier
from .traits import MEANINGS, trait_hints
from .wire_schemas import wire_schemas

__all__ = ["HEADER", "base_files", "package_name", "render_package", "render_standalone"]


def package_name(spec: Spec) -> str:
    return identifier(spec.name, (), "v")


def render_package(serving: Serving) -> dict[str, str]:
    """The files of `mcpmint_types` by relative path. A held-back revision adds nothing to the merged types."""
    specs, extensions, served = serving.revisions, serving.extensions, serving.served
    merged, package = _merged_package(serving)
    subpackages = {package_name(spec): Package(spec, root="..") for spec in specs}
    for spec in extensions:
        subpackages[package_name(spec)] = extension_package(spec, package, specs, root="..")

    summary = "The types of the Model Context Protocol, merged over all its revisions. Models load on first use."
    names = [spec.name for spec in served]
    files = _shared_files() | package.files(summary, revisions=names, held_back=serving.held_back, children=subpackages)
    files["calls.py"] = render_calls(package)
    files["names.py"] = render_names(merged.spec, extensions)
    files["lifecycles.py"] = fill("lifecycles", merged=merged)
    files["_prechecks.py"] = render_prechecks(package)
    files["revisions.py"] = _render_revisions(package, serving.views)
    rewrites = {view.spec.name: view.rewrites for view in serving.views}
    files |= render_shaping([view.spec for view in serving.views], served, merged.spec, rewrites)
    for name, subpackage in subpackages.items():
        files |= {f"{name}/{path}": text for path, text in _exact_files(subpackage).items()}
    return files


def render_standalone(spec: Spec, pinned: Sequence[Spec], *, copy_core: bool = False) -> dict[str, str]:
    """The files of a package for one revision or extension.

    An extension takes its core types from `mcpmint_types`, or with `copy_core` declares them again.
    """
    if spec.extension:
        merged, core = _merged_package(decide_pinned(pinned))
        package = Package(relaxed(spec, merged.spec)) if copy_core else extension_package(spec, core, pinned, root=".")
    else:
        package = Package(spec)
    files = _shared_files(is_exact=spec.is_exact) | _exact_files(package)
    # Reusing the table classes of `mcpmint_types` lets a type checker accept these methods in a Client or Server.
    return files | (
        {"_table.py": f"{HEADER}\nfrom mcpmint_types._table import *  # noqa: F403\n"} if package.borrowed else {}
    )


def _merged_package(serving: Serving) -> tuple[Merged, Package]:
    merged = merge(serving.served)
    return merged, Package(_with_aliases(_with_open_unions(merged.spec), serving.aliases), merged=merged)


def _shared_files(*, is_exact: bool = False) -> dict[str, str]:
    return base_files(is_exact=is_exact) | {"_table.py": fill("_table", traits=trait_hints(), meanings=MEANINGS)}


def base_files(*, is_exact: bool = False) -> dict[str, str]:
    """The files that any package of models needs."""
    checker = f"{HEADER}\n{inspect.getsource(keywords)}"
    return {"_base.py": fill("_base", is_exact=is_exact), "_keywords.py": checker, "py.typed": ""}


def _exact_files(package: Package) -> dict[str, str]:
    spec = package.spec
    if spec.extension:
        summary = f"The types of the `{spec.extension.id}` extension of the Model Context Protocol."
    elif not spec.methods:
        summary = f"The types of `{spec.name}`."
    else:
        summary = f"The types of revision {spec.name} of the Model Context Protocol.\n\n{SITE}/{spec.name}"
    files = package.files(summary, revisions=[], children={})
    if spec.extension or package.root != ".":  # `check` takes a user's extension, but only the pinned revisions.
        files["wire_schemas.py"] = fill("wire_schemas", table=wire_schemas(package.resolver, package.borrowed))
    return files


def _render_revisions(package: Package, views: Sequence[View]) -> str:
    """Each row is written as its difference from the merged row, whose classes it keeps.

    A method that only held-back revisions have keeps the row of the revision's own package.
    """
    rows: dict[tuple[str, str], tuple[str, list[str]]] = {}
    exact_tables = set()
    for spec in (view.spec for view in views):
        for name, row in spec.methods.items():
            if like := package.spec.methods.get(name):
                row = replace(row, params=like.params, result=like.result, requested_results=like.requested_results)
                rows[spec.name, name] = "METHODS", package.columns(row, like)
            else:
                exact_tables.add(package_name(spec))
                rows[spec.name, name] = package_name(spec).upper(), []
    has_gates = any("Gate(" in column for _, columns in rows.values() for column in columns)
    return fill("revisions", views=views, rows=rows, exact_tables=sorted(exact_tables), has_gates=has_gates)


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
