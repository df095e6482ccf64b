"""What is fixed when a session starts, and the form in which it is stored."""

from dataclasses import dataclass, replace
from typing import Any, Self, assert_never

import msgspec

from nearfold.index.feedback import Method
from nearfold.index.filters import And, Exists, Filter, In, Not, Or, Range
from nearfold.index.storage.session_store import StoredMark
from nearfold.index.values.options import Include, SearchOptions


@dataclass(frozen=True)
class SessionSpec:
    examples: list[StoredMark]
    method: Method
    options: SearchOptions
    include: Include
    include_judged: bool

    def encode(self) -> bytes:
        where = self.options.where and _plain(self.options.where)
        options = vars(replace(self.options, where=None)) | {"where": where}
        return msgspec.msgpack.encode(
            {
                "examples": self.examples,
                "method": self.method,
                "options": options,
                "parts": self.include,
                "include_judged": self.include_judged,
            }
        )

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        stored = msgspec.msgpack.decode(encoded)
        options = stored["options"]
        options["where"] = options["where"] and _filter(options["where"])
        options["exclude"] = tuple(options["exclude"])
        options["group_by"] = options["group_by"] and tuple(options["group_by"])
        return cls(
            msgspec.convert(stored["examples"], list[StoredMark]),
            Method(**stored["method"]),
            SearchOptions(**options),
            msgspec.convert(stored["parts"], Include),
            stored["include_judged"],
        )


def _plain(where: Filter) -> list[Any]:
    match where:
        case In():
            return ["in", where.path, where.values]
        case Range():
            return ["range", where.path, [where.gt, where.gte, where.lt, where.lte]]
        case Exists():
            return ["exists", where.path]
        case And():
            return ["and", *map(_plain, where.filters)]
        case Or():
            return ["or", *map(_plain, where.filters)]
        case Not():
            return ["not", _plain(where.filter)]
        case _:
            assert_never(where)


def _filter(plain: list[Any]) -> Filter:
    match plain:
        case ["in", path, values]:
            return In(tuple(path), tuple(values))
        case ["range", path, bounds]:
            return Range(tuple(path), *bounds)
        case ["exists", path]:
            return Exists(tuple(path))
        case ["and", *filters]:
            return And(tuple(map(_filter, filters)))
        case ["or", *filters]:
            return Or(tuple(map(_filter, filters)))
        case _:
            return Not(_filter(plain[1]))
