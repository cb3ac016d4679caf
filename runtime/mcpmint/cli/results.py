"""Showing a tool's result."""

from __future__ import annotations

import base64
import itertools
import mimetypes
from typing import TYPE_CHECKING

import click

from mcpmint.cli import cannot
from mcpmint.cli.terminal import note, one_line, print_json, safe, to_json

if TYPE_CHECKING:
    from pathlib import Path

    from mcpmint.jsonrpc.codec import Json


def show_result(result: Json, *, as_json: bool, folder: Path | None) -> None:
    """As text, a failure goes to stderr, so that a script cannot take it for the answer."""
    parts = [_text(block, folder) for block in result.get("content", [])]
    if as_json:
        return print_json(result)
    if not parts and "structuredContent" in result:
        parts = [to_json(result["structuredContent"])]
    if result.get("isError"):
        return click.echo("The tool failed" + (": " if parts else ".") + "\n".join(parts), err=True)
    for part in parts:
        click.echo(part, nl=not part.endswith("\n"))


def _text(block: Json, folder: Path | None) -> str:
    match block:
        case {"type": "text", "text": text} | {"type": "resource", "resource": {"text": text}}:
            return safe(text)
        case {"type": "image" | "audio" as kind, "data": data}:
            return _binary(kind, kind, block.get("mimeType"), data, folder)
        case {"type": "resource", "resource": {"blob": data, "uri": uri} as resource}:
            return _binary("resource", uri, resource.get("mimeType"), data, folder)
        case {"type": "resource_link", "uri": uri}:
            return one_line(f"[link: {block.get('title') or block['name']}] {uri}")
    return to_json(block)


def _binary(kind: str, label: str, media_type: str | None, text: str, folder: Path | None) -> str:
    try:
        data = base64.b64decode(text)
    except ValueError:
        return one_line(f"[{label}: not valid base64]")
    about = ", ".join(filter(None, (media_type, f"{len(data):,} bytes")))
    if folder is None:
        return one_line(f"[{label}: {about}; --save DIR keeps it]")
    path = _save(data, folder, kind, mimetypes.guess_extension(media_type or "") or ".bin")
    note(f"Saved {path}")
    return one_line(f"[{label}: {about}]")


def _save(data: bytes, folder: Path, stem: str, suffix: str) -> Path:
    """Write `data` to a new numbered file. The server does not choose the name, and no file is overwritten."""
    for number in itertools.count(1):
        path = folder / f"{stem}-{number}{suffix}"
        try:
            with path.open("xb") as file:
                file.write(data)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise cannot("write", path, error) from None
    return path
