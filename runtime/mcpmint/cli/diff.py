"""`mcpmint diff`"""

import json
import os
import shutil

import click

from mcpmint_codegen.diff import Role, Severity, diff, to_html, to_markdown, to_text
from mcpmint_codegen.diff.rules import ROLES, SEVERITIES
from mcpmint_codegen.diff.text import WIDTH


@click.command("diff")
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option("--role", type=click.Choice(ROLES), help="Only what affects this side.")
@click.option("--method", "methods", multiple=True, metavar="NAME", help="Only what this method reaches. Repeatable.")
@click.option("--severity", "severities", multiple=True, type=click.Choice(SEVERITIES), help="Only these. Repeatable.")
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
    form: str,
    fail_on: Severity | None,
) -> None:
    """Show what changed from OLD to NEW, and whom it breaks.

    Each is a pinned revision or extension, draft, draft@COMMIT, or the path of a schema.ts or its folder.
    NEW defaults to the latest revision, and OLD to the one before it.

    \b
    Examples:
      mcpmint diff --role server --severity breaking
      mcpmint diff --format html > changes.html
      mcpmint diff released/schema.ts proposal/schema.ts --fail-on breaking
    """
    report = diff(old, new).filter(role=role, methods=methods, severities=severities)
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
