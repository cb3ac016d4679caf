import subprocess
import sys
from pathlib import Path

from tests.models.packages import generate

HERE = Path(__file__).parent


def test_a_users_code_and_a_generated_package_are_clean_under_mypy(tmp_path):
    assert generate(HERE / "odd.ts", tmp_path / "odd").exit_code == 0
    command = [sys.executable, "-m", "mypy", "--strict", "--enable-error-code=deprecated", "--follow-imports=silent"]
    done = subprocess.run([*command, HERE / "usage.py", "odd"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
