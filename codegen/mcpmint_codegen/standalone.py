"""Writes a standalone package into a user's folder, touching only the files that an earlier run wrote there."""

import hashlib
import json
from pathlib import Path

from . import overlay, sources, tree
from .diff.wording import visible
from .errors import CodegenError
from .reader import ENVELOPE
from .review import review
from .spec import Spec

MANIFEST = ".mcpmint.json"
FORMAT = 1


def assumptions(spec: Spec) -> list[str]:
    """What a user should look at in a source that is not pinned. A core revision also gets regen's review."""
    lines = [f"Assumed: {visible(line)}" for line in spec.assumptions]
    if spec.definitions.keys() >= {ENVELOPE, "ClientRequest"} and not spec.extension:
        revisions = sources.pinned()
        before = next((old for old in revisions if old.name == spec.name), revisions[-1])
        lines += [f"Review: {line}" for line in review(before, spec, overlay.load())]
    return lines


def write_package(files: dict[str, str], out: Path, *, force: bool = False) -> list[Path]:
    """Makes `out` hold these files. Returns those that are no longer needed, but were edited and so are kept."""
    try:
        written = _read_manifest(out / MANIFEST)
        # Paths come from listing the folder, not from the manifest, so it cannot name a file outside the package.
        present = {path.relative_to(out).as_posix(): path for pattern in ("*", "*/*") for path in out.glob(pattern)}
        digests = {name: _digest(_read(present[name])) for name in present.keys() & (files.keys() | written.keys())}
    except OSError as error:
        raise CodegenError(f"cannot read {error.filename}: {error.strerror}") from None
    wanted = {name: _digest(text) for name, text in files.items()}
    foreign = {name for name, digest in digests.items() if digest not in (written.get(name), wanted.get(name))}
    if not force and (conflicts := sorted(foreign & files.keys())):
        why = "was edited since it was generated" if conflicts[0] in written else "was not written by mcpmint"
        others = f" (and {len(conflicts) - 1} more)" if len(conflicts) > 1 else ""
        raise CodegenError(f"{out / conflicts[0]}{others} {why}; choose another --out, or overwrite it with --force")
    manifest = json.dumps({"format": FORMAT, "files": wanted}, indent=2, sort_keys=True) + "\n"
    contents = {out / name: text for name, text in (files | {MANIFEST: manifest}).items()}
    tree.apply(tree.differences(contents, [out / name for name in digests.keys() - foreign]))
    return [out / name for name in sorted(foreign - files.keys())]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read_manifest(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    try:
        manifest = json.loads(_read(path))
        if manifest["format"] != FORMAT:
            raise CodegenError(f"{path}: format {manifest['format']!r} is not the supported format {FORMAT}")
        return dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise CodegenError(f"{path} is not a list of generated files; move it away, or choose another --out") from None
