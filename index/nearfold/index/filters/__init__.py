"""Conditions on payloads, and the in-memory columns that answer them. See docs/filters.md."""

from nearfold.index.filters.paths import Path, parse_path, scalars_at
from nearfold.index.filters.tree import And, Exists, Filter, In, Not

__all__ = ["And", "Exists", "Filter", "In", "Not", "Path", "parse_path", "scalars_at"]
