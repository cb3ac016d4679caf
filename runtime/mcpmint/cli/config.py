"""Reading a server's entry from an `mcpServers` file."""

import json
import os
import re
from pathlib import Path
from typing import Any

from mcpmint.cli import UsageFailure, cannot

DEFAULT_FILES = (".mcp.json", "mcp.json", ".vscode/mcp.json", ".cursor/mcp.json")
SECTIONS = ("mcpServers", "servers")
# Editors allow comments and trailing commas in these files. A string is matched first, so that it is kept whole.
STRING = rb'("(?:[^"\\\n]|\\.)*")'
COMMENT = re.compile(STRING + rb"|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
TRAILING_COMMA = re.compile(STRING + rb"|,(?=\s*[\]}])")
VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


def servers_in(path: Path) -> dict[str, Any]:
    try:
        data = COMMENT.sub(lambda found: found[1] or b"\n" * found[0].count(b"\n"), path.read_bytes())
        document = json.loads(TRAILING_COMMA.sub(lambda found: found[1] or b" ", data))
    except OSError as error:
        raise cannot("read", path, error) from None
    except (ValueError, RecursionError) as error:
        raise UsageFailure(f"{path} is not JSON: {error}") from None
    for section in SECTIONS:
        if isinstance(document, dict) and isinstance(document.get(section), dict):
            servers: dict[str, Any] = document[section]
            return servers
    raise UsageFailure(f'{path} has no "{SECTIONS[0]}" object')


def file_with(name: str) -> Path | None:
    """The first of the usual files in this folder that names the server."""
    return next((path for path in map(Path, DEFAULT_FILES) if path.is_file() and name in servers_in(path)), None)


def entry_in(path: Path, name: str | None) -> dict[str, Any]:
    """With no name, the file's only server."""
    servers = servers_in(path)
    if name is None and len(servers) == 1:
        (name,) = servers
    if name not in servers:
        problem = f"Choose a server with {path}:NAME" if name is None else f"{path} has no server named {name!r}"
        raise UsageFailure(f"{problem}; it has {', '.join(servers) or 'none'}")
    if not isinstance(servers[name], dict):
        raise UsageFailure(f"The entry {name!r} in {path} is not an object")
    entry: dict[str, Any] = _expanded(servers[name], f"The entry {name!r} in {path}")
    return entry


def _expanded(value: Any, origin: str) -> Any:
    def lookup(found: re.Match[str]) -> str:
        text = os.environ.get(found[1]) or (os.environ.get(found[1]) if found[2] is None else found[2])
        if text is None:
            raise UsageFailure(f"{origin} needs the environment variable {found[1]}")
        return text

    if isinstance(value, dict):
        return {key: _expanded(item, origin) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, origin) for item in value]
    return VARIABLE.sub(lookup, value) if isinstance(value, str) else value
