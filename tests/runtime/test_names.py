"""The names that the runtime spells by hand, against the generated tables."""

from mcpmint import names
from mcpmint_types import METHODS


def test_each_name_is_a_method_of_the_spec():
    spelt = {value for key, value in vars(names).items() if key.isupper()}
    assert spelt and spelt <= METHODS.keys()
