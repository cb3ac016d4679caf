from tests.runtime.conftest import era, nothing_is_left_to_the_loop  # noqa: F401
