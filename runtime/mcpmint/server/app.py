"""The `Server`: what a user registers, and how it is run. The work is done by its `Dispatcher`."""

from __future__ import annotations

import contextlib
import inspect
import os
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast, overload

from mcpmint.functions.content import checked, listing
from mcpmint.functions.prompts import FunctionPrompt
from mcpmint.functions.resources import FunctionResource
from mcpmint.functions.settings import Settings
from mcpmint.functions.threads import as_async
from mcpmint.functions.tools import FunctionTool
from mcpmint.limits import Limits
from mcpmint.protocol.tables import Declaration, chosen_revisions, declarations_in, to_wire
from mcpmint.server.dispatch import Dispatcher
from mcpmint.server.extension import Extension
from mcpmint.server.options import ComponentOptions, MountOptions, ResourceOptions, TaskOptions, ToolOptions
from mcpmint.server.provider import CacheHint, Kind, Provider
from mcpmint.server.registered import PromptComponent, ResourceComponent, ToolComponent
from mcpmint.utils.usage_checks import check_method_given, check_no_running_loop, check_options, check_type
from mcpmint_types.names import NOTIFICATIONS_RESOURCES_UPDATED

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from mcpmint.auth.server import ServerAuth, Verify
    from mcpmint.client.transport import Transport
    from mcpmint.extensions.apps import Apps
    from mcpmint.extensions.tasks.server import Tasks
    from mcpmint.jsonrpc.channel import TapSource
    from mcpmint.store import Backend
    from mcpmint.transports.http.server.app import HttpApp
    from mcpmint_types import Icon, Method, ServerCapabilities

F = TypeVar("F", bound="Callable[..., Any]")

MIN_SECRET = 16


