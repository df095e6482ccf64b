"""Does following the advice of `nearfold evaluate` improve the reading that called for it?

    python -m benchmarks.advice [--data NAME] [--stored SHARE]

Only some of the classes are stored. Queries come from those classes, or from the others.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from benchmarks import datasets
from benchmarks.common import connected, print_markdown
from nearfold.cli.evaluate import advise
from nearfold.client import Client, Collection

QUERIES = 1000
SMALL_DIMENSION = 16
CHANGES = ("build_index", "reduced_dim", "target_recall")


def reading(name: str, items: Collection, queries: np.ndarray, target: float) -> list:
    report, info = items.evaluate(queries, target_recall=target), items.info()
    advice = advise(report, info, target, given_queries=True)
    projection, candidates, results = report.projection, report.candidates, report.results
    return [
        name,
        info.reduced_dim,
        target,
        f"{projection.beta:.3f} / {projection.eta:.3f}",
        f"{candidates.beta:.3f} / {candidates.eta:.3f}",
        f"{results.accuracy:.3f} / {results.beta:.3f}",
        next((f"`{change}`" for change in CHANGES if change in advice), "nothing"),
    ]


def readings(client: Client, data: datasets.Dataset, share: float) -> Iterator[list]:
    classes = np.unique(data.labels)
    known = np.isin(data.labels, classes[: max(1, round(share * len(classes)))])
    stored, alike = data.take(known).split(QUERIES)
    samples, unlike = data.take(~known).split(QUERIES)
    for reduced_dim in (SMALL_DIMENSION, None):
        name, dim = f"reduced-{reduced_dim}", stored.vectors.shape[1]
        items = client.create_collection(name, dim, data.metric, reduced_dim=reduced_dim)
        items.upsert(range(len(stored.vectors)), stored.vectors)
        items.build_index()
        yield reading("Stored classes", items, alike.vectors, 0.99)
    yield reading("Stored classes", items, alike.vectors, 0.9)
    yield reading("Other classes", items, unlike.vectors, 0.9)
    items.build_index(samples.vectors[:QUERIES])
    yield reading("Other classes, after `build_index(queries)`", items, unlike.vectors, 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", default="cifar100-resnet18")
    parser.add_argument("--stored", type=float, default=0.2, help="share of the classes")
    args = parser.parse_args()
    headings = ["Queries", "Reduced to", "Target", "Projection beta / eta"]
    headings += ["Candidates beta / eta", "Results accuracy / beta", "Advice"]
    with connected(monitor_budget=0) as client:
        print_markdown(headings, readings(client, datasets.load(args.data), args.stored))


if __name__ == "__main__":
    main()
