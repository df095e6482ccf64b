"""`nearfold patch` and `update-vectors`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from nearfold.cli.options import (
    CollectionArgument,
    JsonOption,
    Target,
    WhereOption,
    connects,
    filter_of,
    json_object,
    option,
)
from nearfold.cli.output import UserError, print_result
from nearfold.cli.rows import rows_for


@connects
def patch(
    target: Target,
    collection: CollectionArgument,
    change: Annotated[str, typer.Argument(help="A JSON object. In it, null removes a field.")],
    ids: Annotated[list[str] | None, option("--id", "An item. May be repeated.")] = None,
    where: WhereOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge a change into payloads, by id or by filter.

    \b
    nearfold patch notes '{"public": false}' --where '{"year": {"$lt": 2020}}'
    """
    if bool(ids) == (where is not None):
        raise typer.BadParameter("give either --id or --where")
    merged = json_object("the change", change)
    with target.client() as nf:
        count = nf.collection(collection).patch(ids or None, merged, where=filter_of(where))
    print_result(as_json, f"Patched {count:,} items.", collection=collection, patched=count)


@connects
def update_vectors(
    target: Target,
    collection: CollectionArgument,
    file: Annotated[Path, typer.Argument(help="Ids and vectors, in a file that import reads.")],
    as_json: JsonOption = False,
) -> None:
    """Replace the vectors of stored items, and keep their payloads.

    \b
    nearfold update-vectors notes retrained.parquet
    """
    with target.client() as nf:
        items = nf.collection(collection)
        batches = [batch for _, batch in rows_for(items, file)]
        if not batches or not batches[0].ids:
            raise UserError(f"{file}: it has no ids, to say which items its vectors are for")
        ids = [item for batch in batches for item in batch.ids or ()]
        items.update_vectors(ids, np.concatenate([batch.vectors for batch in batches]))
    said = f"Replaced the vectors of {len(ids):,} items."
    print_result(as_json, said, collection=collection, updated=len(ids))
