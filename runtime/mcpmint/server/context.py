"""What a handler knows about its call, and can do during it. Everything here works alike in both eras."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar, Unpack, cast, overload

import typing_extensions
from pydantic_core import ValidationError, to_jsonable_python

import mcpmint_types
from mcpmint.errors import InvalidAnswer, explain
from mcpmint.functions.current import current_call
from mcpmint.functions.forms import Form
from mcpmint.functions.signatures import ContextHint
from mcpmint.jsonrpc.codec import Json, RequestId, meta_of
from mcpmint.protocol.capabilities import extension_settings
from mcpmint.protocol.tables import decode, params_to_wire, severity
from mcpmint.utils.usage_checks import must_be_awaited
from mcpmint_types import METHODS, Method
from mcpmint_types.names import ELICITATION_CREATE, NOTIFICATIONS_MESSAGE, ROOTS_LIST, SAMPLING_CREATE_MESSAGE

if TYPE_CHECKING:
    from mcpmint.functions.threads import SyncCalls
    from mcpmint.server.call import ServerCall
    from mcpmint.server.options import SampleOptions
    from mcpmint.server.provider import Component
    from mcpmint.utils.principal import Caller, Principal
    from mcpmint_types import CreateMessageResult, Implementation, LoggingLevel, Root, SamplingMessage

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")
State = typing_extensions.TypeVar("State", default=Any)


class Answer(Generic[T]):
    """The user's reply to `ctx.elicit` or `ctx.elicit_url`. It is true only if they accepted.

    Args:
        action: "accept", "decline" or "cancel".
        data: The filled-in form, if they accepted one.
    """

    def __init__(self, action: Literal["accept", "decline", "cancel"], data: T | None = None) -> None:
        self.action = action
        self.data = data

    def __bool__(self) -> bool:
        return self.action == "accept"

    def __repr__(self) -> str:
        return f"Answer({self.action!r}, {self.data!r})"


class Context(ContextHint, Generic[State]):
    """The call that a handler is serving. A tool, resource or prompt gets it by having a parameter of this type.

    In `Context[State]`, `State` is the type of `state`.

    Example:
        @server.tool
        async def refund(order: int, ctx: Context) -> str:
            await ctx.info(f"Looking up order {order}")
            return "Refunded" if await ctx.elicit("Refund it?") else "Kept"
    """

    request_state: str | None = None
    """What the handler put in the `InputRequiredResult` that this call follows."""
    component: Component | None = None
    """The tool, prompt or resource that the request names. It is found before middleware runs."""
    mounted_server: str | None = None
    """The name of the mounted server whose code has this context, if it is not the outermost's."""

    def __init__(self, call: ServerCall, params: Any, state: State, wire: Json | None = None) -> None:
        self.call = call
        """The server's side of the call, for providers and extensions."""
        self.state = state
        """What the server's lifespan yielded."""
        self._params = params
        # Most calls never look at the model, so until one does, the params stay the valid JSON that they came as.
        self._wire = wire

    def __copy__(self) -> Self:
        # Every call of a mounted tool makes a copy, and the default way would cost a tenth of the call.
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        return other

    @property
    def params(self) -> Any:
        """The request's params, as the generated model."""
        if self._wire is not None:
            self.params = decode(self.call.route.method, self._wire)
        return self._params

    @params.setter
    def params(self, params: Any) -> None:
        self._params, self._wire = params, None

    @property
    def _thread_owner(self) -> tuple[SyncCalls, Caller]:
        """Whom the call's sync functions count against. A connection with no principal or address is the program's."""
        session, caller = self.call.session, self.call.request.caller
        return session.server.sync_calls, None if caller is session else caller

    @property
    def method(self) -> str:
        """The request's method, such as "tools/call"."""
        return self.call.request.method

    @property
    def request_id(self) -> RequestId | None:
        """The JSON-RPC id of the request, or of its latest retry. A notification has none."""
        return self.call.request.id

    @property
    def revision(self) -> str:
        """The revision of the protocol that the client speaks."""
        return self.call.terms.revision.name

    @property
    def meta(self) -> Json:
        """The request's `_meta`, by wire key."""
        return meta_of(self.call.request.params)

    @property
    def client_info(self) -> Implementation | None:
        """The client's name and version, if it gave them."""
        info = self.call.terms.client_info
        return None if info is None else mcpmint_types.Implementation.model_validate(info)

    @property
    def principal(self) -> Principal | None:
        """The owner of the request's token, where the server has `auth`."""
        return self.call.request.channel.principal

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers, by lower-case name. They are empty on other transports."""
        return self.call.request.channel.headers

    @property
    def input_responses(self) -> Mapping[str, Any]:
        """The client's answers to the `InputRequiredResult` that this call follows, by that result's keys."""
        return getattr(self.params, "input_responses", None) or {}

    def supports(self, capability: str) -> bool:
        """Whether the client declared a capability.

        Args:
            capability: A dotted path, such as "sampling", "elicitation.url" or "extensions.<id>".
        """
        return self.call.supports(capability)

    def require(self, capability: str) -> None:
        """Refuse the call unless the client declared a capability.

        Args:
            capability: A dotted path, as for `supports`.

        Raises:
            MissingCapability: The client lacks it. The error tells the client what to declare.
        """
        self.call.require(capability)

    def extension(self, extension_id: str) -> Json | None:
        """The client's settings for an extension, which may be empty, or None if it did not declare it.

        Args:
            extension_id: Such as "com.example/gears".
        """
        return extension_settings(self.call.terms.capabilities, extension_id)

    # Tasks

    @property
    def task_id(self) -> str | None:
        """The id of the task that this call runs as, or None for an ordinary call."""
        return self.call.responder.task_id

    async def start_task(self) -> None:
        """In a tool with `task_start="manual"`, go on as a task from here, if the client can take one.

        Raises:
            McpError: The call must be a task, and the server has no room for another.
        """
        await self.call.start_task()

    async def status(self, message: str) -> None:
        """Set the task's status message. In a call that is no task, nothing happens.

        Args:
            message: Text for the user, which the client sees when it polls.
        """
        self.call.responder.set_status(message)

    # Notifications

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it.

        Args:
            progress: The work done so far. A value that is no more than the last is not sent.
            total: All of the work, if that is known.
            message: Text for the user.
        """
        await self.call.report_progress({"progress": progress, "total": total, "message": message})
        # A loop that waits for nothing else would never let the report out, or a cancellation in.
        await asyncio.sleep(0)

    async def log(self, level: LoggingLevel, data: Any, logger: str | None = None) -> None:
        """Send a log message, if the client wants that level.

        Args:
            level: From "debug" to "emergency".
            data: Any value. One that has no JSON form, such as an exception, goes as its `str()`.
            logger: The name of the message's source.

        Raises:
            ValueError: The level is unknown.
        """
        terms = self.call.terms
        rank, wanted = severity(level), terms.log_level
        if wanted is not None and rank >= severity(wanted) and NOTIFICATIONS_MESSAGE in terms.revision.methods:
            data = to_jsonable_python(data, fallback=str)
            await self.call.notify(NOTIFICATIONS_MESSAGE, {"level": level, "data": data, "logger": logger})
            await asyncio.sleep(0)

    async def debug(self, data: Any) -> None:
        """Log `data` at the level "debug"."""
        await self.log("debug", data)

    async def info(self, data: Any) -> None:
        """Log `data` at the level "info"."""
        await self.log("info", data)

    async def warning(self, data: Any) -> None:
        """Log `data` at the level "warning"."""
        await self.log("warning", data)

    async def error(self, data: Any) -> None:
        """Log `data` at the level "error"."""
        await self.log("error", data)

    async def notify(self, method: str | Method[Any, Any], params: Any = None) -> None:
        """Send any notification as part of this call. Once the call has ended, nothing is sent.

        Args:
            method: Its name, or its row in a method table.
            params: The generated model, or JSON by wire key.

        Raises:
            MissingCapability: The client's revision has no such notification, or its capability is not declared.
        """
        await self.call.notify(self.call.session.server.table.learn(method), params)

    def disconnect(self) -> None:
        """Close the HTTP connection while the call goes on, in a revision whose clients come back for the result."""
        self.call.request.channel.disconnect()

    # Questions

    @overload
    async def elicit(self, message: str, schema: type[T]) -> Answer[T]: ...
    @overload
    async def elicit(self, message: str, schema: Json | None = None) -> Answer[Json]: ...
    @must_be_awaited
    async def elicit(self, message: str, schema: Any = None) -> Answer[Any]:
        """Ask the user to fill in a form, or just to confirm.

        Args:
            message: The question.
            schema: The form: a flat model, dataclass or TypedDict, or a JSON Schema. Leave it out to confirm.

        Raises:
            MissingCapability: The client cannot show forms. Nothing was sent.
            InvalidParams: The answer does not fit the form.
            TypeError: The schema has a field that a form cannot hold.

        Example:
            answer = await ctx.elicit("Where to?", Address)
            if answer:
                ship(answer.data)
        """
        form = Form({"type": "object", "properties": {}} if schema is None else schema)
        if not isinstance(message, str):
            raise TypeError(f"The message of a question is a str, not a {type(message).__name__}")
        result = await self._ask(METHODS[ELICITATION_CREATE], {"message": message, "requestedSchema": form.schema})
        seconds = self.call.session.limits.validation
        return Answer(result.action, form.read(result.content, seconds) if result.action == "accept" else None)

    @must_be_awaited
    async def elicit_url(self, message: str, url: str, elicitation_id: str | None = None) -> Answer[None]:
        """Ask the user to open a page. Acceptance means that they agreed to go, not that they are done there.

        Args:
            message: Why they should go.
            url: The page.
            elicitation_id: Your own id for the visit. One is made up where the revision needs it.

        Raises:
            MissingCapability: The client cannot open pages. Nothing was sent.
        """
        params = {"mode": "url", "message": message, "url": url}
        if elicitation_id is not None:
            params["elicitationId"] = elicitation_id
        return Answer((await self.ask(METHODS[ELICITATION_CREATE], params)).action)

    async def sample(
        self,
        messages: str | Sequence[SamplingMessage | Json],
        *,
        max_tokens: int = 1024,
        **options: Unpack[SampleOptions],
    ) -> CreateMessageResult:
        """Ask the client's model.

        Args:
            messages: A prompt, or the messages of a conversation.
            max_tokens: The most that the model may write.
            **options: The other fields of `CreateMessageRequestParams`, such as `system_prompt` and `temperature`.

        Raises:
            MissingCapability: The client has no model, or cannot take these options. Nothing was sent.
            RemoteError: The client or its user refused.
        """
        turns: Any = [{"role": "user", "content": {"type": "text", "text": messages}}]
        turns = turns if isinstance(messages, str) else list(messages)
        params = mcpmint_types.CreateMessageRequestParams(messages=turns, max_tokens=max_tokens, **cast("Any", options))
        result: CreateMessageResult = await self.ask(METHODS[SAMPLING_CREATE_MESSAGE], params)
        return result

    async def roots(self) -> list[Root]:
        """Ask the client for its roots.

        Raises:
            MissingCapability: The client has none. Nothing was sent.
        """
        roots: list[Root] = (await self.ask(METHODS[ROOTS_LIST])).roots
        return roots

    async def ask(self, method: Method[P, R], params: P | Mapping[str, Any] | None = None) -> R:
        """Send any request to the client, and return its result as the generated model.

        Args:
            method: A row of a method table, such as `METHODS["roots/list"]`.
            params: The generated model, or JSON by wire key.

        Raises:
            MissingCapability: The client cannot answer. Nothing was sent.
            RemoteError: The client refused.
            InvalidParams: Its answer is invalid.
        """
        self.call.session.server.table.learn(method)
        return await self._ask(method, params_to_wire(method, params))

    async def _ask(self, method: Method[Any, R], params: Json) -> R:
        answer = await self.call.ask(self.call.question(method.name, params))
        try:
            return method.read_result(answer)
        except ValidationError as error:
            raise InvalidAnswer(method.name, explain(error)) from None


