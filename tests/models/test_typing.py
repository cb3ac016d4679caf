import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.codegen.project import ROOT
from tests.contracts.test_typed_client import write_for_mypy
from tests.extensions.test_core_types import SCHEMA
from tests.models.packages import generate

HERE = Path(__file__).parent
USAGE = HERE / "usage.py"
THINGS_USAGE = """
from typing import assert_type

import things
from mcpmint import Client, Server
from mcpmint_types import CacheableResult, Resource

result: CacheableResult = things.ListThingsResult(things=[Resource(uri="a:b", name="n")], ttl_ms=1)
server = Server("s", extensions=[things.EXTENSION])


async def call(client: Client) -> None:
    assert_type(await client.request(things.METHODS["things/list"]), things.ListThingsResult)
"""
# Other modules keep the options of `make lint`, so that its cache serves for them.
MYPY_SETTINGS = """
[mypy]
strict = true
[mypy-usage,odd.*,things.*,things_usage]
enable_error_code = deprecated
"""


def test_mypy_passes_generated_packages_and_finds_their_users_marked_mistakes(tmp_path):
    assert generate(HERE / "odd.ts", tmp_path / "odd").exit_code == 0
    (tmp_path / "schema.ts").write_text(SCHEMA)
    assert generate(tmp_path / "schema.ts", tmp_path / "things").exit_code == 0
    (tmp_path / "things_usage.py").write_text(THINGS_USAGE)
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    command = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache"]
    targets = [USAGE, "odd", "things", "things_usage.py", *write_for_mypy(tmp_path)]
    done = subprocess.run([*command, *targets], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_pyright_finds_the_marked_mistakes_and_no_others(tmp_path):
    # The package's own launcher may download things, so its bundled program is run directly.
    package, node = importlib.util.find_spec("pyright"), shutil.which("node")
    if not (package and node):
        pytest.skip("needs the pyright package, and node on the PATH")
    shutil.copy(USAGE, tmp_path)
    settings = {"reportDeprecated": "error", "enableTypeIgnoreComments": False, "extraPaths": [str(ROOT / "generated")]}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [node, Path(package.origin).parent / "dist/index.js", "--outputjson", "--pythonpath", sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = {problem["range"]["start"]["line"]: problem for problem in json.loads(done.stdout)["generalDiagnostics"]}
    marked = {n for n, line in enumerate(USAGE.read_text().splitlines()) if re.search(r"# type: ignore\[", line)}
    assert found.keys() == marked, [found.get(line, line) for line in found.keys() ^ marked]
