"""Prints items and hits, and reads a query's numbers."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from nearfold.cli.output import UserError, console
from nearfold.client import Hit, Hits, Item

_SHOWN_FIELDS = 4
_SHOWN_CHARACTERS = 120
_FORMATS = {"score": "#.4g", "distance": "#.4g", "relevance": ".2f"}


def numbers(text: str) -> np.ndarray:
    try:
        return np.array(re.split(r"\s*,\s*|\s+", text.strip("[] \n")), float)
    except ValueError as error:
        raise UserError(f"--vector needs numbers between commas: {error}") from None


def described(item: Item) -> dict[str, Any]:
    """An item or a hit, for JSON."""
    return {"id": item.id, **_measures(item), "payload": item.payload}


def print_hits(query: str | None, hits: Hits, *, all_fields: bool) -> None:
    if query is not None:
        console.print(f"Query {shown(query)}")
    if hits.missing_shards:
        console.print(f"Shards down, and not searched: {', '.join(map(str, hits.missing_shards))}")
    print_items(hits, all_fields=all_fields)


def print_items(items: Sequence[Item], *, all_fields: bool) -> None:
    if not items:
        console.print("No items match.")
        return
    names = _field_names((item.payload or {} for item in items), all_fields)
    columns = names if all_fields else names[:_SHOWN_FIELDS]
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("id", overflow="fold")
    for heading in _measures(items[0]):
        table.add_column(heading, justify="right", no_wrap=True)
    for name in columns:
        table.add_column(shown(name), overflow="fold")
    for item in items:
        measures = (format(value, _FORMATS[name]) for name, value in _measures(item).items())
        cells = (shown((item.payload or {}).get(name, ""), _SHOWN_CHARACTERS) for name in columns)
        table.add_row(shown(item.id), *measures, *cells)
    console.print(table)
    if hidden := names[len(columns) :]:
        console.print(f"--field shows the others: {shown(', '.join(hidden), _SHOWN_CHARACTERS)}")


def shown(value: object, most: int | None = None) -> str:
    """On one line, with what a terminal would obey spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if most and len(text) > most:
        text = f"{text[:most]}..."
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _measures(item: Item) -> dict[str, float]:
    """Those of a hit's score, distance and relevance that it has."""
    given = {name: getattr(item, name) for name in _FORMATS} if isinstance(item, Hit) else {}
    return {name: x for name, x in given.items() if x is not None and not math.isnan(x)}


def _field_names(payloads: Iterable[Mapping[str, Any]], with_images: bool) -> list[str]:
    names = (
        name
        for payload in payloads
        for name, value in payload.items()
        if with_images or not str(value).startswith("data:image/")
    )
    return list(dict.fromkeys(names))
