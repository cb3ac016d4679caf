"""How a connection spells its messages. The protocol layer supplies a dialect for each revision."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from mcpmint.errors import McpError
    from mcpmint.jsonrpc.codec import Json


class Dialect:
    """Plain JSON-RPC, as it is spoken until a revision is agreed."""

    batches = False
    anonymous_errors = True
    """Whether an error response may leave out its id."""
    rewrites = False
    """Whether `read` and `write` change anything. The hot path skips them otherwise."""

    def read(self, method: str, part: Literal["params", "result", "error"], value: Any) -> Any:
        """Translate a value that has arrived into the form that handlers use."""
        return value

    def write(self, method: str, part: Literal["params", "result", "error"], value: Json) -> Json:
        """Translate a value into the form in which it is sent."""
        return value

    def write_error(self, error: McpError) -> Json:
        return error.to_wire()


PLAIN = Dialect()
