import work
from fastmcp import Context, FastMCP
from fastmcp.utilities.types import Image

auth = None
if work.EXTRA == "auth":
    from fastmcp.server.auth.providers.jwt import JWTVerifier

    auth = JWTVerifier(public_key=work.PUBLIC_KEY, issuer=work.ISSUER, audience=work.AUDIENCE)

server = FastMCP("bench", auth=auth)
server.tool(work.echo, output_schema=None)
server.tool(work.echo_sync, output_schema=None)
server.tool(work.rows)
for name, search in work.searches():
    server.tool(search, name=name, output_schema=None)
for uri, name, item in work.templates():
    server.resource(uri, name=name)(item)

if work.EXTRA == "features":
    server.prompt(work.review)

    @server.tool
    async def picture() -> Image:
        return Image(data=work.PICTURE, format="png")

    @server.tool(output_schema=None)
    async def confirm(ctx: Context) -> str:
        return (await ctx.elicit("Sure?", work.Confirm)).action


if work.PORT:
    import uvicorn

    app = server.http_app(json_response=True, stateless_http=True)
    uvicorn.run(app, port=work.PORT, log_level="error", access_log=False)
else:
    server.run(show_banner=False, log_level="ERROR")
