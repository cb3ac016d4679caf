import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.codegen.project import NEXT, ROOT, git

WORKFLOWS = ROOT / ".github" / "workflows"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_accepts_the_workflows():
    subprocess.run(["actionlint", WORKFLOWS / "regen.yml", WORKFLOWS / "test.yml"], check=True)


@pytest.mark.parametrize("is_new", [True, False])
def test_pull_request_body_is_the_diff_of_each_new_revision(next_project, tmp_path, is_new):
    """Runs the workflow's own script, with the real command, where `make regen` has just added a revision."""
    shutil.copytree(next_project.root / "schemas", tmp_path / "schemas")
    git(tmp_path, "init")
    git(tmp_path, "add", ".", *([f":!*/{NEXT}.json"] if is_new else []))
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "bin").symlink_to(Path(sys.executable).parent)
    (tmp_path / "regen.txt").write_text(next_project.regenerated.stdout)

    steps = yaml.safe_load((WORKFLOWS / "regen.yml").read_text())["jobs"]["regen"]["steps"]
    [script] = [step["run"] for step in steps if step.get("id") == "describe"]
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": "output", "PYTHONPATH": "schemas"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=os.environ | variables, check=True)

    assert (tmp_path / "output").read_text() == f"added={NEXT * is_new}\n"
    body = (tmp_path / "body.md").read_text()
    assert ("The method `widgets/list` was added." in body) == is_new
    assert "Widget.toothCount" in body.partition("### Worth a look")[2]
