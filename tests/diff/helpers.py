import copy
from dataclasses import replace
from functools import cache
from itertools import pairwise

from click.testing import CliRunner

from mcpmint.cli import main
from mcpmint_codegen import sources
from mcpmint_codegen.diff import diff
from mcpmint_codegen.spec import walk

REVISIONS = A, B, C, D, E = "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
ADJACENT = list(pairwise(REVISIONS))
CLIENT, SERVER, BOTH = ("client",), ("server",), ("client", "server")

GEARS = """
import type { JSONRPCRequest, Result } from "./2026-07-28/schema";
export const EXTENSION_ID = "com.example/gears";
export interface ShiftRequest extends JSONRPCRequest { method: "gears/shift"; params: { gear: number } }
export interface ShiftResult extends Result { engaged: boolean; mode: "road" | "trail" }
"""

load = cache(sources.load)
report = cache(diff)


def editable(name):
    """A copy of a pinned spec, under a name that has no notes."""
    return replace(copy.deepcopy(load(name)), name="edited")


def found(result):
    return {(change.rule, change.subject) for change in result.changes}


def the(result, rule, subject):
    [change] = [change for change in result.changes if (change.rule, change.subject) == (rule, subject)]
    return change


def rename(spec, old, new):
    spec.definitions[new] = spec.definitions.pop(old)
    for definition in spec.definitions.values():
        for _, schema in walk(definition):
            if schema.get("$ref") == f"#/$defs/{old}":
                schema["$ref"] = f"#/$defs/{new}"


def mcpmint(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def write_schema(folder, text):
    folder.mkdir(parents=True)
    (folder / "schema.ts").write_bytes(text.encode())
    return folder
