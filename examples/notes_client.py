"""Starts the notes server and uses it.

python examples/notes_client.py [REVISION]
"""

import asyncio
import sys
from pathlib import Path

from mcpmint import Client
from mcpmint_types import ElicitRequestFormParams, ElicitResult


async def agree(params: ElicitRequestFormParams) -> ElicitResult:
    print(params.message, "Yes.")
    return ElicitResult(action="accept", content={"sure": True})


async def main(revision: str | None = None) -> None:
    command = [sys.executable, Path(__file__).with_name("notes_server.py")]
    async with Client(command, revision=revision, on_elicit=agree) as client:
        print("Speaking", client.revision)
        print("Tools:", *[tool.name async for tool in client.iter_tools()])
        await client.call_tool("add", {"title": "Shopping", "body": "Milk and flour"})
        print("Note 1:", (await client.read_resource("note://1")).contents[0].text)
        print((await client.call_tool("delete", {"note_id": 1})).content[0].text)
        print("Left:", (await client.call_tool("search", {"word": "milk"})).content[0].text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
