"""Writes a set of files atomically: all of them change, or none."""

import contextlib
import shutil
from pathlib import Path

from .errors import CodegenError


def differences(wanted: dict[Path, str], owned: list[Path]) -> dict[Path, bytes | None]:
    """What must change: the new bytes of each file that differs, and None for each owned file that is not wanted."""
    encoded = {path: text.encode() for path, text in wanted.items()}
    changed = {path: data for path, data in encoded.items() if not path.is_file() or path.read_bytes() != data}
    return changed | {path: None for path in owned if path not in wanted}


def apply(changes: dict[Path, bytes | None]) -> None:
    """Writes every new file beside its place before it touches an old one, and undoes all on any failure."""
    try:
        with contextlib.ExitStack() as undo:
            staged = {path: _stage(path, data, undo) for path, data in changes.items() if data is not None}
            for path in changes:
                undo.callback(_restore, path, path.read_bytes() if path.exists() else None)
                if path in staged:
                    staged[path].replace(path)
                else:
                    path.unlink()
            undo.pop_all()
    except OSError as error:
        raise CodegenError(f"cannot write {error.filename or 'the files'}: {error.strerror}") from None
    # A folder left with only byte code would still import, as an empty package.
    for folder in sorted({path.parent for path, data in changes.items() if data is None}, reverse=True):
        if all(child.name == "__pycache__" for child in folder.iterdir()):
            shutil.rmtree(folder)


def _stage(path: Path, data: bytes, undo: contextlib.ExitStack) -> Path:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    staged = path.with_name(f".{path.name}.new")
    undo.callback(staged.unlink, missing_ok=True)
    staged.write_bytes(data)
    return staged


def _restore(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
