"""The JSON-RPC dialect of each revision, from the generated tables."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from mcpmint.errors import McpError, ResourceNotFound
from mcpmint.jsonrpc.dialect import Dialect
from mcpmint.shaping import shape_error, to_merged_form, to_wire_form

if TYPE_CHECKING:
    from mcpmint.jsonrpc.codec import Json
    from mcpmint_types import Revision


class RevisionDialect(Dialect):
    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        self.batches = revision.batches
        self.anonymous_errors = revision.anonymous_errors
        self.rewrites = revision.rewritten

    def read(self, method: str, part: Literal["params", "result", "error"], value: Any) -> Any:
        return to_merged_form(self._revision, method, part, value)

    def write(self, method: str, part: Literal["params", "result", "error"], value: Json) -> Json:
        return to_wire_form(self._revision, method, part, value)

    def write_error(self, error: McpError) -> Json:
        body = error.to_wire()
        if isinstance(error, ResourceNotFound):
            body["code"] = self._revision.resource_not_found
        return self.write("", "error", shape_error(self._revision, body))


@cache
def dialect_of(revision: Revision) -> Dialect:
    return RevisionDialect(revision)
