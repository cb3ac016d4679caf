import base64
import json
import subprocess
import sys
import threading
from dataclasses import InitVar, dataclass
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, Field, computed_field

from mcpmint.functions import Audio, FunctionTool, Image
from mcpmint_types import CallToolResult, ContentBlock, InputRequiredResult, ResourceLink, TextContent
from tests.functions.helpers import PNG, WAV, call, failure, giving, listed, taking, text

NAN = float("nan")


class Reading(BaseModel):
    value: float
    extra: Any = None


class Box(BaseModel):
    side_length: int = Field(alias="sideLength")

    @computed_field
    def area(self) -> int:
        return self.side_length**2


class Chain(BaseModel):
    next: "Chain | None" = None


@dataclass
class Day:
    on: date
    hours: float


@dataclass
class Stock:
    left: Annotated[int, Field(ge=0)]
    sold: InitVar[int] = 0

    def __post_init__(self, sold):
        self.left -= sold


class Row(TypedDict):
    n: Annotated[int, Field(ge=0)]


@pytest.mark.parametrize(
    ("hint", "value", "data"),
    [
        (int, 3, 3),
        (float, 1.5, 1.5),
        (bool, False, False),
        (int | None, None, None),
        (list[str], ["NaN", "-Infinity"], ["NaN", "-Infinity"]),
        (list[Row], [], []),
        (Row, {"n": 1}, {"n": 1}),
        (Stock, Stock(3, sold=2), {"left": 1}),
        (dict[str, Any], {"a": None, "b": (1,)}, {"a": None, "b": [1]}),
        (Day, Day(date(2024, 2, 29), 1.5), {"on": "2024-02-29", "hours": 1.5}),
        (Box, Box(sideLength=2), {"sideLength": 2, "area": 4}),
        (Reading, {"value": 1.0}, {"value": 1.0, "extra": None}),
        (Chain, Chain(next=Chain()), {"next": {"next": None}}),
        (Row | InputRequiredResult, {"n": 1}, {"n": 1}),
    ],
)
async def test_structured_output(hint, value, data):
    assert "outputSchema" in listed(giving(value, hint))
    for tool in (giving(value, hint), *([giving(value)] if value is not None and hint is not Reading else [])):
        result = await call(tool)
        assert result["structuredContent"] == data
        assert json.loads(text(result)) == data


def test_output_schemas():
    assert listed(giving(1, int))["outputSchema"] == {"type": "integer"}
    assert listed(giving(1, Chain))["outputSchema"]["type"] == "object"
    positive = Annotated[int, Field(gt=0)] | InputRequiredResult
    assert listed(giving(1, positive))["outputSchema"] == {"type": "integer", "exclusiveMinimum": 0}


@pytest.mark.parametrize("hint", [str, str | None, Any, str | InputRequiredResult, str | Image, CallToolResult | str])
async def test_text_only(hint):
    assert "outputSchema" not in listed(giving("hi", hint))
    assert await call(giving("hi", hint)) == {"content": [{"type": "text", "text": "hi"}]}


async def test_none_is_no_content():
    assert await call(giving(None, None)) == await call(giving(None)) == {"content": []}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, "7secret"),
        (int, True),
        (int, None),
        (Row, {}),
        (Row, {"n": -1}),
        (Day, Day("secret", 1)),
        (Any, object()),
        (list[Stock], [Stock(-1)]),
    ],
)
async def test_a_result_that_breaks_its_hint_is_an_error(hint, value, caplog):
    reason = failure(await call(giving(value, hint)))
    assert reason.startswith("The result of tool cannot be sent")
    assert "secret" not in reason
    assert reason in caplog.text


@pytest.mark.parametrize("number", [NAN, float("inf"), float("-inf")])
async def test_non_finite_numbers_are_an_error_wherever_they_are(number):
    for hint, value in [
        (float, number),
        (dict[str, Any], {"a": [number]}),
        (Reading, Reading(value=number)),
        (Reading, Reading(value=1, extra={"a": number})),
        (list[Any], [Reading(value=1, extra=number)]),
        (Day, Day(date.min, number)),
        (CallToolResult, CallToolResult(content=[], structured_content={"a": number})),
    ]:
        for tool in (giving(value, hint), giving(value)):
            reason = failure(await call(tool))
            assert "NaN or infinity" in reason or "finite" in reason


