"""A collection's interface, and its implementation on one folder."""
