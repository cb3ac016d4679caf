import pytest

from mcpmint.protocol.header_params import header_params


def marked(name="A", kind="string"):
    return {"type": kind, "x-mcp-header": name}


def test_paths():
    schema = {
        "properties": {
            "a": marked("Region"),
            "b": {"properties": {"items": marked("N", "integer"), "c": marked("On", ["boolean", "null"])}},
            "x-mcp-header": {"default": marked(""), "enum": [marked("")]},
            "anything": True,
        }
    }
    assert header_params(schema) == {"Region": ("a",), "N": ("b", "items"), "On": ("b", "c")}


@pytest.mark.parametrize(
    "schema",
    [
        *[{"properties": {"a": marked(name)}} for name in ("", "a b", "a:b", "é", "a\n", 1, None)],
        *[{"properties": {"a": marked(kind=kind)}} for kind in ("number", "object", "array", "null", None, {})],
        {"properties": {"a": marked("a"), "b": marked("A")}},
        marked(),
        {"properties": {"a": {"items": marked()}}},
        {"properties": {"a": {"anyOf": [marked()]}}},
        {"then": {"properties": {"a": marked()}}},
        {"$defs": {"a": marked()}},
        {"additionalProperties": marked()},
    ],
)
def test_invalid_annotations(schema):
    with pytest.raises(ValueError, match="x-mcp-header"):
        header_params(schema)
