"""A client of the shop, whose every frame is recorded and checked."""

import asyncio
import json
import sys
from collections import defaultdict
from pathlib import Path

import mcpmint
from mcpmint import Client, Recorder
from mcpmint_types import CreateMessageResult, ElicitResult, ListRootsResult, TextContent, revision
from tests.runtime.frames import Conversation

SHOP = [sys.executable, str(Path(__file__).with_name("shop.py"))]


def text(result):
    (block,) = result.content
    return block.text


class User:
    """The client's callbacks. A test may replace what they answer."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.asked = []
        self.logs = []
        self.root = "file:///home"
        self.fill = lambda params: asyncio.sleep(0, ElicitResult(action="accept", content={"score": 95.5}))

    async def on_elicit(self, params):
        self.asked.append(params)
        return await self.fill(params)

    async def on_elicit_url(self, params):
        self.asked.append(params)
        return ElicitResult(action="accept")

    async def on_sample(self, params):
        self.asked.append(params)
        return CreateMessageResult(role="assistant", model="m", content=TextContent(text="hi"))

    async def on_roots(self, params):
        return ListRootsResult(roots=[{"uri": self.root}])

    def on_log(self, params):
        self.logs.append(params)

    def callbacks(self):
        return {name: getattr(self, name) for name in dir(self) if name.startswith("on_")}


class Link:
    def __init__(self, target, name, **options):
        self.revision = name
        self.stateless = not revision(name).handshake
        self.client = Client(target, revision=name, name="tester", **options)
        self.client.recorder = self.recorder = Recorder()
        self._conversations = defaultdict(Conversation)
        self._checked = 0

    async def __aenter__(self):
        await self.client.connect()
        return self

    async def __aexit__(self, *_):
        await self.client.close()
        self.check()
        report = mcpmint.check(map(json.loads, self.recorder.lines), max_findings=1000)
        assert report.messages == len(self.recorder.lines)
        # The suite uses roots, sampling and logging on purpose, deprecated or not.
        assert [(f.rule, f.method, f.text) for f in report.findings if f.rule != "deprecated"] == []

    async def say(self, tool, /, **arguments):
        return text(await self.client.call_tool(tool, arguments))

    def since(self, name):
        return self.revision >= name

    def frames(self, sender):
        """What one side has sent since the last check."""
        records = map(json.loads, self.recorder.lines[self._checked :])
        return [record["message"] for record in records if record["direction"].startswith(sender)]

    def methods(self, sender):
        return [frame["method"] for frame in self.frames(sender) if "method" in frame]

    def results(self):
        return [frame["result"] for frame in self.frames("server") if "result" in frame]

    def check(self):
        lines, self._checked = self.recorder.lines[self._checked :], len(self.recorder.lines)
        for record in map(json.loads, lines):
            self._conversations[record["connection"]].check(record["direction"].partition("-")[0], record["message"])
