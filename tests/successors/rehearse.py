"""`make rehearse`: takes each of the spec's recent pull requests that changes the draft schema as the next revision."""

import io
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from pathlib import Path

from mcpmint_codegen import pins
from mcpmint_codegen.upstream import Upstream
from tests.codegen.project import NEXT, PACKAGES, ROOT, Project, write_next_revision
from tests.successors.revisions import LATEST

DRAFT = "schema/draft/schema.ts"


def pull_requests(git):
    """By number, the commit that shows each one's change: its merge into the main line, if there is one."""
    found = {}
    for line in git("for-each-ref", "refs/pull", "--format=%(refname) %(committerdate:short)").decode().splitlines():
        ref, date = line.split()
        if date >= LATEST.name and git("diff", "--name-only", f"HEAD...{ref}", "--", DRAFT):
            found[ref.split("/")[2]] = ref
    merged = git("log", f"--since={LATEST.name}T00:00", "--first-parent", "--format=%H %s", "HEAD", "--", DRAFT)
    found |= {number: commit for commit, number in re.findall(r"^(\w+) .*?#(\d+)", merged.decode(), re.M)}
    return dict(sorted(found.items(), key=lambda item: int(item[0])))


def rehearse(git, commit, folder):
    """The verdict, and what is behind it."""
    project = Project(folder)
    text = git("show", f"{commit}:{DRAFT}").decode()
    write_next_revision(project.spec, re.sub(r'(LATEST_PROTOCOL_VERSION = ")[^"]*', rf"\g<1>{NEXT}", text))
    for name, tree in (
        (NEXT, f"{commit}:docs/specification/draft"),
        (LATEST.name, f"HEAD:docs/specification/{LATEST.name}"),
    ):
        with tarfile.open(fileobj=io.BytesIO(git("archive", tree))) as pages:
            pages.extractall(project.spec / "docs/specification" / name, filter="data")
    done = project.regen()
    if done.returncode:
        return "failed", done.stderr
    if f"{NEXT} is held back" in done.stdout:
        return "held back", "\n".join(re.findall(r"^ +# .*", done.stdout, re.M))
    suite = (ROOT / "tests/runtime/test_behaviour.py", "-q", "-p", "no:cacheprovider", "-k", NEXT)
    done = project.run(interpreter(project, folder / "venv"), "-m", "pytest", *suite)
    return ("failed", done.stdout) if done.returncode else ("served", f"    {done.stdout.splitlines()[-1]}")


def interpreter(project, folder):
    """A Python that imports the copy even as a stdio server, which inherits no PYTHONPATH."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths(vars={"base": folder, "platbase": folder})
    imported = (*(project.root / name for name in PACKAGES), sysconfig.get_path("purelib"))
    Path(paths["purelib"], "project.pth").write_text("\n".join(map(str, imported)))
    return Path(paths["scripts"], "python")


def main():
    upstream = Upstream(pins.revision_pin("draft").location)

    def git(*arguments):
        return subprocess.check_output(["git", f"--git-dir={upstream.git_dir}", *arguments])

    if not upstream.head or not git("for-each-ref", "--count=1", "refs/pull"):
        sys.exit(
            f"{upstream.label} has no refs/pull: {pins.SPEC_VARIABLE} must name a `git clone --mirror` of the spec"
        )
    verdicts = []
    for number, commit in pull_requests(git).items():
        with tempfile.TemporaryDirectory() as folder:
            verdict, details = rehearse(git, commit, Path(folder))
        print(f"#{number}: {verdict}\n{details}", flush=True)
        verdicts.append(verdict)
    print(", ".join(f"{verdicts.count(each)} {each}" for each in ("served", "held back", "failed")))
    sys.exit("failed" in verdicts)


if __name__ == "__main__":
    main()
