"""A server's remote mounts: all that passes to them apart from their components."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from mcpmint.client.targets import InMemory
from mcpmint.errors import InvalidParams, McpError, MethodNotFound
from mcpmint.extensions.tasks.dialects import CAPABILITY, LENIENT_EXTENSION
from mcpmint.jsonrpc.codec import with_meta
from mcpmint.protocol.capabilities import declare, has, merge_capabilities, shape_capabilities
from mcpmint.proxy.capabilities import carried
from mcpmint.proxy.connector import Connector, client_factory, is_protected, keeps_state, marked_if_stateful
from mcpmint.proxy.feeds import UpstreamFeeds
from mcpmint.proxy.mounted import MountedRemotes
from mcpmint.proxy.remote import NO_TASK, RemoteServer
from mcpmint.proxy.remote_mount import DEFAULT_TIMEOUT, RemoteMount, succeeded
from mcpmint.server.extension import ANY_METHOD, Extension
from mcpmint.server.lifecycle import META_PROTECTED
from mcpmint_types import INTERNAL_ERROR, revision
from mcpmint_types.names import (
    INITIALIZE,
    LOGGING_SET_LEVEL,
    NOTIFICATIONS_INITIALIZED,
    NOTIFICATIONS_ROOTS_LIST_CHANGED,
    RESOURCES_SUBSCRIBE,
    RESOURCES_UNSUBSCRIBE,
    SERVER_DISCOVER,
    SUBSCRIPTIONS_LISTEN,
    TASKS_LIST,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable

    from mcpmint.client.app import Client
    from mcpmint.client.config.entry import ServerEntry
    from mcpmint.client.transport import Agreement
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.core import ServerCore
    from mcpmint.server.options import MountOptions
    from mcpmint_types import Revision

log = logging.getLogger("mcpmint")

CLIENT_OPTIONS = ("env", "cwd", "headers", "auth")


class Gateway(Extension):
    types = LENIENT_EXTENSION
    trusted = True

    def __init__(self, server: ServerCore) -> None:
        self._server = server
        self.providers = [remotes := MountedRemotes()]
        self._changed = remotes.changed
        self._mounts = remotes.mounts
        self._required: list[RemoteMount] = []
        """The upstreams without which no client may connect."""
        self._declared: dict[tuple[int, str], Json] = {}
        """The capabilities of each upstream, by its index and the revision in which it declared them."""
        self._feeds = UpstreamFeeds(remotes)

    def mount(
        self,
        target: Any,
        prefix: str | None,
        tags: Iterable[str],
        scopes: Iterable[str],
        **options: Unpack[MountOptions],
    ) -> None:
        if isinstance(target, Mapping) and isinstance(target, InMemory):
            if shared := options.keys() & CLIENT_OPTIONS:
                raise TypeError(f"A list of servers takes no {min(shared)}, which each of them would get")
            return self.mount_all(target, None, prefix, tags, scopes, **options)
        given: dict[str, Any] = dict(options)
        timeout, index = given.pop("timeout", DEFAULT_TIMEOUT), len(self._mounts)
        if not timeout > 0:
            raise ValueError("timeout must be more than 0")
        connecting = {name: given.pop(name) for name in CLIENT_OPTIONS if name in given}
        new_client = client_factory(target, self._server.limits, **connecting)
        connector = Connector(new_client, on_connect=partial(self._learn, index), is_mounted=True, **given)
        remote = RemoteServer(f"the upstream {prefix!r}" if prefix else f"the upstream of mount {index + 1}", connector)
        self._mounts.append(
            RemoteMount(remote, self._changed, prefix=prefix, tags=tags, scopes=scopes, timeout=timeout)
        )

    def mount_all(
        self,
        servers: Mapping[str, ServerEntry],
        connect: Callable[[ServerEntry], Client] | None = None,
        prefix: str | None = None,
        tags: Iterable[str] = (),
        scopes: Iterable[str] = (),
        **options: Unpack[MountOptions],
    ) -> None:
        """Mount each server of a host's list under its name. One that cannot be used is left out, unless required."""
        for name in servers:
            entry, own = None, re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_") or "server"
            try:
                entry = servers[name]
                settings: MountOptions = {"timeout": max(entry.startup_timeout or 0, DEFAULT_TIMEOUT), **options}
                target = entry if connect is None else partial(connect, entry)
                self.mount(target, f"{prefix}_{own}" if prefix else own, tags, scopes, **settings)
            except ValueError as error:
                if entry is not None and entry.required:
                    raise
                log.warning("The server %r is left out: %s", name, error)
            else:
                self._required += self._mounts[-1:] if entry.required else []

    def _sole(self) -> RemoteMount | None:
        """The upstream that gets what names none. Such a request might reach what scopes or a filter guard."""
        is_open = len(self._mounts) == 1 and not self._mounts[0].scopes and not self._server.is_filtered
        return self._mounts[0] if is_open else None

    async def _each(self, work: Callable[[RemoteServer], Coroutine[Any, Any, Any]]) -> list[Any]:
        """Do something with every upstream, side by side. Returns the results that came in time."""
        tasks = await asyncio.gather(*(mount.attempt(work(mount.remote)) for mount in self._mounts))
        return [task.result() for task in tasks if succeeded(task)]

    # Connecting

    def _learn(self, index: int, agreement: Agreement) -> None:
        if self._declared.get((index, agreement.revision)) != agreement.capabilities:
            self._declared[index, agreement.revision] = agreement.capabilities
            self._server.refresh()

    def declare(self, capabilities: Json, served: Revision) -> None:
        for (_, name), declared in self._declared.items():
            theirs = carried(declared, served, revision(name))
            if self._sole() is not None:
                merge_capabilities(capabilities, theirs)
            elif "tasks" in theirs:
                merge_capabilities(capabilities, {"tasks": theirs["tasks"]})
            if served.result_types and has(theirs, CAPABILITY, served):
                declare(capabilities, CAPABILITY, served)

    def handlers(self, revision: Revision) -> Mapping[str, Handler]:
        return {
            ANY_METHOD: self._forward_unknown,
            NOTIFICATIONS_INITIALIZED: self._confirm,
            NOTIFICATIONS_ROOTS_LIST_CHANGED: self._tell_all,
        }

    def wrap(self, method: str, revision: Revision) -> Middleware | None:
        wraps: dict[str, Middleware] = {
            INITIALIZE: self._connect,
            SERVER_DISCOVER: self._connect,
            LOGGING_SET_LEVEL: self._set_level,
            RESOURCES_SUBSCRIBE: self._feeds.subscribe,
            RESOURCES_UNSUBSCRIBE: self._feeds.unsubscribe,
            SUBSCRIPTIONS_LISTEN: self._feeds.listen,
            TASKS_LIST: self._list_tasks,
        }
        return wraps.get(method, self._route_task if method.startswith("tasks/") else None)

    async def _connect(self, ctx: Context, call_next: Handler) -> Json:
        """Connect to every upstream first, since what the server declares depends on theirs."""
        own, served = await call_next(ctx), ctx.call.terms.revision
        tasks = await asyncio.gather(*(mount.attempt(mount.remote.connect(ctx)) for mount in self._mounts))
        sessions = {mount: task.result() for mount, task in zip(self._mounts, tasks, strict=True) if succeeded(task)}
        if absent := [mount.source for mount in self._required if mount not in sessions]:
            if ctx.method == INITIALIZE:
                ctx.call.session.undo_handshake()
            raise McpError(INTERNAL_ERROR, f"Cannot reach {absent[0]}, which is required; the log has the reason")
        declared = shape_capabilities(served, "ServerCapabilities", ctx.call.session.server.declared(served))
        result = {**own, "capabilities": declared}
        if any(map(is_protected, sessions.values())):
            result = with_meta(result, {META_PROTECTED: True})
        may_keep_state = len(sessions) < len(self._mounts) or any(map(keeps_state, sessions.values()))
        return marked_if_stateful(result, ctx) if may_keep_state else result

    async def _confirm(self, ctx: Context) -> Json:
        for mount in self._mounts:
            await mount.remote.confirm_session(ctx)
        return {}

    async def _tell_all(self, ctx: Context) -> Json:
        await self._each(lambda remote: remote.forward(ctx))
        return {}

    async def _set_level(self, ctx: Context, call_next: Handler) -> Any:
        result = await call_next(ctx)
        await self._each(lambda remote: remote.set_level(ctx))
        return result

    async def _forward_unknown(self, ctx: Context) -> Json:
        sole = self._sole()
        if sole is not None and ctx.method != TASKS_LIST and not ctx.call.session.server.is_filtered:
            return await sole.remote.forward_other(ctx)
        if ctx.call.request.id is None:
            return {}
        if ctx.method.startswith("tasks/") and "taskId" in ctx.call.request.params:
            raise InvalidParams(NO_TASK)
        raise MethodNotFound(f"Method not found: {ctx.method[:200]}")

    # Tasks

    async def _route_task(self, ctx: Context, call_next: Handler) -> Any:
        task_id = ctx.call.request.params.get("taskId")
        holders = [mount for mount in self._mounts if mount.remote.connector.has_task(ctx, task_id)]
        if len(holders) > 1:
            raise McpError(INTERNAL_ERROR, f"Both {holders[0].source} and {holders[1].source} have a task of this id")
        return await (holders[0].run(ctx) if holders else call_next(ctx))

    async def _list_tasks(self, ctx: Context, call_next: Handler) -> Json:
        """The upstreams' tasks join the first page of the server's own."""
        own: Json = {"tasks": []}
        with contextlib.suppress(MethodNotFound):
            own = await call_next(ctx)
        if ctx.params.cursor is not None:
            return own
        theirs = await self._each(lambda remote: remote.list_tasks(ctx))
        tasks = {task["taskId"]: task for task in itertools.chain(own["tasks"], *theirs)}
        return {**own, "tasks": list(tasks.values())}
