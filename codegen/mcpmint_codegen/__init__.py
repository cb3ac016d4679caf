"""The generator: from the spec's schemas to models, tables and reports."""
