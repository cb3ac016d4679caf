"""Calls an ASGI app with no socket between."""

import asyncio
import json

from tests.http.serving import BOTH, SESSIONS, initialize, notification, stateless


class Response:
    def __init__(self):
        self.status, self.headers, self.body, self.complete = None, {}, b"", False
        self.started = asyncio.Event()

    async def take(self, event):
        assert not self.complete and (self.status is None) == (event["type"] == "http.response.start")
        if self.status is None:
            self.status = event["status"]
            self.headers = {name.decode(): value.decode("latin-1") for name, value in event["headers"]}
        else:
            self.body += event["body"]
            self.complete = not event.get("more_body")
            self.started.set()

    def json(self):
        return json.loads(self.body)


class Caller:
    def __init__(self, app, headers=(), address="127.0.0.1"):
        self.app, self.address = app, address
        self.headers = {"host": "localhost", "content-type": "application/json", "accept": BOTH, **dict(headers)}

    async def send(self, method, pairs, pieces, *, leaves=False, **scope):
        """With `leaves`, the client disconnects once the response has begun."""
        response, left = Response(), list(pieces)

        async def receive():
            if left:
                return {"type": "http.request", "body": left.pop(0), "more_body": bool(left)}
            await response.started.wait()
            if not response.complete and not leaves:
                await asyncio.Event().wait()
            return {"type": "http.disconnect"}

        headers = [(name.encode(), value.encode("latin-1")) for name, value in pairs]
        usual = {"type": "http", "method": method, "path": "/mcp", "headers": headers, "client": (self.address, 1)}
        await self.app({**usual, **scope}, receive, response.take)
        return response

    async def post(self, message, headers=()):
        pairs = [pair for pair in {**self.headers, **dict(headers)}.items() if pair[1] is not None]
        return await self.send("POST", pairs, [json.dumps(message).encode()])

    async def alone(self, message):
        return await self.post(*stateless(message))

    async def session(self, revision=SESSIONS):
        session_id = (await self.post(initialize(revision))).headers["mcp-session-id"]
        session = Caller(self.app, {**self.headers, "mcp-session-id": session_id}, self.address)
        assert (await session.post(notification("notifications/initialized"))).status == 202
        return session
