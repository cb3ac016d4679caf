"""Enforces a JSON Schema that was given as data, at a cost that is linear in the value."""

from mcpmint.json_schema.checker import SchemaChecker
from mcpmint.json_schema.errors import UnsupportedSchema, UnusableSchema

__all__ = ["SchemaChecker", "UnsupportedSchema", "UnusableSchema"]
