"""`nearfold import` and `nearfold export`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from nearfold.cli import importer
from nearfold.cli.files.formats import opened
from nearfold.cli.files.source import Batch, ReadOptions, composed, prefetched
from nearfold.cli.importer import (
    ImportOptions,
    Outcome,
    OvertakenError,
    PartlyWrittenError,
)
from nearfold.cli.options import (
    CollectionArgument,
    ForceOption,
    JsonOption,
    Target,
    WhereOption,
    check_free,
    connects,
    filter_of,
)
from nearfold.cli.output import UserError, errors_naming, print_result, tracked
from nearfold.client import Client, NotFoundError

_RACES = 3  # An import can lose the collection, then the bare row numbers, then its prefix.
_PAGE_SIZE = 10_000  # The most that a server allows.


@connects
def import_(
    target: Target,
    collection: Annotated[str, typer.Argument(help="Created if it does not exist.")],
    file: Annotated[Path, typer.Argument(help="A file of vectors, or a folder of images.")],
    options: ImportOptions,
    reading: ReadOptions,
    as_json: JsonOption = False,
) -> None:
    """Store the vectors of a file, or the textures of a folder of images.

    Reads .npy, .npz, .fvecs, .bvecs, .hdf5, .parquet, .jsonl, .csv and .tsv.
    The whole file is checked before anything is written.

    \b
    nearfold import notes embeddings.parquet
    nearfold import wines wines.csv --vector-columns 'acidity..alcohol' --scale range
    nearfold import fabrics ~/Pictures/fabrics
    """
    with target.client() as nf:
        try:
            outcome, notes = _import(nf, collection, file, reading, options)
        except PartlyWrittenError:
            raise
        except UserError as error:
            raise UserError(f"{error}\nNothing was written.") from None
        info = nf.collection(collection).info()

    report = list(notes)
    if (prefix := outcome.numbered_after) is not None:
        report.append(f"Ids: the row numbers, from {prefix + '0'!r}")
    if outcome.created:
        scaled = ", scaled columns" if info.scales else ""
        report.append(f'Created "{info.name}": {info.dim} dimensions, {info.metric}{scaled}.')
    others = {"replaced": outcome.replaced, "skipped": outcome.skipped}
    also = "".join(f", {verb} {count:,}" for verb, count in others.items() if count)
    report.append(f'Added {outcome.added:,} items{also}. "{info.name}" holds {info.count:,}.')
    facts = {"collection": info.name, "dim": info.dim, "metric": info.metric, "count": info.count}
    print_result(as_json, "\n".join(report), **facts, **asdict(outcome), notes=notes)


def _import(
    nf: Client, name: str, file: Path, reading: ReadOptions, options: ImportOptions
) -> tuple[Outcome, list[str]]:
    """Imports the file, and starts again if another import overtakes it before it has written."""

    def attempt() -> tuple[Outcome, list[str]]:
        try:
            info = nf.collection(name).info()
        except NotFoundError:
            info = None
        known = replace(reading, dimensions=info.columns or (), dim=info.dim) if info else reading
        with opened(file, known) as source:
            return importer.run(nf, name, info, source, composed(file.name), options), source.notes

    for _ in range(_RACES):
        with suppress(OvertakenError):
            return attempt()
    return attempt()


@connects
def export(
    target: Target,
    collection: CollectionArgument,
    file: Annotated[Path, typer.Argument(help="Ends in .parquet, .jsonl, .csv or .tsv.")],
    where: WhereOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a collection to a file that imports as the same collection.

    \b
    nearfold export notes notes.parquet
    nearfold export notes recent.csv --where '{"year": {"$gte": 2020}}'
    """
    from nearfold.cli.files.writing import write

    matching, count = filter_of(where), 0
    with target.client() as nf, errors_naming(file):
        check_free(file, force)
        info = nf.collection(collection).info()
        items = nf.collection(info.name)

        def pages() -> Iterator[Batch]:
            nonlocal count
            for page in items.scroll_pages(matching, page_size=_PAGE_SIZE):
                if page.ids:
                    count += len(page.ids)
                    yield Batch(page.ids, page.ids, np.asarray(page.vectors), page.payload_texts)

        with tracked("Exporting", prefetched(pages()), items.count(matching)) as batches:
            files = [*map(str, write(file, info, batches))]
    said = f"Wrote {count:,} items: {' and '.join(files)}"
    print_result(as_json, said, collection=info.name, count=count, files=files)
