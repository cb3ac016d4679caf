"""What a server offers, as text to read."""

from __future__ import annotations

import json
import shutil
import textwrap
from typing import TYPE_CHECKING, Any

from mcpmint.cli.terminal import one_line, safe, styled
from mcpmint.cli.values import SchemaView

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from mcpmint.jsonrpc.codec import Json

MAX_WIDTH = 110
MAX_COLUMN = 36
MAX_VALUE = 60
MAX_OF_FAILED = 100
"""Items shown of a list that failed. One that never ended has tens of thousands."""
HINTS = {"readOnlyHint": "read-only", "destructiveHint": "destructive"}


def _wrapped(text: Any, first: str, rest: str | None = None) -> list[str]:
    width = max(min(shutil.get_terminal_size((MAX_WIDTH, 0)).columns, MAX_WIDTH) - 1, len(first) + 20)
    lines: list[str] = []
    rest = first if rest is None else rest
    for paragraph in safe(text).strip().split("\n"):
        start = rest if lines else first
        options: Any = {"break_long_words": False, "break_on_hyphens": False}
        lines += textwrap.wrap(paragraph, width, initial_indent=start, subsequent_indent=rest, **options) or [start]
    return [line.rstrip() for line in lines]


def _columns(rows: Sequence[tuple[str, str, str]], indent: str) -> Iterator[str]:
    """A name, a type and a description. A cell that is too long pushes only its own row."""
    widths = [max((len(row[n]) for row in rows if len(row[n]) <= MAX_COLUMN), default=0) for n in (0, 1)]
    under = indent + " " * (widths[0] + widths[1] + 4)
    for name, kind, about in rows:
        start = f"{indent}{name:{widths[0]}}  {kind:{widths[1]}}  "
        if len(start) > len(under) and about:
            lines = [start.rstrip(), *_wrapped(about, under)]
        else:
            lines = _wrapped(about, start, under)
        lines[0] = indent + styled(name, fg="cyan") + lines[0][len(indent + name) :]
        yield from lines


def parameter_lines(shape: SchemaView, indent: str, prefix: str = "") -> Iterator[str]:
    return _columns(list(_parameters(shape, prefix)), indent)


def _parameters(shape: SchemaView, prefix: str) -> Iterator[tuple[str, str, str]]:
    """The fields of an object follow it, under the dotted names that `call` takes."""
    for name in shape.names:
        field, is_required = shape.field(name), name in shape.required
        default = field.get("default")
        state = "" if default is None else f"(default {_short(default)})"
        about = f"{field.get('description') or ''} {state}"
        yield one_line(f"{prefix}{name}{'' if is_required else '?'}"), one_line(field.words()), one_line(about)
        if not prefix:
            yield from _parameters(field, f"{name}.")


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE else f"{text[:MAX_VALUE]}..."


def _heading(item: Json, key: str, *marks: Any) -> Iterator[str]:
    title = item.get("title") or item.get("annotations", {}).get("title") or item["name"]
    notes = ", ".join(map(str, filter(None, (title != item[key] and title, *marks))))
    yield f"  {styled(one_line(item[key]), bold=True)}  {styled(one_line(notes), dim=True) if notes else ''}".rstrip()
    if item.get("description"):
        yield from _wrapped(item["description"], "    ")


def _tool(tool: Json) -> Iterator[str]:
    hints = [word for key, word in HINTS.items() if tool.get("annotations", {}).get(key)]
    task = tool.get("execution", {}).get("taskSupport") in ("optional", "required")
    yield from _heading(tool, "name", *hints, task and "task")
    yield from parameter_lines(SchemaView(tool["inputSchema"]), "      ")
    if (output := SchemaView(tool.get("outputSchema"))).arms:
        yield from _wrapped(one_line(_outline(output)), "      -> ", "         ")


def _outline(output: SchemaView) -> str:
    """A result's type, with its fields. Revisions that allow only objects wrap a list in the field `result`."""

    def fields(shape: SchemaView, describe: Callable[[SchemaView], str]) -> str:
        return "{" + ", ".join(f"{name}: {describe(shape.field(name))}" for name in shape.names) + "}"

    def with_items(shape: SchemaView) -> str:
        has_fields = shape.types == ["array"] and shape.items.names
        return f"list of {fields(shape.items, SchemaView.words)}" if has_fields else shape.words()

    return fields(output, with_items) if output.names else with_items(output)


def _prompt(prompt: Json) -> Iterator[str]:
    yield from _heading(prompt, "name")
    rows = [
        (one_line(item["name"] + ("" if item.get("required") else "?")), "", one_line(item.get("description", "")))
        for item in prompt.get("arguments", [])
    ]
    yield from _columns(rows, "      ")


SECTIONS = {
    "tools": ("Tools", _tool),
    "resources": ("Resources", lambda item: _heading(item, "uri", item.get("mimeType"))),
    "resourceTemplates": ("Resource templates", lambda item: _heading(item, "uriTemplate", item.get("mimeType"))),
    "prompts": ("Prompts", _prompt),
}


def _capability(name: str, value: Any, depth: int = 0) -> str:
    parts = value.items() if isinstance(value, dict) and depth < 3 else ()
    inner = [_capability(key, item, depth + 1) for key, item in parts if item is True or isinstance(item, dict)]
    return f"{name} ({', '.join(inner)})" if inner else name


def overview_lines(overview: Json) -> Iterator[str]:
    info = overview["serverInfo"] if isinstance(overview["serverInfo"], dict) else {}
    name = one_line(f"{info.get('name', 'A server with no name')} {info.get('version', '')}")
    yield styled(name, bold=True) + (f"  {one_line(info['title'])}" if info.get("title") else "")
    facts = {
        "Revision": f"{overview['revision']} ({overview['era']} era)",
        "Supports": ", ".join(map(str, overview["supportedVersions"] or [])),
        "Capabilities": ", ".join(_capability(*item) for item in overview["capabilities"].items()) or "none",
        "Description": info.get("description"),
        "Instructions": overview["instructions"],
    }
    for label, text in facts.items():
        if text:
            yield from _wrapped(text, f"  {label:14}", " " * 16)
    for key, (title, describe) in SECTIONS.items():
        if overview.get(key) or key in overview["errors"]:
            yield ""
            yield styled(f"{title} ({len(overview[key])})", bold=True, underline=True)
            failed = key in overview["errors"]
            for item in overview[key][: MAX_OF_FAILED if failed else None]:
                yield from describe(item)
            if failed:
                if len(overview[key]) > MAX_OF_FAILED:
                    yield f"  and {len(overview[key]) - MAX_OF_FAILED} more, which --format json shows"
                yield styled(f"  The list failed. {one_line(overview['errors'][key])}", fg="red")
