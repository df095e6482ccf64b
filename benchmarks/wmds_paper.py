"""Figures 1, 3 and 4 of the WMDS paper on Brodatz textures, and a test of each claim in its text.

A draw takes 64 textures of 16 tiles. It fits 832 tiles, the size of the paper's set, and keeps the
other 192 unseen.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import comb
from pathlib import Path
from time import process_time

import numpy as np
from matplotlib.figure import Figure

from benchmarks.datasets import load
from benchmarks.reducers import fastmap, fidelity
from nearfold.index.projection import Sample
from nearfold.index.projection.linear import pca

FIGURES = Path(__file__).parents[1] / "docs/figures"
DIMENSIONS = np.array([4, 8, 12, 16, 20, 24, 32])
DRAWS, TEXTURES, FITTED, M = 3, 64, 832, 16
POINTS = ("fitted", "unseen")
THRESHOLD = 0.25
COMPARABLE = 0.02
"""The paper's "comparable" and "significantly worse" are read as within and beyond this."""

SHARES = {"MDS": 1.0, "MDS p=50%": 0.5, "MDS p=16%": 0.16, "MDS p=5%": 0.05}
WEIGHTED = {f"WMDS m={m}": m for m in (25, 50, 100, 200)}
THRESHOLDED, LINEAR = f"WMDS m=50, threshold {THRESHOLD}", "linear WMDS m=50"


@dataclass(frozen=True)
class Curves:
    """One reducer's means over the draws. Scores are indexed by `POINTS`, then `DIMENSIONS`."""

    accuracy: np.ndarray
    beta: np.ndarray
    pair_share: float
    seconds: float


def reducers(vectors: np.ndarray, seed: int) -> Iterator[tuple]:
    """Yields each reducer's name, its fit as a function of the dimension, and the pairs it uses."""
    base = Sample.of(vectors, seed=seed)
    samples = {name: base.unweighted(share, seed=seed) for name, share in SHARES.items()}
    samples |= {name: Sample.of(vectors, m=m, seed=seed) for name, m in WEIGHTED.items()}
    samples[THRESHOLDED] = Sample.of(vectors, threshold=THRESHOLD, seed=seed)
    for name, sample in samples.items():
        yield name, partial(sample.fit, form="free"), len(sample.pairs.weights)
    yield LINEAR, base.fit, len(base.pairs.weights)
    yield "PCA", partial(pca, vectors), 0
    yield "FastMap", partial(fastmap, vectors), 0


def measure() -> dict[str, Curves]:
    brodatz = load("brodatz")
    runs = defaultdict(list)
    for seed in range(DRAWS):
        textures = np.random.default_rng(seed).permutation(np.unique(brodatz.labels))[:TEXTURES]
        tiles = brodatz.take(np.flatnonzero(np.isin(brodatz.labels, textures)))
        fitted, unseen = (part.vectors for part in tiles.split(len(tiles.labels) - FITTED, seed))
        for name, fit, pairs in reducers(fitted, seed):
            start = process_time()
            projections = [fit(dim) for dim in DIMENSIONS]
            seconds = (process_time() - start) / len(DIMENSIONS)
            scores = [
                [fidelity(projection.transform, fitted, queries, M) for projection in projections]
                for queries in (None, unseen)
            ]
            accuracy = [[score.accuracy.mean() for score in curve] for curve in scores]
            beta = [[score.beta.mean() for score in curve] for curve in scores]
            runs[name].append((accuracy, beta, pairs / comb(FITTED, 2), seconds))
    return {
        name: Curves(*(np.mean(field, axis=0) for field in zip(*draws, strict=True)))
        for name, draws in runs.items()
    }


def plot(curves: dict[str, Curves], names: list[str], score: str, file: str) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for points, panel in enumerate(panels):
        for name in names:
            style = {"MDS": "k-", "PCA": "--", "FastMap": ":", LINEAR: "-."}.get(name, ".-")
            panel.plot(DIMENSIONS, getattr(curves[name], score)[points], style, label=name, lw=1.2)
        panel.set(title=f"{POINTS[points]} tiles", xlabel="reduced dimension", xticks=DIMENSIONS)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel(f"{score}, M = {M}")
    panels[1].legend(fontsize=8, loc="lower right")
    FIGURES.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURES / file, dpi=90)


def claims(curves: dict[str, Curves], points: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each claim, the differences that test it, and whether each of those supports it."""
    accuracy = {name: curve.accuracy[points] for name, curve in curves.items()}
    mds, wmds = accuracy["MDS"], accuracy["WMDS m=50"]
    gap = accuracy["MDS p=50%"] - mds
    yield "Half the distances do as well as all", gap, gap > -COMPARABLE
    yield "m=50 is within 10% of MDS", wmds - mds, wmds > 0.9 * mds
    gap = (wmds - mds)[DIMENSIONS > 20]
    yield "m=50 beats MDS above 20 dimensions", gap, gap > 0
    gap = accuracy["MDS p=16%"] - wmds
    yield "A random 16% is much worse than m=50", gap, gap < -COMPARABLE
    gap = accuracy["WMDS m=25"] - wmds
    yield "m=25 is much worse than m=50", gap, gap < -COMPARABLE
    beta = {m: curves[name].beta[points] for name, m in WEIGHTED.items()}
    gap = beta[50] - np.maximum(beta[100], beta[200])
    yield "In beta, m=50 gives up little to a larger m", gap, gap > -COMPARABLE
    gap = accuracy[THRESHOLDED] - wmds
    yield "A threshold costs no quality", gap, gap > -COMPARABLE


def report(curves: dict[str, Curves]) -> None:
    print(f"Accuracy, fitted / unseen, at {DIMENSIONS} dimensions; pairs used; CPU time of a fit")
    for name, curve in curves.items():
        cells = " | ".join(f"{fitted:.3f} / {unseen:.3f}" for fitted, unseen in curve.accuracy.T)
        print(f"| {name} | {cells} | {curve.pair_share:.0%} | {curve.seconds:.2f} s |")
    for points, label in enumerate(POINTS):
        print(f"\nClaims for {label} tiles")
        for claim, gap, held in claims(curves, points):
            verdict = f"holds at {held.sum()} of {len(held)} dimensions"
            print(f"| {claim} | {verdict} | {gap.min():+.3f} to {gap.max():+.3f} |")


if __name__ == "__main__":
    results = measure()
    report(results)
    compared = ["MDS", *WEIGHTED, LINEAR, "PCA", "FastMap"]
    plot(results, list(SHARES), "accuracy", "wmds-1-partial-distances.png")
    plot(results, compared, "accuracy", "wmds-3-accuracy.png")
    plot(results, compared, "beta", "wmds-4-beta.png")
