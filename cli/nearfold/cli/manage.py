"""`nearfold list`, `info`, `drop`, `snapshot` and `restore`."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from nearfold.cli.hits import shown
from nearfold.cli.options import (
    CollectionArgument,
    ForceOption,
    JsonOption,
    ShardsOption,
    Target,
    check_free,
    connects,
    option,
)
from nearfold.cli.output import UserError, console, errors_naming, listed, print_result, print_table
from nearfold.client import Info, NotFoundError


@connects
def list_(target: Target, as_json: JsonOption = False) -> None:
    """List the collections and aliases.

    \b
    nearfold list --server search.example.org:7450 --tls
    """
    _list(target, as_json)


@connects
def info(
    target: Target,
    collection: Annotated[str | None, typer.Argument(help="Without one, all are listed.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a collection's settings and size, and the state of its index.

    \b
    nearfold info notes
    """
    if collection is None:
        _list(target, as_json)
        return
    with target.client() as nf:
        about = nf.collection(collection).info()
    if as_json:
        print(json.dumps(asdict(about)))
        return
    stems = "no" if about.language == "none" else about.language
    facts = {
        "name": about.name,
        "items": f"{about.count:,}",
        "dimensions": about.dim,
        "columns": about.columns and listed(about.columns),
        "metric": about.metric + (", on scaled columns" if about.scales else ""),
        "text fields": about.text_fields and f"{listed(about.text_fields)}, with {stems} stems",
        "model": about.model and shown(about.model),
        "on disk": decimal(about.disk_bytes),
        **{
            f"shard {number}": f"{shard.count:,} items on node {shard.node}"
            for number, shard in enumerate(about.shards)
        },
        "index": _index(about),
        "projection": about.generation
        and f"{about.projection} WMDS to {about.reduced_dim}, version {about.projection_version}",
        "maintenance": about.task and f"{about.task}, {about.progress or 0:.0%}",
        "last error": about.error,
        "replica's age": about.snapshot_age_seconds and f"{about.snapshot_age_seconds:,.0f} s",
    }
    for name, value in facts.items():
        if value:
            console.print(f"{name:<14}{value}", soft_wrap=True)


@connects
def drop(
    target: Target,
    collection: Annotated[str, typer.Argument(help="A collection's own name.")],
    yes: Annotated[bool, option("--yes", "Do not ask first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove a collection with its items and sessions, for good.

    \b
    nearfold drop notes --yes
    """
    with target.client() as nf:
        if not yes:
            if not sys.stdin.isatty():
                raise UserError(f'dropping "{collection}" cannot be undone; confirm with --yes')
            count = nf.collection(collection).count()
            typer.confirm(f'Drop "{collection}" and its {count:,} items?', abort=True, err=True)
        nf.drop_collection(collection)
    print_result(as_json, f'Dropped "{collection}".', collection=collection)


@connects
def snapshot(
    target: Target,
    collection: CollectionArgument,
    file: Annotated[Path, typer.Argument(help="Where to save it. A replica loads NAME.zip.")],
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Save a collection as of one commit, while writes go on.

    \b
    nearfold snapshot notes notes.zip
    """
    with target.client() as nf, errors_naming(file):
        check_free(file, force)
        nf.collection(collection).snapshot(file)
        size = file.stat().st_size
    said = f'Saved "{collection}" to {file} ({decimal(size)}).'
    print_result(as_json, said, collection=collection, file=str(file), bytes=size)


@connects
def restore(
    target: Target,
    collection: Annotated[str, typer.Argument(help="A name that is not in use.")],
    file: Annotated[Path, typer.Argument(help="A file that `nearfold snapshot` saved.")],
    shards: ShardsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a collection from a snapshot. It appears whole or not at all.

    \b
    nearfold restore notes-copy notes.zip
    """
    with target.client() as nf, errors_naming(file):
        count = nf.restore(collection, file, shards=shards).count()
    said = f'Restored {count:,} items as "{collection}".'
    print_result(as_json, said, collection=collection, count=count)


def _list(target: Target, as_json: bool) -> None:
    found = []
    with target.client() as nf:
        aliases = nf.list_aliases()
        for name in nf.list_collections():
            with suppress(NotFoundError):  # It was dropped meanwhile.
                found.append(nf.collection(name).info())
    if as_json:
        print(json.dumps({"collections": [*map(asdict, found)], "aliases": aliases}))
    elif not found:
        console.print("No collections yet. Make one with: nearfold import NAME FILE")
    else:
        rows = [
            [each.name, f"{each.count:,}", str(each.dim), each.metric, decimal(each.disk_bytes)]
            for each in found
        ]
        print_table(["collection", "items", "dimensions", "metric", "on disk"], rows)
        for alias, name in aliases.items():
            console.print(f"{alias} is an alias of {name}")


def _index(about: Info) -> str:
    if not about.generation:
        return "none yet, so searches are exact"
    waiting = f"; {about.unindexed:,} newer items are scanned" if about.unindexed else ""
    return f"generation {about.generation}, {decimal(about.index_bytes or 0)}{waiting}"
