"""Recall on unseen queries against the target, by the calibration alone: the monitor is off.

    python -m benchmarks.recall [SET ...] [--tables settled writes queries cost]

The tables are for settled data, data after writes of new kinds, queries unlike the items, and the
cost of searches while the data drifts.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from benchmarks import datasets, drift
from benchmarks.common import connected, indexed, print_markdown, rows_of
from benchmarks.truth import Truth
from nearfold.client import Client

SETS = [
    *datasets.RAW_FEATURES,
    *datasets.EMBEDDINGS,
    "fashion-mnist",
    "gaussian",
    "near-duplicates",
]
METRICS = ("l2", "cosine", "dot")
TARGETS = (0.9, 0.95, 0.99)
KS = (1, 10, 100)
QUERIES = 2000


def stored_and_queries(name: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    if name == "gaussian":
        return np.split(rng.standard_normal((30_000 + QUERIES, 128), np.float32), [30_000])
    if name == "near-duplicates":
        # Half the queries are further copies of stored pictures, and half have no copy.
        originals, others = stored_and_queries("cifar100-resnet18")
        copies = np.tile(originals[:1500], (21, 1))
        copies += 0.02 * copies.std() * rng.standard_normal(copies.shape, np.float32)
        return copies[1500:], np.vstack([copies[: QUERIES // 2], others[: QUERIES // 2]])
    data = datasets.load(name)
    stored, unseen = data.split(min(QUERIES, len(data.vectors) // 4))
    # Scaling leaves a few rows all zeros, which cosine refuses.
    return tuple(part.vectors[part.vectors.any(axis=1)] for part in (stored, unseen))


def measure(client: Client, name: str, metrics: list[str]) -> Iterator[list[object]]:
    stored, queries = stored_and_queries(name)
    for metric in metrics:
        truth = Truth.of(stored, queries, metric, max(KS))
        with indexed(client, stored, metric) as collection:

            def recall(k: int, target: float) -> float:
                found = collection.search_batch(
                    queries, k, target_recall=target, with_payloads=False
                )
                return truth.recall(rows_of(found))  # noqa: B023

            cells = [" / ".join(f"{recall(k, target):.3f}" for k in KS) for target in TARGETS]
            yield [name, metric, collection.info().reduced_dim, *cells]


def settled(client: Client, sets: list[str], metrics: list[str]) -> None:
    headings = ["Data", "Metric", "Reduced to", *(f"Target {target}" for target in TARGETS)]
    print(f"Each cell is recall at k = {' / '.join(map(str, KS))}.\n")
    print_markdown(headings, (row for name in sets for row in measure(client, name, metrics)))


TABLES = {
    "settled": (settled, SETS),
    "writes": (drift.after_writes, ["wordnet"]),
    "queries": (drift.unlike_queries, ["wordnet"]),
    "cost": (drift.steady_cost, ["cifar100-resnet18"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    arguments = parser.parse_args()
    with connected(monitor_budget=0, workers=1) as client:
        for table, sets in map(TABLES.get, arguments.tables):
            table(client, arguments.sets or sets, arguments.metrics)


if __name__ == "__main__":
    main()
