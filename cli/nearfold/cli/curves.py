"""Draws how faithful a projection of the user's own vectors is at each reduced dimension."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nearfold.cli.output import UserError
from nearfold.cli.reductions import by_dimension
from nearfold.client import Collection
from nearfold.client.inputs import Where
from nearfold.index.arrays import Vectors

_ITEMS, _FEWEST_ITEMS, _QUERIES = 20_000, 20, 200
_DIMENSIONS = [2**power for power in range(1, 10)]
_TITLES = {"accuracy": "accuracy", "beta": "beta", "eta": "eta (0 is best)"}


def draw(
    path: Path, collection: Collection, queries: Vectors | None, k: int, where: Where | None
) -> None:
    """Plots fits to a sample of the items. Without queries, more items are held out as such."""
    info, vectors = collection.info(), _sample(collection, where)
    if queries is None:
        queries, vectors = np.split(vectors, [min(_QUERIES, len(vectors) // 4)])
    dimensions = sorted({min(each, info.dim) for each in (*_DIMENSIONS, info.reduced_dim or 2)})
    summaries = by_dimension(info, vectors, queries[:_QUERIES], k, dimensions)

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    ticks = [each for each in _DIMENSIONS if each <= info.dim]
    for axes, (measure, title) in zip(figure.subplots(1, 3), _TITLES.items(), strict=True):
        points = [
            (dimension, estimate.mean, estimate.low, estimate.high)
            for dimension, summary in summaries.items()
            if (estimate := getattr(summary, measure))
        ]
        measured, mean, low, high = np.reshape(points, (-1, 4)).T
        axes.plot(measured, mean, marker="o", label="mean")
        axes.fill_between(measured, low, high, alpha=0.2, label="95% interval")
        if in_use := info.reduced_dim:
            axes.axvline(in_use, color="grey", linestyle=":", label=f"in use: {in_use}")
        axes.set(xscale="log", ylim=(-0.02, 1.02), title=title, xlabel="reduced dimension")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[-1].legend()
    searched = f"the {min(k, len(vectors))} nearest of {len(vectors):,} items"
    figure.suptitle(f"{info.name}: {searched}, in the reduced space and before any re-rank")
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the plot to {path}: {error}") from None


def _sample(collection: Collection, where: Where | None) -> Vectors:
    ids = [item.id for item in collection.scroll(where, with_payloads=False, with_vectors=False)]
    drawn = np.random.default_rng(0).permutation(len(ids))[: _ITEMS + _QUERIES]
    items = collection.get([ids[row] for row in drawn], with_payloads=False)
    if len(items) < _FEWEST_ITEMS:
        raise UserError(f"there are {len(items)} items to plot; it takes {_FEWEST_ITEMS} or more")
    return np.array([item.vector for item in items])
