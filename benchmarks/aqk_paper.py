"""Figures 2 to 6 of the AQK paper: its method against MARS and PFRL, with our default beside them.

    python -m benchmarks.aqk_paper [--queries 100] [--figures docs/figures]

Each round marks the 20 best unmarked items from their labels. As in the paper, the measures are
over the whole ranking, marked items included.
"""

import argparse
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.datasets import Dataset, load
from benchmarks.precision import average_precision, precision_recall
from nearfold.index.feedback import SAMPLE_SIZE, CollectionStats, Evidence, Method, fit

SETS = ("kth-tips", "segmentation", "vowel", "letter")
ROUNDS = 4
MARKS = 20
FOLDS = 10
LETTER_ITEMS, LETTER_TUNING = 100, 10  # Of each class.
RECALLS = np.linspace(0.02, 1, 50)


@dataclass(frozen=True)
class Result:
    average_precision: np.ndarray
    """Shape (queries, rounds + 1)."""
    precision: np.ndarray
    """Shape (queries, rounds + 1, RECALLS)."""
    usual: Method
    """The setting that was chosen most often."""


def settings(spread: float) -> dict[str, list[Method]]:
    """What cross-validation chooses from. The rivals are tuned too; the default is not."""
    widths = product((0.025, 0.1, 0.4, 1.6), (0.025, 0.05, 0.1, 0.2, 0.4))
    weights = product((0.75, 3.0, 12.0), (0.2, 0.5, 0.75, 0.95))
    return {
        "aqk-parzen": [Method("aqk-parzen", sigma=s * spread, tau=t * spread) for s, t in widths],
        "mars": [Method("mars", beta=beta, gamma=share * beta) for beta, share in weights],
        "pfrl": [
            Method("pfrl", sharpness=t, window=c)
            for t, c in product((2, 5, 12, 30), (6, 12, 24, 48))
        ],
        "aqk": [Method()],
    }


def play(method: Method, stats: CollectionStats, items: Dataset, query: Dataset) -> np.ndarray:
    """For each round, the average precision and then the precision at each of `RECALLS`."""
    wanted = items.labels == query.labels[0]
    marked = np.empty(0, int)
    measures = []
    for _ in range(ROUNDS + 1):
        model = fit(method, Evidence(query.vectors, items.vectors[marked], wanted[marked]), stats)
        order = model.score(items.vectors)[0].argsort(kind="stable")
        precision, recall = precision_recall(wanted[order])
        measures.append(
            [average_precision(wanted[order]), *precision[recall.searchsorted(RECALLS)]]
        )
        marked = np.append(marked, order[~np.isin(order, marked)][:MARKS])
    return np.array(measures)


def divide(data: Dataset, queries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to search, the test queries among them, and Letter's separate tuning queries."""
    rng = np.random.default_rng(0)
    items = rng.permutation(len(data.labels))
    tuning = items[:0]
    if data.name == "letter":
        classes = [items[data.labels[items] == label] for label in np.unique(data.labels)]
        tuning = np.concatenate([rows[-LETTER_TUNING:] for rows in classes])
        items = rng.permutation(np.concatenate([rows[:LETTER_ITEMS] for rows in classes]))
    return items, items[:queries], rng.permutation(tuning)[:queries]


def measure(data: Dataset, queries: int) -> tuple[dict[str, Result], float]:
    """Each method's results, every query under a setting chosen without it; and the spread."""
    items, tests, tuning = divide(data, queries)
    stats = CollectionStats.of(data.vectors[items[:SAMPLE_SIZE]])

    def played(method: Method, rows: np.ndarray) -> np.ndarray:
        sessions = ((data.take(items[items != row]), data.take(np.array([row]))) for row in rows)
        return np.array([play(method, stats, *session) for session in sessions])

    results = {}
    for name, methods in settings(stats.spread).items():
        trials = np.array([played(method, tuning if len(tuning) else tests) for method in methods])
        merit = trials[:, :, 1:, 0].mean(axis=2)
        if len(tuning):
            chosen = merit.mean(axis=1).argmax(keepdims=True)
            measures = played(methods[chosen[0]], tests)
        else:
            folds = np.arange(len(tests)) % FOLDS
            chosen = np.array([merit[:, folds != fold].mean(axis=1).argmax() for fold in folds])
            measures = trials[chosen, np.arange(len(tests))]
        usual = methods[np.bincount(chosen).argmax()]
        results[name] = Result(measures[..., 0], measures[..., 1:], usual)
    return results, stats.spread


def report(name: str, results: dict[str, Result], spread: float) -> None:
    print(f"\n{name} (spread {spread:.3g}): average precision by round")
    parzen = results["aqk-parzen"].average_precision[:, -1]
    for method, result in results.items():
        rounds = " ".join(f"{value:.3f}" for value in result.average_precision.mean(axis=0))
        lead = result.average_precision[:, -1] - parzen
        interval = 1.96 * lead.std(ddof=1) / np.sqrt(len(lead))
        setting = " ".join(f"{key}={value:.3g}" for key, value in result.usual.parameters.items())
        print(
            f"  {method:11}{rounds}  vs aqk-parzen {lead.mean():+.3f} +- {interval:.3f}  {setting}"
        )


def draw_rounds(results: dict[str, dict[str, Result]]) -> Figure:
    """Figure 2."""
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    for axes, (name, methods) in zip(
        figure.subplots(1, len(results)), results.items(), strict=True
    ):
        for method, result in methods.items():
            axes.plot(result.average_precision.mean(axis=0), marker=".", label=method)
        axes.set(title=name, xlabel="round", xticks=range(ROUNDS + 1))
    figure.axes[0].set_ylabel("average precision")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def draw_curves(results: dict[str, dict[str, Result]]) -> Figure:
    """Figures 3 to 6, one a row."""
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    grid = figure.subplots(len(results), len(results[SETS[0]]), sharex=True, sharey=True)
    for row, (name, methods) in zip(grid, results.items(), strict=True):
        for axes, (method, result) in zip(row, methods.items(), strict=True):
            for number, curve in enumerate(result.precision.mean(axis=0)):
                shade = str(0.8 * (1 - number / ROUNDS))
                axes.plot(RECALLS, curve, color=shade, label=f"round {number}")
            axes.set_title(f"{name}: {method}", fontsize=10)
    figure.supxlabel("recall")
    figure.supylabel("precision")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--queries", type=int, default=100, help="for each set")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    options = parser.parse_args()
    results = {}
    for name in SETS:
        results[name], spread = measure(load(name), options.queries)
        report(name, results[name], spread)
    options.figures.mkdir(parents=True, exist_ok=True)
    draw_rounds(results).savefig(options.figures / "aqk-rounds.png", dpi=80)
    draw_curves(results).savefig(options.figures / "aqk-precision-recall.png", dpi=80)


if __name__ == "__main__":
    main()
