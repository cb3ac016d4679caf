"""Extensions of the protocol, built on the seams of `mcpmint.server`."""
