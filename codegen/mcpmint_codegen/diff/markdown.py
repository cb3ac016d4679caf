"""The report for a pull request. A schema's own text appears only inside code spans."""

from collections.abc import Iterator

from .changes import Change, Diff
from .text import HEADINGS, grouped, overview, tally
from .wording import code


def to_markdown(diff: Diff) -> str:
    return "\n\n".join(_blocks(diff)) + "\n"


def _blocks(diff: Diff) -> Iterator[str]:
    yield f"## {code(diff.old)} to {code(diff.new)}: {tally(diff)}"
    yield from overview(diff)
    yield from (f"> {caveat}" for caveat in diff.caveats)
    for severity, section in grouped(diff.changes, lambda change: change.severity).items():
        yield f"### {HEADINGS[severity]}"
        for feature, changes in grouped(section, lambda change: change.feature).items():
            yield f"**{feature if feature.replace(' ', '').isalnum() else code(feature)}**"
            yield "\n".join(map(_item, changes))


def _item(change: Change) -> str:
    whom = f" _({', '.join(change.affects)})_" if change.affects else ""
    return f"- [Note]({change.link}): {change.summary}{whom}" if change.link else f"- {change.summary}{whom}"
