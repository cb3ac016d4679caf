"""A protected mcpmint server on a real socket."""

import contextlib

from pydantic import BaseModel

from mcpmint import CacheHint, Context, Server
from mcpmint.auth import JwtAuth
from mcpmint_types import InputRequiredResult
from tests.http.serving import Wire, hosted


class Confirm(BaseModel):
    sure: bool


def shop(auth):
    server = Server("shop", auth=auth)

    @server.tool
    async def whoami(ctx: Context) -> str:
        return ctx.principal.subject

    @server.tool(scopes=["write"])
    async def refund(ctx: Context) -> str:
        return " ".join(sorted(ctx.principal.scopes))

    @server.tool
    async def confirm(ctx: Context) -> str:
        answer = await ctx.elicit("Really?", Confirm)
        return f"{ctx.principal.subject}: {answer.action}"

    @server.tool
    async def two_steps(ctx: Context):
        return ctx.request_state or InputRequiredResult(request_state=f"begun by {ctx.principal.subject}")

    @server.tool(task="required")
    async def report(ctx: Context) -> str:
        return f"for {ctx.principal.subject}"

    @server.resource("shop://me", cache=CacheHint(600))
    async def me(ctx: Context) -> str:
        return ctx.principal.subject

    @server.resource("shop://books", scopes=["audit"])
    async def books() -> str:
        return "balanced"

    @server.prompt(scopes=["draft"])
    async def apology() -> str:
        return "Sorry"

    return server


@contextlib.asynccontextmanager
async def open_shop(issuer, path="/mcp", host=lambda app: app):
    """A `Wire` to the shop, which must know its own URL. `host` may put its app inside another."""

    async def forward(scope, receive, send):
        await outer(scope, receive, send)

    async with hosted(forward, lifespan="off") as origin, Wire(origin + path) as wire:
        wire.server = shop(JwtAuth(issuer=issuer.url, resource=wire.url))
        app = wire.server.http_app()
        outer = host(app)
        async with app.lifespan():
            yield wire
