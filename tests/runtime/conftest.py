import gc
import logging

import pytest

pytest.register_assert_rewrite("tests.runtime.frames", "tests.runtime.link", "tests.runtime.wires")

from tests.runtime.wires import NEW, OLD  # noqa: E402


@pytest.fixture(params=[OLD, NEW])
def era(request):
    """The newest revision of each era."""
    return request.param


@pytest.fixture(autouse=True)
def nothing_is_left_to_the_loop(caplog):
    """asyncio only logs a failed callback, a lost task, or an exception that no one took."""
    yield
    gc.collect(1)
    records = [*caplog.get_records("call"), *caplog.get_records("teardown")]
    assert [r.getMessage() for r in records if r.name == "asyncio" and r.levelno >= logging.ERROR] == []
