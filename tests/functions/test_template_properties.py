"""Matching against expansion (RFC 6570, section 3), which is written out here as the oracle."""

import contextlib
import string
from urllib.parse import quote

from mcpmint.functions import TemplateIndex, UriTemplate
from tests.fuzzing import damaged, generators

RESERVED = ":/?#[]@!$&'()*+,;="
# By operator: what comes first, the separator, and whether values are named.
FORMS = {
    "": ("", ",", False),
    "+": ("", ",", False),
    "#": ("#", ",", False),
    ".": (".", ".", False),
    "/": ("/", "/", False),
    ";": (";", ";", True),
    "?": ("?", "&", True),
    "&": ("&", "&", True),
}


def expand(parts, values):
    return "".join(quote(part, RESERVED) if type(part) is str else expression(*part, values) for part in parts)


def expression(operator, variables, values):
    first, separator, named = FORMS[operator]
    items = []
    for name, modifier in variables:
        value = values.get(name, [])
        if type(value) is str:
            pairs = [(name, value[: int(modifier[1:])] if modifier.startswith(":") else value)]
        else:
            pairs = value.items() if type(value) is dict else [(name, item) for item in value]
        for key, item in pairs:
            text = quote(item, RESERVED if operator in ("+", "#") else "")
            items.append(text if not named else quote(key, "") + ("=" + text if text or operator != ";" else ""))
    return first + separator.join(items) if items else ""


def written(parts):
    return "".join(
        part if type(part) is str else "{" + part[0] + ",".join(map("".join, part[1])) + "}" for part in parts
    )


def some_parts(rng):
    """A path with at most one run of `;name=value` pairs, a query and a fragment."""
    names = iter(string.ascii_uppercase)

    def some(operator):
        modifiers = rng.choices(["", "", "", "", "*", "" if operator == ";" else ":3"], k=rng.choice([1, 1, 1, 2, 3]))
        return operator, [(next(names), modifier) for modifier in modifiers]

    parts = ["x://"]
    for operator in rng.sample(["", "", "", "+", "+", ".", ".", "/", "/", ";"], rng.randint(0, 3)):
        parts += [some(operator), rng.choice(["", "/", "/v/", "-", ".txt", "é", "v"])]
    parts += rng.choice([[], [], [some("?")], ["?k=v", some("&")], [some("?"), some("&")]])
    return parts + rng.choice([[], [], [some("#")]])


def some_values(rng, parts, letters):
    def word():
        return "".join(rng.choices(letters, k=rng.randint(1, 3)))

    values = {}
    for operator, variables in (part for part in parts if type(part) is not str):
        for name, modifier in variables:
            if operator in ("", "+", "?") or rng.random() < 0.7:
                values[name] = [word() for _ in range(rng.randint(1, 3))] if modifier == "*" else word()
    return values


def test_what_a_template_expands_to_it_matches_with_values_that_expand_to_the_same():
    tried = 0
    for rng in generators(1500):
        parts = some_parts(rng)
        try:
            template = UriTemplate(written(parts))
        except ValueError as error:
            assert "needs some text before" in str(error)
            continue
        index = TemplateIndex()
        index.add(template, "it")
        # A value that holds the text that follows it could be read in several ways, so none does.
        spanning = any(part[0] in ("+", "#") for part in parts if type(part) is not str)
        for letters in ("12", "1ü 😀~_" + ("" if spanning else "%" + RESERVED)):
            uri = expand(parts, some_values(rng, parts, letters))
            found = template.match(uri)
            assert found is not None, (template, uri)
            assert expand(parts, found) == uri, (template, uri, found)
            assert index.match(uri) == ("it", found)
            tried += 1
    assert tried > 1500


def test_no_template_or_uri_raises_but_a_malformed_template():
    for rng in generators(1500):
        parts = some_parts(rng)
        uri = damaged(rng, expand(parts, some_values(rng, parts, "1é%" + RESERVED)).encode())
        text = rng.choice([written(parts).encode(), damaged(rng, written(parts).encode())])
        template = None
        with contextlib.suppress(ValueError):
            template = UriTemplate(text.decode(errors="replace"))
        if template is not None:
            index = TemplateIndex()
            index.add(template, "it")
            found = template.match(uri := uri.decode(errors="surrogateescape"))
            assert found is None or template.required <= found.keys() <= template.variables.keys()
            assert index.match(uri) == (None if found is None else ("it", found))
