"""What shaping reports: what it left out or changed, and what it cannot carry at all."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from mcpmint.errors import McpError
from mcpmint.shaping.placeholders import as_json
from mcpmint_types import INTERNAL_ERROR


class Loss(NamedTuple):
    """Something that was dropped or changed to fit a revision.

    Args:
        path: Where it was in the message, such as "result.tools[0].icons".
        reason: What happened to it, and why.
    """

    path: str
    reason: str


# Where a value sits: (parent, key) links that end in the caller's list of losses, or in None.
# A link costs one tuple, and a path is only spelt out when there is something to report.
Place: TypeAlias = "tuple[Place, str | int] | list[Loss] | None"


class ShapeError(McpError):
    """A message cannot be expressed in the target revision.

    Args:
        reason: What the revision lacks or requires.
        at: Where the value is in the message. The error's `path` has it as text.
    """

    def __init__(self, reason: str, at: Place = None) -> None:
        self.path = _spell(at)
        super().__init__(INTERNAL_ERROR, f"{self.path}: {reason}" if self.path else reason)


def record_loss(at: Place, reason: str) -> None:
    root = at
    while isinstance(root, tuple):
        root = root[0]
    if root is not None:
        root.append(Loss(_spell(at), reason))


def _spell(at: Place) -> str:
    path = ""
    while isinstance(at, tuple):
        at, key = at
        path = (f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{as_json(key)}]") + path
    return path.removeprefix(".")
