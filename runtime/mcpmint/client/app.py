"""The `Client`: one server, in whichever revision the two share."""

from __future__ import annotations

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

from pydantic_core import ValidationError

import mcpmint_types
from mcpmint.client import requests
from mcpmint.client.cache import Cache
from mcpmint.client.call import Call, max_timeout_of, wrap
from mcpmint.client.callbacks import ClientCallbacks
from mcpmint.client.negotiation import negotiate
from mcpmint.client.outputs import OutputCheck
from mcpmint.client.paging import paginator
from mcpmint.client.subscriptions import Subscription, Subscriptions
from mcpmint.client.targets import transport_for
from mcpmint.errors import ConnectionClosed, ProtocolError, explain
from mcpmint.limits import Limits
from mcpmint.protocol.capabilities import extension_settings, has
from mcpmint.protocol.tables import Table, chosen_revisions, params_to_wire, to_wire
from mcpmint.reading import read_result
from mcpmint.utils.usage_checks import check_method_given, check_type
from mcpmint_types import ext_tasks, revision
from mcpmint_types.calls import CallOptions, Calls, Paginator
from mcpmint_types.names import (
    NOTIFICATIONS_MESSAGE,
    NOTIFICATIONS_ROOTS_LIST_CHANGED,
    RESULT_COMPLETE,
    ROOTS_LIST,
    SAMPLING_CREATE_MESSAGE,
)

if TYPE_CHECKING:
    import os
    from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

    from mcpmint.auth import ClientAuth
    from mcpmint.checker.recorder import Recorder
    from mcpmint.client.call import ClientMiddleware, Send
    from mcpmint.client.session import Agreement, ClientSession
    from mcpmint.client.targets import Target
    from mcpmint.extensions.tasks.client import ClientTasks
    from mcpmint.extensions.tasks.handle import TaskHandle
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.protocol.tables import Extensions
    from mcpmint_types import (
        CancelTaskResult,
        ClientCapabilities,
        CreateMessageRequestParams,
        CreateMessageResult,
        ElicitRequestFormParams,
        ElicitRequestURLParams,
        ElicitResult,
        GetTaskResult,
        Implementation,
        ListRootsResult,
        LoggingLevel,
        LoggingMessageNotificationParams,
        Method,
        RequestMetaObject,
        ServerCapabilities,
    )

P = TypeVar("P")
R = TypeVar("R")
F = TypeVar("F", bound="Callable[..., Any]")

NOT_CONNECTED = "The client is not connected; use `async with Client(...) as client`"


