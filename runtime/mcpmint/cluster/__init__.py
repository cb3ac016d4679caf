"""Everything that makes several replicas act as one server."""
