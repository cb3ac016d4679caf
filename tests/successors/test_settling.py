"""Next revisions with breaking changes: held back straight after `make regen`, and served once entries settle them."""

import os
import sys

import pytest

from tests.codegen.project import NEXT, ROOT, Project, write_next_revision
from tests.successors import revisions

OVERLAY = "schemas/mcpmint_schemas/overlay.toml"
CONTENT = 'defaults definition = "CallToolResult"; property = "content"; value = []'
ENTRIES = {
    "tasks_in_core": ['absorbed extension = "io.modelcontextprotocol/tasks"; capability = "tasks"'],
    "etags": ['other_results param = "ifNoneMatch"; result = "NotModifiedResult"'],
    "structured_block": [
        'blocks definition = "CallToolResult"; property = "structuredContent"; type = "structured"; key = "data"'
    ],
    "error_object": [
        'flags definition = "CallToolResult"; property = "isError"; to = "error"; text = "message"; fill.code = -32603',
        CONTENT,
    ],
    "split_result": [
        'splits definition = "CallToolResult"; arms = ["StructuredToolResult", "TextToolResult"]',
        CONTENT,
    ],
    "removals": None,
    "bounds": [
        'bounds beyond = "cut"; places = ["Implementation.version", "Icons.icons", "CacheableResult.ttlMs"]',
        'bounds beyond = "drop"; places = ["Icon.src", "Resource.size"]',
        'bounds beyond = "refuse"; places = ["BaseMetadata.name", "CreateMessageRequestParams.maxTokens", '
        '"ProgressNotificationParams.progress", "ProgressNotificationParams.progressToken"]',
    ],
    "moves": None,
}
"""Each is a section and its keys. None stands for the entries that regen proposes, as they are."""


def overlay_text(entries, report):
    if entries is None:
        return report.partition("add it to overlay.toml.")[2].replace('reason = ""', 'reason = "A test."')
    lines = []
    for section, keys in (entry.split(" ", 1) for entry in entries):
        since = [] if section == "other_results" else [f'since = "{NEXT}"']
        lines += [f"[[{section}]]", *since, *keys.split("; "), 'reason = "A test."']
    return "\n".join(lines)


def play(project, *scenes):
    project.env["PYTHONPATH"] += os.pathsep + str(ROOT)
    done = project.run(sys.executable, "-m", "tests.successors.scenes", *scenes)
    assert done.returncode == 0, done.stderr[-2000:]


def changed(before, after, folder):
    return {path for path in before if path.startswith(folder) and after[path] != before[path]}


@pytest.mark.parametrize("name", ENTRIES)
def test_it_is_held_back_until_a_few_entries_settle_it(tmp_path, name):
    project = Project(tmp_path)
    before = project.files()
    write_next_revision(project.spec, getattr(revisions, name.upper()))
    report = project.regen().stdout
    assert f"{NEXT} is held back" in report
    tables = {"generated/mcpmint_types/__init__.py", "generated/mcpmint_types/revisions.py"}
    assert changed(before, project.files(), "generated") == tables
    # The moves reach discovery itself, which then fails with an error that names the field.
    play(project, "held_back", *["named"] * (name != "moves"))

    with (project.root / OVERLAY).open("a") as overlay:
        overlay.write("\n" + overlay_text(ENTRIES[name], report))
    done = project.regen()
    assert done.returncode == 0 and "held back" not in done.stdout, done.stdout + done.stderr
    play(project, "served", name)
