"""`nearfold search`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from nearfold.cli.files import gabor
from nearfold.cli.files.formats import reader
from nearfold.cli.files.source import Batch
from nearfold.cli.hits import described, numbers, print_hits
from nearfold.cli.options import (
    CollectionArgument,
    FieldsOption,
    JsonOption,
    Target,
    WhereOption,
    connects,
    filter_of,
    option,
)
from nearfold.cli.output import UserError, errors_naming
from nearfold.cli.rows import rows_for
from nearfold.client import Collection, Hits


@connects
def search(
    target: Target,
    collection: CollectionArgument,
    like: Annotated[str | None, option("--like", "Query by a stored item's id.")] = None,
    vector: Annotated[str | None, option("--vector", "Query by numbers: 0.1,0.2,0.3")] = None,
    image: Annotated[Path | None, option("--image", "Query by an image's texture.")] = None,
    queries: Annotated[
        Path | None, option("--queries", "Query by each row of a file that import reads.")
    ] = None,
    text: Annotated[str | None, option("--text", "Query by words, alone or as well.")] = None,
    text_from: Annotated[
        str | None, option("--text-from", "The field of --queries with each query's words.")
    ] = None,
    where_from: Annotated[
        str | None, option("--where-from", "The field of --queries with each query's filter.")
    ] = None,
    k: Annotated[int, option("--k", "Hits for each query.")] = 10,
    offset: Annotated[int, option("--offset", "Skip this many hits.")] = 0,
    where: WhereOption = None,
    relevant: Annotated[
        list[str] | None, option("--relevant", "Mark this id relevant. May be repeated.")
    ] = None,
    irrelevant: Annotated[
        list[str] | None, option("--irrelevant", "Mark this id not relevant. May be repeated.")
    ] = None,
    exclude: Annotated[
        list[str] | None, option("--exclude", "Never return this id. May be repeated.")
    ] = None,
    group_by: Annotated[str | None, option("--group-by", "A field to group hits by.")] = None,
    group_size: Annotated[int, option("--group-size", "The most hits in a group.")] = 1,
    diversity: Annotated[float, option("--diversity", "From 0 to 1, the most varied.")] = 0.0,
    fields: FieldsOption = None,
    target_recall: Annotated[
        float | None, option("--target-recall", "The recall to aim for.", show_default="0.99")
    ] = None,
    exact: Annotated[bool, option("--exact", "Compare with every item.")] = False,
    allow_partial: Annotated[
        bool, option("--allow-partial", "Answer even while some shards are down.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Find the items that best match some words, a stored item, a vector or an image.

    \b
    nearfold search notes --like 17 --where '{"year": 2020}'
    nearfold search notes --like 17 --relevant 40 --relevant 52 --irrelevant 9
    nearfold search notes --text 'boundary layer' --offset 10
    nearfold search fabrics --image swatch.jpg
    """
    given = sum(query is not None for query in (like, vector, image, queries))
    if given > 1 or (not given and text is None):
        raise typer.BadParameter("give one of --like, --vector, --image and --queries, or --text")
    if queries and (relevant or irrelevant or text is not None):
        raise typer.BadParameter("marks and --text belong to one query, and not to --queries")
    if not queries and (text_from or where_from):
        raise typer.BadParameter("--text-from and --where-from name fields of --queries")
    options: dict[str, Any] = {
        "k": k,
        "offset": offset,
        "where": filter_of(where),
        "exclude": exclude,
        "group_by": group_by,
        "group_size": group_size,
        "diversity": diversity,
        "target_recall": target_recall,
        "exact": exact,
        "allow_partial": allow_partial,
        "with_payloads": fields or True,
    }
    with target.client() as nf:
        items = nf.collection(collection)
        if queries:
            answers = _search_file(items, queries, options, text_from, where_from)
        else:
            query = _texture(items, image) if image else None if vector is None else numbers(vector)
            options |= {"relevant": relevant or None, "irrelevant": irrelevant or None}
            answers = iter([(None, items.search(query, like=like, text=text, **options))])
        for name, hits in answers:
            if as_json:
                named = {} if name is None else {"query": name}
                missing = {"missing_shards": hits.missing_shards} if allow_partial else {}
                print(json.dumps(named | {"hits": [*map(described, hits)]} | missing))
            else:
                print_hits(name, hits, all_fields=bool(fields))


def _texture(items: Collection, image: Path) -> np.ndarray:
    if (dim := items.info().dim) != gabor.DIM:
        raise UserError(
            f'--image needs a collection imported from a folder of images; "{items.name}" has'
            f" {dim} dimensions, not {gabor.DIM}"
        )
    with errors_naming(image):
        images = reader("images")
        return np.asarray(images.texture(images.load(image)))


def _search_file(
    items: Collection,
    file: Path,
    options: dict[str, Any],
    text_from: str | None,
    where_from: str | None,
) -> Iterator[tuple[str | None, Hits]]:
    for names, batch in rows_for(items, file, needs_vector=not text_from):
        own: dict[str, Any] = {}
        if text_from:
            own["texts"] = _column(batch, text_from)
        if where_from:
            shared = [options["where"]] if options["where"] else []
            own["where"] = [{"$and": [each, *shared]} for each in _column(batch, where_from)]
        vectors = batch.vectors if batch.vectors.size else None
        yield from zip(names, items.search_batch(vectors, **options | own), strict=True)


def _column(batch: Batch, field: str) -> list[Any]:
    values = [json.loads(payload).get(field) for payload in batch.payloads]
    if None in values:
        raise UserError(f"{batch.places[values.index(None)]} of --queries has no field {field!r}")
    return values
