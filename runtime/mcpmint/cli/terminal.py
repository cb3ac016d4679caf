"""Text for a person's terminal. Whatever came from a server or a file passes through `safe` or `one_line`."""

import codecs
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable
from typing import Any

import click

# Controls, line separators, the marks that reorder text, and halves of surrogate pairs.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
CLEAR_LINE = "\x1b[K"


def safe(text: object) -> str:
    """The text with control characters spelt out. Line breaks and tabs stay."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text).replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return safe(" ".join(str(text).split()))


def to_json(value: Any, indent: int | None = 2) -> str:
    """JSON that is safe to show: the escapes that `safe` writes are JSON's own."""
    return safe(json.dumps(value, indent=indent, ensure_ascii=False))


def print_json(value: Any) -> None:
    """In UTF-8, whatever the terminal's encoding is."""
    click.echo(to_json(value).encode())


def styled(text: str, **style: Any) -> str:
    """click removes the style again where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def tell(text: str, end: str = "\n") -> None:
    """Write text that is already safe to stderr, over the status line if there is one."""
    click.echo(f"{CLEAR_LINE if sys.stderr.isatty() else ''}{text}{end}", err=True, nl=False)


def note(text: object) -> None:
    tell(styled(safe(text), dim=True))


def show_status(text: str, *, lasting: bool = True) -> None:
    """On a terminal, a line that whatever comes next replaces. Elsewhere a plain line, if it is `lasting`."""
    if sys.stderr.isatty():
        tell(one_line(text)[: shutil.get_terminal_size().columns - 1], end="\r")
    elif text and lasting:
        note(one_line(text))


def stderr_forwarder() -> Callable[[bytes], None]:
    """Passes a child's stderr on to ours."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    return lambda data: tell(styled(safe(decode(data)), dim=True), end="")


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        reason = f": {record.exc_info[1]}" if record.exc_info else ""
        note(f"{record.levelname.lower()}: {record.getMessage()}{reason}")


def show_warnings() -> None:
    """The runtime's warnings may quote a server, so they need the same care as its other text."""
    log = logging.getLogger("mcpmint")
    if not any(isinstance(handler, _Warnings) for handler in log.handlers):
        log.addHandler(_Warnings(logging.WARNING))
