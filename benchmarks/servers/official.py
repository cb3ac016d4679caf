import work
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image

server = MCPServer("bench", log_level="ERROR")
# By default this SDK would also send a text result as structured content.
server.add_tool(work.echo, structured_output=False)
server.add_tool(work.echo_sync, structured_output=False)
server.add_tool(work.rows)
for name, search in work.searches():
    server.add_tool(search, name=name, structured_output=False)
for uri, name, item in work.templates():
    server.resource(uri, name=name)(item)

if work.EXTRA == "features":
    server.prompt()(work.review)

    @server.tool()
    async def picture() -> Image:
        return Image(data=work.PICTURE, format="png")

    @server.tool(structured_output=False)
    async def confirm(ctx: Context) -> str:
        return (await ctx.elicit("Sure?", work.Confirm)).action


if work.PORT:
    import uvicorn

    # Started this way uvicorn uses uvloop, which `server.run` does not.
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    uvicorn.run(app, port=work.PORT, log_level="error", access_log=False)
else:
    server.run()
