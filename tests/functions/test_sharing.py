"""What is built once for many functions never mixes them up."""

from typing import Annotated

import pytest
from pydantic import Field

from mcpmint.functions import FunctionTool, TemplateIndex, UriTemplate, signatures
from tests.functions.helpers import giving, listed, taking, text


async def test_functions_from_one_def_share_a_signature_only_where_they_agree():
    def make(number, hint, default):
        async def tool(value: hint = default):
            return number

        return tool

    def quoted(kind):
        async def tool(value: "kind"): ...

        return FunctionTool(tool)

    cases = [(0, int, 1), (1, int, 1), (2, int, 1), (3, int, 2), (4, bool, 2), (5, bool, 2)]
    tools = [FunctionTool(make(*each)) for each in cases]
    assert tools[1].signature is tools[2].signature
    assert [text(await tool.call({}, None)) for tool in tools] == list("012345")
    values = [tool.listing["inputSchema"]["properties"]["value"] for tool in (*tools, *map(quoted, [int, int, str]))]
    assert [value["type"] for value in values] == [*["integer"] * 4, *["boolean"] * 2, "integer", "integer", "string"]
    assert [value.get("default") for value in values] == [1, 1, 1, 2, 2, 2, None, None, None]


def test_fields_that_differ_in_their_descriptions_are_built_once_and_keep_them(monkeypatch):
    def described(**options):
        return listed(taking(Annotated[int, Field(**options)]))["inputSchema"]["properties"]["value"]

    assert described(description="a", ge=7) == {"type": "integer", "minimum": 7, "description": "a"}
    assert described(ge=7) == {"type": "integer", "minimum": 7}
    assert described(description="a", ge=8, default=9) == {
        "type": "integer",
        "minimum": 8,
        "description": "a",
        "default": 9,
    }
    monkeypatch.delattr(signatures, "adapter_for")
    assert described(description="b", ge=7) == {"type": "integer", "minimum": 7, "description": "b"}


def test_a_result_keeps_its_own_description():
    for words in "ab":
        assert listed(giving(1, Annotated[int, Field(description=words)]))["outputSchema"]["description"] == words


def test_templates_with_one_outline_stay_apart():
    index = TemplateIndex()
    for template in ("db://ab/{key}", "db://cd/{key}", "db://ab/{name}.md"):
        index.add(UriTemplate(template), template)
    assert index.match("db://cd/1") == ("db://cd/{key}", {"key": "1"})
    assert index.match("db://ab/1.md") == ("db://ab/{name}.md", {"name": "1"})
    assert index.match("db://ef/1") is None
    with pytest.raises(ValueError, match=r"'db://ab/\{a\}\{b\}' needs some text"):
        UriTemplate("db://ab/{a}{b}")
