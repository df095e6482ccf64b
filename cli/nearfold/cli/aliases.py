"""`nearfold alias`."""

import json
from typing import Annotated

import typer

from nearfold.cli.options import JsonOption, Target, connects
from nearfold.cli.output import console, print_result, print_table

app = typer.Typer()

_Alias = Annotated[str, typer.Argument(help="The alias.")]


@app.command("set")
@connects
def set_(
    target: Target,
    alias: _Alias,
    collection: Annotated[str, typer.Argument(help="The collection that it is to point to.")],
    as_json: JsonOption = False,
) -> None:
    """Create an alias, or switch it to another collection in one step.

    \b
    nearfold alias set notes notes-v2
    """
    with target.client() as nf:
        previous = nf.list_aliases().get(alias)
        nf.set_alias(alias, collection)
    was = f', and no longer to "{previous}"' if previous not in (None, collection) else ""
    said = f'"{alias}" points to "{collection}"{was}.'
    print_result(as_json, said, alias=alias, collection=collection, previous=previous)


@app.command("list")
@connects
def list_(target: Target, as_json: JsonOption = False) -> None:
    """List the aliases, with the collections that they point to."""
    with target.client() as nf:
        aliases = nf.list_aliases()
    if as_json:
        print(json.dumps(aliases))
    elif aliases:
        print_table(["alias", "collection"], aliases.items())
    else:
        console.print("No aliases yet. Make one with: nearfold alias set ALIAS COLLECTION")


@app.command("drop")
@connects
def drop(target: Target, alias: _Alias, as_json: JsonOption = False) -> None:
    """Remove an alias. Its collection stays.

    \b
    nearfold alias drop notes
    """
    with target.client() as nf:
        nf.drop_alias(alias)
    print_result(as_json, f'Dropped the alias "{alias}".', alias=alias)
