"""Turns text from a schema into identifiers, literals and docstrings, so that none of it becomes code."""

import keyword
import re
import textwrap
import unicodedata
from collections.abc import Container, Iterable, Mapping

from ..casing import is_name_character

WIDTH = 120
NAME = r"(?:\w|[^\x00-\x7f])+"
"""Matches a name in generated source. `\\w` alone would miss the vowel signs of many scripts."""


def identifier(text: str, taken: Container[str], fallback: str) -> str:
    """A public name that is no keyword and is not taken. `fallback` goes before one that cannot stand alone."""
    name = "".join(character if is_name_character(character) else "_" for character in text).lstrip("_")
    # Python reads a name in this form, so two that differ only before it would clash.
    name = unicodedata.normalize("NFKC", name if name.isidentifier() else fallback + name)
    while keyword.iskeyword(name) or name in taken:
        name += "_"
    return name


def literal(value: object) -> str:
    """Python source for plain data."""
    if isinstance(value, str):
        return '"' + _escaped(value).replace('"', '\\"') + '"'
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(value)


def docstring(paragraphs: Iterable[str], indent: int = 0) -> str:
    """A docstring whose first line is not indented. A paragraph's own line breaks are kept."""
    margin = " " * indent
    text = "\n\n".join(paragraph.strip() for paragraph in paragraphs)
    # From 3.13, Python cannot compile a docstring with half of a surrogate pair, even an escaped one.
    text = re.sub("[\ud800-\udfff]", "\ufffd", text)
    lines = []
    for line in text.split("\n"):
        safe = re.sub('"(?=""|$)', r'\\"', _escaped(line))
        lines += textwrap.wrap(safe, WIDTH - indent - 6, break_long_words=False, break_on_hyphens=False) or [""]
    if len(lines) == 1:
        return f'"""{lines[0]}"""'
    return textwrap.indent('"""' + "\n".join(lines) + '\n"""', margin).removeprefix(margin)


def listing(items: Iterable[str], opening: str, closing: str, indent: int = 0) -> str:
    """Items between brackets: on one line if they fit, or else on a line each. The first line is not indented."""
    items = list(items)
    line = opening + ", ".join(items) + closing
    if indent + len(line) <= WIDTH and "\n" not in line:
        return line
    margin = " " * indent
    body = "".join(textwrap.indent(f"{item},\n", margin + "    ") for item in items)
    return f"{opening}\n{body}{margin}{closing}"


def tuple_of(items: Iterable[str], start: str, indent: int = 0) -> str:
    items = list(items)
    return f"{start}({items[0]},)" if len(items) == 1 else listing(items, f"{start}(", ")", indent)


def capitals_first(names: Iterable[str]) -> list[str]:
    """Ruff wants a name that is all capitals before the others, which keep their order."""
    return sorted(names, key=lambda name: not (len(name) > 1 and name.isupper()))


def imported_from(names: list[str], module: str, indent: int = 0) -> str:
    names = capitals_first(names)
    line = f"from {module} import {', '.join(names)}"
    return line if indent + len(line) <= WIDTH else listing(names, f"from {module} import (", ")", indent)


def _escaped(text: str) -> str:
    if text.isprintable() and "\\" not in text:
        return text
    return "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in text)
