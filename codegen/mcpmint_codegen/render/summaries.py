"""Reads summaries.toml: one line on what each type and field is for, in this project's words."""

import tomllib
from collections.abc import Collection
from functools import cache

from .. import overlay
from ..errors import CodegenError
from ..overlay import SCHEMAS
from ..spec import Schema, Spec
from ..widen import Path
from .hoist import hoist

PATH = SCHEMAS / "summaries.toml"
CORE = "core"


@cache
def load() -> dict[str, dict[str, str]]:
    """The lines by key, for the core and for each extension's id."""
    try:
        tables = tomllib.loads(PATH.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CodegenError(f"{PATH.name}: {error}") from None
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise CodegenError(f"{PATH.name}: {name!r} must be under [{CORE}] or under an extension's id")
        for key, line in table.items():
            if not isinstance(line, str) or "\n" in line:
                raise CodegenError(f"{PATH.name}: {key!r} must be one line of text; put a dotted key in quotes")
    return tables


class Summaries:
    """The lines for one spec."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.renames = {} if spec.extension else overlay.load().renames_for(spec)

    def key(self, path: Path) -> tuple[str, str]:
        """The table and the key of the line for a type or a field."""
        name, table = self.renames.get(path[0], path[0]), CORE
        if core_name := self.spec.definitions[path[0]].get("x-imported"):
            name = core_name
        elif self.spec.extension:
            table = self.spec.extension.id
        elif "JSONRPCMessage" not in self.spec.definitions:
            table = ""  # This is no revision of the protocol, so its `Tool` need not be the protocol's.
        return table, ".".join((name, *path[1:]))

    def line(self, path: Path, schema: Schema) -> str:
        paths = [path, (schema["x-from"], path[-1])] if schema.get("x-from") in self.spec.definitions else [path]
        lines = (load().get(table, {}).get(key) for table, key in map(self.key, paths))
        return next(filter(None, lines), "")


def check_summaries(specs: Collection[Spec]) -> None:
    """Raises unless every line is for a type or a field of some spec."""
    known: set[tuple[str, str]] = set()
    for spec in specs:
        summaries = Summaries(spec)
        for definition in hoist(spec).values():
            fields = [(*definition.path, key) for key in definition.schema.get("properties", {})]
            known.update(map(summaries.key, [definition.path, *fields]))
    if stale := [
        f"{key!r} in [{table}]" for table, lines in load().items() for key in lines if (table, key) not in known
    ]:
        raise CodegenError(f"{PATH.name}: no revision or extension has {', '.join(stale)}")
