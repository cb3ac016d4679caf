import json
import subprocess
import sys
from pathlib import Path

import pytest

import mcpmint_types
from mcpmint_codegen import sources
from mcpmint_codegen.standalone import MANIFEST
from tests.drift import agreement
from tests.models.packages import generate, import_folder

ODD = Path(__file__).with_name("odd.ts")
SMALL = "export interface Point { x: number }\n"
EXTENSION = """
import type { JSONRPCRequest, Result } from "./spec.types.js";
export const EXTENSION_ID = "com.example/widgets";
export type SpinRequest = JSONRPCRequest & { method: "widgets/spin"; params: { widgetId: string } };
export type SpinResult = Result & { turns: number };
export type QueuedResult = Result & { resultType: "queued"; position: number };
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def schema(tmp_path):
    def write(text):
        (tmp_path / "schema.ts").write_text(text, encoding="utf-8", newline="")
        return tmp_path / "schema.ts"

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def odd_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "odd"
    result = generate(ODD, folder, "--spec-docs")
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture(scope="module")
def odd(odd_folder):
    return import_folder(odd_folder)


def test_a_package_needs_nothing_of_ours(out):
    assert generate("2026-07-28", out).exit_code == 0
    code = """
import sys
from out import *
assert METHODS["tools/call"].read_result({"resultType": "complete", "content": []}).content == []
assert (REVISION.name, REVISION.handshake, HEADER_MISMATCH) == ("2026-07-28", False, -32020)
assert not [name for name in sys.modules if name.startswith("mcpmint")]
print(TextContent(text="hi").model_dump_json())
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=out.parent, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ('{"type":"text","text":"hi"}\n', "")


def test_an_extension_has_the_shape_of_a_pinned_one(schema, out):
    assert generate(schema(EXTENSION), out).exit_code == 0
    package = import_folder(out)
    row = package.EXTENSION.methods["widgets/spin"]
    assert (package.EXTENSION.id, row.capability) == ("com.example/widgets", "extensions.com.example/widgets")
    assert dict(package.EXTENSION.results) == {"queued": package.QueuedResult}
    # The runtime adds `_meta` and `resultType`, so a caller need not.
    assert package.SpinRequestParams(widget_id="a") == row.read_params({"widgetId": "a"})
    assert package.SpinResult(turns=2).to_wire() == {"turns": 2}


def test_an_extension_uses_the_core_classes_themselves(schema, out):
    both = "export interface Both extends ElicitResult, Result { tool: Tool }"
    assert generate(schema(EXTENSION.replace("Result }", "Result, ElicitResult, Tool }", 1) + both), out).exit_code == 0
    package = import_folder(out)
    assert package.Tool is mcpmint_types.Tool and issubclass(package.SpinResult, mcpmint_types.Result)
    both = package.Both(action="accept", tool=mcpmint_types.Tool(name="t", input_schema={"type": "object"}))
    assert mcpmint_types.JSONRPCResultResponse(id=1, result=both).to_wire()["result"] == both.to_wire()
    assert isinstance(package.Both.model_validate(both.to_wire()).tool, mcpmint_types.Tool)


