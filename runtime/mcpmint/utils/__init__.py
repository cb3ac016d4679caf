"""Small utilities that know nothing of the protocol."""
