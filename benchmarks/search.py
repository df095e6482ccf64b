"""Through the client: default recall, speed over an exact scan, and the served WMDS against PCA."""

import argparse
from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.common import connected, indexed, print_markdown, rows_of
from benchmarks.reducers import fidelity
from benchmarks.truth import Truth, scaled
from nearfold.client import Client
from nearfold.index.fidelity import summarize
from nearfold.index.projection.linear import pca

K, QUERIES, SCANS, ROUNDS = 10, 1000, 40, 5


def seconds(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started


def measure(client: Client, name: str) -> list[object]:
    stored, unseen = datasets.load(name).split(QUERIES)
    metric, queries = stored.metric, unseen.vectors
    vectors, asked = scaled(stored.vectors, metric), scaled(queries, metric)
    truth, halves = Truth.of(stored.vectors, queries, metric, K), np.vecdot(vectors, vectors) / 2
    with indexed(client, stored.vectors, metric) as collection:

        def batch() -> np.ndarray:
            return rows_of(collection.search_batch(queries, K, target_recall=0.95))

        def our_scans() -> None:
            for query in queries[:SCANS]:
                collection.search(query, K, exact=True)

        def numpy_scans() -> None:
            for query in asked[:SCANS]:
                np.argpartition(halves - vectors @ query, K)

        timings = [
            [seconds(work) for work in (batch, our_scans, numpy_scans)] for _ in range(ROUNDS)
        ]
        fast, *scans = map(median, zip(*timings, strict=True))
        fast, scan = fast / QUERIES, min(scans) / SCANS
        wmds, reduced_dim = (
            collection.evaluate(queries, K).projection,
            collection.info().reduced_dim,
        )
        rival = summarize(fidelity(pca(vectors, reduced_dim).transform, vectors, asked, K))
        return [
            name,
            f"{truth.recall(rows_of(collection.search_batch(queries, K))):.3f}",
            f"{fast * 1e6:.0f} us at {truth.recall(batch()):.3f}",
            f"{scan * 1e6:,.0f} us ({scan / fast:.0f}x)",
            reduced_dim,
            f"{wmds.accuracy:.3f} / {wmds.beta:.3f}",
            f"{rival.accuracy.mean:.3f} / {rival.beta.mean:.3f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["cifar100-resnet18", "fashion-mnist"])
    threadpool_limits(1)
    headings = ["Data", "Default recall@10", "Batch at target 0.95", "Exact scan", "Reduced to"]
    with connected() as client:
        rows = (measure(client, name) for name in parser.parse_args().sets)
        print_markdown([*headings, "WMDS accuracy / beta", "PCA accuracy / beta"], rows)


if __name__ == "__main__":
    main()