def test_an_extension_with_copies_of_the_core_needs_nothing_of_ours(schema, out):
    assert generate(schema(EXTENSION), out, "--copy-core").exit_code == 0
    code = """
import sys
from out import *
assert isinstance(METHODS["widgets/spin"].read_result({"turns": 2}), Result)
assert not [name for name in sys.modules if name.startswith("mcpmint")]
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=out.parent, check=True)


def test_a_folder_that_cannot_be_imported_is_pointed_out(schema, tmp_path):
    assert "cannot import a package named 'my-types'" in generate(schema(SMALL), tmp_path / "my-types").stderr
    assert generate(schema(SMALL), tmp_path / "my_types").output.endswith(": 1 type, 0 methods.\n")


def test_a_required_field_of_type_never_takes_no_value(schema, out):
    generate(schema("interface Void { a: never }"), out)
    model = agreement.adapter(import_folder(out).Void)
    assert not any(agreement.accepts(model, value) for value in ({}, {"a": None}, {"a": 1}))


def test_odd_types_agree_with_their_schema(odd):
    spec = sources.load(str(ODD))
    renamed = {name: f"{name}_" for name in ("Field", "Model", "Any", "Literal", "Integer", "True")}
    names = {name: name for name in spec.definitions} | renamed | {"$Dollar": "Dollar"}
    package = type("Package", (), {name: getattr(odd, there) for name, there in names.items()})
    assert list(agreement.structure(spec, package)) == []
    assert list(agreement.table(spec, odd.METHODS, package)) == []
    assert list(agreement.verdicts(spec, package)) == []


def test_text_stays_data(odd):
    assert (odd.LATEST_PROTOCOL_VERSION, odd.METHODS_, odd.None_) == ('odd"\nraise SystemExit', 1, 2)
    assert '""" ; raise SystemExit ; """ and has \\N{bad} escapes, {{ braces }}' in odd.Keys.__doc__
    wire = {"class": "a", 'a"b\\c\nd': "b", "fooBar": "c", "foo_bar": 1, "toWire": "d", "quoted": "\\"}
    keys = odd.Keys.model_validate(wire)
    assert (keys.class_, keys.foo_bar, keys.foo_bar_) == ("a", "c", 1)
    assert keys.to_wire() == wire | {"constant": 'a"b'}


def test_anonymous_types_are_named_by_position(odd):
    assert {"ValuesRowsItem", "ValuesRowsItemCell", "ValuesShapesItemA", "ValuesEitherLeft"} <= set(odd.__all__)


def test_descriptions_come_only_when_asked_for(out):
    assert generate(ODD, out).exit_code == 0
    assert not any(b"Ends a docstring" in data for data in contents(out).values())


def test_a_bom_and_crlf_change_nothing(schema, out, odd_folder):
    text = "\ufeff" + ODD.read_text(encoding="utf-8").replace("\n", "\r\n")
    assert generate(schema(text).parent, out, "--spec-docs").exit_code == 0
    assert contents(out) == contents(odd_folder)


def test_a_long_chain_of_references(schema, out):
    chain = "".join(f"export interface T{n} {{ next?: T{n + 1} }}\n" for n in range(1100))
    assert generate(schema(chain + "export type T1100 = string;"), out).exit_code == 0
    assert import_folder(out).T1099(next="end").to_wire() == {"next": "end"}


def test_a_second_run_removes_only_its_own_unedited_files(schema, out):
    generate("2024-11-05", out)
    (out / "mine.py").write_text("mine")
    (out / "models/copy.py").write_bytes((out / "models/tools.py").read_bytes())
    (out / "models/roots.py").write_text("edited")
    result = generate(schema(SMALL), out)
    assert "roots.py: it is no longer generated" in result.stderr
    assert {path.name for path in out.glob("models/*.py")} == {"__init__.py", "other.py", "copy.py", "roots.py"}
    assert (out / "mine.py").read_text() == "mine"


@pytest.mark.parametrize(("has_run", "reason"), [(False, "was not written by mcpmint"), (True, "was edited")])
def test_a_file_in_the_way_stops_the_run(schema, out, has_run, reason):
    out.mkdir()
    if has_run:
        generate(schema(SMALL), out)
    (out / "__init__.py").write_text("mine")
    before = contents(out)
    result = generate(schema(SMALL), out)
    assert (result.exit_code, contents(out)) == (2, before)
    assert f"__init__.py {reason}" in result.stderr
    assert generate(schema(SMALL), out, "--force").exit_code == 0
    assert import_folder(out).Point(x=1).x == 1


def test_a_checkout_with_crlf_is_not_an_edit(schema, out):
    generate(schema(SMALL), out)
    for name, data in contents(out).items():
        (out / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert generate(schema(SMALL.replace("x:", "y:")), out).exit_code == 0


def test_the_manifest_cannot_name_a_file_outside(schema, out):
    generate(schema(SMALL), out)
    manifest = json.loads((out / MANIFEST).read_text())
    outside = out.parent / "py.typed"
    outside.touch()
    manifest["files"] |= dict.fromkeys(["../py.typed", str(outside)], manifest["files"]["py.typed"])
    (out / MANIFEST).write_text(json.dumps(manifest))
    assert generate(schema(SMALL), out).exit_code == 0
    assert outside.exists()


@pytest.mark.parametrize(("text", "message"), [("[", "not a list of generated files"), ('{"format": 2}', "format 2")])
def test_a_bad_manifest_is_refused(schema, out, text, message):
    out.mkdir()
    (out / MANIFEST).write_text(text)
    result = generate(schema(SMALL), out)
    assert (result.exit_code, list(contents(out))) == (2, [MANIFEST])
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "unknown revision '1999-01-01'"),
        ("export interface A { b: Missing }", "Missing"),
        ("\nexport type A = keyof B;", "schema.ts:2"),
        ("export type A = B; export type B = A | string;", "itself"),
    ],
)
def test_bad_input_changes_nothing(schema, out, text, message):
    result = generate(schema(text) if text else "1999-01-01", out)
    assert (result.exit_code, out.exists()) == (2, False)
    assert message in result.stderr
