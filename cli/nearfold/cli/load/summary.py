"""The figures of a run, as a table or as JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from nearfold.cli.load.pacing import Run
from nearfold.cli.load.tally import CallStats
from nearfold.cli.output import console, print_table

HEADINGS = ("call", "succeeded", "a second", "p50 ms", "p95 ms", "p99 ms", "errors")


@dataclass(frozen=True)
class Summary:
    seconds: float
    calls: dict[str, CallStats]
    """By kind of call, and "all"."""
    recall: float | None
    generator_cores: float
    bottleneck: str | None
    missed: list[str]
    """The demands that the run did not meet."""

    @classmethod
    def of(cls, run: Run, max_p99: float | None = None, min_recall: float | None = None) -> Self:
        tally, missed = run.tally, []
        calls = {name: tally.stats(run.seconds, name) for name in tally.names}
        calls["all"] = tally.stats(run.seconds)
        if not calls["all"].succeeded:
            missed.append("no call succeeded")
        if max_p99 is not None and (p99 := tally.strict_p99_ms() or 0) > max_p99:
            fault = "over 1% of calls failed" if p99 == float("inf") else f"p99 is {p99:.2f} ms"
            missed.append(f"{fault}; --max-p99 is {max_p99:g}")
        if min_recall is not None and (tally.recall is None or tally.recall < min_recall):
            missed.append(f"recall is {_cell(tally.recall, 4)}; --min-recall is {min_recall:g}")
        return cls(run.seconds, calls, tally.recall, run.cores, run.bottleneck, missed)

    def rows(self) -> list[list[str]]:
        return [
            [
                name,
                str(each.succeeded),
                _cell(each.per_second, 1),
                *(_cell(value, 2) for value in (each.p50_ms, each.p95_ms, each.p99_ms)),
                ", ".join(f"{count} {code}" for code, count in each.errors.items()) or "0",
            ]
            for name, each in self.calls.items()
        ]

    def print(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(asdict(self), indent=2))
            return
        print_table(HEADINGS, self.rows())
        if self.recall is not None:
            console.print(f"Recall: {self.recall:.4f}")
        if self.bottleneck:
            console.print(f"The load generator was the bottleneck: {self.bottleneck}.")
        for demand in self.missed:
            console.print(f"Failed: {demand}.")


def _cell(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
