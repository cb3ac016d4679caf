"""Finds the pages on transports and authorization that a revision has changed. No schema shows what they say."""

import re

from .upstream import Upstream

TOPICS = ("transports", "authorization")


def changed_pages(upstream: Upstream, commit: str | None, old: str, new: str) -> list[str] | None:
    """The changed pages, such as "basic/transports/stdio". None if the source lacks either revision's pages."""
    before, after = (_pages(upstream, commit, name) for name in (old, new))
    if not before or not after:
        return None
    return sorted(page for page in before.keys() | after.keys() if before.get(page) != after.get(page))


def _pages(upstream: Upstream, commit: str | None, revision: str) -> dict[str, list[bytes]]:
    files = upstream.read(commit, f"docs/specification/{revision}", "basic")
    pages = {path.rpartition(".")[0]: data for path, data in files.items() if path.endswith((".md", ".mdx"))}
    return {page: _words(data) for page, data in pages.items() if any(topic in page for topic in TOPICS)}


def _words(page: bytes) -> list[bytes]:
    """A page's words without revision names or line breaks, which differ even when the content is the same."""
    return re.findall(rb"\w+", re.sub(rb"\d{4}-\d\d-\d\d|(?<=/)draft\b", b"", page))