class Client(Calls):
    """Use it with `async with`. The typed calls, such as `call_tool` and `iter_tools`, are generated.

    `target` is a Server, a URL, an argv list, an entry of an `mcpServers` file, or a transport such as `Stdio`.
    `revision` pins one revision, or limits the choice to several. Capabilities follow from the callbacks, and
    `capabilities` adds to them. `timeout` bounds a call's silence, and `max_timeout` a call that keeps reporting
    progress: by default ten minutes, or for a task, as long as the server lets it run. With
    `answer_questions=False`, `send` hands back `input_required` results as they are. With that or with
    `tasks=False`, the client neither declares, asks for nor follows tasks. A tool's result that does not fit its
    `outputSchema` is a ProtocolError, unless `check_output` is False.
    """

    def __init__(
        self,
        target: Target,
        *,
        revision: str | Iterable[str] | None = None,
        name: str = "mcpmint",
        version: str = "0.0.0",
        on_elicit: Callable[[ElicitRequestFormParams], Awaitable[ElicitResult]] | None = None,
        on_elicit_url: Callable[[ElicitRequestURLParams], Awaitable[ElicitResult]] | None = None,
        on_sample: Callable[[CreateMessageRequestParams], Awaitable[CreateMessageResult]] | None = None,
        on_roots: Callable[[Any], Awaitable[ListRootsResult]] | None = None,
        on_log: Callable[[LoggingMessageNotificationParams], object] | None = None,
        log_level: LoggingLevel | None = None,
        capabilities: ClientCapabilities | Mapping[str, Any] | None = None,
        extensions: Extensions = (),
        check_capabilities: bool = True,
        check_output: bool = True,
        answer_questions: bool = True,
        tasks: bool = True,
        timeout: float | None = 60.0,
        max_timeout: float | Literal["auto"] | None = "auto",
        limits: Limits | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        auth: str | ClientAuth | None = None,
    ) -> None:
        check_type("limits", limits, Limits)
        self.transport = transport_for(target, env=env, cwd=cwd, headers=headers, auth=auth)
        self.revisions = chosen_revisions(revision)
        self.info: Json = {"name": name, "version": version}
        # A stateless server logs nothing unless it is given a level.
        self.log_level = log_level or ("info" if on_log else None)
        self.check_capabilities = check_capabilities
        self.check_output = check_output
        self.answer_questions = answer_questions
        self.timeout = timeout
        self.max_timeout, self.task_timeout = (600.0, None) if max_timeout == "auto" else (max_timeout, max_timeout)
        self.limits = limits or Limits()
        self.follows_tasks = tasks and answer_questions
        built_in = [ext_tasks.EXTENSION] if self.follows_tasks else []
        self.table = Table([*built_in, *self.transport.extensions])
        self.table.extend(extensions)
        self.answers = ClientCallbacks(self.table, to_wire(capabilities or {}))
        self.answers.modes = {mode: call for mode, call in (("form", on_elicit), ("url", on_elicit_url)) if call}
        callbacks = {SAMPLING_CREATE_MESSAGE: on_sample, ROOTS_LIST: on_roots, NOTIFICATIONS_MESSAGE: on_log}
        self.answers.handlers = {method: callback for method, callback in callbacks.items() if callback}
        self.expect_handshake = False
        """Whether to offer the handshake first, and probe only if it is refused."""
        self.cache = Cache()
        self.recorder: Recorder | None = None
        self.subscriptions: Subscriptions = Subscriptions(self)
        self.session: ClientSession | None = None
        self.closing = asyncio.Event()
        self.closing.set()
        self.on_close: list[Callable[[], Awaitable[None]]] = []
        """Awaited as closing begins, while requests can still be sent."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connecting: asyncio.Task[ClientSession] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._middlewares: list[ClientMiddleware] = []
        self.outputs = OutputCheck(self)
        self._serve: Send = wrap([self.outputs], requests.serve)
        self._send = self._serve
        self.exchange = wrap(self.transport.middleware, requests.exchange)
        """Sends one request as it is, and returns its result: no middleware of the user's, cache or further round."""

    # What connecting found out

    @property
    def agreement(self) -> Agreement:
        if self.session is None or self.session.agreement is None:
            raise ConnectionClosed(NOT_CONNECTED)
        return self.session.agreement

    @property
    def revision(self) -> str:
        return self.agreement.revision

    @property
    def server_info(self) -> Implementation | None:
        info = self.agreement.server_info
        return None if info is None else mcpmint_types.Implementation.model_validate(info)

    @property
    def server_capabilities(self) -> ServerCapabilities:
        return mcpmint_types.ServerCapabilities.model_validate(self.agreement.capabilities)

    @property
    def instructions(self) -> str | None:
        return self.agreement.instructions

    def supports(self, capability: str) -> bool:
        """Whether the server declared a capability, such as "tools" or "resources.subscribe"."""
        return has(self.agreement.capabilities, capability, revision(self.revision))

    def extension(self, extension_id: str) -> Json | None:
        """The server's settings for an extension, which may be empty; None if it did not declare it."""
        return extension_settings(self.agreement.capabilities, extension_id)

    # Registering

    def on(self, method: str | Method[Any, Any]) -> Callable[[F], F]:
        """Register `handler(params)` for a server's request or notification; for "*", `handler(method, params)`."""
        check_method_given(method)

        def register(function: F) -> F:
            if method == "*":
                self.answers.fallback = function
            else:
                self.answers.handlers[self.table.learn(method)] = function
            if self.session is not None and self.session.closed is None:
                if self.session.revision.request_terms:
                    self.session.speak(self.session.revision)  # its capability is declared from the next request on
                chore = asyncio.create_task(self.subscriptions.watch_lists(self.session))
                self._chores.add(chore)
                chore.add_done_callback(self._chores.discard)
            return function

        return register

    def middleware(self, function: F) -> F:
        """Register `async def middleware(call, call_next)` around every call. The first registered is outermost."""
        self._middlewares.append(function)
        self._send = wrap(self._middlewares, self._serve)
        return function

    # Calling

    async def request(
        self, method: Method[P, R], params: P | Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
    ) -> R:
        """Call any method of a table, with the generated model or JSON as its params."""
        result = await self._send(Call(self, self.table.learn(method), params_to_wire(method, params), options))
        return self.read(method, result)

    def read(self, method: Method[Any, R], result: Json) -> R:
        """The model of a result that `send` gave."""
        try:
            kind = result.get("resultType")
            if kind is None or kind == RESULT_COMPLETE:
                return read_result(method, result)
            if (model := self.table.other_result(method, kind)) is None:
                raise ProtocolError(f"The result of {method.name} has the unknown resultType {kind!r:.100}")
            other: R = model.model_validate(result)
            return other
        except ValidationError as error:
            raise ProtocolError(f"The result of {method.name} is invalid: {explain(error)}") from None

    async def send(self, method: str, params: Json | None = None, **options: Unpack[CallOptions]) -> Json:
        """Call any method by name, with JSON in and out. The result is not checked against its method's type."""
        return await self._send(Call(self, method, params_to_wire(self.table.row(method, "request"), params), options))

    def _paginator(self, options: CallOptions) -> Paginator:
        return paginator(self.limits, max_timeout_of(self, options))

    async def notify(self, method: str | Method[Any, Any], params: Any = None) -> None:
        session, name = await self.connected(), self.table.learn(method)
        wire = params_to_wire(self.table.row(name, "notification"), params)
        session.notify(name, session.outgoing(name, wire, "notification"))
        await self.transport.drain()

    async def roots_changed(self) -> None:
        """Tell the server to ask for the roots again. A stateless one always asks afresh, so nothing is sent."""
        if NOTIFICATIONS_ROOTS_LIST_CHANGED in (await self.connected()).revision.methods:
            await self.notify(NOTIFICATIONS_ROOTS_LIST_CHANGED)

    def listen(self, **wanted: bool | Sequence[str]) -> Subscription:
        """Changes, in either era, chosen by the fields of `SubscriptionFilter`: `tools_list_changed=True` and so on."""
        if "task_ids" in wanted:  # the Tasks extension's
            wanted["taskIds"] = wanted.pop("task_ids")
        return Subscription(self, mcpmint_types.SubscriptionFilter(**wanted).to_wire())  # type: ignore[arg-type]

    # Tasks

    @cached_property
    def tasks(self) -> ClientTasks:
        from mcpmint.extensions.tasks.client import ClientTasks

        return ClientTasks(self)

    async def start_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        meta: RequestMetaObject | Json | None = None,
        **options: Unpack[CallOptions],
    ) -> TaskHandle:
        """Call a tool, and return as soon as it has become a task."""
        return await self.tasks.start({"name": name, "arguments": arguments, "_meta": meta and to_wire(meta)}, options)

    def task(self, task_id: str) -> TaskHandle:
        """The handle of a task that this client or another has started."""
        return self.tasks.handle(task_id)

    async def get_task(
        self, task_id: str, *, meta: RequestMetaObject | Json | None = None, **options: Unpack[CallOptions]
    ) -> GetTaskResult:
        """A task's state, as the same model in either era."""
        return await self.tasks.get(task_id, to_wire(meta) if meta else None, options)

    async def cancel_task(
        self, task_id: str, *, meta: RequestMetaObject | Json | None = None, **options: Unpack[CallOptions]
    ) -> CancelTaskResult:
        """Stop a task, and return its state. One that has ended stays as it is."""
        return await self.tasks.cancel(task_id, to_wire(meta) if meta else None, options)

    # Connecting and closing

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def connect(self) -> None:
        while self._ending is not None and not self._ending.done():
            await asyncio.wait([self._ending])
        if self.closing.is_set():
            self.closing, self._loop = asyncio.Event(), asyncio.get_running_loop()
        self.check_loop()
        try:
            await self.subscriptions.watch_lists(await self.connected())
        except BaseException:
            await self.close()
            raise

    def check_loop(self) -> None:
        if not self.closing.is_set() and self._loop is not asyncio.get_running_loop():
            raise RuntimeError("This client is connected in another event loop; connect, call and close it in one")

    async def connected(self) -> ClientSession:
        """The open session. If the last was lost, all callers share one attempt at another."""
        if not self.closing.is_set():
            if self.session is not None and self.session.closed is None:
                return self.session
            if self._connecting is None or self._connecting.done():
                self._connecting = asyncio.create_task(self._negotiate())
                self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
            attempt = self._connecting
            await asyncio.wait([attempt])
            if not attempt.cancelled():
                return attempt.result()
        raise ConnectionClosed(NOT_CONNECTED)

    async def _negotiate(self) -> ClientSession:
        session = self.session = await negotiate(self)
        for subscription in self.subscriptions.open:
            subscription.wake()
        return session

    async def close(self) -> None:
        """Let the callbacks handle what has arrived, fail every pending call, and end the connection.

        It may be called from any task, any number of times.
        """
        self.check_loop()
        try:
            if not self.closing.is_set():
                if self.session is not None and not self.session.notifications.in_handler and not _cancelling():
                    await self.session.notifications.finish()
                for finish in self.on_close:
                    await finish()
        finally:
            await self._close()

    async def _close(self) -> None:
        if not self.closing.is_set():
            self.closing.set()
            tasks: list[asyncio.Task[Any]] = [*self._chores, *filter(None, [self._connecting])]
            for task in tasks:
                task.cancel()
            if self.session is not None:
                self.session.abandon_calls()
                tasks += self.session.abort()
            # In a task of its own, so that it runs its course even if this caller is cancelled, as a callback now is.
            self._ending = asyncio.create_task(self._end(tasks))
        if self._ending is not None and not self._ending.done():
            await asyncio.shield(self._ending)

    async def _end(self, cancelled: list[asyncio.Task[Any]]) -> None:
        try:
            await self.subscriptions.close()
            if cancelled:
                await asyncio.wait(cancelled, timeout=self.limits.drain)
        finally:
            await self.transport.close()


def _cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
