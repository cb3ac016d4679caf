"""`mcpmint diff`"""

import itertools
import json
import os
import shutil
from collections.abc import Iterator

import click

from mcpmint.cli import UsageFailure
from mcpmint.cli.terminal import note
from mcpmint.cli.transcript import counted, entries_in
from mcpmint.protocol.tables import KNOWN_REVISIONS
from mcpmint_codegen.diff import Diff, Role, Severity, diff, to_html, to_markdown, to_text, used_by
from mcpmint_codegen.diff.rules import ROLES, SEVERITIES
from mcpmint_codegen.diff.text import WIDTH
from mcpmint_codegen.diff.usage import Message

LOOK_AHEAD = 1000
"""Messages to read, at most, to learn the revision of a transcript."""


@click.command("diff")
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option("--role", type=click.Choice(ROLES), help="Only what this side must change, or must now read.")
@click.option("--method", "methods", multiple=True, metavar="NAME", help="Only what this method reaches. Repeatable.")
@click.option("--severity", "severities", multiple=True, type=click.Choice(SEVERITIES), help="Only these. Repeatable.")
@click.option("--used-by", "transcript", metavar="FILE", help="Only what this transcript uses; - for standard input.")
@click.option(
    "--format", "form", type=click.Choice(["text", "markdown", "json", "html"]), default="text", show_default=True
)
@click.option("--fail-on", type=click.Choice(SEVERITIES), help="Exit 1 if a change shown is this severe, or worse.")
def command(
    old: str | None,
    new: str | None,
    role: Role | None,
    methods: tuple[str, ...],
    severities: tuple[Severity, ...],
    transcript: str | None,
    form: str,
    fail_on: Severity | None,
) -> None:
    """Show what changed from OLD to NEW, and whom it breaks.

    Each is a pinned revision or extension, draft, draft@COMMIT, or the path of a schema.ts or a JSON Schema.
    NEW defaults to the latest revision, and OLD to the one before it, or with --used-by to the transcript's own.

    \b
    Examples:
      mcpmint diff --role server --severity breaking
      mcpmint diff --used-by talk.jsonl
      mcpmint diff --format html > changes.html
      mcpmint diff released/schema.ts proposal/schema.ts --fail-on breaking
    """
    report = diff(old, new) if transcript is None else _diff_used_by(old, new, transcript)
    report = report.filter(role=role, methods=methods, severities=severities)
    if form == "text":
        width = min(shutil.get_terminal_size((WIDTH, 0)).columns, WIDTH)
        click.echo(to_text(report, colour=not os.environ.get("NO_COLOR"), width=width), nl=False)
    elif form == "json":
        click.echo(json.dumps(report.to_json(), indent=2))
    else:
        # These go to a file, which must be UTF-8 whatever the terminal's encoding is.
        click.echo((to_html if form == "html" else to_markdown)(report).encode(), nl=False)
    if fail_on and report.reaches(fail_on):
        raise SystemExit(1)


def _diff_used_by(old: str | None, new: str | None, transcript: str) -> Diff:
    from mcpmint.checker.conversation import Checker

    checker = Checker(old if old in KNOWN_REVISIONS else None)

    def uses() -> Iterator[Message]:
        checker.uses = []
        for entry in entries_in(transcript):
            checker.read(entry)
            yield from checker.uses
            checker.uses.clear()

    messages, spoken = uses(), checker.report.revisions
    first = list(itertools.islice(messages, LOOK_AHEAD))
    if not first:
        raise UsageFailure(f"{transcript} holds no requests; `mcpmint check` says what it does hold")
    is_known = spoken and not any(finding.rule == "revision-unknown" for finding in checker.report.findings)
    if old is None and not is_known:
        raise UsageFailure(f"{transcript} does not show a known revision; give it as OLD")
    report = used_by(diff(old or spoken[0], new), itertools.chain(first, messages))
    if report.old in KNOWN_REVISIONS and set(spoken) - {report.old}:
        note(f"The transcript is in {', '.join(spoken)}, but was read as {report.old}.")
    if faults := checker.finish().faults:
        note(f"The transcript has {counted(faults, 'fault')}, which `mcpmint check` lists; this may be incomplete.")
    return report
