"""Server-sent events, as the WHATWG HTML standard defines them: writing one, and reading a stream of them."""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import NamedTuple

KEEP_ALIVE = b":\n\n"
MESSAGE = "message"
ENDPOINT = "endpoint"
"""The first event of the HTTP+SSE transport: its data is the address for the client's messages."""

_FIELD_BYTES = 1024  # room for a field's name, or for an id after data that fills the limit
_RETRY_DIGITS = 15


def event(data: bytes, *, name: str = MESSAGE, event_id: str | None = None, retry_ms: int | None = None) -> bytes:
    """One event. With empty `data` it only tells the reader an id or a pause."""
    head = f"event: {name}\n" if data else ""
    if event_id is not None:
        head += f"id: {event_id}\n"
    if retry_ms is not None:
        head += f"retry: {retry_ms}\n"
    if b"\n" in data or b"\r" in data:
        data = b"\ndata: ".join((data + b".").splitlines())[:-1]  # the dot keeps a last, empty line
    return b"%bdata: %b\n\n" % (head.encode(), data)


class Event(NamedTuple):
    name: str
    data: bytes


class EventTooLarge(ValueError):
    def __init__(self, before: list[Event]) -> None:
        super().__init__("An event is over the limit")
        self.before = before
        """The events that the same piece completed first."""


class Parser:
    """Reads a stream in whatever pieces it comes. Data stays bytes, so bad UTF-8 is seen and never replaced."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        """The most data that one event may hold."""
        self.last_id = ""
        """The id to resume from; empty if there is none. Only a whole event moves it."""
        self.retry_ms: int | None = None
        self.restart()

    def restart(self) -> None:
        """A new connection begins: what the last one left unfinished is dropped."""
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._id = self.last_id
        self._first_line = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this piece completes, but for those without data. Raises EventTooLarge."""
        events: list[Event] = []
        for piece in chunk.splitlines(keepends=True):  # for bytes, only CR and LF end a line
            after_cr, self._after_cr = self._after_cr, piece.endswith(b"\r")
            if after_cr and piece == b"\n":
                continue
            line = piece.rstrip(b"\r\n")
            if len(self._data) + len(self._line) + len(line) > self.limit + _FIELD_BYTES:
                raise EventTooLarge(events)
            if len(line) == len(piece):
                self._line += line
                continue
            if self._line:
                line = b"".join((self._line, line))
                self._line.clear()
            if self._first_line:
                line, self._first_line = line.removeprefix(BOM_UTF8), False
            if line:
                self._field(line)
            else:
                self._dispatch(events)
            if len(self._data) > self.limit + len(b"\n"):
                raise EventTooLarge(events)
        return events

    def _field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value
            self._data += b"\n"
        elif field == b"event":
            self._name = value
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) <= _RETRY_DIGITS:
            self.retry_ms = int(value)

    def _dispatch(self, events: list[Event]) -> None:
        self.last_id = self._id
        del self._data[-1:]
        if self._data:
            events.append(Event(self._name.decode(errors="replace") or MESSAGE, bytes(self._data)))
        self._data.clear()
        self._name = b""
