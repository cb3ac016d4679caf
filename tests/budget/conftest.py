import pytest

from mcpmint.utils.budget import BUDGET
from tests.runtime.conftest import era, nothing_is_left_to_the_loop  # noqa: F401
from tests.store.conftest import clock  # noqa: F401


@pytest.fixture(autouse=True)
def budget():
    """A fresh budget of 4 MiB. Every test must give back all that it took, apart from tasks' unexpired outcomes."""
    BUDGET.__init__()
    BUDGET.limit = 4 * 1024 * 1024
    yield BUDGET
    left = BUDGET.used - sum(hold.size for *_, hold in BUDGET.expiries), BUDGET.reads, BUDGET.replays
    BUDGET.__init__()
    assert left == (0, {}, {})
