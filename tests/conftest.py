import os
from pathlib import Path

import pytest

from mcpmint_codegen import pins
from mcpmint_codegen.upstream import is_url
from tests.codegen.project import NEXT, Project, write_next_revision
from tests.successors.revisions import ADDITIONS


def pytest_configure():
    """Tests never reach for the network: a source that is not local becomes a folder with no spec in it."""
    for pin in pins.load().values():
        location = Path(__file__).parent if is_url(pin.location) else Path(pin.location).expanduser().absolute()
        os.environ[pin.variable] = str(location)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """`make drift` allows no skip."""
    report = yield
    if report.skipped and os.environ.get("MCPMINT_NO_SKIP"):
        report.outcome, report.longrepr = "failed", f"No skip is allowed. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def next_project(tmp_path_factory):
    """A copy of the project after `make regen` has added the invented revision to the pinned ones. Do not edit it."""
    project = Project(tmp_path_factory.mktemp("next"))
    write_next_revision(project.spec, ADDITIONS)
    project.regenerated = project.regen()
    assert f"Added {NEXT}" in project.regenerated.stdout, project.regenerated.stderr
    return project
