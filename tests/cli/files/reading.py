import json

import pyarrow as pa
import pyarrow.parquet as pq

from nearfold.cli.files.checking import checked
from nearfold.cli.files.side import SideFiles, opened
from nearfold.cli.files.source import ReadOptions


def read(*paths, ids=None, payloads=None, **options):
    """A file's ids, vectors and payloads, as an import would store them."""
    sides = SideFiles(ids=ids, payloads=payloads)
    with opened([*paths], sides, ReadOptions(**options)) as source:
        batches = list(checked(source.batches(), "l2"))
    return (
        [each for batch in batches for each in batch.ids or ()],
        [vector for batch in batches for vector in batch.vectors.tolist()],
        [json.loads(payload) for batch in batches for payload in batch.payloads],
    )


def notes_of(path, payloads=None, **options):
    """What an import would report of a file."""
    with opened([path], SideFiles(payloads=payloads), ReadOptions(**options)) as source:
        list(source.batches())
    return source.notes


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=4)


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
