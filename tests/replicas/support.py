"""What the tests of the store and of replicas share."""

import asyncio
import contextlib
import inspect
import os

import pytest

from mcpmint import McpError
from tests.replicas.programs import Missing


@contextlib.contextmanager
def installed():
    """A missing program skips the test, except in CI."""
    try:
        yield
    except Missing as missing:
        if os.environ.get("CI", "").lower() == "true":
            raise
        pytest.skip(str(missing))


async def eventually(check):
    """The first true result of `check`. An McpError counts as not yet."""
    async with asyncio.timeout(30):
        while True:
            with contextlib.suppress(McpError):
                result = check()
                if result := await result if inspect.isawaitable(result) else result:
                    return result
            await asyncio.sleep(0.02)
