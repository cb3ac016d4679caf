"""A tool's arguments from the command line."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from mcpmint.cli import UsageFailure, cannot
from mcpmint.cli.values import SchemaView, parse_json
from mcpmint_codegen.diff.wording import unknown

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mcpmint.jsonrpc.codec import Json

PAIR = re.compile(r"([^=]+?)(:=|@=|=)(.*)", re.DOTALL)


class Pair(NamedTuple):
    """`value` is text that the schema has yet to type, unless it `is_typed`."""

    key: str
    value: Any
    is_typed: bool = False


def read_pairs(words: Iterable[str]) -> list[Pair]:
    """KEY=TEXT, KEY:=JSON and KEY@=FILE. A value never names a file, so text from elsewhere cannot make one be sent."""
    pairs = []
    for word in words:
        if not (found := PAIR.fullmatch(word)):
            raise UsageFailure(f"{word!r} is not KEY=VALUE. A command as TARGET goes in quotes, as one word")
        key, operator, text = found.groups()
        if operator == ":=":
            pairs.append(Pair(key, _json(text, key), is_typed=True))
        else:
            pairs.append(Pair(key, _text_of(text) if operator == "@=" else text))
    return pairs


def read_object(source: str | None) -> Json:
    """JSON itself, a file of it, or "-" for standard input."""
    if source is None:
        return {}
    is_inline = source.lstrip().startswith(("{", "["))
    value = _json(source if is_inline else _text_of(source), "--arguments" if is_inline else source)
    if not isinstance(value, dict):
        raise UsageFailure("--arguments must be a JSON object")
    return value


def _text_of(name: str) -> str:
    try:
        with click.open_file(name, "rb") as file:
            text: str = file.read().decode("utf-8-sig")
    except OSError as error:
        raise cannot("read", name, error) from None
    except UnicodeDecodeError:
        raise UsageFailure(f"{name} is not UTF-8 text") from None
    return text


def _json(text: str, origin: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise UsageFailure(f"{origin}: not JSON: {error}") from None


def typed(pairs: Iterable[Pair], shape: SchemaView, base: Json) -> Json:
    """`base` with the pairs set in it. A dotted key goes into an object, and a repeated key adds to a list."""
    given: set[str] = set()
    for pair in pairs:
        holder, key, field = _place(base, shape, pair.key)
        try:
            value = pair.value if pair.is_typed else field.read(pair.value)
        except ValueError as error:
            raise UsageFailure(f"{pair.key} must be {error}, not {pair.value!r:.80}") from None
        if pair.key in given:
            if "array" not in field.types:
                raise UsageFailure(f"{pair.key} is given twice, but is not a list")
            value = [item for part in (holder.get(key), value) for item in (part if type(part) is list else [part])]
        holder[key] = value
        given.add(pair.key)
    return base


def _place(holder: Json, shape: SchemaView, key: str) -> tuple[Json, str, SchemaView]:
    while key not in shape.names:
        head, dot, rest = key.partition(".")
        if not shape.takes_others and (not dot or head not in shape.names):
            problem = unknown("parameter", head, shape.names)
            raise UsageFailure(f"{problem[0].upper()}{problem[1:]}")
        if not dot:
            break
        holder, shape, key = holder.setdefault(head, {}), shape.field(head), rest
        if type(holder) is not dict or (shape.types and "object" not in shape.types):
            raise UsageFailure(f"{head} is not an object, so it has no {rest}")
    return holder, key, shape.field(key)
