"""Migrates a collection from format 1 to 2, in one commit, so a crash leaves one or the other.

Format 1 had one CRC-32 for the whole vector file, where format 2 has a checksum for each row.
"""

from zlib_ng.zlib_ng import crc32

from nearfold.index.storage.disk.sqlite import Sqlite, has_table
from nearfold.index.storage.integrity import checksums_of, write_checksums
from nearfold.index.storage.schema import CHECKSUMS_TABLE, read_state, write_state
from nearfold.index.storage.vector_file import VectorFile, vector_path

_BYTES_PER_STEP = 4 << 20


def migrate(sqlite: Sqlite, dim: int) -> None:
    """Raises `DamagedError`, and changes nothing, if the vectors fail their old checksum."""
    with sqlite.connection() as connection:
        if has_table(connection, "checksums"):
            return
    with sqlite.write(freeing=True) as connection:
        if has_table(connection, "checksums"):  # Another process came first.
            return
        _, state = read_state(connection)
        expected = connection.execute("SELECT state ->> 'checksum' FROM state").get or 0
        file = VectorFile(vector_path(sqlite.path.parent, state.epoch), dim)
        if not file.reaches(state.length):
            raise sqlite.damaged(file.path, "is missing or cut short")
        connection.execute(CHECKSUMS_TABLE)
        rows, step, found = file.rows(state.length), _BYTES_PER_STEP // (4 * dim), 0
        for start in range(0, state.length, step):
            vectors = rows[start : start + step].copy()  # So that both sums are of the same bytes.
            found = crc32(vectors.data, found)
            write_checksums(connection, start, checksums_of(vectors))
        if found != expected:
            raise sqlite.damaged(file.path, "fails its checksum")
        write_state(connection, state)
