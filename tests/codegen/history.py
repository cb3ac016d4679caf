"""`make history`: every version of the spec's draft must generate a package that imports and whose models build."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from mcpmint_codegen import pins, sources, tree
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.render import render_standalone
from mcpmint_codegen.upstream import Upstream

DRAFT = "schema/draft/schema.ts"
BUILD_ALL = """
import drafted, pydantic
for name in drafted.__all__:
    model = getattr(drafted, name)
    if isinstance(model, type) and issubclass(model, pydantic.BaseModel):
        model.model_rebuild()
assert drafted.METHODS["tools/call"].read_result
"""


def draft_commits(git_dir, *options):
    """One commit for each distinct text of the draft. Merges count against their first parent."""
    command = ["git", f"--git-dir={git_dir}", "log", *options, "--diff-merges=first-parent", "--diff-filter=AM"]
    command += ["--no-renames", "--raw", "--no-abbrev", "--format=%H", "HEAD", "--", DRAFT]
    words = [line.split() for line in subprocess.check_output(command, text=True).splitlines() if line]
    return list({raw[3]: before[0] for before, raw in pairwise(words) if raw[1:]}.values())


def problem_with(commit):
    with tempfile.TemporaryDirectory() as folder:
        try:
            files = render_standalone(sources.load(f"draft@{commit}"), sources.pinned())
        except CodegenError as error:
            return str(error)
        tree.apply({Path(folder, "drafted", path): text.encode() for path, text in files.items()})
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", BUILD_ALL], cwd=folder, capture_output=True, text=True
        )
        return done.returncode and f"{commit}: {done.stderr.strip().splitlines()[-1]}"


def main():
    upstream = Upstream(pins.revision_pin("draft").location)
    if not upstream.head:
        sys.exit(f"{upstream.label} has no history: {pins.SPEC_VARIABLE} must name a git repository")
    if upstream.remote:
        # The cached clone fetches what it lacks, and need not be brought up to date for each version.
        os.environ[pins.SPEC_VARIABLE] = str(upstream.git_dir)
    commits = draft_commits(upstream.git_dir, *(sys.argv[1:] or ["--first-parent"]))
    with ProcessPoolExecutor() as pool:
        problems = list(filter(None, pool.map(problem_with, commits)))
    print(*problems, f"{len(commits) - len(problems)} passed, {len(problems)} failed", sep="\n")
    sys.exit(bool(problems or not commits))


if __name__ == "__main__":
    main()
