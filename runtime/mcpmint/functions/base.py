"""What tools, resources and prompts have in common."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError
from mcpmint.functions.content import Wire, checked, listing
from mcpmint.functions.current import current_call, restore_call
from mcpmint.functions.dependencies import Injector
from mcpmint.functions.encoding import BadResult, dump
from mcpmint.functions.settings import Settings
from mcpmint.functions.signatures import signature_for
from mcpmint.functions.threads import as_async, is_async
from mcpmint.utils.usage_checks import check_type
from mcpmint_types import INTERNAL_ERROR

if TYPE_CHECKING:
    from mcpmint_types import Icon

logger = logging.getLogger("mcpmint")

Icons = Sequence["Icon | Mapping[str, Any]"]


class RegisteredFunction:
    """A function under a name."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None,
        title: str | None,
        description: str | None,
        icons: Icons | None,
        meta: Mapping[str, Any] | None,
        settings: Settings,
    ) -> None:
        self.fn = fn
        self.signature = signature_for(fn)
        self.name = self.signature.name if name is None else name
        if not isinstance(self.name, str) or self.name in ("", "<lambda>"):
            raise ValueError(f"{fn!r} needs a name")
        if self.signature.is_generator:
            raise TypeError(f"{self.name} is a generator; return the whole result, and report progress through ctx")
        check_type("title", title, str)
        check_type("description", description, str)
        self._title = title
        self._description = description
        self._icons = None if icons is None else [checked("Icon", icon) for icon in icons]
        self._meta = None if meta is None else dump(dict(meta))[0]
        self._settings = settings

    def prepare(self) -> None:
        """Read the hints, now that all they name is defined. Raises TypeError if the function cannot be served."""
        try:
            if self.signature.dependencies:
                self._injector.plan()
            self._prepare()
        except Exception as error:
            raise TypeError(f"{self.name} cannot be served: {error}") from error

    def _prepare(self) -> None:
        self.signature.check_hints()

    @property
    def takes_context(self) -> bool:
        """Whether the function or one of its dependencies does."""
        return any(step.signature.context_names for step in self._injector.plan())

    def choices(self, argument: str) -> list[str]:
        """The values of a Literal, Enum or bool parameter, for completion."""
        return self.signature.choices(argument)

    @cached_property
    def _injector(self) -> Injector:
        return Injector(self.fn, self.signature, self._settings.dependency_overrides)

    @cached_property
    def _invoke(self) -> Callable[..., Any]:
        """Calls the function, in a worker thread if it is sync."""
        call = self.signature.by_keywords(self.fn)
        return call if is_async(self.fn) else as_async(call)

    async def _run(self, arguments: dict[str, Any], ctx: Any, to_result: Callable[[Any], Wire]) -> Wire:
        """Call the function with valid arguments, and make a result of its value."""
        token = None if current_call.get() is ctx else current_call.set(ctx)
        try:
            if self.signature.dependencies:
                return await self._injector.run(arguments, ctx, to_result)
            for name in self.signature.context_names:
                arguments[name] = ctx
            return to_result(await self._invoke(**arguments))
        except BadResult as error:
            message = f"The result of {self.name} cannot be sent: {error}"
            logger.exception("%s", message)
            raise self._failure(message) from error
        except self._settings.show_errors as error:
            if isinstance(error, McpError) and error.public:
                raise
            logger.info("%s failed", self.name, exc_info=True)
            raise self._failure(str(error) or type(error).__name__) from error
        finally:
            if token is not None:
                restore_call(token)

    def _failure(self, message: str) -> Exception:
        """The error that carries a message to the client."""
        return McpError(INTERNAL_ERROR, message)

    def _listing(self, **fields: Any) -> Wire:
        description = self.signature.description if self._description is None else self._description
        return listing(
            name=self.name, title=self._title, description=description, **fields, icons=self._icons, _meta=self._meta
        )
