"""`nearfold import` and `nearfold export`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from nearfold.cli import exporter, importer
from nearfold.cli.files import side
from nearfold.cli.files.parts import name_of
from nearfold.cli.files.source import Batch, ReadOptions, prefetched
from nearfold.cli.importer import (
    ImportOptions,
    Outcome,
    OvertakenError,
    PartlyWrittenError,
)
from nearfold.cli.options import (
    ForceOption,
    JsonOption,
    Target,
    WhereOption,
    check_free,
    connects,
    filter_of,
    option,
)
from nearfold.cli.output import UserError, errors_naming, print_result, tracked
from nearfold.cli.settings import Changes
from nearfold.client import Client, NotFoundError

_RACES = 3  # An import can lose the collection, then the bare row numbers, then its prefix.


@connects
def import_(
    target: Target,
    collection: Annotated[str, typer.Argument(help="Created if it does not exist.")],
    files: Annotated[
        list[Path],
        typer.Argument(help="A file of vectors, the parts of one table, or a folder of images."),
    ],
    options: ImportOptions,
    settings: Changes,
    reading: ReadOptions,
    sides: side.SideFiles,
    as_json: JsonOption = False,
) -> None:
    """Store the vectors of a file, or the textures of a folder of images.

    Reads Parquet, Arrow, JSON, CSV, NumPy, HDF5, safetensors, TEXMEX and word2vec files,
    also as .gz or .zst. A table's parts may be named by their folder or by a pattern.
    The whole file is checked before anything is written.

    \b
    nearfold import notes embeddings.parquet
    nearfold import words vectors.tsv --payloads metadata.tsv
    nearfold import wines wines.csv --vector-columns 'acidity..alcohol' --scale range
    nearfold import fabrics ~/Pictures/fabrics
    """
    with target.client() as nf:
        try:
            outcome, notes = _import(nf, collection, files, sides, reading, options, settings)
        except PartlyWrittenError:
            raise
        except UserError as error:
            raise UserError(f"{error}\nNothing was written.") from None
        info = nf.collection(collection).info()

    report = list(notes)
    if (prefix := outcome.numbered_after) is not None:
        report.append(f"Ids: the row numbers, from {prefix + '0'!r}")
    if outcome.zeros:
        report.append(f"Left out {outcome.zeros:,} rows whose vectors are all zeros.")
    if outcome.created:
        scaled = ", scaled columns" if info.scales else ""
        report.append(f'Created "{info.name}": {info.dim} dimensions, {info.metric}{scaled}.')
    others = {"replaced": outcome.replaced, "skipped": outcome.skipped}
    also = "".join(f", {verb} {count:,}" for verb, count in others.items() if count)
    report.append(f'Added {outcome.added:,} items{also}. "{info.name}" holds {info.count:,}.')
    facts = {"collection": info.name, "dim": info.dim, "metric": info.metric, "count": info.count}
    print_result(as_json, "\n".join(report), **facts, **asdict(outcome), notes=notes)


def _import(
    nf: Client,
    name: str,
    files: list[Path],
    sides: side.SideFiles,
    reading: ReadOptions,
    options: ImportOptions,
    settings: Changes,
) -> tuple[Outcome, list[str]]:
    """Imports the file, and starts again if another import overtakes it before it has written."""

    def attempt() -> tuple[Outcome, list[str]]:
        try:
            info = nf.collection(name).info()
        except NotFoundError:
            info = None
        known = replace(reading, dimensions=info.columns or (), dim=info.dim) if info else reading
        with side.opened(files, sides, known) as source:
            outcome = importer.run(
                nf, name, info, source, name_of(files), options, settings.given()
            )
            return outcome, source.notes

    for _ in range(_RACES):
        with suppress(OvertakenError):
            return attempt()
    return attempt()


@connects
def export(
    target: Target,
    collection: Annotated[
        str, typer.Argument(help="A collection or alias. With --session it may be left out.")
    ],
    file: Annotated[
        Path | None, typer.Argument(help="Ends in .parquet, .jsonl, .csv or .tsv.")
    ] = None,
    where: WhereOption = None,
    session: Annotated[
        str | None, option("--session", "Write this session's marked items, with their marks.")
    ] = None,
    min_relevance: Annotated[
        float | None,
        option("--min-relevance", "With --session, write all items this relevant.", min=0, max=1),
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a collection to a file that imports as the same collection.

    \b
    nearfold export notes notes.parquet
    nearfold export notes recent.csv --where '{"year": {"$gte": 2020}}'
    nearfold export --session ID marks.csv
    nearfold export --session ID found.csv --min-relevance 0.5
    """
    from nearfold.cli.files.writing import write

    if session is None and file is None:
        raise typer.BadParameter("name a collection and then a file")
    if session is None and min_relevance is not None:
        raise typer.BadParameter("--min-relevance needs a --session")
    if session is not None and where is not None:
        raise typer.BadParameter("a session keeps the filter that it began with, so omit --where")
    name, file = (collection, file) if file else (None, Path(collection))
    matching, count = filter_of(where), 0
    with target.client() as nf, errors_naming(file):
        check_free(file, force)
        judge = None if session is None else nf.session(session)
        info = nf.collection(judge.collection if judge else collection).info()
        items = nf.collection(info.name)
        if not judge:
            rows = exporter.matching(items, matching)
        elif name and nf.collection(name).info().name != info.name:
            raise UserError(f'the session is on "{info.name}", not "{name}"')
        elif min_relevance is None:
            rows = exporter.marked(items, judge)
        else:
            rows = exporter.relevant(judge, min_relevance)

        def counted() -> Iterator[Batch]:
            nonlocal count
            for batch in rows.batches:
                count += len(batch)
                yield batch

        with tracked("Exporting", prefetched(counted()), rows.count) as batches:
            files = [*map(str, write(file, info, batches, rows.judgements))]
    said = f"Wrote {count:,} items: {' and '.join(files)}"
    if rows.left_out:
        said += f"\nLeft out {rows.left_out:,} marks on bare vectors or on deleted items."
    facts = {"collection": info.name, "count": count, "files": files}
    print_result(as_json, said, **facts, left_out=rows.left_out)
