"""`nearfold import` and `nearfold export`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from nearfold.cli import importer
from nearfold.cli.arguments import (
    CollectionArgument,
    ForceOption,
    ShardsOption,
    WhereOption,
    check_free,
    filter_of,
)
from nearfold.cli.files.formats import naming, opened
from nearfold.cli.files.source import Choices, Row, in_batches
from nearfold.cli.importer import Existing, Outcome, OvertakenError, PartlyWrittenError, Wishes
from nearfold.cli.options import JsonOption, Target, connects, option
from nearfold.cli.output import UserError, console
from nearfold.cli.progress import tracked
from nearfold.client import Client, NotFoundError

_RACES = 3  # An import can lose the collection, then the bare row numbers, then its prefix.
_READING = {"rich_help_panel": "Reading the file"}
_CREATING = {"rich_help_panel": "A new collection"}


@connects
def import_(
    target: Target,
    collection: Annotated[str, typer.Argument(help="Created if it does not exist.")],
    file: Annotated[Path, typer.Argument(help="A file of vectors, or a folder of images.")],
    existing: Annotated[
        Existing, option("--existing", "What to do with an id that is already stored.")
    ] = Existing.FAIL,
    id_prefix: Annotated[str | None, option("--id-prefix", "Put this before every id.")] = None,
    metric: Annotated[
        Literal["cosine", "l2", "dot"] | None,
        option("--metric", "By default the file's, l2 if scaled, or else cosine.", **_CREATING),
    ] = None,
    scale: Annotated[
        Literal["none", "range", "std"] | None,
        option("--scale", "Divide each column, and queries, by its spread.", **_CREATING),
    ] = None,
    reduced_dim: Annotated[
        int | None, option("--reduced-dim", "By default chosen from the data.", min=1, **_CREATING)
    ] = None,
    shards: ShardsOption = None,
    extension: Annotated[
        str | None, option("--format", "Such as csv, if the extension does not say.", **_READING)
    ] = None,
    id_column: Annotated[
        str | None, option("--id-column", "By default id. '' numbers the rows.", **_READING)
    ] = None,
    vector_columns: Annotated[
        str | None, option("--vector-columns", "Such as 'a,b', 'a..z' or 'dim_*'.", **_READING)
    ] = None,
    ignore: Annotated[
        list[str] | None,
        option("--ignore", "A column, array or image to leave out. Takes *.", **_READING),
    ] = None,
    delimiter: Annotated[
        str | None, option("--delimiter", "One character, or tab.", **_READING)
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, option("--decimal", "The decimal mark.", **_READING)
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            envvar="NEARFOLD_HEADER",
            help="Whether the first row names the columns.",
            rich_help_panel=_READING["rich_help_panel"],
        ),
    ] = None,
    encoding: Annotated[
        str, option("--encoding", "Such as cp1252 or utf-16.", show_default="utf-8", **_READING)
    ] = Choices.encoding,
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
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise typer.BadParameter("give one character, or tab", param_hint="--delimiter")
    choices = Choices(
        id_column=id_column,
        vector_columns=vector_columns,
        ignore=ignore or (),
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        encoding=encoding,
    )
    wishes = Wishes(
        metric=metric,
        scale=scale,
        reduced_dim=reduced_dim,
        shards=shards,
        id_prefix=id_prefix,
        existing=existing,
    )
    with target.client() as nf:
        try:
            outcome, notes = _import(nf, collection, file, extension, choices, wishes)
        except PartlyWrittenError:
            raise
        except UserError as error:
            raise UserError(f"{error}\nNothing was written.") from None
        info = nf.collection(collection).info()

    if as_json:
        facts = {
            "collection": info.name,
            "dim": info.dim,
            "metric": info.metric,
            "count": info.count,
        }
        print(json.dumps(facts | asdict(outcome) | {"notes": notes}))
        return
    report = list(notes)
    if (prefix := outcome.numbered_after) is not None:
        report.append(f"Ids: the row numbers, from {prefix + '0'!r}")
    if outcome.created:
        scaled = ", scaled columns" if info.scales else ""
        report.append(f'Created "{info.name}": {info.dim} dimensions, {info.metric}{scaled}.')
    others = {"replaced": outcome.replaced, "skipped": outcome.skipped}
    also = "".join(f", {verb} {count:,}" for verb, count in others.items() if count)
    report.append(f'Added {outcome.added:,} items{also}. "{info.name}" holds {info.count:,}.')
    console.print("\n".join(report), soft_wrap=True)


def _import(
    nf: Client, name: str, file: Path, extension: str | None, choices: Choices, wishes: Wishes
) -> tuple[Outcome, list[str]]:
    """An import that another has overtaken begins again, and so does what it would do after it."""

    def attempt() -> tuple[Outcome, list[str]]:
        try:
            info = nf.collection(name).info()
        except NotFoundError:
            info = None
        dimensions = info.columns or () if info else ()
        with opened(file, replace(choices, dimensions=dimensions), extension) as source:
            return importer.run(nf, name, info, source, file.name, wishes), source.notes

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
    with target.client() as nf, naming(file):
        check_free(file, force)
        info = nf.collection(collection).info()
        items = nf.collection(info.name)

        def rows() -> Iterator[Row]:
            nonlocal count
            for item in items.scroll(matching):
                count += 1
                yield Row(item.id, item.id, np.asarray(item.vector), item.payload or {})

        with tracked("Exporting", in_batches(rows()), items.count(matching)) as batches:
            files = [*map(str, write(file, info, batches))]
    if as_json:
        print(json.dumps({"collection": info.name, "count": count, "files": files}))
    else:
        console.print(f"Wrote {count:,} items: {' and '.join(files)}", soft_wrap=True)
