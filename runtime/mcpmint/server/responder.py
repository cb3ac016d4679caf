"""The Responder seam: where one call's questions, notifications and outcome go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json


class Responder(ABC):
    """The destination of one call's questions, notifications and outcome.

    By default they travel with the call's request. Give a subclass to `ctx.call.defer` to send them elsewhere.
    """

    task_id: str | None = None
    """The value of `ctx.task_id`."""
    answers_a_request = False
    """Whether the outcome is the reply to a request. Only then may it be a result that asks for input."""

    @abstractmethod
    async def ask(self, question: Json) -> Json:
        """Put a question, which has `method` and `params`, to the client, and return its answer."""

    @abstractmethod
    async def notify(self, method: str, params: Json) -> None:
        """Pass on a notification that is already shaped for the client.

        Args:
            method: The notification's name.
            params: JSON by wire key.
        """

    @abstractmethod
    def finish(self, outcome: Json | BaseException) -> None:
        """Take the handler's result, not yet shaped, or its exception."""

    def set_status(self, message: str | None, progress: Json | None = None) -> None:
        """Keep the latest status message and progress, if clients can fetch them.

        Args:
            message: Text for the user, if there is any.
            progress: The `progress`, `total` and `message` of a progress report, if this is one.
        """
        return

    def release(self) -> None:
        """Free what is held for the call, because another responder has taken over."""
        return
