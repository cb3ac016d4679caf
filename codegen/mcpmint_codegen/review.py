"""Lists what a maintainer should check when a revision is added or a pin moves, since a rule may have missed it."""

from .diff.wording import visible
from .overlay import Overlay
from .spec import Spec, walk


def review(old: Spec | None, new: Spec, overlay: Overlay) -> list[str]:
    """One line for each finding in `new`, where `old` is what came before it."""
    explained = {entry.method for entry in overlay.capabilities if entry.fits(new)}
    lines = [
        f"method with no capability: {visible(name)} (say which it needs, or that it needs none, in overlay.toml)"
        for name, row in new.methods.items()
        if row.capability is None and name not in explained
    ]
    known = _integer_sites(old) if old else set()
    lines += [
        f"new integer site: {visible(site)} (an untagged `number`; if it may be a fraction, patch it in overlay.toml)"
        for site in sorted(_integer_sites(new) - known)
    ]
    lines += [
        f"overlay entry that stopped fitting: [[{section}]] {entry}"
        for section, entry in overlay.entries()
        # An entry that names one revision is not meant to fit the next.
        if old and entry.fits(old) and not entry.fits(new) and not hasattr(entry, "revision")
    ]
    return lines


def _integer_sites(spec: Spec) -> set[str]:
    sites = set()
    for name, definition in spec.definitions.items():
        if "x-imported" not in definition:
            # An inherited field is one site, at the type that declares it.
            own = {key: value for key, value in definition.get("properties", {}).items() if "x-from" not in value}
            found = walk(definition | {"properties": own}, name)
            sites |= {path for path, schema in found if schema.get("type") == "integer" and "const" not in schema}
    return sites
