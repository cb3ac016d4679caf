"""What a record's word for its direction says about the sender."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from mcpmint.protocol.capabilities import OTHER_ROLE

if TYPE_CHECKING:
    from mcpmint.checker.connection import Side

MAX_LABELS = 100
SPACING = re.compile(r"[\s_-]")
SPELLINGS = ("{0}", "from{0}", "to{1}", "{0}to{1}", "{0}2{1}", "{0}>{1}", "{0}→{1}", "{1}<{0}", "{1}←{0}")
SIDES = {
    spelling.format(*names): sender
    for sender, receiver in OTHER_ROLE.items()
    for names in ((sender, receiver), (sender[0], receiver[0]))
    for spelling in SPELLINGS
}


class DirectionLabels:
    """Maps direction labels to senders. Labels such as "in" and "out" are learned from the messages."""

    def __init__(self) -> None:
        self._trusted: dict[str, str] = {}
        self._guessed: dict[str, str] = {}

    def side(self, label: str) -> Side:
        if label not in self._trusted and (side := SIDES.get(SPACING.sub("", label).lower())):
            if len(self._trusted) >= MAX_LABELS:
                return side
            self._trusted[label] = side
        return self._trusted.get(label)

    def learn(self, label: str, side: str) -> None:
        """Note that `side` sent a message with `label`.

        Guesses are trusted only once both sides have a label, since a single label may be just a logger's name.
        """
        if len(self._guessed) < MAX_LABELS:
            self._guessed.setdefault(label, side)
            if len({*self._guessed.values(), *self._trusted.values()}) > 1:
                self._trusted |= self._guessed
