"""Payloads that change by commits, as the source that columns are read from."""

import json
from dataclasses import dataclass, field, replace

from nearfold.index.filters.cache import Columns


@dataclass(frozen=True)
class Payloads:
    seq: int = 0
    length: int = 0
    rows: dict = field(default_factory=dict)
    """Live slot to the commit that last wrote it and its payload."""
    reads: list = field(default_factory=list)
    """The `since` of every read, from any commit of this history."""

    words = None

    def commit(self, append=(), patch=None, delete=()):
        written = {**(patch or {}), **dict(enumerate(append, self.length))}
        rows = self.rows | {slot: (self.seq + 1, payload) for slot, payload in written.items()}
        rows = {slot: row for slot, row in rows.items() if slot not in delete}
        return replace(self, seq=self.seq + 1, length=self.length + len(append), rows=rows)

    def payloads(self, since=None, start=0):
        self.reads.append(since)
        for slot, (seq, payload) in self.rows.items():
            if since is None or slot >= start or seq > since:
                yield slot, json.dumps(payload)

    def found(self, pinned, filter):
        bitmap = filter.evaluate(Columns(*pinned, self))
        assert bitmap.length == self.length
        return [slot for slot in bitmap.slots.tolist() if slot in self.rows]


def pin(cache):
    """What a read holds of the cache from its start."""
    return cache, cache.pin()
