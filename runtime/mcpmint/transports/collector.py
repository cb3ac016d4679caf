"""The garbage collector's setting while `run()` has the process to itself."""

import contextlib
import gc
from collections.abc import Iterator

YOUNG_OBJECTS = 10_000


@contextlib.contextmanager
def collecting_less_often() -> Iterator[None]:
    """A few dozen requests in flight pass Python's own threshold, so it would scan them over and over for nothing."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
