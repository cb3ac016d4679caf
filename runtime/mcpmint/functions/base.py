"""What tools, resources and prompts have in common."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mcpmint.errors import McpError
from mcpmint.functions.content import Wire, checked, listing
from mcpmint.functions.encoding import BadResult
from mcpmint.functions.signatures import Signature
from mcpmint.limits import Limits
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
    ) -> None:
        self.fn = fn
        self._signature = Signature(fn)
        self.name = self._signature.name if name is None else name
        if not isinstance(self.name, str) or self.name in ("", "<lambda>"):
            raise ValueError(f"{fn!r} needs a name")
        self._title = title
        self._description = description
        self._icons = None if icons is None else [checked("Icon", icon) for icon in icons]
        self._meta = None if meta is None else dict(meta)

    @property
    def takes_context(self) -> bool:
        return self._signature.takes_context

    def use_limits(self, limits: Limits) -> None:
        """Sets the limits on validating arguments. Call it before the first call."""
        self._signature.limits = limits

    def choices(self, argument: str) -> list[str]:
        """The values of a Literal, Enum or bool parameter, for completion."""
        return self._signature.choices(argument)

    def _listing(self, **fields: Any) -> Wire:
        description = self._signature.description if self._description is None else self._description
        return listing(
            name=self.name, title=self._title, description=description, **fields, icons=self._icons, _meta=self._meta
        )

    def _report(self, error: BadResult) -> McpError:
        """Logs a result that cannot be sent, and gives the error to send in its place."""
        message = f"The result of {self.name} cannot be sent: {error}"
        logger.error("%s", message, exc_info=error)
        return McpError(INTERNAL_ERROR, message)
