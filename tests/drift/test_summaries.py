"""The hover lines: they reach the docstrings, each fits something, and none is taken from the spec."""

import ast
import inspect
import re
from dataclasses import replace
from difflib import SequenceMatcher

import pytest

import mcpmint_types as types
from mcpmint_codegen import sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.render import render_standalone, summaries
from mcpmint_codegen.render.hoist import hoist
from mcpmint_codegen.render.summaries import Summaries
from tests.drift.test_upstream import upstream_file

RUN = 5
"""This many words in a row, shared with any description, count as copying."""
LIKENESS = 0.6
"""So does sharing this much of the wording of a sentence that describes the same thing."""


def words(text):
    return re.findall(r"[a-z0-9]+", text.lower())


def runs(text):
    found = words(text)
    return {tuple(found[start : start + RUN]) for start in range(len(found) - RUN + 1)}


def is_close(line, description):
    sentences = [description, *re.split(r"(?<=[.:])\s+", description)]
    return any(SequenceMatcher(None, words(line), words(each)).ratio() >= LIKENESS for each in sentences)


def places(spec):
    for definition in hoist(spec).values():
        yield definition.path, definition.schema
        yield from (((*definition.path, key), field) for key, field in definition.schema.get("properties", {}).items())


def borrowings(spec):
    described = [(path, schema) for path, schema in places(spec) if "description" in schema]
    theirs = {run for _, schema in described for run in runs(schema["description"])}
    found = {line for table in summaries.load().values() for line in table.values() if runs(line) & theirs}
    lines = ((Summaries(spec).line(path, schema), schema["description"]) for path, schema in described)
    return found | {line for line, description in lines if line and is_close(line, description)}


def field_docs(model, name):
    owner = next(base for base in model.__mro__ if name in inspect.get_annotations(base))
    body = ast.parse(inspect.getsource(owner)).body[0].body
    index = next(n for n, node in enumerate(body) if isinstance(node, ast.AnnAssign) and node.target.id == name)
    return body[index + 1].value.value


@pytest.fixture
def edited(tmp_path, monkeypatch):
    def write(text):
        monkeypatch.setattr(summaries, "PATH", tmp_path / "summaries.toml")
        summaries.PATH.write_text(text)
        summaries.load.cache_clear()

    yield write
    summaries.load.cache_clear()


@pytest.mark.parametrize("name", sources.names())
def test_no_line_is_taken_from_the_spec(name):
    upstream_file(name, "schema.ts")
    assert borrowings(sources.load(name, docs=True)) == set()


@pytest.mark.parametrize(
    "line", ["A wheel that turns another one.", "Cogs: it turns another wheel by its teeth, and rattles as they do."]
)
def test_a_borrowed_line_is_caught(edited, line):
    spec = sources.pinned()[0]
    tool = spec.definitions["Tool"] | {"description": "A wheel that turns another wheel by its teeth."}
    edited(f'[core]\nTool = "{line}"\nRole = "A side of the chat."')
    assert borrowings(replace(spec, definitions=spec.definitions | {"Tool": tool})) == {line}


def test_a_line_opens_the_docstring_in_every_package():
    core = summaries.load()["core"]
    for package in (types, types.v2024_11_05, types.v2026_07_28):
        assert package.Tool.__doc__.startswith(core["Tool"])
        assert field_docs(package.CallToolResult, "is_error").startswith(core["CallToolResult.isError"])
    assert types.v2024_11_05.JSONRPCResponse.__doc__.startswith(core["JSONRPCResultResponse"])
    assert field_docs(types.Tool, "title") == core["BaseMetadata.title"] + " Since 2025-06-18."
    assert field_docs(types.ext_tasks.WorkingTask, "ttl_ms").startswith("Its lifetime")


def test_another_schemas_type_of_the_same_name_gets_no_line(tmp_path):
    (tmp_path / "schema.ts").write_text("export interface Tool { weight: number }")
    files = render_standalone(sources.load(str(tmp_path)), sources.pinned())
    assert "class Tool(Model):\n    weight" in files["models/other.py"]


def test_a_type_with_no_line_still_generates(edited):
    edited("[core]")
    files = render_standalone(sources.pinned()[0], sources.pinned())
    assert "class Tool(Model):\n    name: str\n" in files["models/tools.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[core]\nTol = "a"\n"Tool.nme" = "b"', r"has 'Tol' in \[core\], 'Tool.nme' in \[core\]$"),
        ('[core]\nTool.name = "a"', "put a dotted key in quotes"),
        ('Tool = "a"', r"must be under \[core\]"),
        ("[core", "summaries.toml: "),
    ],
)
def test_a_line_that_fits_nothing_stops_regen(edited, text, message):
    edited(text)
    with pytest.raises(CodegenError, match=message):
        summaries.check_summaries([sources.committed(name) for name in sources.names()])
