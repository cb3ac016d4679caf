import random

import pytest

from mcpmint.protocol.headers import agrees, decode_value, encode_value, mirrored
from mcpmint.protocol.tables import MethodTable
from mcpmint_types import ext_tasks


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("eu west", "eu west"),
        ("", ""),
        (-7, "-7"),
        (3.0, "3"),
        (False, "false"),
        ("é", "=?base64?w6k=?="),
        ("a ", "=?base64?YSA=?="),
        ("a\r\nb", "=?base64?YQ0KYg==?="),
        ("=?base64??=", "=?base64?PT9iYXNlNjQ/Pz0=?="),
        ("=?BASE64?YQ==?=", "=?BASE64?YQ==?="),
    ],
)
def test_values_as_headers(value, header):
    assert encode_value(value) == header
    assert agrees(header, value)


def test_any_text_survives():
    chance = random.Random(1)
    for _ in range(1000):
        text = "".join(
            chance.choices(["=?base64?", "?=", "=", " ", "\t", "\n", "a", "é", "\x7f"], k=chance.randint(0, 4))
        )
        header = encode_value(text)
        assert header.isascii() and header.isprintable() and header == header.strip()
        assert decode_value(header) == text


@pytest.mark.parametrize(
    ("header", "value", "expected"),
    [
        ("42.0", 42, True),
        ("42.5", 42, False),
        ("9007199254740993", 9007199254740992, False),
        ("1" * 5000, 1, False),
        ("1", True, False),
        ("true", 1, False),
        ("True", True, False),
        ("42.0", "42", False),
        ("é", "é", False),
        ("=?base64?YQ?=", "a", False),
        ("=?base64?/w==?=", "\ufffd", False),
        (None, None, True),
        (None, "a", False),
        ("a", None, False),
    ],
)
def test_agreement(header, value, expected):
    assert agrees(header, value) is expected


def test_what_is_mirrored():
    params = {"name": "t", "arguments": {"at": {"zone": "eu"}, "n": None, "flat": 1}}
    wanted = {"Zone": ("at", "zone"), "N": ("n",), "Deep": ("flat", "deep")}
    assert dict(mirrored(MethodTable(), "tools/call", params, wanted)) == {
        "mcp-method": "tools/call",
        "mcp-name": "t",
        "mcp-param-zone": "eu",
        "mcp-param-n": None,
        "mcp-param-deep": None,
    }
    assert dict(mirrored(MethodTable([ext_tasks.EXTENSION]), "tasks/get", {"taskId": "7"}, {}))["mcp-name"] == "7"
    assert dict(mirrored(MethodTable(), "vendor/thing", {"name": "x"}, {})) == {"mcp-method": "vendor/thing"}


PIECES = ["=?base64?", "?=", "=", "YQ", "YQ==", "/w==", " ", "\t", "\n", "\0", "é", "٣", "-", "0", "7", ".", "true"]


def check_random_header(chance):
    header, text = ("".join(chance.choices(PIECES, k=chance.randint(0, 5))) for _ in range(2))
    values = [text, f"{text}.", True, False, 7, -70, 0.5, chance.randint(2**53, 2**70)]
    for value in values:
        assert [
            other
            for other in values
            if isinstance(other, str) == isinstance(value, str) and agrees(encode_value(value), other)
        ] == [value]
    if any(agrees(header, value) for value in (header, *values)):
        assert header.isascii() and header.replace("\t", "").isprintable(), header


def test_a_header_agrees_with_its_own_value_only_and_a_malformed_one_with_none():
    chance = random.Random(2)
    for _ in range(500):
        check_random_header(chance)
