"""A collection's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.paths import parse_path
from nearfold.index.filters.specs import Words
from nearfold.index.kernels.metric import Metric
from nearfold.index.limits import MAX_DIM, MAX_MODEL_LENGTH, MAX_TEXT_FIELDS
from nearfold.index.text.analysis import LANGUAGES
from nearfold.rules import quoted

FIXED = "dim", "metric", "scales"
"""The settings that decide what the stored vectors mean, and so can never change."""
OF_PROJECTION = "reduced_dim", "projection", "m", "weight_threshold"

_LEAST_SCALE, _MOST_SCALE = 2.0**-126, 2.0**127  # Normal in float32.
_MOST_NAME_CHARACTERS = 1 << 19  # Keeps a description within gRPC's usual limit on a reply.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A collection's settings, which are stored: see `storage.formats`.

    `projection`, `m` and `weight_threshold` are the `form`, `m` and `threshold` of `WMDS`.
    """

    dim: int
    metric: Metric
    reduced_dim: int | None = None
    projection: Literal["linear", "free"] = "linear"
    m: int = 50
    weight_threshold: float = 0.0
    scales: tuple[float, ...] = ()  # A divisor for each dimension, applied as vectors come in.
    columns: tuple[str, ...] = ()  # A name for each dimension, kept for callers to align tables.
    text_fields: tuple[str, ...] = ()
    language: str = "english"
    model: str = ""  # The embedding model that made the vectors. It is only kept.

    def __post_init__(self) -> None:
        if not 1 <= self.dim <= MAX_DIM:
            raise InvalidInputError(f"dim is {self.dim}; it must be from 1 to {MAX_DIM}")
        if self.reduced_dim is not None and not 1 <= self.reduced_dim <= self.dim:
            raise InvalidInputError(
                f"reduced_dim is {self.reduced_dim}; it must be from 1 to dim, {self.dim}"
            )
        if not 1 <= self.m <= 1000:
            raise InvalidInputError(f"m is {self.m}; it must be from 1 to 1000")
        if not 0 <= self.weight_threshold < 1:
            raise InvalidInputError(
                f"weight_threshold is {self.weight_threshold}; it must be at least 0 and below 1"
            )
        for what, count in ("scales", len(self.scales)), ("columns", len(self.columns)):
            if count not in (0, self.dim):
                raise InvalidInputError(
                    f"there are {count} {what}; give one for each of {self.dim} dimensions"
                )
        if (size := sum(map(len, self.columns))) > _MOST_NAME_CHARACTERS:
            raise InvalidInputError(
                f"the columns' names have {size} characters; the limit is {_MOST_NAME_CHARACTERS}"
            )
        for column, scale in enumerate(self.scales):
            if not _LEAST_SCALE <= scale <= _MOST_SCALE:
                raise InvalidInputError(
                    f"scale {column} is {scale}; it must be from {_LEAST_SCALE:.1e} to"
                    f" {_MOST_SCALE:.1e}"
                )
        self._check_text()

    @cached_property
    def words(self) -> Words | None:
        """What the text index is of, if there are text fields."""
        paths = tuple(sorted(set(map(parse_path, self.text_fields))))
        return Words(paths, self.language) if paths else None

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """These settings with some of them replaced."""
        if fixed := self.differences({name: changes[name] for name in FIXED if name in changes}):
            raise InvalidInputError(
                f"{', '.join(fixed)} cannot change; make a new collection, and switch an alias"
            )
        return replace(self, **changes)

    def differences(self, others: Mapping[str, Any]) -> list[str]:
        """The names of those of `others` that differ from these. Text fields have no order."""
        return [
            name
            for name, value in others.items()
            if (
                set(value) != set(self.text_fields)
                if name == "text_fields"
                else value != getattr(self, name)
            )
        ]

    def _check_text(self) -> None:
        if (count := len(self.text_fields)) > MAX_TEXT_FIELDS:
            raise InvalidInputError(
                f"there are {count} text_fields; the limit is {MAX_TEXT_FIELDS}"
            )
        for field in self.text_fields:
            parse_path(field)
        if self.language not in LANGUAGES:
            raise InvalidInputError(
                f"language is {quoted(self.language)}; it must be one of {', '.join(LANGUAGES)}"
            )
        if (length := len(self.model)) > MAX_MODEL_LENGTH:
            raise InvalidInputError(
                f"model has {length} characters; the limit is {MAX_MODEL_LENGTH}"
            )

    def scaled(self, vectors: Vectors) -> Vectors:
        """Callers' vectors as the engine holds them. A value that overflows becomes infinite."""
        if not self.scales:
            return vectors
        with np.errstate(over="ignore"):
            return (vectors / np.array(self.scales, np.float32)).astype(np.float32, copy=False)

    def unscaled(self, vectors: Vectors) -> Vectors:
        """The inverse of `scaled`, to within the last bit. Scaling its result gives `vectors`."""
        if not self.scales:
            return vectors
        largest = np.finfo(np.float32).max
        with np.errstate(over="ignore"):
            return np.clip(vectors * np.array(self.scales, np.float32), -largest, largest)
