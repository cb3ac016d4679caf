import pytest

from tests.shell.programs import SHOP, serving


@pytest.fixture(scope="module")
def url():
    with serving(SHOP) as address:
        yield address
