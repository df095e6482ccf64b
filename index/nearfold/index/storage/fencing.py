"""Refuses a write that its sender gave up on, even if the news of that never arrives.

A writer raises its epoch whenever one of its writes fails with the outcome unknown. Once a write of
the new epoch has been committed, none of an older epoch can be. See docs/client.md.
"""

from dataclasses import dataclass

import apsw

from nearfold.index.checks import check_range
from nearfold.index.errors import FencedError
from nearfold.index.storage.record import Record
from nearfold.index.storage.schema import read_part, write_part

_PREFIX = "writer/"
_WRITERS_KEPT = 4096  # Those that raised their epoch last.
_MAX_ID_BYTES = 64


@dataclass(frozen=True)
class Writer:
    """The process that sent a write, and how many of its writes had failed by then."""

    id: str
    epoch: int

    def __post_init__(self) -> None:
        check_range("the length of the writer's id", len(self.id.encode()), 1, _MAX_ID_BYTES)


def fence(connection: apsw.Connection, writer: Writer) -> None:
    """Within a commit, refuses an old epoch or records a new one. Epoch 0 takes no space."""
    if _is_new(writer, read_part(connection, _PREFIX + writer.id)):
        write_part(connection, _PREFIX + writer.id, b"%d" % writer.epoch)  # It gets the top rowid.
        connection.execute(
            "DELETE FROM parts WHERE rowid IN (SELECT rowid FROM parts WHERE name GLOB ?"
            " ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (_PREFIX + "*", _WRITERS_KEPT),
        )


def fence_alone(record: Record, writer: Writer) -> None:
    """As `fence`, outside any write. It commits only if the epoch is new."""
    with record.read() as reading:
        is_new = _is_new(writer, reading.part(_PREFIX + writer.id))
    if is_new:
        with record.write(freeing=True) as commit:  # It may be the first step of a delete.
            fence(commit.connection, writer)


def _is_new(writer: Writer, recorded: bytes) -> bool:
    """Whether the epoch is above the writer's newest. Raises `FencedError` if it is below."""
    newest = int(recorded or 0)
    if writer.epoch < newest:
        raise FencedError(
            f"the write has epoch {writer.epoch}, but its writer has since written with {newest};"
            " if it is still wanted, send it again with the writer's current epoch"
        )
    return writer.epoch > newest
