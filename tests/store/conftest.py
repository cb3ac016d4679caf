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


@pytest.fixture
def name():
    return uuid.uuid4().hex
