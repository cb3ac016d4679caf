"""Finds the template that a URI fits without trying them all."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mcpmint.functions.templates import MAX_URI_LENGTH, Slot, UriTemplate, to_ascii
from mcpmint.utils.deadline import tick

T = TypeVar("T")

_WORD = re.compile(r"[A-Za-z0-9]+")

# The slice of a URI's word that a template's literal text fixes: all of it, its start or its end.
_Cut = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class _Entry(Generic[T]):
    template: UriTemplate
    value: T
    rank: tuple[int, int, int]
    word: str
    cut: _Cut


class TemplateIndex(Generic[T]):
    """Each template is filed under one word of its literal text, the least used, which a URI must contain to fit it.

    Of several that fit, the one with the most literal text wins, then the one with the fewest variables that can span
    segments, then the oldest.
    """

    def __init__(self) -> None:
        self._entries: dict[str, _Entry[T]] = {}
        self._by_word: dict[str, dict[str, _Entry[T]]] = {}
        self._cuts: Counter[_Cut] = Counter()
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, template: UriTemplate, value: T) -> None:
        """Replaces a template with the same text."""
        if template.text in self._entries:
            self.remove(template.text)
        word, cut = min(_keys(template), key=lambda key: len(self._by_word.get(key[0], ())), default=("", (0, 0)))
        literal = sum(len(part) for part in template.parts if isinstance(part, str))
        spanning = sum("/" not in part.stops for part in template.parts if isinstance(part, Slot))
        entry = _Entry(template, value, (-literal, spanning, next(self._serial)), word, cut)
        self._entries[template.text] = self._by_word.setdefault(word, {})[template.text] = entry
        self._cuts[cut] += 1

    def remove(self, template_text: str) -> None:
        """Raises KeyError if there is no such template."""
        entry = self._entries.pop(template_text)
        del self._by_word[entry.word][template_text]
        if not self._by_word[entry.word]:
            del self._by_word[entry.word]
        self._cuts -= Counter([entry.cut])

    def match(self, uri: str) -> tuple[T, dict[str, Any]] | None:
        if len(uri) > MAX_URI_LENGTH:
            return None
        keys = {word[start:end] for word in ("", *_WORD.findall(to_ascii(uri))) for start, end in self._cuts}
        candidates = [entry for key in keys if key in self._by_word for entry in self._by_word[key].values()]
        for entry in sorted(candidates, key=lambda entry: entry.rank):
            if (variables := entry.template.match(tick(uri))) is not None:
                return entry.value, variables
        return None


def _keys(template: UriTemplate) -> Iterator[tuple[str, _Cut]]:
    """Yield the words to file a template under, last first: early ones, such as the scheme, are often shared."""
    parts = template.parts
    for index, part in reversed(list(enumerate(parts))):
        if isinstance(part, Slot):
            continue
        for found in reversed(list(_WORD.finditer(part))):
            word = found.group()
            # A variable beside the word may carry it on.
            starts = found.start() > 0 or index == 0
            ends = found.end() < len(part) or index == len(parts) - 1
            if starts:
                yield word, (None, None if ends else len(word))
            elif ends:
                yield word, (-len(word), None)
