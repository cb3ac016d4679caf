class UnusableSchema(ValueError):
    """The schema is at fault, not the value."""


class UnsupportedSchema(UnusableSchema):
    """The schema needs another document: the meta-schema of an unknown dialect, or the target of a `$ref`."""
