"""Conditions on payloads, and the in-memory columns that answer them. See docs/filters.md."""

from nearfold.index.storage.filters.cache import ColumnCache, PinnedColumns
from nearfold.index.storage.filters.column import PayloadSource
from nearfold.index.storage.filters.fields import Path, parse_path, scalars_at, with_fields
from nearfold.index.storage.filters.tree import And, Exists, Filter, In, Not, Or, Range

__all__ = [
    "And",
    "ColumnCache",
    "Exists",
    "Filter",
    "In",
    "Not",
    "Or",
    "Path",
    "PayloadSource",
    "PinnedColumns",
    "Range",
    "parse_path",
    "scalars_at",
    "with_fields",
]
