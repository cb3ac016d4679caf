"""One library's client against a server: `client.py LIBRARY SECONDS URL|COMMAND...` prints calls a second."""

import asyncio
import sys
import time

import uvloop

LIBRARY, SECONDS, *TARGET = sys.argv[1:]
URL = TARGET[0] if TARGET[0].startswith("http://") else None
IN_FLIGHT = 16


def connect():
    if LIBRARY == "mcpmint":
        from mcpmint import Client

        return Client(URL or TARGET)
    if LIBRARY == "FastMCP":
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport

        return Client(URL or StdioTransport(TARGET[0], TARGET[1:], keep_alive=False))
    from mcp import Client, StdioServerParameters

    return Client(URL or StdioServerParameters(command=TARGET[0], args=TARGET[1:]))


async def rate(client, seconds):
    async def caller(text):
        calls = 0
        while time.perf_counter() - start < seconds:
            assert (await client.call_tool("echo", {"text": text})).content[0].text == text
            calls += 1
        return calls

    start = time.perf_counter()
    calls = await asyncio.gather(*(caller(f"caller {number}") for number in range(IN_FLIGHT)))
    return sum(calls) / (time.perf_counter() - start)


async def main():
    async with connect() as client:
        await rate(client, 0.5)
        print(await rate(client, float(SECONDS)))


uvloop.run(main())
