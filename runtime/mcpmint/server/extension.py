"""The Extension seam: how a feature adds to the protocol without reaching into the server."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

ANY_METHOD = "*"

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence

    import mcpmint_types
    from mcpmint.jsonrpc.codec import Json
    from mcpmint.server.context import Context, Handler, Middleware
    from mcpmint.server.core import ServerCore
    from mcpmint.server.provider import Kind, Provider
    from mcpmint_types import Revision


MayWatch: TypeAlias = "Callable[[Context, str], Awaitable[bool]]"


class Subscribable(NamedTuple):
    """Something that a `subscriptions/listen` stream can ask for."""

    field: str
    """Its key in the request's filter."""
    method: str
    """The notification that reports a change."""
    capability: str
    """What the server must have declared, such as "extensions.com.example/gears"."""
    subject: str | None = None
    """If listeners choose single things by a list of strings, the param of the notification that names the thing."""
    allows: MayWatch | None = None
    """`allows(ctx, subject)` says whether this caller may watch that thing."""
    feed: Callable[[Context, str, Callable[[Json], None]], Coroutine[Any, Any, None]] | None = None
    """`feed(ctx, subject, deliver)` delivers one thing's changes to one stream. Without it, use `server.announce`."""


class Extension:
    """Adds methods, result types and behaviour to a server.

    Override what you need, and give it to `Server(extensions=)`.

    The methods that take a `revision` are called once for each, not for each request.

    Example:
        class Gears(Extension):
            id, types = gears.EXTENSION.id, gears.EXTENSION

            def handlers(self, revision):
                return {"gears/shift": self.shift}

            async def shift(self, ctx):
                return gears.ShiftResult(engaged=ctx.params.target_gear <= 5)
    """

    id: str | None = None
    """The id under which it is declared in `capabilities.extensions`. With None it is not declared."""
    settings: Mapping[str, Any] = MappingProxyType({})
    """The value that is declared there."""
    types: mcpmint_types.Extension | None = None
    """The `EXTENSION` of its generated package, which has its methods and result types."""
    providers: Sequence[Provider] = ()
    """The providers of its own tools, prompts and resources."""
    trusted = False
    """Set it to skip validation, if its results are valid JSON of the merged types by construction."""

    def declare(self, capabilities: Json, revision: Revision) -> None:
        """Add capabilities beyond those that follow from `id` and `handlers`.

        Args:
            capabilities: The server's capabilities as JSON, to change in place.
            revision: The revision for which they are declared.
        """

    def handlers(self, revision: Revision) -> Mapping[str, Handler]:
        """Return an `async handler(ctx)` for each method that the extension serves, by the method's name.

        The name "*" takes every method that has no other handler. A handler replaces the built-in one, and gives way to
        one from `server.on`. A notification goes to every extension that takes it.

        Args:
            revision: The revision for which the handlers are wanted.
        """
        return {}

    def join(self, method: str, handlers: Sequence[Handler]) -> Handler | None:
        """Return one handler for a request that several extensions or mounted servers serve, or None if it cannot be.

        Args:
            method: The name of one of this extension's methods.
            handlers: The handlers of all that serve it.
        """
        return None

    def wrap(self, method: str, revision: Revision) -> Middleware | None:
        """Return an `async middleware(ctx, call_next)` for one method, or None. It runs inside the user's middleware.

        Args:
            method: The name of a request's method.
            revision: The revision in which it is served.
        """
        return None

    def list_filter(self, kind: Kind, ctx: Context) -> Callable[[Json], Json | None] | None:
        """Return a function that filters the listings of one list request, or None to leave them as they are.

        The function returns a listing as this caller should see it, or None to leave it out. It must not change its
        argument. A list is paged after it is filtered, and is never cached as public.

        Args:
            kind: "tool", "prompt", "resource" or "template".
            ctx: The list request.
        """
        return None

    def subscribables(self) -> Iterable[Subscribable]:
        """Return what the extension adds to the filter of `subscriptions/listen`."""
        return ()

    async def stop(self) -> None:
        """Clean up when the server stops. Listeners, parked calls and the store are still available at this point."""


def joined(extensions: Iterable[Extension], method: str, handlers: Sequence[Handler]) -> Handler | None:
    return next((handler for each in extensions if (handler := each.join(method, handlers))), None)


class SharedExtension(Extension):
    """An extension that the outermost server runs for all that are mounted in it, because it keeps state in the store.

    Get it from `ServerCore.shared`.
    """

    def __init__(self, server: ServerCore) -> None:
        self._server = server
