"""Every bound on what the other side can make this one hold or wait for. Times are in seconds."""

from typing import NamedTuple


class Limits(NamedTuple):
    message_bytes: int = 32 * 1024 * 1024
    """The largest message that is read."""
    in_flight: int = 1024
    """Handlers running at once for one connection or session."""
    queued: int = 10_000
    """Requests waiting for their turn on one connection or session."""
    stall: float = 5.0
    """How long reading stays paused while no handler ends. Then the overflow is refused, so cancellations get in."""
    output_bytes: int = 4 * 1024 * 1024
    """Unsent output at which senders wait for the reader."""
    drain: float = 5.0
    """How long calls in flight may go on after a server's input closes or it is told to stop."""
    question: float = 600.0
    """How long a server waits for the client's answer, and how long a `requestState` is good for."""
    parked: int = 1000
    """Calls parked on a question, per server."""
    rounds: int = 16
    """`input_required` results that are answered for one call."""
    subscriptions: int = 10_000
    """Open `subscriptions/listen` streams per server, and things watched per stream or session."""
    store: float = 3.0
    """How long one operation on a shared store may take."""
    lease: float = 10.0
    """How long a silent replica counts as alive. Then its calls and tasks have failed."""