class Server:
    """An MCP server for every revision of the protocol at once.

    Args:
        name: The name that clients see.
        version: The version that clients see.
        title: A name for people to read.
        description: What the server is for.
        website_url: Its home page.
        icons: Its icons.
        instructions: How a model should use it.
        lifespan: `lifespan(server)` is an async context manager or generator. What it yields is `ctx.state`.
        revisions: Serve only these revisions.
        capabilities: What to declare beyond what follows from the things that are registered.
        extensions: Each is an `Extension`, a generated package's `EXTENSION`, an id, or one of the last two paired
            with its settings.
        page_size: Items on one page of a list. By default there is one page.
        cache: The cache hint of lists and discovery.
        auth: What checks the token of each HTTP request: a `JwtAuth`, a `TokenAuth` or a function.
        store: The URL of a Redis or Valkey that the server's replicas share. Default: MCPMINT_STORE.
        secret: Seals `requestState`. Of several, separated by commas, the first seals and all open.
            Default: MCPMINT_SECRET.
        limits: Bounds on what clients can make the server hold or wait for.
        unknown_arguments: With "ignore", an argument that a tool or a prompt does not have is dropped, not refused.
        show_errors: The exception classes whose text a client may read when a registered function raises one.

    Raises:
        ValueError: A revision, an extension's id, the store's URL or the secret cannot be used.

    Example:
        server = Server("shop")

        @server.tool
        def price(item: str) -> float:
            return 2.5

        server.run()
    """

    _is_mounted_in_place = True
    """False for a server that works only as the far end of a connection."""

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        description: str | None = None,
        website_url: str | None = None,
        icons: Sequence[Icon | Mapping[str, Any]] | None = None,
        instructions: str | None = None,
        lifespan: Callable[[Server], AbstractAsyncContextManager[Any]] | None = None,
        revisions: str | Iterable[str] | None = None,
        capabilities: ServerCapabilities | Mapping[str, Any] | None = None,
        extensions: Iterable[Extension | Declaration] = (),
        page_size: int | None = None,
        cache: CacheHint | None = None,
        auth: ServerAuth | Verify | None = None,
        store: str | Backend | None = None,
        secret: str | None = None,
        limits: Limits | None = None,
        unknown_arguments: Literal["error", "ignore"] = "error",
        show_errors: Iterable[type[Exception]] = (),
    ) -> None:
        if name is None or version is None:
            raise TypeError("A server's name and version must be of type str, not None")
        texts = {"name": name, "version": version, "title": title, "description": description}
        for option, text in (*texts.items(), ("website_url", website_url), ("instructions", instructions)):
            check_type(option, text, str)
        check_type("cache", cache, CacheHint)
        check_type("limits", limits, Limits)
        if unknown_arguments not in ("error", "ignore"):
            raise ValueError(f'unknown_arguments is "error" or "ignore", not {unknown_arguments!r}')
        shown: Any = (show_errors,) if isinstance(show_errors, type) else tuple(show_errors)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in shown):
            raise TypeError("show_errors is a list of exception classes, such as [ValueError]")
        self._settings = Settings(limits or Limits(), unknown_arguments == "ignore", shown, {})
        pictures = None if icons is None else [checked("Icon", icon) for icon in icons]
        identity = listing(**texts, websiteUrl=website_url, icons=pictures)
        enter: Any = lifespan
        if inspect.isasyncgenfunction(enter):
            enter = contextlib.asynccontextmanager(enter)
        self._dispatcher = dispatcher = Dispatcher(
            identity,
            instructions=instructions,
            revisions=chosen_revisions(revisions),
            capabilities=to_wire(capabilities or {}),
            page_size=page_size,
            cache=cache,
            secrets=_secrets(secret or os.environ.get("MCPMINT_SECRET", "")),
            limits=self._settings.limits,
            lifespan=contextlib.nullcontext if enter is None else partial(enter, self),
        )
        dispatcher.auth = auth
        for item in [extensions] if isinstance(extensions, Extension) else declarations_in(extensions):
            dispatcher.add_extension(item) if isinstance(item, Extension) else dispatcher.table.extend([item])
        if (store := os.environ.get("MCPMINT_STORE", "") if store is None else store) != "":
            from mcpmint.cluster.cluster import use_store

            use_store(dispatcher, store)

    @property
    def name(self) -> str:
        """The name that the server was given."""
        return self._dispatcher.name

    @property
    def limits(self) -> Limits:
        """The limits that the server was made with."""
        return self._dispatcher.limits

    @property
    def dependency_overrides(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        """What to run in place of a `Depends` function, for this server's own tools, prompts and resources.

        Example:
            monkeypatch.setitem(server.dependency_overrides, connect, fake_database)
        """
        return cast("dict[Any, Any]", self._settings.dependency_overrides)

    @property
    def auth(self) -> ServerAuth | Verify | None:
        """What checks the token of each HTTP request. Set it before `http_app` or `run`."""
        return cast("ServerAuth | Verify | None", self._dispatcher.auth)

    @auth.setter
    def auth(self, auth: ServerAuth | Verify | None) -> None:
        self._dispatcher.auth = auth

    @property
    def recorder(self) -> TapSource | None:
        """The `Recorder` that gets the messages of each connection that opens after it is set."""
        return self._dispatcher.recorder

    @recorder.setter
    def recorder(self, recorder: TapSource | None) -> None:
        self._dispatcher.recorder = recorder

    # Registering

    @overload
    def tool(self, function: F, /, *, scopes: Iterable[str] = (), **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, *, scopes: Iterable[str] = (), **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, scopes: Iterable[str] = (), **options: Any) -> Any:
        """Register a function as a tool. Its hints give the schemas, and its docstring the description.

        Args:
            function: A sync or async function. Leave it out to get a decorator.
            scopes: The scopes that a caller's token needs.
            **options: `name`, `title`, `description`, `annotations`, `icons` and `meta` for its listing; `tags`;
                `input_schema` and `output_schema` in place of those from the hints; `task`, `task_ttl`, `task_poll`
                and `task_start` to run it as a task; `ui` and `visibility` for an App.

        Raises:
            ValueError: The name is taken, or an option has a bad value.
            TypeError: The function cannot be a tool, or an option is unknown.

        Example:
            @server.tool(annotations={"readOnlyHint": True})
            async def search(query: str, limit: int = 10) -> list[str]: ...
        """
        check_options("Server.tool", options, ToolOptions.__optional_keys__)
        return _register(lambda function: self._add_tool(function, scopes, **options), function)

    def _add_tool(
        self, function: Any, scopes: Iterable[str], ui: str | None = None, visibility: Any = None, **options: Any
    ) -> None:
        if ui is not None or visibility is not None:
            options["meta"] = self._apps.tool_meta(options.get("meta"), ui, visibility)
        tags = options.pop("tags", ())
        task_options = {name: options.pop(name) for name in TaskOptions.__optional_keys__ & options.keys()}
        function = FunctionTool(function, **options, settings=self._settings)
        if task_options.get("task", False) is not False:
            tool: ToolComponent = self._tasks.tool(function, scopes, tags, **task_options)
        elif stray := task_options.keys() - {"task"}:
            raise TypeError(f'{min(stray)} needs task=True or task="required"')
        else:
            tool = ToolComponent(function, scopes, tags)
        self._dispatcher.functions.add("tool", tool)

    @overload
    def prompt(self, function: F, /, *, scopes: Iterable[str] = (), **options: Unpack[ComponentOptions]) -> F: ...
    @overload
    def prompt(self, /, *, scopes: Iterable[str] = (), **options: Unpack[ComponentOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, *, scopes: Iterable[str] = (), **options: Any) -> Any:
        """Register a function as a prompt. It returns text, content, a message, or a list of those.

        Args:
            function: A sync or async function. Leave it out to get a decorator.
            scopes: The scopes that a caller's token needs.
            **options: `name`, `title`, `description`, `icons` and `meta` for its listing; `tags` for filters.

        Raises:
            ValueError: The name is taken.
            TypeError: The function cannot be a prompt, or an option is unknown.

        Example:
            @server.prompt
            def visit(city: str) -> str:
                return f"Plan a day in {city}"
        """
        check_options("Server.prompt", options, ComponentOptions.__optional_keys__)
        tags = options.pop("tags", ())

        def add(function: Any) -> None:
            prompt = PromptComponent(FunctionPrompt(function, **options, settings=self._settings), scopes, tags)
            self._dispatcher.functions.add("prompt", prompt)

        return _register(add, function)

    def resource(
        self,
        uri: str,
        *,
        scopes: Iterable[str] = (),
        cache: CacheHint | None = None,
        **options: Unpack[ResourceOptions],
    ) -> Callable[[F], F]:
        """Return a decorator that registers a function as a resource, or as all that match a URI template.

        Args:
            uri: A URI, or a template whose variables are the function's parameters.
            scopes: The scopes that a caller's token needs.
            cache: How long clients may keep what they read.
            **options: `name`, `title`, `description`, `mime_type`, `size`, `annotations`, `icons` and `meta` for its
                listing; `tags`; `allow_paths` names the variables that may hold `..` or an absolute path.

        Raises:
            ValueError: The URI is taken or malformed.
            TypeError: The function's parameters do not fit the template, or an option is unknown.

        Example:
            @server.resource("notes://{day}")
            def notes(day: date) -> str: ...
        """
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI: @server.resource("scheme://path")')
        check_options("Server.resource", options, ResourceOptions.__optional_keys__)
        check_type("cache", cache, CacheHint)
        tags = options.pop("tags", ())
        if uri.startswith("ui://"):
            options.setdefault("mime_type", self._apps.mime_type)

        def register(function: F) -> F:
            resource = FunctionResource(function, uri, **cast("Any", options), settings=self._settings)
            kind: Kind = "resource" if resource.template is None else "template"
            self._dispatcher.functions.add(kind, ResourceComponent(resource, scopes, tags, cache))
            return function

        return register

    def completion(self, subject: str, argument: str) -> Callable[[F], F]:
        """Return a decorator that registers `function(typed)` to suggest values for an argument.

        The function may also take `arguments`, the values chosen so far, and `ctx`.

        Args:
            subject: A prompt's name, or a URI template.
            argument: The name of its argument or variable.
        """

        def register(function: F) -> F:
            self._dispatcher.catalog.add_completer(subject, argument, function)
            self._dispatcher.refresh()
            return function

        return register

    def on(self, method: str | Method[Any, Any]) -> Callable[[F], F]:
        """Return a decorator that registers `handler(params, ctx)` for a request or a notification.

        The handler takes the place of a built-in one, and its method's capability is declared.

        Args:
            method: A name, or a row of a method table. "*" takes all that nothing else does.

        Example:
            @server.on("acme/sum")
            async def total(params, ctx):
                return {"sum": sum(params.to_wire()["numbers"])}
        """
        check_method_given(method)

        def register(function: F) -> F:
            handler, dispatcher = as_async(function), self._dispatcher
            dispatcher.registered.handlers[dispatcher.table.learn(method)] = lambda ctx: handler(ctx.params, ctx)
            dispatcher.refresh()
            return function

        return register

    def middleware(self, function: F) -> F:
        """Register a function that runs around every request. The first registered is outermost.

        Args:
            function: `async def middleware(ctx, call_next)`. It returns the result, usually `await call_next(ctx)`.
        """
        self._dispatcher.registered.middlewares.append(function)
        self._dispatcher.refresh()
        return function

    def filter(self, function: F) -> F:
        """Register a function that decides what each caller sees. What it hides looks as if it did not exist.

        Args:
            function: `function(component, ctx)` returns whether to show it. It may be async; if not, it runs on the
                event loop. If it raises, the component is hidden and the error is logged.

        Example:
            @server.filter
            def by_role(component, ctx) -> bool:
                return "admin" not in component.tags or "admin" in ctx.principal.scopes
        """
        self._dispatcher.catalog.filters.add(function)
        self._dispatcher.refresh()
        return function

    def mount(
        self,
        target: Any,
        *,
        prefix: str | None = None,
        tags: Iterable[str] = (),
        scopes: Iterable[str] = (),
        **options: Unpack[MountOptions],
    ) -> None:
        """Serve another server's tools, prompts and resources as part of this one.

        Args:
            target: A `Server`, anything else that a `Client` takes, or a function that makes a new `Client`. Of the
                list that `load_config` gives, each server is mounted under its name.
            prefix: With "billing", the name `refund` becomes `billing_refund`. URIs stay as they are.
            tags: Tags that all its components get, for filters to go by.
            scopes: Scopes that a caller needs for any of them.
            **options: For a remote server: `timeout`, the seconds for which a list waits for it; `env`, `cwd`,
                `headers` and `auth`, as for a `Client`; `max_connections`, `idle`, `shared` and `isolate`, as for a
                `Bridge`.

        Raises:
            ValueError: A name, a URI, a method or a route clashes, or the mounted server has `auth` of its own.
            RuntimeError: This server is already running.

        Example:
            app.mount(billing, prefix="billing")
            app.mount(["npx", "-y", "files-server"], prefix="fs")
        """
        check_options("Server.mount", options, MountOptions.__optional_keys__)
        self._dispatcher.check_not_running()
        if not (isinstance(target, Server) and target._is_mounted_in_place):
            from mcpmint.proxy.gateway import Gateway

            return self._dispatcher.shared(Gateway).mount(target, prefix, tags, scopes, **options)
        if options:
            raise TypeError(f"A Server as the target takes no {', '.join(options)}")
        from mcpmint.server.local_mount import LocalMount

        LocalMount(self._dispatcher, target._dispatcher, prefix, tags, scopes).attach()

    def route(self, path: str, *, methods: str | Iterable[str] = "GET", auth: bool = False) -> Callable[[F], F]:
        """Return a decorator that registers `handler(request)` for a plain HTTP endpoint, such as a health check.

        The handler gets a `Request`. It returns text, bytes, None, a value to send as JSON, or a `Response`.

        Args:
            path: The endpoint's path, below wherever the app is mounted.
            methods: The HTTP methods that it takes. GET implies HEAD.
            auth: Whether it needs a token that the server's `auth` accepts. By default anyone may call it.

        Raises:
            ValueError: The path is taken, or does not start with a slash.

        Example:
            @server.route("/healthz")
            async def health(request):
                return {"ok": True}
        """
        if not (isinstance(path, str) and path.startswith("/")):
            raise ValueError('A route needs a path that starts with a slash: @server.route("/healthz")')
        from mcpmint.server.routes import HttpRoute

        allowed = {name.upper() for name in ([methods] if isinstance(methods, str) else methods)}
        allowed |= {"HEAD"} if "GET" in allowed else set()

        def register(function: F) -> F:
            dispatcher = self._dispatcher
            route = HttpRoute(as_async(function), frozenset(allowed), auth, dispatcher)
            if dispatcher.http_routes.setdefault(path.rstrip("/") or "/", route) is not route:
                raise ValueError(f"There is already a route {path!r}")
            dispatcher.refresh()
            return function

        return register

    def add_provider(self, provider: Provider) -> None:
        """Serve the components of a provider beside the registered functions.

        Args:
            provider: Where two have the same name or URI, registered functions win, and then the earlier provider.

        Raises:
            RuntimeError: The server is already running.
        """
        check_type("provider", provider, Provider)
        self._dispatcher.add_provider(provider)

    def remove_tool(self, name: str) -> None:
        """Remove the registered tool of this `name`, and tell the clients that listen.

        Raises KeyError if none has it.
        """
        self._dispatcher.functions.remove("tool", name)

    def remove_prompt(self, name: str) -> None:
        """Remove the registered prompt of this `name`, and tell clients that listen. Raises KeyError if none has it."""
        self._dispatcher.functions.remove("prompt", name)

    def remove_resource(self, uri: str) -> None:
        """Remove the resource or template at `uri`, and tell the clients that listen.

        Raises KeyError if none is there.
        """
        functions = self._dispatcher.functions
        functions.remove("template" if uri in functions.components["template"] else "resource", uri)

    @property
    def _tasks(self) -> Tasks:
        """The Tasks extension, which is added when a tool first needs it."""
        from mcpmint.extensions.tasks.server import Tasks

        return self._dispatcher.shared(Tasks)

    @cached_property
    def _apps(self) -> Apps:
        """The Apps extension, which is added when a tool or a resource first needs it."""
        from mcpmint.extensions.apps import Apps

        self._dispatcher.add_extension(apps := Apps(self._dispatcher.functions))
        return apps

    # Telling clients of changes

    def resource_updated(self, uri: str) -> None:
        """Tell the subscribers of the resource at `uri` that it has changed. It may be called from any thread."""
        self.announce(NOTIFICATIONS_RESOURCES_UPDATED, {"uri": uri})

    def announce(self, method: str, params: Any = None) -> None:
        """Send a change notification to whoever listens for it, from any thread.

        Args:
            method: The notification's name.
            params: The generated model, or JSON by wire key.

        Raises:
            ValidationError: The params do not fit the notification.
        """
        self._dispatcher.announce(method, params)

    # Running

    def _transport(self) -> Transport:
        from mcpmint.transports.memory import MemoryTransport

        return MemoryTransport(self._dispatcher)

    def running(self) -> AbstractAsyncContextManager[None]:
        """Keep the lifespan entered for an `async with` block, however clients come and go."""
        return self._dispatcher.running()

    async def serve_stdio(self) -> None:
        """Serve on standard input and output until input ends. This is `run()` for a program with its own loop."""
        from mcpmint.transports.stdio import serve_stdio

        await serve_stdio(self._dispatcher)

    def http_app(
        self, *, path: str = "/mcp", allowed_hosts: str | Iterable[str] = (), allowed_origins: str | Iterable[str] = ()
    ) -> HttpApp:
        """Make an ASGI app, to run by itself or to mount in another.

        Args:
            path: The endpoint's path, below wherever the app is mounted.
            allowed_hosts: The names under which clients reach it, apart from localhost and IP addresses.
            allowed_origins: The origins of web pages that may call it.

        Raises:
            ValueError: The path, a host or an origin is malformed.
        """
        from mcpmint.transports.http.server.app import HttpApp

        return HttpApp(self._dispatcher, path=path, allowed_hosts=allowed_hosts, allowed_origins=allowed_origins)

    async def serve_http(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        path: str = "/mcp",
        allowed_hosts: str | Iterable[str] = (),
        allowed_origins: str | Iterable[str] = (),
        **uvicorn_options: Any,
    ) -> None:
        """Serve HTTP until SIGTERM or Ctrl-C. This is `run("http")` for a program with its own event loop.

        Args:
            host: The address to listen on.
            port: The port to listen on.
            path: As for `http_app`.
            allowed_hosts: As for `http_app`.
            allowed_origins: As for `http_app`.
            **uvicorn_options: Any other setting of uvicorn's, such as `ssl_certfile`.

        Raises:
            OSError: The server could not start.
        """
        from mcpmint.transports.http.server.hosting import UVICORN_OPTIONS, serve_http

        check_options("Server.serve_http", uvicorn_options, UVICORN_OPTIONS)
        app = self.http_app(path=path, allowed_hosts=allowed_hosts, allowed_origins=allowed_origins)
        await serve_http(app, host=host, port=port, **uvicorn_options)

    def run(self, transport: Literal["stdio", "http"] = "stdio", **options: Any) -> None:
        """Start an event loop and serve: on stdio until input ends, or over HTTP until SIGTERM or Ctrl-C.

        Args:
            transport: "stdio" or "http".
            **options: For "http", the keywords of `serve_http`.

        Raises:
            RuntimeError: An event loop is already running.

        Example:
            server.run("http", port=9000)
        """
        from mcpmint.transports.process import loading, run_until_interrupted

        if loading.get():
            return
        if transport not in ("stdio", "http"):
            raise ValueError(f'The transport is "stdio" or "http"; got {transport!r}')
        if options and transport == "stdio":
            raise TypeError(f'Only run("http") takes options; got {", ".join(options)}')
        if options:
            from mcpmint.transports.http.server.hosting import UVICORN_OPTIONS

            check_options("Server.run", options, {*UVICORN_OPTIONS, *inspect.signature(self.http_app).parameters})
        check_no_running_loop(f"use `await server.serve_{transport}()` in place of run()")
        run_until_interrupted(self.serve_stdio() if transport == "stdio" else self.serve_http(**options))


def _register(add: Callable[[Any], None], function: Any) -> Any:
    """Add the function now, or return a decorator that does."""
    if function is not None and not callable(function):
        raise TypeError(f"Expected a function, got {function!r}; a name is given as name=...")

    def register(function: F) -> F:
        add(function)
        return function

    return register if function is None else register(function)


def _secrets(text: str) -> list[str]:
    secrets = [secret.strip() for secret in text.split(",") if secret.strip()]
    if any(len(secret) < MIN_SECRET for secret in secrets):
        raise ValueError(f"A secret needs at least {MIN_SECRET} characters; make one with `openssl rand -hex 32`")
    return secrets
