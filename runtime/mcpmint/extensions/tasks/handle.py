"""The handle with which a client's user follows a task."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from mcpmint.extensions.tasks.dialects import timestamp
from mcpmint.extensions.tasks.follower import TaskFollower, in_rising_order
from mcpmint_types import METHODS
from mcpmint_types.names import TASKS_GET, TOOLS_CALL

if TYPE_CHECKING:
    from collections.abc import Callable

    from mcpmint.client.call import Call
    from mcpmint.extensions.tasks.client import ClientTasks
    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import CallToolResult, GetTaskResult, ProgressNotificationParams


class TaskHandle:
    """A tool call that runs as a task. Get one from `client.start_tool` or `client.task`.

    To come back to it later, save its `id`: `client.task(id)` gives the handle again, on any client of the same
    principal. If the server answered at once instead of starting a task, `id` is None and `result()` has that answer.
    """

    def __init__(
        self, tasks: ClientTasks, task_id: str | None, answer: Json | None = None, call: Call | None = None
    ) -> None:
        self.id = task_id
        self._tasks = tasks
        self._answer = answer
        self._call = call
        """A call that names the tool whose schema applies, if that is known."""
        self._made = time.time()

    def __repr__(self) -> str:
        return f"TaskHandle({self.id!r})"

    async def status(self) -> GetTaskResult:
        """Fetch the task's `status`, `status_message` and times. Its `ttl` and `poll_interval` are in milliseconds.

        Raises:
            RemoteError: The task does not exist, has expired, or is another principal's.
        """
        if self.id is None:
            times = {"createdAt": timestamp(self._made), "lastUpdatedAt": timestamp(self._made), "ttl": None}
            return METHODS[TASKS_GET].read_result({"taskId": "", "status": "completed", **times})
        return await self._tasks.get(self.id, None, {})

    async def result(
        self,
        *,
        on_status: Callable[[GetTaskResult], object] | None = None,
        on_progress: Callable[[ProgressNotificationParams], object] | None = None,
        timeout: float | None = None,
    ) -> CallToolResult:
        """Wait for the tool's result, answering its questions. If the wait is given up, the task goes on.

        Args:
            on_status: Called with the task's state when it changes.
            on_progress: Called with each step of progress.
            timeout: The most seconds to wait. By default there is no limit.

        Raises:
            TaskCancelled: The task was cancelled.
            RemoteError: The task failed, or is not known.
            RequestTimeout: The time is up.
            ProtocolError: The result does not fit the tool's `outputSchema`.
        """
        client, answer = self._tasks.client, self._answer
        if answer is None:
            assert self.id is not None
            answer = await TaskFollower(client, self.id, client.send, in_rising_order(on_progress), on_status).run(
                None, timeout
            )
            if self._call is not None and client.settings.check_output:
                await client.output_check.check(self._call, answer)
        return client.read(METHODS[TOOLS_CALL], answer)

    async def cancel(self) -> None:
        """Stop the task. One that has ended stays as it is.

        Raises:
            RemoteError: The task does not exist, has expired, or is another principal's.
        """
        if self.id is not None:
            await self._tasks.cancel(self.id, None, {})
