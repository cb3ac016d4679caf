"""The layers of the project, held by reading its source."""

import ast
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# What pydantic itself installs.
PYDANTIC = {"pydantic", "pydantic_core", "typing_extensions", "annotated_types"}


def imported_by(source):
    """The top-level packages that source text imports, at any depth, or names to `import_module`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                names |= {alias.name for alias in node.names}
            case ast.ImportFrom(level=0):
                names.add(node.module)
            case ast.Call(args=[ast.Constant(str(name)), *_]) if "import" in ast.unparse(node.func):
                names.add(name)
    return {name.partition(".")[0] for name in names} - {""}


def dates_in(source):
    return re.findall(r"20\d\d[-_]\d\d[-_]\d\d", source)


def offenders(folder, find):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    found = {path.relative_to(ROOT / folder).as_posix(): find(path.read_text(encoding="utf-8")) for path in paths}
    return {path: what for path, what in found.items() if what}


def test_the_generator_imports_neither_generated_code_nor_the_runtime():
    assert offenders("codegen", lambda source: imported_by(source) & {"mcpmint", "mcpmint_types"}) == {}


def test_generated_code_imports_only_pydantic():
    assert offenders("generated", lambda source: imported_by(source) - PYDANTIC - sys.stdlib_module_names) == {}


def test_in_the_runtime_only_the_cli_imports_the_generator():
    found = offenders("runtime/mcpmint", lambda source: imported_by(source) & {"mcpmint_codegen", "mcpmint_schemas"})
    assert [path for path in found if not path.startswith("cli/")] == []


def test_no_revision_date_appears_in_the_runtime():
    assert offenders("runtime", dates_in) == {}


@pytest.mark.parametrize(
    "source",
    ["import mcpmint.server", "def late():\n    from mcpmint import Server", "importlib.import_module('mcpmint.cli')"],
)
def test_every_form_of_import_is_seen(source):
    assert imported_by(source) == {"mcpmint"}


def test_both_spellings_of_a_date_are_seen():
    assert dates_in("from mcpmint_types import v2025_06_18  # 2026-07-28") == ["2025_06_18", "2026-07-28"]
