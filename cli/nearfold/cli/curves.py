"""Draws how faithful a projection of the user's own vectors is at each reduced dimension.

It fits on this machine, so it loads the engine: import it only when a plot is asked for.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np
from matplotlib.figure import Figure

from nearfold.cli.output import UserError
from nearfold.client import Collection, Info
from nearfold.client.inputs import Where
from nearfold.index.arrays import Floats, Vectors
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.fidelity import Summary, compare, summarize
from nearfold.index.kernels.metric import Metric
from nearfold.index.projection import Form, Sample

ITEMS = 20_000
QUERIES = 200
_FEWEST_ITEMS = 20
_SPACE_ROWS = 2000
_DIMENSIONS = [2**power for power in range(1, 10)]
_TITLES = {"accuracy": "accuracy", "beta": "beta", "eta": "eta (0 is best)"}


@dataclass(frozen=True)
class Curves:
    info: Info
    items: int
    k: int
    by_dimension: dict[int, Summary]

    @classmethod
    def measure(
        cls, collection: Collection, queries: Vectors | None, k: int, where: Where | None
    ) -> Self:
        """On a random sample of the items. Without queries, more items are held out as such."""
        info, rng = collection.info(), np.random.default_rng(0)
        vectors = _sample(collection, where, rng)
        if queries is None:
            queries, vectors = np.split(vectors, [min(QUERIES, len(vectors) // 4)])
        queries, metric, k = queries[:QUERIES], Metric(info.metric), min(k, len(vectors))
        if info.scales:
            scales = np.array(info.scales, np.float32)
            queries, vectors = np.divide(queries, scales), np.divide(vectors, scales)
        embedded = metric.for_projection(vectors)
        distances = _distances(metric, metric.for_projection(queries), embedded)
        truth, sample = np.sort(distances, axis=1)[:, :k], Sample.of(embedded)

        def fidelity(dimension: int) -> Summary:
            projection = sample.fit(dimension, cast(Form, info.projection))
            transform = IndexTransform.around(metric, projection, embedded[:_SPACE_ROWS], rng)
            reduced = _distances(
                metric, transform.apply_to_queries(queries), transform.apply(vectors)
            )
            found = np.take_along_axis(distances, reduced.argsort(axis=1)[:, :k], axis=1)
            return summarize(compare(truth, found))

        dimensions = {min(each, info.dim) for each in (*_DIMENSIONS, info.reduced_dim or 2)}
        return cls(info, len(vectors), k, {each: fidelity(each) for each in sorted(dimensions)})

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


def _sample(collection: Collection, where: Where | None, rng: np.random.Generator) -> Vectors:
    ids = [item.id for item in collection.scroll(where, with_payloads=False, with_vectors=False)]
    drawn = [ids[row] for row in rng.permutation(len(ids))[: ITEMS + QUERIES]]
    items = collection.get(drawn, with_payloads=False)
    if len(items) < _FEWEST_ITEMS:
        raise UserError(f"there are {len(items)} items to plot; it takes {_FEWEST_ITEMS} or more")
    return np.array([item.vector for item in items])


def _distances(metric: Metric, queries: Vectors, vectors: Vectors) -> Floats:
    """Shape (queries, vectors). Each row is in the order of the metric's distances."""
    origin = vectors.mean(axis=0, dtype=np.float64)
    offsets = vectors - origin
    if metric is Metric.DOT:
        distances: Floats = -(queries @ offsets.T)
    else:
        distances = np.vecdot(offsets, offsets) / 2 - (queries - origin) @ offsets.T
    return distances
