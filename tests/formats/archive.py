"""The server whose state is in the fixtures. Those are never written again: a new format gets a folder of its own."""

from pathlib import Path

from mcpmint import Context, Limits, McpError, Principal, Server
from mcpmint_types import InputRequiredResult

V1 = Path(__file__).with_name("v1")
SECRET = "the secret of the stored fixtures"
ALICE = Principal("alice", issuer="https://issuer.example", client_id="app", scopes="read")
CENTURY = 100 * 365 * 86400


def archive(store, secret=None):
    server = Server("archive", store=store, secret=secret, auth={"alice": ALICE}.get, limits=Limits(question=CENTURY))
    server.resource("note://{name}", name="note")(lambda name: name)

    @server.tool(task=True, scopes=["read"])
    async def job(how: str, ctx: Context) -> list[int]:
        await ctx.progress(1, 2, "Halfway")
        if how == "fail":
            raise McpError(-1, "Bad", {"why": "é"})
        if how == "ask":
            await ctx.elicit("Sure?")
        return [1, 2]

    @server.tool
    async def remember(ctx: Context, topic: str) -> str | InputRequiredResult:
        return ctx.request_state or InputRequiredResult(request_state="remembered é")

    @server.tool
    async def terms(ctx: Context) -> str:
        await ctx.info("too low")
        await ctx.error("high enough")
        return f"{ctx.revision} {ctx.client_info.name} {ctx.supports('elicitation')}"

    return server
