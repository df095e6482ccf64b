import json

from nearfold.cli.files.checking import checked
from nearfold.cli.files.formats import opened
from nearfold.cli.files.source import ReadOptions


def read(path, **options):
    """A file's ids, vectors and payloads, as an import would store them."""
    with opened(path, ReadOptions(**options)) as source:
        batches = list(checked(source.batches(), "l2"))
    return (
        [each for batch in batches for each in batch.ids or ()],
        [vector for batch in batches for vector in batch.vectors.tolist()],
        [json.loads(payload) for batch in batches for payload in batch.payloads],
    )
