"""`nearfold search`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich import box
from rich.table import Table

from nearfold.cli.files import gabor
from nearfold.cli.files.checking import checked, numbered
from nearfold.cli.files.formats import opened, reader
from nearfold.cli.files.source import ReadOptions
from nearfold.cli.options import (
    CollectionArgument,
    JsonOption,
    Target,
    WhereOption,
    connects,
    filter_of,
    option,
)
from nearfold.cli.output import UserError, console, errors_naming
from nearfold.client import Collection, Hit, Hits

_SHOWN_FIELDS = 4
_SHOWN_CHARACTERS = 120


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
    k: Annotated[int, option("--k", "Hits for each query.")] = 10,
    where: WhereOption = None,
    relevant: Annotated[
        list[str] | None, option("--relevant", "Mark this id relevant. May be repeated.")
    ] = None,
    irrelevant: Annotated[
        list[str] | None, option("--irrelevant", "Mark this id not relevant. May be repeated.")
    ] = None,
    fields: Annotated[
        list[str] | None, option("--field", "Show this payload field. May be repeated.")
    ] = None,
    target_recall: Annotated[
        float | None, option("--target-recall", "The recall to aim for.", show_default="0.99")
    ] = None,
    exact: Annotated[bool, option("--exact", "Compare with every item.")] = False,
    allow_partial: Annotated[
        bool, option("--allow-partial", "Answer even while some shards are down.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Find the items nearest to a stored item, a vector or an image.

    \b
    nearfold search notes --like 17 --where '{"year": 2020}'
    nearfold search notes --like 17 --relevant 40 --relevant 52 --irrelevant 9
    nearfold search fabrics --image swatch.jpg
    """
    if sum(query is not None for query in (like, vector, image, queries)) != 1:
        raise typer.BadParameter("give one of --like, --vector, --image and --queries")
    if queries and (relevant or irrelevant):
        raise typer.BadParameter("marks belong to one query, so they cannot go with --queries")
    options: dict[str, Any] = {
        "k": k,
        "where": filter_of(where),
        "target_recall": target_recall,
        "exact": exact,
        "allow_partial": allow_partial,
        "with_payloads": fields or True,
    }
    with target.client() as nf:
        items = nf.collection(collection)
        if queries:
            answers = _search_file(items, queries, options)
        else:
            query = (
                _texture(items, image) if image else None if vector is None else _numbers(vector)
            )
            options |= {"relevant": relevant or None, "irrelevant": irrelevant or None}
            answers = iter([(None, items.search(query, like=like, **options))])
        for name, hits in answers:
            if as_json:
                named = {} if name is None else {"query": name}
                missing = {"missing_shards": hits.missing_shards} if allow_partial else {}
                print(json.dumps(named | {"hits": [*map(_described, hits)]} | missing))
            else:
                _print(name, hits, all_fields=bool(fields))


def _numbers(text: str) -> np.ndarray:
    try:
        return np.array(re.split(r"\s*,\s*|\s+", text.strip("[] \n")), float)
    except ValueError as error:
        raise UserError(f"--vector needs numbers between commas: {error}") from None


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
    items: Collection, file: Path, options: dict[str, Any]
) -> Iterator[tuple[str | None, Hits]]:
    info = items.info()
    with opened(file, ReadOptions(dimensions=info.columns or (), dim=info.dim)) as source:
        for names, batch in numbered(checked(source.batches(), info.metric), ""):
            yield from zip(names, items.search_batch(batch.vectors, **options), strict=True)


def _described(hit: Hit) -> dict[str, Any]:
    learned = {} if hit.relevance is None else {"relevance": hit.relevance}
    return {"id": hit.id, "distance": hit.distance, **learned, "payload": hit.payload}


def _print(query: str | None, hits: Hits, *, all_fields: bool) -> None:
    if query is not None:
        console.print(f"Query {_shown(query)}")
    if hits.missing_shards:
        console.print(f"Shards down, and not searched: {', '.join(map(str, hits.missing_shards))}")
    if not hits:
        console.print("No items match.")
        return
    payloads = hits.payloads or []
    names = list(
        dict.fromkeys(
            name
            for payload in payloads
            for name, value in payload.items()
            if all_fields or not str(value).startswith("data:image/")
        )
    )
    shown = names if all_fields else names[:_SHOWN_FIELDS]
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("id", overflow="fold")
    for heading in ["distance"] if hits.relevance is None else ["distance", "relevance"]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name in shown:
        table.add_column(_shown(name), overflow="fold")
    for hit, payload in zip(hits, payloads, strict=True):
        learned = [] if hit.relevance is None else [f"{hit.relevance:.2f}"]
        cells = (_shown(payload.get(name, ""), _SHOWN_CHARACTERS) for name in shown)
        table.add_row(_shown(hit.id), f"{hit.distance:#.4g}", *learned, *cells)
    console.print(table)
    if hidden := names[len(shown) :]:
        console.print(f"--field shows the others: {_shown(', '.join(hidden), _SHOWN_CHARACTERS)}")


def _shown(value: object, most: int | None = None) -> str:
    """On one line, with what a terminal would obey spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if most and len(text) > most:
        text = f"{text[:most]}..."
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
