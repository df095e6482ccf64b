"""What commands print."""

import json
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.table import Table

from nearfold.client import LiveFidelity, Report, StageFidelity
from nearfold.client.reports import MEASURES, STAGES

_Batch = TypeVar("_Batch", bound=Sized)

# Users' text is printed as text, never read as markup.
console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


class UserError(Exception):
    """A failure that the user can mend. It is printed without a traceback."""


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    console.print(table)


def print_fidelity(report: Report | LiveFidelity, stages: Sequence[str] = STAGES) -> None:
    """Each stage's means, with their 95% intervals beneath them."""

    def cell(stage: StageFidelity, measure: str) -> str:
        if measure not in stage.intervals:
            return "-"
        low, high = stage.intervals[measure]
        spec = ".1f" if measure == "beta_over_eta" else ".3f"
        return f"{getattr(stage, measure):{spec}}\n{low:{spec}}-{high:{spec}}"

    rows = [
        [f"{name}\n  95%", *(cell(stage, measure) for measure in MEASURES)]
        for name in stages
        if (stage := getattr(report, name)).queries
    ]
    print_table(["stage", "accuracy", "beta", "eta", "beta/eta"], rows)


def print_result(as_json: bool, text: str, **facts: object) -> None:
    """Prints what a command did, as text or as a JSON object of the facts."""
    if as_json:
        print(json.dumps(facts))
    else:
        console.print(text, soft_wrap=True)


@contextmanager
def tracked(
    verb: str, batches: Generator[_Batch, None, None], total: int | None
) -> Iterator[Iterator[_Batch]]:
    """The batches, with a progress bar of their rows that is drawn only on a terminal.

    It closes them, so that no thread goes on reading ahead after an error.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = verb, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(verb, total=total)

        def counted() -> Iterator[_Batch]:
            for batch in batches:
                yield batch
                bar.advance(task, len(batch))

        with closing(batches):
            yield counted()


def listed(names: Sequence[str]) -> str:
    shown = [f"{name!r:.40}" for name in names]
    if len(shown) > 8:
        return f"{', '.join(shown[:5])} ... {shown[-1]} ({len(shown)} in all)"
    return ", ".join(shown) or "none"


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Makes whatever goes wrong with a file in the block a `UserError` that names it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from None
    except UserError as error:
        raise type(error)(f"{path}: {error}") from None
