import work

from mcpmint import Context, Image, Server

auth = None
if work.EXTRA == "auth":
    from joserfc.jwk import RSAKey

    from mcpmint.auth import JwtAuth

    keys = {"keys": [RSAKey.import_key(work.PUBLIC_KEY).as_dict()]}
    auth = JwtAuth(issuer=work.ISSUER, resource=work.AUDIENCE, jwks=keys)

server = Server("bench", auth=auth)
for tool in (work.echo, work.echo_sync, work.rows):
    server.tool(tool)
for name, search in work.searches():
    server.tool(search, name=name)
for uri, name, item in work.templates():
    server.resource(uri, name=name)(item)

if work.EXTRA == "features":
    server.prompt(work.review)

    @server.tool
    async def picture() -> Image:
        return Image(work.PICTURE, "image/png")

    @server.tool
    async def confirm(ctx: Context) -> str:
        return (await ctx.elicit("Sure?", work.Confirm)).action


server.run("http", port=work.PORT) if work.PORT else server.run()
