"""Gathers the commands. Only the one that runs is imported, so that all start quickly."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nearfold import __version__

_ALLOCATIONS_PER_COLLECTION = 100_000

COMMANDS = {
    "demo": (
        "demo:demo",
        "Store labelled data, search it, play feedback from its labels, and measure it all.",
    ),
    "serve": ("serve:serve", "Run the service until it is interrupted."),
    "import": (
        "transfer:import_",
        "Store the vectors of a file, or the textures of a folder of images.",
    ),
    "export": (
        "transfer:export",
        "Write a collection to a file that imports as the same collection.",
    ),
    "search": (
        "search:search",
        "Find the items that best match some words, a stored item, a vector or an image.",
    ),
    "session": (
        "sessions:app",
        "Start, mark and list feedback sessions, and estimate what they have left to find.",
    ),
    "scroll": ("browse:scroll", "List items, in order of id or of a field."),
    "facets": ("browse:facets", "Count the items that hold each value of a field."),
    "fields": ("browse:fields", "List the fields that payloads have."),
    "patch": ("updates:patch", "Merge a change into payloads, by id or by filter."),
    "update-vectors": (
        "updates:update_vectors",
        "Replace the vectors of stored items, and keep their payloads.",
    ),
    "create": ("settings:create", "Create an empty collection."),
    "configure": (
        "settings:configure",
        "Change a collection's settings. Its indexes are rebuilt in the background.",
    ),
    "compact": (
        "settings:compact",
        "Remove every trace of deleted items from a collection's files.",
    ),
    "list": ("manage:list_", "List the collections and aliases."),
    "info": ("manage:info", "Show a collection's settings and size, and the state of its index."),
    "drop": ("manage:drop", "Remove a collection with its items and sessions, for good."),
    "alias": ("aliases:app", "Set, list and drop aliases, which are other names for collections."),
    "snapshot": ("manage:snapshot", "Save a collection as of one commit, while writes go on."),
    "restore": (
        "manage:restore",
        "Create a collection from a snapshot. It appears whole or not at all.",
    ),
    "evaluate": (
        "evaluate:evaluate",
        "Measure a collection's searches against exact search, and its feedback on known answers.",
    ),
    "fidelity": (
        "fidelity:fidelity",
        "Show how right a collection's recent answers were, from the server's own sampling.",
    ),
    "load": (
        "load.command:load",
        "Put a server under load, and report its throughput, latency, errors and recall.",
    ),
}
"""Each command's function, or the `Typer` of its subcommands, and its line in `nearfold --help`."""


def command(name: str) -> Any:
    """Imports a command, and returns it with its flags."""
    module, _, function = COMMANDS[name][0].partition(":")
    found = getattr(import_module(f"{__package__}.{module}"), function)
    parent = typer.Typer()
    if isinstance(found, typer.Typer):
        parent.add_typer(found, name=name, help=COMMANDS[name][1], no_args_is_help=True)
    else:
        parent.command(name)(found)
    return typer.main.get_group(parent).commands[name]


class _LazyGroup(TyperGroup):
    """Lists the commands by their summaries, and imports one only when it is named."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.add_command(command(args[0]))
        return super().resolve_command(ctx, args)


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nearfold {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", help="Show the version and exit.", callback=_print_version)


@app.callback()
def _program(version: Annotated[bool, _VERSION] = False) -> None:
    """Similarity search that learns from feedback and measures its own answers."""


def main() -> None:
    # A command makes many objects and few cycles, so collecting them is mostly wasted time.
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="nearfold")
    except Exception as error:
        from nearfold.cli.output import UserError, errors
        from nearfold.client import NearfoldError

        if not isinstance(error, UserError | NearfoldError):
            raise
        errors.print(f"error: {error}")
        raise SystemExit(1) from None
    finally:
        gc.set_threshold(*thresholds)
