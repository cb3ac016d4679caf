import pytest

from tests.replicas.programs import Missing, find
from tests.replicas.support import installed


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", Missing)])
def test_a_missing_program_skips_with_a_reason_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with (
        pytest.raises((pytest.skip.Exception, Missing), match="no-such-program is not installed") as raised,
        installed(),
    ):
        find("no-such-program")
    assert raised.type is outcome
