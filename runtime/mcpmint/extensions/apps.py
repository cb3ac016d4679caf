"""MCP Apps: tools that name a page for the host to show. A host without the extension sees a plain server."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from mcpmint.jsonrpc.codec import meta_of
from mcpmint.shaping import shape_type
from mcpmint_types.names import RESOURCES_LIST, RESOURCES_READ, RESOURCES_TEMPLATES_LIST, TOOLS_LIST

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.app import Server
    from mcpmint.server.context import Context
    from mcpmint.server.router import Step

log = logging.getLogger("mcpmint")

EXTENSION_ID = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
SCHEME = "ui://"
AUDIENCES = ("model", "app")


def shows_apps(ctx: Context) -> bool:
    settings = ctx.extension(EXTENSION_ID)
    types = None if settings is None else settings.get("mimeTypes", [MIME_TYPE])
    # In a revision whose tools have no `_meta`, none can name its page or be kept from the model.
    tool = shape_type(ctx.terms.revision, "Tool", {"name": "", "inputSchema": {"type": "object"}, "_meta": {}})
    return isinstance(types, list) and MIME_TYPE in types and "_meta" in tool


class Apps:
    """Making one turns the extension on for the server."""

    mime_type = MIME_TYPE

    def __init__(self, server: Server) -> None:
        self._catalog, steps = server.catalog, server.steps
        self._checked: set[str] = set()
        server.table.add(EXTENSION_ID, server.table.settings.get(EXTENSION_ID))
        for method in (TOOLS_LIST, RESOURCES_LIST, RESOURCES_TEMPLATES_LIST):
            steps[method] = partial(self._list, steps[method])
        steps[RESOURCES_READ] = partial(self._read, steps[RESOURCES_READ])
        server.forget_offers()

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

    async def _list(self, call_next: Step, ctx: Context) -> Json:
        result, key = await call_next(ctx), ctx.route.method.items
        assert key is not None
        if "cacheScope" in result:  # the list depends on who asks
            result["cacheScope"] = "private"
        if not shows_apps(ctx):
            return {**result, key: [_plain(item) for item in result[key] if not _only_for_apps(item)]}
        for item in result[key]:
            self._check_page(item)
        return result

    def _check_page(self, tool: Json) -> None:
        uri = _ui(tool).get("resourceUri")
        if uri is not None and uri not in self._checked:
            self._checked.add(uri)
            if self._catalog.resolve(uri) is None:
                log.warning("The tool %s names the page %s, but no resource has that URI", tool["name"], uri)

    async def _read(self, call_next: Step, ctx: Context) -> Json:
        """Hosts take a page's policy from its contents, and not only from its listing."""
        found = self._catalog.resolve(ctx.params.uri) if ctx.params.uri.startswith(SCHEME) else None
        result = await call_next(ctx)
        if found is None or "contents" not in result or not (policy := _ui(found[0].function.listing)):
            return result
        contents = [{**item, "_meta": {"ui": policy, **meta_of(item)}} for item in result["contents"]]
        return {**result, "contents": contents}


def _ui(item: Json) -> Json:
    ui = meta_of(item).get("ui")
    return ui if isinstance(ui, dict) else {}


def _only_for_apps(item: Json) -> bool:
    return item.get("mimeType") == MIME_TYPE or "model" not in _ui(item).get("visibility", AUDIENCES)


def _plain(item: Json) -> Json:
    meta = {key: value for key, value in meta_of(item).items() if key != "ui"}
    rest = {key: value for key, value in item.items() if key != "_meta"}
    return {**rest, "_meta": meta} if meta else rest
