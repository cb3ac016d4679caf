"""Turns the name of a source into a Spec.

The committed files need only the standard library. The reader, and git, are loaded for the other sources.
"""

import re
from pathlib import Path

from .errors import CodegenError
from .overlay import SCHEMAS
from .spec import Source, Spec, is_dated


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


def load(source: str, *, docs: bool = False) -> Spec:
    """A pinned revision or extension, `draft`, `draft@COMMIT`, or the path of a schema.ts or of its folder.

    With `docs`, the definitions keep the spec's descriptions, for which even a pin needs its schema.ts.
    """
    if source in names():
        return _pinned_with_docs(source) if docs else committed(source)
    if found := re.fullmatch(r"draft(?:@(.+))?", source):
        spec = _draft(found[1])
    elif source and Path(source).exists():
        spec = _file(Path(source))
    else:
        raise CodegenError(
            f"unknown revision {source!r}: give one of {', '.join(names())}, draft, draft@COMMIT, "
            "or the path of a schema.ts or its folder"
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
    from .pins import revision_pin
    from .pull import Puller

    pin, files = Puller().take(revision_pin("draft"), commit)
    return _unpinned(
        files["schema.ts"], f"{pin.folder}/schema.ts" + (f"@{commit}" if commit else ""), "draft", pin.source
    )


def _file(path: Path) -> Spec:
    from .pull import source_of
    from .reader import MAX_BYTES

    path = path / "schema.ts" if path.is_dir() else path
    if path.suffix == ".json":
        raise CodegenError(f"{path}: give the schema.ts; a schema.json has lost part of what the generator needs")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from None
    folder = path.resolve().parent.name
    return _unpinned(data, str(path), folder if is_dated(folder) else "draft", source_of({"schema.ts": data}, None))


def _unpinned(data: bytes, origin: str, name: str, source: Source) -> Spec:
    from .distil import distil_unpinned

    return distil_unpinned(data, origin, name, source, pinned())
