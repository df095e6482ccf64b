"""Draws how faithful a projection of the user's own vectors is at each reduced dimension."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib.figure import Figure

from nearfold.cli.output import UserError
from nearfold.cli.reductions import by_dimension
from nearfold.client import Collection, Info
from nearfold.client.inputs import Where
from nearfold.index.arrays import Vectors
from nearfold.index.fidelity import Summary, summarize

ITEMS = 20_000
QUERIES = 200
_FEWEST_ITEMS = 20
_DIMENSIONS = [2**power for power in range(1, 10)]
_TITLES = {"accuracy": "accuracy", "beta": "beta", "eta": "eta (0 is best)"}


@dataclass(frozen=True)
class Curves:
    """Accuracy, beta and eta of the projection stage, against the reduced dimension."""

    info: Info
    items: int
    k: int
    by_dimension: dict[int, Summary]

    @classmethod
    def measure(
        cls, collection: Collection, queries: Vectors | None, k: int, where: Where | None
    ) -> Self:
        """Fits a sample of the items with the collection's settings. Some may serve as queries."""
        info, vectors = collection.info(), _sample(collection, where)
        if queries is None:
            queries, vectors = np.split(vectors, [min(QUERIES, len(vectors) // 4)])
        dimensions = sorted({min(each, info.dim) for each in (*_DIMENSIONS, info.reduced_dim or 2)})
        measured = by_dimension(info, vectors, queries[:QUERIES], k, dimensions)
        summaries = {dimension: summarize(each) for dimension, each in measured.items()}
        return cls(info, len(vectors), min(k, len(vectors)), summaries)

    def figure(self) -> Figure:
        figure = Figure(figsize=(11, 3.6), layout="constrained")
        ticks = [each for each in _DIMENSIONS if each <= self.info.dim]
        for axes, (measure, title) in zip(figure.subplots(1, 3), _TITLES.items(), strict=True):
            points = [
                (dimension, estimate.mean, estimate.low, estimate.high)
                for dimension, summary in self.by_dimension.items()
                if (estimate := getattr(summary, measure))
            ]
            dimensions, mean, low, high = np.reshape(points, (-1, 4)).T
            axes.plot(dimensions, mean, marker="o", label="mean")
            axes.fill_between(dimensions, low, high, alpha=0.2, label="95% interval")
            if in_use := self.info.reduced_dim:
                axes.axvline(in_use, color="grey", linestyle=":", label=f"in use: {in_use}")
            axes.set(xscale="log", ylim=(-0.02, 1.02), title=title, xlabel="reduced dimension")
            axes.set_xticks(ticks, map(str, ticks))
            axes.minorticks_off()
            axes.grid(alpha=0.3)
        figure.axes[-1].legend()
        figure.suptitle(
            f"{self.info.name}: the {self.k} nearest of {self.items:,} items,"
            " in the reduced space and before any re-rank"
        )
        return figure

    def save(self, path: Path) -> None:
        try:
            self.figure().savefig(path, dpi=110)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot write the plot to {path}: {error}") from None


def _sample(collection: Collection, where: Where | None) -> Vectors:
    ids = [item.id for item in collection.scroll(where, with_payloads=False, with_vectors=False)]
    drawn = [ids[row] for row in np.random.default_rng(0).permutation(len(ids))[: ITEMS + QUERIES]]
    items = collection.get(drawn, with_payloads=False)
    if len(items) < _FEWEST_ITEMS:
        raise UserError(f"there are {len(items)} items to plot; it takes {_FEWEST_ITEMS} or more")
    return np.array([item.vector for item in items])
