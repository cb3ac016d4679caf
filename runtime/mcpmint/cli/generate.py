"""`mcpmint generate`: a standalone package of models."""

import keyword
from pathlib import Path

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
@click.option("--spec-docs", is_flag=True, help="Put the spec's descriptions into the docstrings.")
@click.option(
    "--force", is_flag=True, help="Overwrite files in the way that mcpmint did not write, or that were edited."
)
def command(source: str, out: Path, spec_docs: bool, force: bool) -> None:
    """Generate a standalone package of models, which needs only pydantic.

    SOURCE is a pinned revision or extension, `draft`, `draft@COMMIT`, or the path of a schema.ts or of its folder.
    Files of your own in DIR are left alone.

    \b
    Examples:
      mcpmint generate ./proposal/schema.ts --out src/proposal_types
      mcpmint generate draft --out src/mcp_draft --spec-docs
    """
    # Loaded here so that --help stays quick.
    from mcpmint_codegen import sources
    from mcpmint_codegen.render import render_standalone
    from mcpmint_codegen.standalone import write_package

    spec = sources.load(source, docs=spec_docs)
    for path in write_package(render_standalone(spec, sources.pinned()), out, force=force):
        click.echo(f"Kept {path}: it is no longer generated, but it was edited.", err=True)
    counts = {"type": len(spec.definitions), "method": len(spec.methods)}
    summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    click.echo(f"Generated {spec.name} in {out}: {summary}.")
    if not (name := out.resolve().name).isidentifier() or keyword.iskeyword(name):
        click.echo(f"Python cannot import a package named {name!r}: rename the folder.", err=True)
