"""A read-only server that serves snapshot files."""
