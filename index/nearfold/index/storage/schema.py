"""The tables of a collection's database, and the values that they hold. See docs/storage.md."""

from dataclasses import dataclass

import apsw
import numpy as np
from zlib_ng import zlib_ng

from nearfold.index.arrays import Ints, Slots
from nearfold.index.storage.formats import Format
from nearfold.index.values.settings import Settings

CHECKSUMS_TABLE = """
-- The checksums of the rows of the vector file from `slot` on, as little-endian uint64.
CREATE TABLE checksums(slot INTEGER PRIMARY KEY, checksums BLOB NOT NULL) STRICT
"""

SCHEMA = f"""
CREATE TABLE state(
    seq INTEGER NOT NULL,       -- Rises with every commit.
    state TEXT NOT NULL         -- `State` as JSON.
) STRICT;
INSERT INTO state VALUES (0, '{{}}');

-- Values that seldom change: "name", "settings", "kept" (see `SlotMap`), "damaged" (see
-- `Integrity`), "queries", "projection" (see `State.given_projection`) and "writer/ID", one for
-- each writer that has raised its fence (see `fencing`).
CREATE TABLE parts(name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;

-- Every vector ever written gets the next serial, so replacing an item changes its serial.
CREATE TABLE items(
    serial INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    payload TEXT NOT NULL
) STRICT;
{CHECKSUMS_TABLE};

-- The last change to each serial since compaction: what a reader needs to catch up.
CREATE TABLE changes(
    serial INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL,
    gone INTEGER NOT NULL       -- Deleted or replaced; otherwise its payload was patched.
) STRICT;
CREATE INDEX changes_by_seq ON changes(seq, gone);
CREATE TRIGGER note_removal AFTER DELETE ON items BEGIN
    INSERT OR REPLACE INTO changes SELECT old.serial, seq, TRUE FROM state;
END;
CREATE TRIGGER note_patch AFTER UPDATE OF payload ON items BEGIN
    INSERT OR REPLACE INTO changes SELECT old.serial, seq, FALSE FROM state;
END
"""


@dataclass(frozen=True, kw_only=True)
class GenerationMeta:
    """The metadata of the current generation: enough to check its file, and to plan the next."""

    number: int
    size: int  # Of its file, in bytes.
    checksum: int  # Its file's CRC-32.
    projection_version: int
    length: int  # It indexes the slots below this.
    trained_length: int  # The number of slots when its projection and centroids were trained,
    trained_count: int  # the number of live items then,
    trained_cost: float  # and the estimated cost of a usual search then.


@dataclass(frozen=True, kw_only=True)
class TextMeta:
    """The metadata of the saved text index."""

    seq: int  # The commit that it is of,
    length: int  # and the number of slots then.
    signature: int  # A hash of its fields, its language and the analyzer's version.
    checksum: int  # Its file's CRC-32.


@dataclass(frozen=True, kw_only=True)
class State:
    """The counters of a collection, which every commit stores anew."""

    epoch: int = 0  # Names the vector file. Compaction raises it, and renumbers the slots.
    length: int = 0  # Rows committed to the vector file.
    damage_reports: int = 0  # Rises whenever the part "damaged" is written.
    dropped: int = 0  # Rows that compactions have removed from the vector file, in all.
    generation: GenerationMeta | None = None
    generations: int = 0  # How many have been published.
    builds_asked: int = 0
    builds_done: int = 0  # A build request is pending while this is behind `builds_asked`.
    refits_asked: int = 0
    refits_done: int = 0  # The same, for requests to train anew however fresh the generation is.
    effort: float = 1.0  # The monitor's effort factor,
    failed_effort: float = 0.0  # and the highest at which it has seen recall fall short.
    given_projection: int | None = None
    """In a shard that fits none, the version of the projection that it was given; 0 until then."""
    text: TextMeta | None = None
    configured: int = 0  # Rises whenever the part "settings" changes.
    purge_at: int = 0  # The last build request that asked for every deleted byte to be removed.

    @property
    def awaits_purge(self) -> bool:
        return self.purge_at > self.builds_done

    @property
    def has_newer_projection(self) -> bool:
        """Whether it was given a projection that its index is not yet built on."""
        built_on = self.generation.projection_version if self.generation else 0
        return (self.given_projection or 0) > built_on


STATE, SETTINGS = Format(State), Format(Settings)


def read_state(connection: apsw.Connection) -> tuple[int, State]:
    seq, state = connection.execute("SELECT seq, state FROM state").get
    return seq, STATE.decode(state, "a collection's state")


def write_state(connection: apsw.Connection, state: State) -> None:
    connection.execute("UPDATE state SET state = ?", (STATE.encode(state).decode(),))


def read_settings(connection: apsw.Connection, label: str) -> Settings:
    return SETTINGS.decode(read_part(connection, "settings"), label)


def read_part(connection: apsw.Connection, name: str) -> bytes:
    return connection.execute("SELECT value FROM parts WHERE name = ?", (name,)).get or b""


def write_part(connection: apsw.Connection, name: str, value: bytes) -> None:
    connection.execute("INSERT OR REPLACE INTO parts VALUES (?, ?)", (name, value))


def read_serials(connection: apsw.Connection, name: str) -> Ints:
    """A part that holds rising serials, as compressed differences."""
    part = read_part(connection, name)
    return np.frombuffer(part and zlib_ng.decompress(part), "<i8").cumsum()


def write_serials(connection: apsw.Connection, name: str, serials: Ints) -> None:
    steps = np.diff(serials, prepend=0).astype("<i8")
    write_part(connection, name, zlib_ng.compress(steps.tobytes()))


@dataclass(frozen=True)
class SlotMap:
    """Maps SQLite's serials to slots in the vector file, so that compaction rewrites no item.

    The file starts with the rows that the last compaction `kept`. Each later row's slot is its
    serial less the rows `dropped` so far.
    """

    kept: Ints
    dropped: int

    def slots(self, serials: Ints) -> Slots:
        slots = serials - self.dropped
        if len(self.kept):
            old = slots < len(self.kept)
            slots[old] = np.searchsorted(self.kept, serials[old])
        return slots

    def serials(self, slots: Slots) -> Ints:
        serials = slots + self.dropped
        if len(self.kept):
            old = slots < len(self.kept)
            serials[old] = self.kept[slots[old]]
        return serials
