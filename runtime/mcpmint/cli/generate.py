"""`mcpmint generate`: a standalone package of models."""

import keyword
from pathlib import Path
from typing import Literal

import click


@click.command("generate")
@click.argument("source")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The package's own folder; its name is the name to import.",
)
@click.option("--id", "extension_id", metavar="ID", help="The id of an extension whose file has no EXTENSION_ID.")
@click.option(
    "--declared-by",
    type=click.Choice(["both", "client", "server"]),
    help="Who must declare an extension before its methods are used.  [default: both]",
)
@click.option("--root", metavar="NAME", help="The class name of a JSON Schema's root.  [default: its title, or Root]")
@click.option(
    "--copy-core", is_flag=True, help="Give an extension its own copies of the core types, so that it needs no mcpmint."
)
@click.option("--spec-docs", is_flag=True, help="Put the spec's descriptions into the docstrings.")
@click.option(
    "--force", is_flag=True, help="Overwrite files in the way that mcpmint did not write, or that were edited."
)
def command(
    source: str,
    out: Path,
    extension_id: str | None,
    declared_by: Literal["both", "client", "server"] | None,
    root: str | None,
    copy_core: bool,
    spec_docs: bool,
    force: bool,
) -> None:
    """Generate a package of models. It needs only pydantic, unless it is an extension's and uses core types.

    SOURCE is a pinned revision or extension, `draft`, `draft@COMMIT`, or the path of a schema.ts, a .d.ts file, a JSON
    Schema (draft 7 or 2020-12) or their folder. What had to be assumed is printed. Files of your own in DIR are left
    alone.

    \b
    Examples:
      mcpmint generate ./proposal/schema.ts --out src/proposal_types
      mcpmint generate draft --out src/mcp_draft --spec-docs
      mcpmint generate spec.types.d.ts --id io.modelcontextprotocol/ui --out src/apps
      mcpmint generate server.schema.json --out src/server_json
    """
    # Loaded here so that --help stays quick.
    from mcpmint_codegen import sources
    from mcpmint_codegen.distil import UNNAMED
    from mcpmint_codegen.errors import CodegenError
    from mcpmint_codegen.render import render_standalone
    from mcpmint_codegen.standalone import assumptions, write_package

    spec = sources.load(source, docs=spec_docs, extension_id=extension_id, declared_by=declared_by, root=root)
    if spec.extension and spec.extension.id == UNNAMED:
        raise CodegenError(
            f"{source} imports types, so it is an extension, but it has no EXTENSION_ID: "
            "give one, as in --id com.example/widgets"
        )
    for path in write_package(render_standalone(spec, sources.pinned(), copy_core=copy_core), out, force=force):
        click.echo(f"Kept {path}: it is no longer generated, but it was edited.", err=True)
    for line in assumptions(spec) if source not in sources.names() else ():
        click.echo(line)
    counts = {"type": len(spec.definitions), "method": len(spec.methods)}
    summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    click.echo(f"Generated {spec.name} in {out}: {summary}.")
    if not (name := out.resolve().name).isidentifier() or keyword.iskeyword(name):
        click.echo(f"Python cannot import a package named {name!r}: rename the folder.", err=True)
