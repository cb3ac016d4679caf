"""The tools that the conformance suite's tasks scenarios call."""

import asyncio
from dataclasses import dataclass

from mcpmint import Context, McpError, Server, ToolError
from mcpmint_types import INTERNAL_ERROR


@dataclass
class Confirmation:
    confirm: bool


@dataclass
class Name:
    name: str


def register(server: Server) -> None:
    @server.tool
    async def greet(name: str) -> str:
        """Greet someone, without a task."""
        return f"Hello, {name}!"

    @server.tool(task=True)
    async def slow_compute(seconds: float, label: str = "") -> str:
        """Wait for some seconds."""
        await asyncio.sleep(seconds)
        return f"Computed {label} in {seconds:g} s"

    @server.tool(task="required")
    async def failing_job() -> str:
        """Report a failure of the tool after a second."""
        await asyncio.sleep(1)
        raise ToolError("The job failed")

    @server.tool(task=True)
    async def protocol_error_job() -> str:
        """Fail with a JSON-RPC error."""
        raise McpError(INTERNAL_ERROR, "The job broke down")

    @server.tool(task=True)
    async def confirm_delete(filename: str, ctx: Context) -> str:
        """Ask one question in mid-task."""
        answer = await ctx.elicit(f"Delete {filename}?", Confirmation)
        return f"Deleted {filename}" if answer and answer.data.confirm else f"Kept {filename}"

    @server.tool(task=True)
    async def multi_input(ctx: Context) -> str:
        """Ask two questions at once."""
        name, confirmation = await asyncio.gather(ctx.elicit("Name?", Name), ctx.elicit("Sure?", Confirmation))
        return f"Got {name.data} and {confirmation.data}"

    @server.tool(task="required", task_start="manual")
    async def test_tool_with_task(ctx: Context) -> str:
        """Ask first, and only then become a task."""
        answer = await ctx.elicit("What is your name?", Name)
        await ctx.start_task()
        return f"Hello, {answer.data.name}!" if answer else "Hello, stranger!"
