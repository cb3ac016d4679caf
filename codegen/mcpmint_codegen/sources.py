"""Turns the name of a source into a Spec.

The committed files need only the standard library. The reader, and git, are loaded for the other sources.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import CodegenError
from .overlay import SCHEMAS
from .spec import Sides, Spec, is_dated

if TYPE_CHECKING:
    from .distil import Options


def names() -> list[str]:
    """The pinned revisions, oldest first, then the pinned extensions."""
    return sorted(path.stem for path in SCHEMAS.glob("*.json"))


def committed(name: str) -> Spec:
    path = SCHEMAS / f"{name}.json"
    return Spec.from_json(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))


def pinned() -> list[Spec]:
    """The pinned revisions, oldest first."""
    return [committed(name) for name in names() if is_dated(name)]


def pinned_extensions() -> list[Spec]:
    return [committed(name) for name in names() if not is_dated(name)]


def load(
    source: str,
    *,
    docs: bool = False,
    extension_id: str | None = None,
    declared_by: Sides | None = None,
    root: str | None = None,
) -> Spec:
    """A pinned revision or extension, `draft`, `draft@COMMIT`, or the path of a schema file or of its folder.

    With `docs`, the definitions keep the spec's descriptions, for which even a pin needs its schema.ts. The other
    arguments are about a file, and are those of `distil.Options`.
    """
    draft = re.fullmatch(r"draft(?:@(.+))?", source)
    if (draft or source in names()) and (extension_id or declared_by or root):
        raise CodegenError(f"{source} takes no id, declaring side or root name: those are for a file of your own")
    if source in names():
        return _pinned_with_docs(source) if docs else committed(source)
    if draft:
        spec = _draft(draft[1])
    elif source and Path(source).exists():
        from .distil import Options

        spec = _file(Path(source), Options(extension_id, declared_by, root))
    else:
        raise CodegenError(
            f"unknown revision {source!r}: give one of {', '.join(names())}, draft, draft@COMMIT, "
            "or the path of a schema.ts, a JSON Schema or their folder"
        )
    return spec if docs else spec.without_descriptions()


def _pinned_with_docs(name: str) -> Spec:
    from . import pins
    from .distil import distil_pin
    from .pull import Puller

    pin, puller = pins.load()[name], Puller()
    files = puller.files(pin)
    if "schema.ts" not in files:
        raise CodegenError(
            f"the descriptions of {name} are only in its schema.ts, and {puller.why_missing(pin)}; "
            f"{pin.variable} can name another source"
        )
    return distil_pin(pin, files["schema.ts"], committed(pin.core) if pin.core else None)


def _draft(commit: str | None) -> Spec:
    from .distil import distil_unpinned
    from .pins import revision_pin
    from .pull import Puller

    pin, files = Puller().take(revision_pin("draft"), commit)
    origin = f"{pin.folder}/schema.ts" + (f"@{commit}" if commit else "")
    return replace(distil_unpinned(files["schema.ts"], origin, "draft", pin.source, pinned()), name="draft")


def _file(path: Path, options: "Options") -> Spec:
    from .distil import distil_json_schema, distil_unpinned
    from .module import MAX_BYTES
    from .pull import source_of

    if path.is_dir():
        path = next(filter(Path.exists, (path / "schema.ts", path / "schema.json")), path / "schema.ts")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from None
    is_json = path.suffix.lower() == ".json"
    if options.root and not is_json:
        raise CodegenError(f"{path}: only a JSON Schema has a root to name")
    folder = path.resolve().parent.name
    name = folder if is_dated(folder) else path.stem.removesuffix(".schema") if is_json else "draft"
    source = source_of({"schema.json" if is_json else "schema.ts": data}, None)
    spec = (distil_json_schema if is_json else distil_unpinned)(data, str(path), name, source, pinned(), options)
    if options.declared_by and not spec.extension:
        raise CodegenError(f"{path}: only an extension is declared, and this file has no extension id")
    return spec
