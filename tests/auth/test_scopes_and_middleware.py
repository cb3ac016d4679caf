"""Middleware that answers by itself, such as a cache, gives no caller what its scopes do not allow."""

from typing import Literal

import pytest

from mcpmint import Client, HttpError, Principal, Server
from tests.http.serving import serving

TYPED = {"name": "kind", "value": ""}
CALLS = {
    "tool": lambda client: client.call_tool("books"),
    "prompt": lambda client: client.get_prompt("books"),
    "resource": lambda client: client.read_resource("x://books"),
    "template": lambda client: client.read_resource("x://books/secret"),
    "prompt completion": lambda client: client.complete({"type": "ref/prompt", "name": "books"}, TYPED),
    "template completion": lambda client: client.complete({"type": "ref/resource", "uri": "x://books/{kind}"}, TYPED),
}


@pytest.mark.parametrize("ask", CALLS.values(), ids=CALLS)
async def test_a_cached_result_needs_the_scopes_too(ask):
    server, kept = Server("shop", auth=lambda token: Principal(token, scopes=token)), {}

    async def books(kind: Literal["secret"] = "secret") -> str:
        return kind

    for register in (server.tool, server.prompt):
        register(books, scopes="audit")
    for uri in ("x://books", "x://books/{kind}"):
        server.resource(uri, scopes="audit")(books)

    @server.middleware
    async def cache(ctx, call_next):
        if ctx.method not in kept:
            kept[ctx.method] = await call_next(ctx)
        return kept[ctx.method]

    async with serving(server) as wire, Client(wire.url, auth="audit") as auditor, Client(wire.url, auth="x") as other:
        assert "secret" in str(await ask(auditor))
        with pytest.raises(HttpError, match="403"):
            await ask(other)
