"""`make regen`, run for real in copies of the project."""

import json
import shutil
from pathlib import Path

import pytest

from mcpmint_codegen import pins, tree
from mcpmint_codegen.errors import CodegenError
from tests.codegen.project import NEXT, NEXT_SCHEMA, ROOT, Project, commit_all, edit, write_next_revision

PINS = "schemas/mcpmint_schemas/pins.toml"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_an_invented_revision_becomes_models_and_a_table_row(next_project):
    printed = next_project.python("""
import json, mcpmint_types
from mcpmint_types.v2099_01_01 import METHODS, WIDGET_JAMMED, ListWidgetsResult, ServerCapabilities, Widget
row = METHODS["widgets/list"]
cog = Widget(name="cog", tooth_count=9)
result = ListWidgetsResult(widgets=[cog], result_type="complete", ttl_ms=0, cache_scope="public")
print(json.dumps([
    mcpmint_types.LATEST, row.capability, row.paginated, row.cacheable, row.result is ListWidgetsResult, WIDGET_JAMMED,
    METHODS["notifications/widgets/list_changed"].capability, "widgets" in ServerCapabilities.model_fields,
    mcpmint_types.METHODS["widgets/list"].read_result(result.to_wire()).to_wire()["widgets"],
    mcpmint_types.revision(mcpmint_types.LATEST).resource_not_found,
]))
""")
    widgets = [{"name": "cog", "toothCount": 9}]
    assert json.loads(printed) == [
        NEXT,
        "widgets",
        True,
        True,
        True,
        -32090,
        "widgets.listChanged",
        True,
        widgets,
        -32602,
    ]


def test_adding_a_revision_keeps_the_other_pins_and_commits_no_prose(next_project):
    files = next_project.files()
    assert set((ROOT / PINS).read_text().splitlines()) < set(files[PINS].decode().splitlines())
    assert [path for path, data in files.items() if b"A thing with teeth" in data] == []


def test_the_report_says_what_deserves_a_look_and_ends_with_the_diff(next_project):
    report = next_project.regenerated.stdout
    assert "method with no capability: gadgets/nudge" in report
    assert "no capability: server/discover" not in report
    assert "new integer site: Widget.toothCount" in report
    assert "integer site: Widget.weight" not in report
    assert "integer site: CacheableResult.ttlMs" not in report
    assert "mcpmint diff" in report.rpartition("integer site")[2]


def test_deleted_code_comes_back_exactly_with_no_source_at_hand(project):
    before = project.files()
    for path in (project.root / "generated").rglob("*.py"):
        path.unlink()
    (project.root / "generated/mcpmint_types/stale").mkdir()
    (project.root / "generated/mcpmint_types/stale/__init__.py").write_text("")
    shutil.rmtree(project.spec)
    done = project.regen()
    assert project.files() == before
    assert not (project.root / "generated/mcpmint_types/stale").exists()
    notice, _outcome = done.stdout.splitlines()
    assert "out of reach" in notice
    assert "2024-11-05, 2025-03-26" in notice


def test_a_pin_moves_only_when_asked_and_an_extension_is_pinned_like_a_revision(project):
    write_next_revision(project.spec)
    (project.spec / "gears").mkdir()
    (project.spec / "gears/schema.ts").write_text(
        'import { JSONRPCRequest } from "./core";\n'
        'interface ParkRequest extends JSONRPCRequest { method: "gears/park" }'
    )
    with (project.root / PINS).open("a") as file:
        file.write(f'[ext-gears]\nid = "com.example/gears"\ncore = "{NEXT}"\nfolder = "gears"\n')
        file.write(f'repository = "{project.spec}"\n')
    first = commit_all(project.spec)
    report = project.regen().stdout
    assert f"Added {NEXT}, from commit {first}" in report
    assert "stopped fitting: [[capabilities]] method = 'completion/complete'" in report
    assert project.python("from mcpmint_types.ext_gears import METHODS; print(*METHODS)") == "gears/park\n"

    pinned = project.files()
    write_next_revision(project.spec, NEXT_SCHEMA.replace("toothCount", "cogCount"))
    second = commit_all(project.spec)
    assert "up to date" in project.regen().stdout
    assert project.files() == pinned

    assert f"Moved {NEXT}, from commit {second}" in project.regen(f"MOVE={NEXT}").stdout
    assert "cog_count" in project.python("from mcpmint_types.v2099_01_01 import Widget; print(Widget.model_fields)")


def test_a_source_with_no_revisions_is_pointed_out(project):
    assert "has no dated folder under schema/" in project.regen().stdout


def wrong_file(project):
    (project.spec / "schema/2025-06-18").mkdir(parents=True)
    (project.spec / "schema/2025-06-18/schema.ts").write_text(NEXT_SCHEMA)


def wrong_pin(project):
    edit(project.root / PINS, pins.load()["2025-06-18"].source.hashes["schema.ts"], "0" * 64)


def stale_overlay(project):
    edit(project.root / "schemas/mcpmint_schemas/overlay.toml", '"ResourceReference"', '"NeverWas"')


@pytest.mark.parametrize(
    ("spoil", "variables", "message"),
    [
        (wrong_file, [], "has sha256"),
        (wrong_pin, [], "does not match its pin"),
        (stale_overlay, [], "[[renames]] matches nothing in any revision: old = 'NeverWas'"),
        (lambda p: write_next_revision(p.spec, "\nenum E {}"), [], f"{NEXT}/schema.ts:2: unsupported"),
        (lambda p: write_next_revision(p.spec, "type T = Gone;"), [], "'Gone' is used but never defined"),
        (lambda p: None, ["MOVE=1999-01-01"], "unknown revision '1999-01-01'"),
    ],
    ids=["wrong file", "wrong pin", "stale overlay", "unknown construct", "dangling reference", "unknown revision"],
)
def test_bad_input_gets_one_message_and_changes_nothing(project, spoil, variables, message):
    spoil(project)
    before = project.files()
    done = project.regen(*variables)
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith("make")]
    assert done.returncode != 0
    assert message in error
    assert project.files() == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_halfway_is_undone(tmp_path, monkeypatch, failure):
    before = {tmp_path / name: name.encode() for name in ("changed", "deleted", "last")}
    for path, data in before.items():
        path.write_bytes(data)
    replace = Path.replace

    def fail_on_last(path, target):
        if target.name == "last":
            raise failure
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_on_last)
    changes = {"changed": b"new", "deleted": None, "new/folder/file": b"new", "last": b"new"}
    with pytest.raises((CodegenError, KeyboardInterrupt)):
        tree.apply({tmp_path / name: data for name, data in changes.items()})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
