"""Fidelity and cost of PCA, linear WMDS and free WMDS, for queries that no fit has seen."""

import argparse
from time import process_time

from benchmarks.datasets import load
from benchmarks.reducers import fidelity
from nearfold.index.fidelity import summarize
from nearfold.index.kernels.metric import Metric
from nearfold.index.projection import Sample
from nearfold.index.projection.linear import pca

DIMENSIONS = (16, 64, 128)
STORED, QUERIES, K = 30_000, 1000, 10


def report(name: str) -> None:
    stored, unseen = load(name).split(QUERIES)
    metric = Metric(stored.metric)
    vectors, queries = map(metric.for_projection, (stored.vectors[:STORED], unseen.vectors))
    start = process_time()
    sample = Sample.of(vectors)
    sample.principal_axes()
    print(f"\n{name}: the sample, its pairs and its axes took {process_time() - start:.1f} s\n")
    print("| Dimensions | Reducer | Accuracy | 95% interval | Beta | Fit, s | A row, us |")
    print("|---|---|---|---|---|---|---|")
    for dim in DIMENSIONS:
        for form in ("pca", "linear", "free"):
            start = process_time()
            projection = pca(vectors, dim) if form == "pca" else sample.fit(dim, form)
            fitted = process_time()
            projection.transform(queries)
            row_cost = (process_time() - fitted) / QUERIES * 1e6
            summary = summarize(fidelity(projection.transform, vectors, queries, K))
            accuracy = summary.accuracy
            print(
                f"| {dim} | {form} | {accuracy.mean:.3f} | {accuracy.low:.3f}-{accuracy.high:.3f} "
                f"| {summary.beta.mean:.3f} | {fitted - start:.1f} | {row_cost:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["cifar100-resnet18", "fashion-mnist"])
    for name in parser.parse_args().sets:
        report(name)
