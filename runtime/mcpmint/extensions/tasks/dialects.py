"""The two ways in which a task travels: as the Tasks extension has it, or as a revision's own methods do."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Final

from mcpmint.jsonrpc.codec import with_meta
from mcpmint.shaping import shape_error, shaper, tool_shaper
from mcpmint_types import META_RELATED_TASK
from mcpmint_types.ext_tasks import EXTENSION
from mcpmint_types.names import RESULT_TASK, TASKS_GET, TASKS_RESULT, TASKS_UPDATE

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import Revision

CAPABILITY: Final = f"extensions.{EXTENSION.id}"
FILTER: Final = "taskIds"
CORE_CAPABILITY: Final = "tasks.requests.tools.call"

META_PROGRESS: Final = "mcpmint/progress"
"""The extension has no progress notifications, so the latest progress goes with the task's state."""

ENDED: Final = ("completed", "failed", "cancelled")
# The extension's names for the core protocol's fields.
RENAMED: Final = {"ttl": "ttlMs", "pollInterval": "pollIntervalMs"}

_ROWS = EXTENSION.methods
TOLERANT: Final = EXTENSION._replace(
    methods={**_ROWS, TASKS_UPDATE: _ROWS[TASKS_UPDATE].replace(params=_ROWS[TASKS_GET].params)}
)
"""For a receiver. An answer is checked against its own question, and one to no open question is ignored."""


def is_core(revision: Revision) -> bool:
    return TASKS_RESULT in revision.methods


def related(body: Json, task_id: str) -> Json:
    return with_meta(body, {META_RELATED_TASK: {"taskId": task_id}})


def summary(record: Json, revision: Revision) -> Json:
    """The `Task` of a stored record."""
    status, message = record["status"], record.get("message")
    times = {"ttl": round(record["ttl"] * 1000), "pollInterval": round(record["poll"] * 1000)}
    if not is_core(revision):
        times = {RENAMED[key]: value for key, value in times.items()}
    elif record.get("isError"):
        status = "failed"
    task = {
        "taskId": record["id"],
        "status": status,
        "createdAt": timestamp(record["created"]),
        "lastUpdatedAt": timestamp(record["updated"]),
        **times,
    }
    return task if message is None else {**task, "statusMessage": message}


def creation(record: Json, revision: Revision) -> Json:
    task = summary(record, revision)
    return {"task": task} if is_core(revision) else {"resultType": RESULT_TASK, **task}


def details(record: Json, revision: Revision) -> Json:
    """What `tasks/get` answers, but for the extension's inlined result."""
    task = summary(record, revision)
    if "progress" in record:
        task["_meta"] = {META_PROGRESS: record["progress"]}
    if not is_core(revision) and record["status"] == "failed":
        task["error"] = shape_error(revision, record["error"])
    if not is_core(revision) and record["questions"]:
        task["inputRequests"] = {
            key: {**question, "params": shaper(revision, question["method"], "params")(question["params"], None)}
            for key, question in record["questions"].items()
        }
    return task


def tool_result(stored: Json, revision: Revision) -> Json:
    """Shaped only now, since a client of another revision may have picked the task up."""
    return tool_shaper(revision, stored["schema"])(stored["result"], None)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
