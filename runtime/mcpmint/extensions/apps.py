"""MCP Apps: tools that name a page for the host to show. A host without the extension sees a plain server."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from mcpmint.jsonrpc.codec import meta_of
from mcpmint.server.extension import Extension
from mcpmint.shaping import shape_type
from mcpmint_types.names import RESOURCES_READ

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.provider import Kind
    from mcpmint.server.registered import FunctionProvider
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")

EXTENSION_ID = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
SCHEME = "ui://"
AUDIENCES = ("model", "app")


def shows_apps(ctx: Context) -> bool:
    settings = ctx.extension(EXTENSION_ID)
    types = None if settings is None else settings.get("mimeTypes", [MIME_TYPE])
    # In a revision whose tools have no `_meta`, none can name its page or be kept from the model.
    tool = shape_type(ctx.call.terms.revision, "Tool", {"name": "", "inputSchema": {"type": "object"}, "_meta": {}})
    return isinstance(types, list) and MIME_TYPE in types and "_meta" in tool


class Apps(Extension):
    id = EXTENSION_ID
    mime_type = MIME_TYPE
    trusted = True

    def __init__(self, functions: FunctionProvider) -> None:
        self._functions = functions
        self._checked: set[str] = set()

    @staticmethod
    def tool_meta(meta: Mapping[str, Any] | None, ui: str | None, visibility: Collection[str] | None) -> Json:
        own: Json = {}
        if ui is not None:
            if not (isinstance(ui, str) and ui.startswith(SCHEME)):
                raise ValueError(f"ui is the URI of a resource that starts with {SCHEME}, not {ui!r}")
            own["resourceUri"] = ui
        if visibility is not None:
            own["visibility"] = [visibility] if isinstance(visibility, str) else list(visibility)
            if not own["visibility"] or not set(own["visibility"]).issubset(AUDIENCES):
                raise ValueError(f'visibility holds "model", "app" or both, not {visibility!r}')
        meta = meta or {}
        return {**meta, "ui": {**meta.get("ui", {}), **own}}

    def list_filter(self, kind: Kind, ctx: Context) -> Callable[[Json], Json | None] | None:
        if kind == "prompt":
            return None
        return self._with_page_checked if shows_apps(ctx) else _without_apps

    def wrap(self, method: str, revision: Revision) -> Middleware | None:
        return _add_policy if method == RESOURCES_READ else None

    def _with_page_checked(self, listing: Json) -> Json:
        uri = _ui(listing).get("resourceUri")
        if uri is not None and uri not in self._checked:
            self._checked.add(uri)
            if uri not in self._functions.components["resource"] and self._functions.match(uri) is None:
                log.warning("The tool %s names the page %s, but no resource has that URI", listing["name"], uri)
        return listing


async def _add_policy(ctx: Context, call_next: Handler) -> Any:
    """Copy a page's `ui` metadata into its contents, since hosts read it there and not only from the listing."""
    result, page = await call_next(ctx), ctx.component
    if page is None or not ctx.params.uri.startswith(SCHEME) or "contents" not in result:
        return result
    if not (policy := _ui(page.listing)):
        return result
    return {**result, "contents": [{**item, "_meta": {"ui": policy, **meta_of(item)}} for item in result["contents"]]}


def _ui(item: Json) -> Json:
    ui = meta_of(item).get("ui")
    return ui if isinstance(ui, dict) else {}


def _without_apps(item: Json) -> Json | None:
    """A listing as a client without Apps sees it. What is only for a page is left out."""
    if item.get("mimeType") == MIME_TYPE or "model" not in _ui(item).get("visibility", AUDIENCES):
        return None
    meta = {key: value for key, value in meta_of(item).items() if key != "ui"}
    rest = {key: value for key, value in item.items() if key != "_meta"}
    return {**rest, "_meta": meta} if meta else rest
