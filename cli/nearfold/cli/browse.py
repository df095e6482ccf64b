"""`nearfold scroll`, `facets` and `fields`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from nearfold.cli.hits import described, print_items, shown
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
from nearfold.cli.output import console, print_table

_SHOWN_CHARACTERS = 80


@connects
def scroll(
    target: Target,
    collection: CollectionArgument,
    where: WhereOption = None,
    order_by: Annotated[
        str | None, option("--order-by", "A field of numbers or dates; -FIELD for largest first.")
    ] = None,
    limit: Annotated[int, option("--limit", "How many items to list.", min=1)] = 20,
    page_token: Annotated[
        str | None, option("--page-token", "Go on from where an earlier scroll stopped.")
    ] = None,
    fields: FieldsOption = None,
    as_json: JsonOption = False,
) -> None:
    """List items, in order of id or of a field.

    \b
    nearfold scroll notes --order-by=-year --limit 50
    """
    with target.client() as nf:
        *_, last = pages = list(
            nf.collection(collection).scroll_pages(
                filter_of(where),
                order_by=order_by,
                limit=limit,
                with_payloads=fields or True,
                with_vectors=False,
                page_token=page_token,
            )
        )
    items, token = [item for page in pages for item in page.items()], last.next_page_token
    if as_json:
        print(json.dumps({"items": [*map(described, items)], "next_page_token": token}))
        return
    print_items(items, all_fields=bool(fields))
    if token:
        console.print(f"For more, add --page-token={token}", soft_wrap=True)


@connects
def facets(
    target: Target,
    collection: CollectionArgument,
    field: Annotated[str, typer.Argument(help="A payload field.")],
    where: WhereOption = None,
    limit: Annotated[int, option("--limit", "How many values to list.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Count the items that hold each value of a field.

    \b
    nearfold facets notes year --where '{"topic": "chess"}'
    """
    with target.client() as nf:
        found = nf.collection(collection).facets(field, filter_of(where), limit=limit)
    if as_json:
        print(json.dumps({"facets": [facet._asdict() for facet in found]}))
    elif not found:
        console.print(f"No matching item has a string, number or boolean in {shown(field)}.")
    else:
        rows = [(shown(value, _SHOWN_CHARACTERS), f"{count:,}") for value, count in found]
        print_table([shown(field), "items"], rows)


@connects
def fields(target: Target, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """List the fields that payloads have.

    \b
    nearfold fields notes
    """
    with target.client() as nf:
        found = nf.collection(collection).fields()
    if as_json:
        print(json.dumps({"fields": [*map(asdict, found)]}))
    elif not found:
        console.print("No item has a payload field.")
    else:
        rows = [
            (shown(each.path, _SHOWN_CHARACTERS), f"{each.count:,}", ", ".join(each.kinds))
            for each in found
        ]
        print_table(["field", "items", "kinds"], rows)
