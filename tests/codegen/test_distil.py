"""What the reader and the distiller make of TypeScript, and what they refuse."""

import pytest

from mcpmint_codegen import sources
from mcpmint_codegen.errors import CodegenError
from mcpmint_codegen.module import MAX_BYTES
from mcpmint_codegen.spec import Extension, ref
from tests.codegen.project import NEXT_SCHEMA

STRING, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "schema.ts").write_bytes(text if isinstance(text, bytes) else text.encode())
        return sources.load(str(tmp_path), **options)

    return load


@pytest.mark.parametrize(
    ("typescript", "schema"),
    [
        ("number", NUMBER),
        ("string | number", {"anyOf": [STRING, NUMBER]}),
        ("number | boolean | null", {"anyOf": [NUMBER, {"type": "boolean"}, {"type": "null"}]}),
        ("| 'b' // why\n | \"a\"", {"type": "string", "enum": ["b", "a"]}),
        ("'a' | string", {"type": "string", "x-known-values": ["a"]}),
        ("-1", {"type": "integer", "const": -1}),
        ("true", {"type": "boolean", "const": True}),
        (r"'\'\\\n\u00e9\ud83d\ude00\u{41}'", {"type": "string", "const": "'\\\né😀A"}),
        ("typeof CODE", {"type": "integer", "const": -7, "x-constant": "CODE"}),
        ("Array<string>", {"type": "array", "items": STRING}),
        ("readonly (string)[]", {"type": "array", "items": STRING}),
        ("Record<string, unknown>", {"type": "object", "additionalProperties": {}}),
        ("{ [key: string]: any }", {"type": "object", "additionalProperties": {}}),
        ("Record<string, never>", {"type": "object", "additionalProperties": False}),
        ("{ gone?: never }", {"type": "object", "properties": {"gone": {"not": {}}}}),
        ("number & { readonly brand: 0 }", NUMBER),
        ("Date", {"type": "string", "format": "date-time"}),
        ("T[]", {"type": "array", "items": ref("T")}),
    ],
)
def test_types(load, typescript, schema):
    assert load(f"export const CODE = -7;;\nexport type T = {typescript};").definitions["T"] == schema


def test_tags_reach_across_a_line_comment_and_prose_stays_in_memory(load):
    text = """interface T {
      /**
       * How "much", ask a@example.com.
       * @TJS-type number
       * @minimum 0.5
       * @deprecated Since long ago.
       */
      // lint: off
      share?: number | null;
      /** @format int */
      count: number;
    }"""
    facts = {"anyOf": [NUMBER, {"type": "null"}], "minimum": 0.5, "deprecated": True}
    assert load(text).definitions["T"]["properties"] == {"share": facts, "count": INTEGER}
    documented = load(text, docs=True)
    assert documented.field_at("T", "share") == facts | {"description": 'How "much", ask a@example.com.'}
    assert "much" not in documented.to_json()


def test_a_field_named_description_is_not_prose(load):
    assert load("interface T { /** Words. */ description: string }").field_at("T", "description") == STRING


def test_inheritance_is_flattened(load):
    spec = load("""
        interface C extends Omit<B, "b" | "z">, Other { a: "x"; c?: number }
        interface B extends A { b: string; kept: string }
        /** @deprecated */
        interface A { a?: string; first?: string; [key: string]: unknown }
        interface Other { o: string }
    """)
    assert spec.definitions["C"] == {
        "type": "object",
        "x-extends": ["B", "Other"],
        "properties": {
            "a": STRING | {"const": "x"},
            "first": STRING | {"x-from": "A"},
            "kept": STRING | {"x-from": "B"},
            "o": STRING | {"x-from": "Other"},
            "c": NUMBER,
        },
        "required": ["a", "kept", "o"],
        "additionalProperties": {},
    }


@pytest.mark.parametrize("intersection", ["Base & { tag: 'x' }", "{ tag: 'x' } & Base"])
def test_an_intersection_keeps_the_narrower_field_in_either_order(load, intersection):
    spec = load(f"interface Base {{ tag?: string }}\ntype T = {intersection};")
    assert (spec.field_at("T", "tag")["const"], spec.definitions["T"]["required"]) == ("x", ["tag"])


def test_an_intersection_with_a_union_gets_named_arms(load):
    spec = load("""
        interface RedCar { red: true }
        interface BlueCar { blue: true }
        type Reply = { id: string } & (RedCar | BlueCar);
    """)
    assert spec.definitions["Reply"] == {"anyOf": [ref("RedReply"), ref("BlueReply")]}
    assert spec.definitions["BlueReply"]["required"] == ["id", "blue"]


def test_declarations_of_one_interface_merge(load):
    assert load("interface T { a: string }\ninterface T { b: string }").definitions["T"]["required"] == ["a", "b"]


