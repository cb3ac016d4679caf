"""A server whose tasks do what a test tells them to."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from mcpmint import Client, Context, McpError, Recorder, RemoteError, Server, ToolError
from mcpmint_types import CallToolResult, ElicitResult, InputRequiredResult, ext_tasks
from tests.replicas.support import eventually

CORE, EXTENSION, BEFORE_TASKS = "2025-11-25", "2026-07-28", "2025-06-18"
TASKS = ext_tasks.EXTENSION.id
SECRET = "a secret for these tests only"
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


@dataclass
class Name:
    name: str


class Jobs(Server):
    def __init__(self, name="jobs", **options):
        super().__init__(name, **options)
        self.recorder = Recorder()
        self.events = defaultdict(asyncio.Event)
        self.runs = []

        @self.tool
        async def plain() -> str:
            return "plain"

        @self.tool(task=True, task_poll=0.05)
        async def hold(ctx: Context, key: str = "") -> int:
            return await self.hold(ctx, key)

        self.tool(hold, name="must", task="required", task_poll=0.05)

        @self.tool(task=True, task_poll=0.05)
        async def quick(size: int = 1) -> str:
            return "x" * size

        @self.tool(task=True, task_poll=0.05)
        async def fail(how: str) -> str:
            raise {"tool": ToolError("No"), "protocol": McpError(-1, "Bad", {"a": 1}), "bug": KeyError("secret")}[how]

        @self.tool(task=True, task_poll=0.05)
        async def awaits(ctx: Context, count: int = 1) -> str:
            try:
                answers = await asyncio.gather(*(ctx.elicit(f"q{n}", Name) for n in range(count)))
            except RemoteError as error:
                return f"refused with {error.code}"
            return ",".join(answer.data.name if answer else answer.action for answer in answers)

        @self.tool(task=True, task_poll=0.05)
        async def returns(ctx: Context) -> str | InputRequiredResult:
            self.runs.append(ctx.task_id)
            heard = (ctx.request_state or "") + "".join(r.content["name"] for r in ctx.input_responses.values())
            if len(heard) == 4:
                return heard
            question = {
                "method": "elicitation/create",
                "params": {"message": f"r{len(heard)}", "requestedSchema": FORM},
            }
            return InputRequiredResult(input_requests={"same key": question}, request_state=heard)

    async def hold(self, ctx, key):
        self.runs.append(ctx.task_id)
        self.events[f"began{key}"].set()
        try:
            await self.events[f"go{key}"].wait()
        except asyncio.CancelledError:
            self.events[f"cancelled{key}"].set()
            raise
        return 7

    async def until(self, event):
        async with asyncio.timeout(30):
            await self.events[event].wait()


async def echo(params):
    """Answers a form with its own message."""
    return ElicitResult(action="accept", content={"name": params.message})


def raw(target, revision, **options):
    """A client that can take tasks, and leaves them to the test."""
    return Client(target, revision=revision, tasks=False, extensions=[ext_tasks.EXTENSION], **options)


async def reaches(client, task_id, status):
    """The answer to `tasks/get`, once it has that status."""

    async def check():
        state = await client.send("tasks/get", {"taskId": task_id})
        return state["status"] == status and state

    return await eventually(check)


def text(result: CallToolResult):
    return result.content[0].text
