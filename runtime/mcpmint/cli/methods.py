"""`mcpmint methods`"""

import json

import click

from mcpmint.cli import format_option
from mcpmint_codegen import sources
from mcpmint_codegen.diff.methods import grid_json, grid_text, table_json, table_text


@click.command("methods")
@click.argument("revision", required=False)
@format_option
def command(revision: str | None, form: str) -> None:
    """List the methods of REVISION, with who sends each and the capability that it needs.

    REVISION is a pinned revision or extension, draft, draft@COMMIT, or the path of a schema.ts or its folder.
    Without it, show each method's life across everything that is pinned.

    \b
    Examples:
      mcpmint methods
      mcpmint methods ext-tasks --format json
    """
    if revision is None:
        columns = {name: sources.committed(name) for name in sources.names()}
        click.echo(json.dumps(grid_json(columns), indent=2) if form == "json" else grid_text(columns))
    else:
        spec = sources.load(revision)
        click.echo(json.dumps(table_json(revision, spec), indent=2) if form == "json" else table_text(spec))
