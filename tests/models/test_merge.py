import pytest

from mcpmint_codegen import sources
from mcpmint_codegen.merge import Lifecycle, merge, renamed
from mcpmint_codegen.spec import Source, Spec, Traits, ref

TEXT, WHOLE, NUMBER = ({"type": kind} for kind in ("string", "integer", "number"))


def record(*required, **fields):
    return {"type": "object", "properties": fields, **({"required": list(required)} if required else {})}


def merged(*revisions):
    """The revisions are named "0", "1" and so on."""
    return merge([Spec(str(n), Source(), {}, Traits(), {}, definitions) for n, definitions in enumerate(revisions)])


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        (WHOLE, NUMBER, NUMBER),
        (TEXT, {}, {}),
        (TEXT, WHOLE, {"anyOf": [WHOLE, TEXT]}),
        (TEXT | {"const": "a"}, TEXT | {"enum": ["b", "c"]}, TEXT | {"enum": ["b", "c", "a"]}),
        (TEXT | {"const": "a"}, TEXT, TEXT | {"x-known-values": ["a"]}),
        (WHOLE | {"minimum": 0, "maximum": 9}, WHOLE | {"minimum": 1}, WHOLE | {"minimum": 0}),
        ({"type": "array", "items": WHOLE}, {"type": "array", "items": NUMBER}, {"type": "array", "items": NUMBER}),
        (record("a", "b", a=TEXT, b=TEXT), record("a", "c", a=TEXT, c=TEXT), record("a", a=TEXT, b=TEXT, c=TEXT)),
    ],
)
def test_a_field_accepts_what_any_revision_does(old, new, wanted):
    assert merged({"T": record(f=old)}, {"T": record(f=new)}).spec.definitions["T"] == record(f=wanted)


def test_an_inline_object_joins_the_type_that_later_names_it():
    old = {"T": record(f=record(a=TEXT)), "Gone": record(g=record(a=TEXT))}
    result = merged(old, {"T": record(f=ref("Named")), "Named": record("b", b=TEXT)})
    assert result.spec.definitions == {
        "T": record(f=ref("Named")),
        "Gone": record(g=ref("Named")),
        "Named": record(a=TEXT, b=TEXT),
    }
    assert result.fields["Named", "a"] == Lifecycle(("0",), removed="1")


def test_an_arm_joins_the_union_that_later_holds_it():
    arms = {"A": record("a", a=TEXT), "B": record("b", b=TEXT)}
    new = arms | {"T": record(f=ref("Either")), "Either": {"anyOf": [ref("A"), ref("B")]}}
    assert merged(arms | {"T": record(f=ref("A"))}, new).spec.definitions["T"] == record(f=ref("Either"))


def test_what_comes_back_was_not_removed_and_a_deprecation_can_be_withdrawn():
    dying = {"T": TEXT | {"deprecated": True}}
    assert merged(dying, {}, {"T": TEXT}).types["T"] == Lifecycle(("0", "2"))
    assert merged({"T": TEXT}, dying, dying, {}, {}).types["T"] == Lifecycle(("0", "1", "2"), "1", "3")


def test_a_rename_holds_only_where_the_old_name_had_the_old_meaning():
    old, new = (renamed(sources.committed(name)) for name in ("2025-06-18", "2025-11-25"))
    assert "EnumSchema" not in old.definitions
    assert ref("LegacyTitledEnumSchema") in old.definitions["PrimitiveSchemaDefinition"]["anyOf"]
    assert old.methods["elicitation/create"].params == "ElicitRequestFormParams"
    assert new == sources.committed("2025-11-25")
