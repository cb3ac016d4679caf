"""What a handler knows about its call, and can do during it. Every method here works alike in both eras."""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, get_args, overload

from pydantic_core import ValidationError, to_jsonable_python

import mcpmint_types
from mcpmint.errors import ConnectionClosed, InvalidAnswer, MissingCapability, RemoteError, explain
from mcpmint.functions.threads import in_worker
from mcpmint.jsonrpc.codec import meta_of, with_meta
from mcpmint.protocol.capabilities import extension_settings, has, missing, needed_extension, owner_of, prepare
from mcpmint.protocol.tables import params_to_wire, to_wire
from mcpmint.server.parking import ParkedCall
from mcpmint.utils.usage_checks import must_be_awaited
from mcpmint_types import METHODS
from mcpmint_types.names import (
    ELICITATION_CREATE,
    NOTIFICATIONS_MESSAGE,
    NOTIFICATIONS_PROGRESS,
    ROOTS_LIST,
    SAMPLING_CREATE_MESSAGE,
)

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping, Sequence

    from mcpmint.extensions.tasks.running import RunningTask
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.jsonrpc.scheduling import Incoming
    from mcpmint.server.app import Server
    from mcpmint.server.router import Route
    from mcpmint.server.session import ServerSession
    from mcpmint.server.terms import Terms
    from mcpmint.utils.principal import Principal
    from mcpmint_types import CreateMessageResult, Implementation, LoggingLevel, Method, Root, SamplingMessage

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")


class Answer(Generic[T]):
    """The user's reply. It is true only if they accepted, and only then has `data`."""

    def __init__(self, action: Literal["accept", "decline", "cancel"], data: T | None = None) -> None:
        self.action = action
        self.data = data

    def __bool__(self) -> bool:
        return self.action == "accept"

    def __repr__(self) -> str:
        return f"Answer({self.action!r}, {self.data!r})"


def severity(level: str) -> int:
    """The schema lists the levels by rising severity."""
    levels = get_args(mcpmint_types.LoggingLevel)
    if level not in levels:
        raise ValueError(f"{level!r} is not one of the log levels: {', '.join(levels)}")
    return levels.index(level)


