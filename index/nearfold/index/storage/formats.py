"""The codecs of structured values on disk.

A value is stored as a map from field names to values, so the names, types and defaults of its
fields are part of the storage format. tests/formats/test_stored_values.py states the exact bytes
of each, and fails when one changes.

- A field that is not known is ignored. One that older code must not ignore needs a new format.
- A field that is missing takes its default. If it has none, the value is damaged.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from nearfold.index.errors import DamagedError

_T = TypeVar("_T")


@dataclass(frozen=True)
class Format(Generic[_T]):
    """How values of one type are stored: as JSON, or if `binary`, as MessagePack."""

    kind: type[_T]
    binary: bool = False

    def encode(self, value: _T) -> bytes:
        return msgspec.msgpack.encode(value) if self.binary else msgspec.json.encode(value)

    def decode(self, encoded: bytes | str, label: object) -> _T:
        """Raises a `DamagedError` that calls the value `label` if it does not fit the format."""
        codec = msgspec.msgpack if self.binary else msgspec.json
        try:
            value: _T = codec.decode(encoded, type=self.kind)
        except ValueError as error:
            raise DamagedError(f"{label} is damaged: {error}") from None
        return value
