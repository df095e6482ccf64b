"""Ways in which new vectors can differ from those that an index was fitted to."""

import numpy as np

from tests.reference import clustered

DIM = 64
_ORDINARY, _ = clustered(40_000, dim=DIM)
_SIZE = float(np.sqrt(np.vecdot(_ORDINARY, _ORDINARY).mean()))
_, _AXES = np.linalg.eigh(np.cov(_ORDINARY.T))


def ordinary(rng, count):
    picked = _ORDINARY[rng.choice(len(_ORDINARY), count, replace=False)]
    return picked + (0.002 * _SIZE * rng.normal(size=picked.shape)).astype(np.float32)


def _around(centre, radius):
    return lambda rng, count: centre + radius * ordinary(rng, count)


def _new_directions(rng, count):
    return 0.3 * ordinary(rng, count) + 0.3 * _SIZE * rng.normal(size=(count, 8)) @ _AXES[:, :8].T


def _drifting_feature(rng, count):
    return ordinary(rng, count) + _SIZE * rng.random((count, 1)) * np.eye(DIM)[5]


KINDS = {
    "ordinary": ordinary,
    "a far cluster": _around(2 * _SIZE * _AXES[:, 0], 0.5),
    "a dense cluster": _around(_ORDINARY[0], 0.3),
    "near-duplicates": _around(_ORDINARY[1], 0.01),
    "new directions": _new_directions,
    "a drifting feature": _drifting_feature,
    "longer": _around(0, 3),
    "a little longer": _around(0, 1.3),
    "shorter": _around(0, 0.05),
    "another model": lambda rng, count: ordinary(rng, count)[:, ::-1] * (-1) ** np.arange(DIM),
}


def draw(kind, rng, count):
    return np.ascontiguousarray(KINDS[kind](rng, count), np.float32)