def param(ctx: Context, name: str) -> Any:
    """`getattr(ctx.params, name)` without making the model, for a field that is plain JSON and named as on the wire."""
    return getattr(ctx._params, name) if ctx._wire is None else ctx._wire.get(name)


def replace_param(ctx: Context, name: str, value: Any) -> None:
    """Change what `param` reads, in this context alone."""
    if ctx._wire is None:
        ctx._params = ctx._params.model_copy(update={name: value})
    else:
        ctx._wire = {**ctx._wire, name: value}


def current_context() -> Context:
    """Return the context of the call that is being served, for helper code that is not given it.

    It follows `contextvars`, so it works in sync functions, in `asyncio.to_thread` and in tasks that the call starts.

    Raises:
        RuntimeError: This code does not run as part of a call.

    Example:
        def tenant() -> str:
            return current_context().headers["x-tenant"]
    """
    ctx: Context | None = current_call.get()
    if ctx is None:
        raise RuntimeError(
            "There is no call here, so there is no context. In a thread of your own, run the code with "
            "contextvars.copy_context().run"
        )
    return ctx


Handler: TypeAlias = Callable[[Context], Awaitable[Any]]
"""Serves a request, and returns its result."""
Middleware: TypeAlias = Callable[[Context, Handler], Awaitable[Any]]
