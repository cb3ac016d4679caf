"""What changed on the wire between two revisions, and whom it breaks."""

from .changes import Change, Diff
from .compare import diff
from .html import to_html
from .markdown import to_markdown
from .rules import RULES, Role, Severity
from .text import summarise, to_text
from .usage import Message, used_by

__all__ = [
    "RULES",
    "Change",
    "Diff",
    "Message",
    "Role",
    "Severity",
    "diff",
    "summarise",
    "to_html",
    "to_markdown",
    "to_text",
    "used_by",
]