@pytest.mark.parametrize(("start", "line_end"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_a_bom_and_crlf_change_nothing(load, start, line_end):
    assert load(start + NEXT_SCHEMA.replace("\n", line_end), docs=True) == load(NEXT_SCHEMA, docs=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export enum Colour { Red }", "unsupported TypeScript construct: 'enum Colour"),
        ("type T = Awaited<Fine>;", "unsupported TypeScript construct: 'Awaited<Fine>'"),
        ("type T = [...string[], number];", "must be an array type, and come last"),
        ("type T = Partial<string>;", "Partial needs an object type"),
        ("type T = Pick<Fine, 'a'>;", "Pick names 'a'"),
        ("type T = Fine['a'];", "has no property 'a'"),
        ("interface T { /** @pattern ( */ a: string }", "@pattern needs a regular expression"),
        ("interface T { /** @multipleOf 0.0 */ a: number }", "@multipleOf needs a number above zero"),
        ("interface T { /** @maxlength 3 */ a: string }", "unsupported constraint tag @maxlength"),
        ("interface T { /** @contains 3 */ a: number[] }", "unsupported constraint tag @contains"),
        ("interface T { /** @TJS-ignore */ a: string }", "unsupported constraint tag @TJS-ignore"),
        ("interface T { /** @TJS-type boolean */ a: string }", "unsupported constraint tag @TJS-type"),
        ("type T = { [K in 'a']: string };", "unsupported TypeScript construct"),
        ("interface T<X> { x: X }", "unsupported TypeScript construct"),
        ("interface T { call(): void }", "unsupported TypeScript construct"),
        ("interface T { untyped }", "unsupported TypeScript construct"),
        ("const C = 1 + 1;", "unsupported TypeScript construct"),
        ("const { C } = 1;", "unsupported TypeScript construct"),
        ("import * as all from './x';", "unsupported TypeScript construct"),
        ("export { Fine as Good };", "unsupported TypeScript construct"),
        ("interface T { a: }", "syntax error"),
        ("interface T { a: string; a: string }", "property declared twice"),
        ("type T = Record<number, string>;", "only string keys"),
        ("interface T { /** @minimum few */ a: number }", "@minimum needs a number"),
        ("interface T { /** @maxLength 1.5 */ a: string }", "@maxLength needs a whole number"),
        ("interface T { /** @minItems -1 */ a: string[] }", "@minItems needs a whole number"),
        ("type Fine = string;", "already declared on line 1"),
        ("interface T { a: Missing[] }", "'Missing' is used but never defined"),
        ("interface T extends Missing {}", "'Missing' is used but never defined"),
        ("type T = typeof MISSING;", "'MISSING' is not a defined constant"),
        ("interface T extends T {}", "defined in terms of itself"),
        ("type T = string | T;", "defined in terms of itself"),
        ("type S = string; interface T extends S {}", "not an object"),
        ("interface AskRequest { method: 'ask' }", "define AskResult or EmptyResult"),
        ("interface A { method: 'notifications/a' } interface B { method: 'notifications/a' }", "already has"),
        ("interface A { method: 'notifications/a'; params: string }", "params of 'A' must be an object"),
        ("const EXTENSION_ID = 'no spaces';", "not an extension id"),
        ("import { Nope } from './core'; const EXTENSION_ID = 'a.b/c';", "imports 'Nope'"),
        pytest.param("type T = string" + "[]" * 5000, "nested more than", id="deep"),
        pytest.param("".join(f"type T{n} = T{n + 1};" for n in range(2000)), "too long a chain", id="chain"),
        pytest.param(
            "type U0 = Fine;" + "".join(f"type U{n + 1} = U{n} | V{n}; type V{n} = U{n};" for n in range(40)),
            "expands",
            id="wide",
        ),
    ],
)
def test_bad_input_names_the_file_and_line(load, tmp_path, line, message):
    with pytest.raises(CodegenError) as caught:
        load(f"interface Fine {{}}\n\n{line}\n")
    assert str(caught.value).startswith(f"{tmp_path / 'schema.ts'}:3: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "defines no types"), ("type T = 1".encode("utf-16"), "not UTF-8"), (b" " * (MAX_BYTES + 1), "limit")],
    ids=["empty", "utf-16", "huge"],
)
def test_files_that_cannot_be_read(load, data, message):
    with pytest.raises(CodegenError, match=message):
        load(data)


@pytest.mark.parametrize("source", ["2025-01-01", "", "../pins", "draft@"])
def test_an_unknown_revision_lists_the_known(source):
    with pytest.raises(CodegenError, match=r"unknown revision .* 2024-11-05, 2025-03-26"):
        sources.load(source)


EXTENSION = """
import type { JSONRPCRequest, JSONRPCNotification, Result, Tool as CoreTool } from "./2026-07-28/schema";
export const EXTENSION_ID = "com.example/gear-box";
export interface Icon { glyph: string }
export interface ShiftRequest extends JSONRPCRequest { method: "gears/shift"; params: { gear: number } }
export interface ShiftResult extends Result { tool: CoreTool; icon: Icon }
export interface ParkRequest extends JSONRPCRequest { method: "gears/park" }
export interface StalledResult extends Result { resultType: "stalled" }
export interface GrindNotification extends JSONRPCNotification { method: "gears/grind" }
"""


def test_a_users_extension(load):
    spec = load(EXTENSION)
    assert spec.name == "ext-gear-box"
    assert spec.extension == Extension("com.example/gear-box", "2026-07-28", {"stalled": "StalledResult"})
    assert {name: (row.senders, row.params, row.result) for name, row in spec.methods.items()} == {
        "gears/shift": (("client",), "ShiftRequestParams", "ShiftResult"),
        "gears/park": (("client",), "RequestParams", "EmptyResult"),
        "gears/grind": (("server",), "NotificationParams", None),
    }
    assert {row.capability for row in spec.methods.values()} == {"extensions.com.example/gear-box"}
    assert spec.definitions["ShiftRequestParams"]["required"] == ["_meta", "gear"]


def test_an_extension_may_reuse_a_core_name(load):
    spec = load(EXTENSION)
    assert spec.field_at("ShiftResult", "icon.glyph") == STRING
    assert spec.field_at("ShiftResult", "tool.icons")["items"] == ref("CoreIcon")
    assert spec.definitions["CoreIcon"]["x-imported"] == "Icon"
    assert "Prompt" not in spec.definitions