async def test_content(tmp_path):
    (tmp_path / "a.bmp").write_bytes(b"BM")
    link = ResourceLink(uri="x://a", name="a")
    result = await call(giving(["hi", Image(PNG), Audio(WAV), Image(tmp_path / "a.bmp"), link, {"a": 1}, b"\xff"]))
    assert "structuredContent" not in result
    *blocks, embedded = result["content"]
    assert blocks == [
        {"type": "text", "text": "hi"},
        {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"},
        {"type": "audio", "data": base64.b64encode(WAV).decode(), "mimeType": "audio/wav"},
        {"type": "image", "data": "Qk0=", "mimeType": "image/bmp"},
        {"type": "resource_link", "uri": "x://a", "name": "a"},
        {"type": "text", "text": '{"a":1}'},
    ]
    assert embedded["resource"]["blob"] == "/w=="


@pytest.mark.parametrize("hint", [list[ContentBlock], list[str | Image], tuple[TextContent, ...], list[bytes] | None])
async def test_a_list_hinted_as_content_is_content_even_when_empty(hint):
    assert await call(giving([], hint)) == {"content": []}


def test_media_needs_bytes_and_a_known_format():
    with pytest.raises(ValueError, match="mime_type"):
        Image(b"???")
    with pytest.raises(TypeError, match="bytes or a Path"):
        Image("cat.png")


async def test_whole_results():
    whole = CallToolResult(content=[TextContent(text="one")], structured_content={"n": 1})
    assert await call(giving(whole, Row | CallToolResult)) == await call(giving(whole)) == whole.to_wire()
    assert "output schema" in failure(await call(giving(whole, int)))
    assert "no structured content" in failure(await call(giving(CallToolResult(content=[]), Row)))
    refusal = CallToolResult(content=[TextContent(text="no")], is_error=True)
    assert failure(await call(giving(refusal, Row))) == "no"
    for hint in (Any, int | InputRequiredResult):
        result = await FunctionTool(giving(InputRequiredResult(request_state="s"), hint)).call({}, None)
        assert result == {"resultType": "input_required", "requestState": "s"}


async def test_explicit_schemas_are_listed_as_given_and_enforced():
    given = {
        "type": "object",
        "title": "Kept",
        "$defs": {"day": {"type": "string"}},
        "properties": {"day": {"$ref": "#/$defs/day"}, "n": {"type": "integer"}},
        "dependentRequired": {"day": ["n"]},
    }
    output = {"type": "array", "items": {"type": "integer"}}

    def tool(day: date, **rest):
        return [day.year, *rest.values()]

    options = {"input_schema": given, "output_schema": output}
    assert listed(tool, **options) == {"name": "tool", "inputSchema": given, "outputSchema": output}
    assert (await call(tool, {"day": "2024-02-29", "n": 1}, **options))["structuredContent"] == [2024, 1]
    assert "dependentRequired: {'day': ['n']}" in failure(await call(tool, {"day": "2024-02-29"}, **options))
    assert len(failure(await call(tool, {"n": "x" * 10_000}, **options))) < 200
    reason = failure(await call(tool, {"day": "2024-02-29", "n": 1, "z": "secret"}, **options))
    assert reason.endswith("output schema: 2: is not of type 'integer'")


async def test_dialects():
    async def outcome(schema, value):
        return await call(taking(Any), {"value": value}, input_schema={"type": "object", **schema})

    tuples = {"properties": {"value": {"items": [{"type": "integer"}]}}}
    draft7 = {"$schema": "http://json-schema.org/draft-07/schema#", **tuples}
    assert text(await outcome(draft7, [1, "a"])) == "[1, 'a']"
    assert "value.0" in failure(await outcome(draft7, ["a"]))
    assert "not a valid JSON Schema" in failure(await outcome(tuples, [1]))
    assert "'urn:mine' is not supported" in failure(await outcome({"$schema": "urn:mine"}, 1))
    with pytest.raises(ValueError, match="object"):
        FunctionTool(taking(Any), input_schema={"type": "array"})


async def test_a_ref_outside_the_schema_is_never_fetched(tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    (tmp_path / "any.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            for ref in (f"http://127.0.0.1:{server.server_port}/any.json", (tmp_path / "any.json").as_uri()):
                schema = {"type": "object", "$ref": ref}
                assert "never fetched" in failure(await call(giving({}), input_schema=schema))
                assert "never fetched" in failure(await call(giving({}), output_schema=schema))
        finally:
            server.shutdown()
    assert requests == []


def test_a_typed_tool_loads_neither_jsonschema_nor_generated_classes():
    program = """
import asyncio, sys
import mcpmint.server.context
before = set(sys.modules)
from mcpmint.functions import FunctionTool
def add(a: int, b: int) -> list[int]:
    return [a + b]
tool = FunctionTool(add)
assert tool.listing and asyncio.run(tool.call({"a": 1, "b": 2}, None))["structuredContent"] == [3]
assert "jsonschema" not in sys.modules
assert not [name for name in sys.modules.keys() - before if name.startswith("mcpmint_types.models.")]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
