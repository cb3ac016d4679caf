"""Not an MCP server: a loop that validates a call with pydantic, answers it, and does nothing else."""

import asyncio
import sys
from typing import Any

import work
from pydantic import BaseModel, Field
from pydantic_core import to_json


class Params(BaseModel):
    name: str = ""
    arguments: dict[str, Any] = {}
    meta: dict[str, Any] = Field({}, alias="_meta")


class Request(BaseModel):
    id: int | str | None = None
    method: str
    params: Params = Params()


class Text(BaseModel):
    text: str


async def answer(request: Request) -> bytes:
    params, result = request.params, {}
    if params.name == "rows":
        table = await work.rows()
        result = {"content": [{"type": "text", "text": table.model_dump_json()}], "structuredContent": table}
    elif params.name:
        text = Text.model_validate(params.arguments).text
        text = await (work.echo(text) if params.name == "echo" else asyncio.to_thread(work.echo_sync, text))
        result = {"content": [{"type": "text", "text": text}]}
    return to_json({"jsonrpc": "2.0", "id": request.id, "result": result})


async def stdio():
    loop, reader, tasks = asyncio.get_running_loop(), asyncio.StreamReader(), set()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)

    async def serve(request):
        writer.write(await answer(request) + b"\n")
        tasks.discard(asyncio.current_task())

    async for line in reader:
        if (request := Request.model_validate_json(line)).id is not None:
            tasks.add(loop.create_task(serve(request)))


async def app(scope, receive, send):
    body = await answer(Request.model_validate_json((await receive())["body"]))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


if work.PORT:
    import uvicorn

    uvicorn.run(app, port=work.PORT, log_level="error", access_log=False, lifespan="off")
else:
    asyncio.run(stdio())
