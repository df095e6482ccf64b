"""What is fixed when a session starts, and the form in which it is stored."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from nearfold.index.errors import DamagedError
from nearfold.index.feedback import Method
from nearfold.index.filters import Filter
from nearfold.index.storage.formats import Format
from nearfold.index.storage.session_store import StoredMark
from nearfold.index.values.options import Include, SearchOptions


class _StoredSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    examples: list[StoredMark]
    method: dict[str, Any]
    """Its "name", and its parameters. One that is missing or null has its default."""
    options: dict[str, Any]
    """The fields of `SearchOptions`, with "where" as `Filter.to_stored` gives it."""
    parts: Include
    include_judged: bool
    text: str | None = None


_FORMAT = Format(_StoredSpec, binary=True)


@dataclass(frozen=True)
class SessionSpec:
    """A session's examples and words, its feedback method, and what each of its pages holds."""

    examples: list[StoredMark]
    method: Method
    options: SearchOptions
    include: Include
    include_judged: bool
    text: str | None = None

    def encode(self) -> bytes:
        method = {"name": self.method.name, **self.method.parameters}
        where = self.options.where
        options = vars(self.options) | {"where": where and where.to_stored()}
        return _FORMAT.encode(
            _StoredSpec(
                self.examples, method, options, self.include, self.include_judged, self.text
            )
        )

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        stored = _FORMAT.decode(encoded, "the session")
        try:
            given = {key: value for key, value in stored.method.items() if value is not None}
            method = Method(**given)
            options = msgspec.convert(
                stored.options, SearchOptions, dec_hook=lambda _, where: Filter.from_stored(where)
            )
        except (TypeError, ValueError) as error:
            raise DamagedError(f"the session is damaged: {error}") from None
        return cls(
            stored.examples, method, options, stored.parts, stored.include_judged, stored.text
        )
