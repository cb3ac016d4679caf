import asyncio
import time
import uuid

import pytest

from mcpmint.store import MemoryBackend
from tests.replicas.programs import Redis
from tests.replicas.support import installed


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with installed(), Redis(tmp_path_factory.mktemp("redis")) as program:
        yield program


@pytest.fixture
def own_redis(tmp_path):
    """One that the test may kill."""
    with installed(), Redis(tmp_path) as program:
        yield program


@pytest.fixture(params=["memory", "redis"])
def shared(request):
    """What `Server(store=...)` takes, in both kinds."""
    return MemoryBackend() if request.param == "memory" else request.getfixturevalue("redis").url


class Clock:
    """Moves this process's time on, so that a test neither waits out a limit nor races a short one."""

    def __init__(self):
        self._real, self._ahead = time.monotonic, 0

    def __call__(self):
        return self._real() + self._ahead

    def skip(self, seconds):
        self._ahead += seconds

    async def run(self, seconds, step=0.5):
        """In steps, between which timers fire and what they began gets done, however slow the machine."""
        for _ in range(round(seconds / step)):
            self.skip(step)
            for _ in range(30):
                await asyncio.sleep(0)
            await asyncio.sleep(0.001)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock := Clock())
    return clock


@pytest.fixture
def name():
    return uuid.uuid4().hex
