"""The supervisor, and the worker processes that it runs."""
