"""`mcpmint check`"""

from __future__ import annotations

import importlib.util
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcpmint.cli import UsageFailure, format_option
from mcpmint.cli.terminal import one_line, print_json, styled
from mcpmint.cli.transcript import counted, entries_in, finding_lines, verdict
from mcpmint.protocol.tables import KNOWN_REVISIONS

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mcpmint.checker.report import Report


@click.command("check")
@click.argument("file", required=False)
@click.option(
    "--revision",
    type=click.Choice(KNOWN_REVISIONS),
    metavar="DATE",
    help="For messages whose revision FILE does not show.",
)
@click.option("--extension", "extensions", multiple=True, metavar="SOURCE", help="Your own schema.ts. Repeatable.")
@format_option
@click.option("--fail-on", type=click.Choice(["fault", "warning"]), default="fault", show_default=True)
@click.option(
    "--max-findings",
    type=click.IntRange(min=1),
    default=100,
    metavar="N",
    help="List at most N different findings for each rule. Default: 100.",
)
def command(
    file: str | None, revision: str | None, extensions: tuple[str, ...], form: str, fail_on: str, max_findings: int
) -> None:
    """Judge the conversation in FILE, or on standard input, against the revision that it used.

    It holds JSON Lines or one JSON array, of bare messages or of records with a direction. The exit status is 1 if
    there are faults, and 2 for a bad call.

    \b
    Examples:
      mcpmint bridge --record talk.jsonl -- python server.py
      mcpmint check talk.jsonl
      mcpmint check --format json --extension widgets/schema.ts < talk.jsonl
    """
    from mcpmint.checker.conversation import Checker

    if file is None and sys.stdin.isatty():
        raise UsageFailure("Name a transcript, or pipe one in")
    name = "<stdin>" if file in (None, "-") else str(file)
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(revision, [_extension(source, Path(scratch)) for source in extensions], max_findings)
        for entry in entries_in(file or "-"):
            checker.read(entry)
    report = checker.finish()
    if not report.messages and not report.faults:
        raise UsageFailure(f"{name} holds no messages")
    if form == "json":
        print_json(report.to_json())
    else:
        click.echo("\n".join(_text(report, name)))
    if report.faults or (report.warnings and fail_on == "warning"):
        raise SystemExit(1)


def _extension(source: str, scratch: Path) -> Any:
    """Generates the extension's models in `scratch`, from where they are imported as they are needed."""
    from mcpmint_codegen import sources
    from mcpmint_codegen.render import render_standalone
    from mcpmint_codegen.standalone import write_package

    spec = sources.load(source)
    if spec.extension is None:
        raise UsageFailure(f"{source} is a revision, not an extension")
    folder = Path(tempfile.mkdtemp(prefix="extension_", dir=scratch))
    write_package(render_standalone(spec, sources.pinned()), folder)
    found = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert found is not None and found.loader is not None
    package = sys.modules[folder.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(package)
    return package.EXTENSION


def _text(report: Report, name: str) -> Iterator[str]:
    if report.findings:
        yield from finding_lines(report, f"{name}:")
        yield ""
    if report.traffic:
        rows = [(one_line(row.method), row.direction, f"{row.messages:,}", f"{row.bytes:,}") for row in report.traffic]
        rows.insert(0, ("Method", "Direction", "Messages", "Bytes"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            line = "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths, strict=True))
            yield styled(line, bold=True) if row is rows[0] else line
        yield ""
    spoken = f", in {', '.join(report.revisions)}" if report.revisions else ""
    size = f"{counted(report.messages, 'message')} on {counted(report.connections, 'connection')}"
    yield f"{size}{spoken}: {verdict(report)}"