class Context:
    """One call. A tool, resource or prompt gets it by having a parameter of this type."""

    parked: ParkedCall | RunningTask | None = None
    """What takes the handler's questions and outcome, once it has outlived its request."""
    task: RunningTask | None = None
    starter: Callable[[], Awaitable[None]] | None = None
    """Makes a task of this call, while that is possible."""
    request_state: str | None = None
    """What the handler put in the `InputRequiredResult` that this call follows."""
    _progress = -math.inf

    def __init__(self, session: ServerSession, request: Incoming, terms: Terms, route: Route, params: Any) -> None:
        self.session = session
        self.request = request
        self.terms = terms
        self.route = route
        self.params = params
        """The request's params, as the generated model."""
        self.shape = route.shape

    @property
    def server(self) -> Server:
        return self.session.server

    @property
    def state(self) -> Any:
        """What the server's lifespan yielded."""
        return self.session.server.state

    @property
    def method(self) -> str:
        return self.request.method

    @property
    def revision(self) -> str:
        return self.terms.revision.name

    @property
    def meta(self) -> Json:
        """The request's `_meta`, by wire key."""
        return meta_of(self.request.params)

    @property
    def client_info(self) -> Implementation | None:
        info = self.terms.client_info
        return None if info is None else mcpmint_types.Implementation.model_validate(info)

    @property
    def principal(self) -> Principal | None:
        """Whose token came with the request, where the server has `auth`."""
        return self.request.channel.principal

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers, by lower-case name; empty on other transports."""
        return self.request.channel.headers

    @property
    def input_responses(self) -> Mapping[str, Any]:
        """The client's answers to the `InputRequiredResult` that this call follows, by its keys."""
        return getattr(self.params, "input_responses", None) or {}

    def supports(self, capability: str) -> bool:
        """Whether the client declared a capability, such as "sampling", "elicitation.url" or "extensions.<id>"."""
        return has(self.terms.capabilities, capability, self.terms.revision)

    def require(self, capability: str) -> None:
        """Raise MissingCapability, which tells the client what to declare, unless it `supports` this."""
        if not self.supports(capability):
            raise missing(self.method, capability, "client", self.terms.revision)

    def extension(self, extension_id: str) -> Json | None:
        """The client's settings for an extension, which may be empty; None if it did not declare it."""
        return extension_settings(self.terms.capabilities, extension_id)

    @property
    def task_id(self) -> str | None:
        """None unless this call runs as a task."""
        return None if self.task is None else self.task.id

    async def start_task(self) -> None:
        """In a tool with `task_start="manual"`: go on as a task from here, if the client can take one."""
        starter, self.starter = self.starter, None
        if starter is not None:
            await starter()

    def shaped(self, result: Json) -> Json:
        """A result as it goes to this client."""
        result = self.shape(result, None)
        return with_meta(result, self.route.offer.signature) if self.terms.revision.result_server_info else result

    # Telling

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. A value that is no more than the last is not sent."""
        await self.report({"progress": progress, "total": total, "message": message})
        await asyncio.sleep(0)  # in a loop that waits for nothing else, it would not go out, nor a cancellation come in

    async def report(self, params: Any) -> None:
        """`progress`, given a whole notification's params, such as those of a call to a further server."""
        token, params = self.meta.get("progressToken"), to_wire(params)
        if (token is not None or self.task is not None) and params["progress"] > self._progress:
            self._progress = params["progress"]
            if self.task is not None:
                step = {key: params[key] for key in ("progress", "total", "message") if params.get(key) is not None}
                self.task.report(step.get("message"), step)
            if token is not None:
                await self.notify(NOTIFICATIONS_PROGRESS, {**params, "progressToken": token})

    async def status(self, message: str) -> None:
        """Set the task's status message. In a call that is no task, nothing happens."""
        if self.task is not None:
            self.task.report(message)

    async def log(self, level: LoggingLevel, data: Any, logger: str | None = None) -> None:
        """Send a log message, if the client wants that level."""
        rank, wanted = severity(level), self.terms.log_level
        if wanted is not None and rank >= severity(wanted) and NOTIFICATIONS_MESSAGE in self.terms.revision.methods:
            data = to_jsonable_python(data, fallback=str)  # such as an exception
            await self.notify(NOTIFICATIONS_MESSAGE, {"level": level, "data": data, "logger": logger})
            await asyncio.sleep(0)

    async def debug(self, data: Any) -> None:
        await self.log("debug", data)

    async def info(self, data: Any) -> None:
        await self.log("info", data)

    async def warning(self, data: Any) -> None:
        await self.log("warning", data)

    async def error(self, data: Any) -> None:
        await self.log("error", data)

    async def notify(self, method: str | Method[Any, Any], params: Any = None) -> None:
        """Send any notification as part of this call. After the call has ended or was cancelled, nothing is sent."""
        row = self._row(self.server.table.learn(method), "notification")
        request = self.request
        wire = params_to_wire(row, params)
        if (capability := needed_extension(row, "client")) and not self.supports(capability):
            return
        shaped = self._prepare(row, wire)
        if self.task is not None:
            await self.task.notify(row.name, shaped)
        elif not request.settled:
            request.peer.notify(row.name, shaped, request.channel, self.terms.revision)
            if request.channel.congested:
                await request.channel.drain()

    def disconnect(self) -> None:
        """Close the HTTP connection while the call goes on, where the client can come back for the result."""
        self.request.channel.disconnect()

    # Asking

    @overload
    async def elicit(self, message: str, schema: type[T]) -> Answer[T]: ...
    @overload
    async def elicit(self, message: str, schema: Json | None = None) -> Answer[Json]: ...
    @must_be_awaited
    async def elicit(self, message: str, schema: Any = None) -> Answer[Any]:
        """Ask the user to fill in a form: a flat model, a dataclass or a JSON Schema. With none, just to confirm."""
        from mcpmint.functions import Form

        form = Form({"type": "object", "properties": {}} if schema is None else schema)
        result = await self.ask(METHODS[ELICITATION_CREATE], {"message": message, "requestedSchema": form.schema})
        seconds = self.session.limits.validation
        return Answer(result.action, form.read(result.content, seconds) if result.action == "accept" else None)

    @must_be_awaited
    async def elicit_url(self, message: str, url: str, elicitation_id: str | None = None) -> Answer[None]:
        """Ask the user to open a page. Acceptance means that they agreed to go, not that they are done there."""
        params = {"mode": "url", "message": message, "url": url}
        if elicitation_id is not None:
            params["elicitationId"] = elicitation_id
        return Answer((await self.ask(METHODS[ELICITATION_CREATE], params)).action)

    async def sample(
        self, messages: str | Sequence[SamplingMessage | Json], *, max_tokens: int = 1024, **options: Any
    ) -> CreateMessageResult:
        """Ask the client's model. `options` are the other fields of `CreateMessageRequestParams`."""
        turns: Any = [{"role": "user", "content": {"type": "text", "text": messages}}]
        turns = turns if isinstance(messages, str) else list(messages)
        params = mcpmint_types.CreateMessageRequestParams(messages=turns, max_tokens=max_tokens, **options)
        result: CreateMessageResult = await self.ask(METHODS[SAMPLING_CREATE_MESSAGE], params)
        return result

    async def roots(self) -> list[Root]:
        roots: list[Root] = (await self.ask(METHODS[ROOTS_LIST])).roots
        return roots

    async def ask(self, method: Method[P, R], params: P | Mapping[str, Any] | None = None) -> R:
        """Send any request to the client. Raises MissingCapability, with nothing sent, if it cannot answer."""
        answer = await self.put(self.question(self.server.table.learn(method), params_to_wire(method, params)))
        try:
            return method.read_result(answer)
        except ValidationError as error:
            raise InvalidAnswer(method.name, explain(error)) from None

    def question(self, method: str, params: Json) -> Json:
        """A request that this client can answer, as `inputRequests` holds it."""
        return {"method": method, "params": self._prepare(self._row(method, "request"), params)}

    async def put(self, question: Json) -> Json:
        """Put a `question` to the client, and return its answer as it came."""
        try:
            return await self._put(question)
        except RemoteError as refusal:
            raise refusal.forwarded() from None  # it is this client's own, so the call may end with it

    async def _put(self, question: Json) -> Json:
        request = self.request
        if self.task is not None:
            return await self.task.ask(question)
        if request.settled and self.parked is None:
            raise ConnectionClosed(f"{self.method} has ended, so it can ask nothing more")
        if self.terms.revision.server_requests:
            return await self.session.ask(question, request.channel, self.server.limits.question)
        if not (self.route.method.asks and self._row(question["method"], "request").embedded):
            raise RuntimeError(
                f"In revision {self.revision}, {self.method} cannot ask the client for {question['method']}"
            )
        if self.parked is None:
            self.parked = ParkedCall(self)
        return await self.parked.ask(question)

    def _row(self, name: str, kind: Literal["request", "notification"]) -> Method[Any, Any]:
        if in_worker() and self.server.changes.loop is not asyncio.get_running_loop():
            raise RuntimeError("In a sync function, run ctx's async methods with from_thread(), not in a new loop")
        revision = self.terms.revision
        row = self.server.table.find(name, revision, "server", kind)
        if row is not None:
            return row
        # A client that reads the missing capability from the error must be able to declare it.
        if name in METHODS and (capability := METHODS[name].capability) and not revision.request_terms:
            raise missing(name, capability, "client", revision)
        raise MissingCapability(f"Revision {revision.name} has no server {kind} {name}", "client", {})

    def _prepare(self, row: Method[Any, Any], params: Json) -> Json:
        revision = self.terms.revision
        ours = owner_of(row, "server") == "server"
        declared = self.server.offer(revision).declared if ours else self.terms.capabilities
        return prepare(row, params, "server", declared, revision)
