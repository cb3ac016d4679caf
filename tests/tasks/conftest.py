import pytest

from tests.runtime.conftest import nothing_is_left_to_the_loop  # noqa: F401
from tests.store.conftest import clock, name, own_redis, redis, shared  # noqa: F401
from tests.tasks import frames
from tests.tasks.jobs import CORE, EXTENSION, Jobs


@pytest.fixture(params=[CORE, EXTENSION])
def era(request):
    return request.param


@pytest.fixture
async def server():
    """Running for the whole test. Afterwards, every frame that it sent or got is held to the schemas."""
    server = Jobs()
    async with server.running():
        yield server
    assert frames.check(server.recorder)
    assert server._tasks.records.watchers == {}
