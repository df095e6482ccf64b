"""Plain NumPy versions of what the service computes, and seeded data to try it on."""

import numpy as np
from scipy.spatial.distance import cdist

DRIFT_TOLERANCE = 0.01
"""How far recall may fall below its target for queries or rows that were not calibrated on."""


def clustered(count, dim=48, classes=20, seed=0):
    """Overlapping classes whose variance falls off like that of real embeddings."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    latent = rng.normal(size=(classes, dim))[labels] + rng.normal(size=(count, dim))
    turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    return ((latent / np.arange(1, dim + 1) ** 0.8) @ turn).astype(np.float32), labels


def distances(metric, queries, vectors):
    queries = np.atleast_2d(np.asarray(queries, np.float32)).astype(np.float64)
    vectors = np.asarray(vectors, np.float32).astype(np.float64)
    if metric == "l2":
        return cdist(queries, vectors)
    products = queries @ vectors.T
    if metric == "dot":
        return -products
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(vectors, axis=1))
    return 1 - products / lengths


def recall(metric, queries, vectors, found_rows, k):
    """The share of each query's true k nearest among its rows of `vectors`. Ties count as found."""
    shares = []
    for row, found in zip(distances(metric, queries, vectors), found_rows, strict=True):
        assert len(set(found)) == len(found) == min(k, len(vectors))
        kth = np.partition(row, len(found) - 1)[len(found) - 1]
        shares.append(np.mean(row[list(found)] <= kth + 1e-9 * abs(kth)))
    return float(np.mean(shares))


def floor_for(target):
    """The least recall that a seeded test accepts: the target, less a little sampling error."""
    return target - min(0.01, 0.3 * (1 - target))
