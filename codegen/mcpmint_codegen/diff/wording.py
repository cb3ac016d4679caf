"""Escapes a schema's text for a report, and has the phrases that all reports share."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches


def visible(text: str) -> str:
    """Spells out control characters, and the backtick, which marks code in a summary."""
    return "".join(c if c.isprintable() and c != "`" else f"\\u{ord(c):04x}" for c in text)


def code(text: str) -> str:
    return f"`{visible(text)}`"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def unknown(what: str, name: str, known: Collection[str]) -> str:
    by_lowercase = {word.lower(): word for word in sorted(known)}
    near = get_close_matches(name.lower(), by_lowercase, cutoff=0.7)
    near = near or [word for word in by_lowercase if name.lower() in word][:3]
    hint = f"; did you mean {' or '.join(visible(by_lowercase[word]) for word in near)}?" if near else ""
    return f"there is no {what} named {name!r}{hint}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
