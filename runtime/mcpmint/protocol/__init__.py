"""What the generated tables say about a revision: methods, capabilities, headers and conversion."""
