"""Refuses a write that its sender gave up on, even if the news of that never arrives.

A writer numbers its writes, and raises its fence whenever one fails with the outcome unknown. Once
a write with that fence has been committed, none below it can be, except those that the writer was
still waiting for. See docs/client.md.
"""

import apsw

from nearfold.index.errors import FencedError
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.formats import Format
from nearfold.index.storage.schema import read_part, write_part
from nearfold.index.values.writes import Writer

_PREFIX = "writer/"
_FENCE = Format(tuple[int, tuple[int, ...]])  # `Writer.fence` and `Writer.spared`.
_WRITERS_KEPT = 4096  # The writers whose fences rose most recently.


def fence(connection: apsw.Connection, writer: Writer) -> None:
    """Within a commit, refuses a write that was given up, or records a fence that has risen."""
    if _is_new(writer, read_part(connection, _PREFIX + writer.id)):
        recorded = _FENCE.encode((writer.fence, writer.spared))
        write_part(connection, _PREFIX + writer.id, recorded)  # It gets the top rowid.
        connection.execute(
            "DELETE FROM parts WHERE rowid IN (SELECT rowid FROM parts WHERE name GLOB ?"
            " ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (_PREFIX + "*", _WRITERS_KEPT),
        )


def fence_alone(store: CollectionStore, writer: Writer) -> None:
    """As `fence`, outside any write. It commits only if the fence has risen."""
    with store.read() as transaction:
        is_new = _is_new(writer, transaction.part(_PREFIX + writer.id))
    if is_new:
        with store.write(freeing=True) as commit:  # It may be the first step of a delete.
            fence(commit.connection, writer)


def _is_new(writer: Writer, recorded: bytes) -> bool:
    """Whether the writer's fence has risen. Raises `FencedError` if this write was given up."""
    highest, spared = _FENCE.decode(recorded or b"[0,[]]", "a writer's fence")
    if writer.number < highest and writer.number not in spared:
        raise FencedError(
            f"the write has number {writer.number}, but its writer has since raised its fence to"
            f" {highest}; if it is still wanted, send it again with a new number"
        )
    return writer.fence > highest
