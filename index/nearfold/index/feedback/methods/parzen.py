"""AQK as its paper has it: c(x) from Parzen estimates of the relevant and irrelevant samples."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from nearfold.index.arrays import Flags, Floats, Vectors
from nearfold.index.feedback.geometry import closeness, euclidean_squared, settled
from nearfold.index.feedback.model import Evidence, Model
from nearfold.index.feedback.stats import CollectionStats

Factor = Literal["ratio", "tangent", "fraction"]
"""c(x): eq. 8, tan((1 + z) pi / 4), or (1 + z) / (1 - z), where z = P(x|I) - P(x|R)."""

SIGMA = 0.4
TAU = 0.2
"""Default widths, as shares of the collection's spread: cross-validation's usual choice."""

_Z_LIMIT = 1 - 1e-12
"""Keeps c(x) positive and finite where z rounds to 1 or -1."""


@dataclass(frozen=True)
class Parzen(Model):
    """The base kernel is Gaussian, or polynomial if it has a `degree`. Widths are in spreads."""

    samples: Vectors
    spread: float
    relevant: Flags
    sigma: float
    tau: float
    factor: Factor
    degree: int | None

    @classmethod
    def fit(
        cls,
        evidence: Evidence,
        stats: CollectionStats,
        *,
        sigma: float | None = None,
        tau: float | None = None,
        factor: Factor = "ratio",
        degree: int | None = None,
    ) -> Self:
        """`sigma` and `tau` are distances between vectors, as in the paper."""
        points, relevant = evidence.samples()
        return cls(
            evidence.examples,
            points,
            stats.spread,
            relevant,
            SIGMA if sigma is None else sigma / stats.spread,
            TAU if tau is None else tau / stats.spread,
            factor,
            degree,
        )

    def score(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """Rises with the AQK distance from the nearest example, q.

        That distance squared is c(q)^2 K(q, q) (1 + r (r - 2 k)), where k is the cosine between x
        and q in feature space and r the ratio of their lengths there once c has scaled them.
        """
        count = len(self.examples)
        squared = self._squared(vectors)
        q = squared[:, :count].argmin(axis=1)
        to_query = squared[:, :count].min(axis=1)
        log_c = self.log_factor(squared)
        log_r = log_c - self.log_factor(self._squared(self.examples))[q]
        if self.degree is None:
            log_k, negative = -to_query / (2 * self.sigma**2), np.zeros(len(q), np.bool_)
        else:
            log_length, log_k, negative = _polynomial(vectors, self.examples[q], self.degree)
            log_r += log_length
        relevance = closeness(to_query) if self.relevant.all() else (1 - np.tanh(log_c / 2)) / 2
        if self.relevant.all() and self.degree is None:
            return settled(to_query), relevance  # Far from q, 1 - 2k would round to 1.
        return settled(_order(log_r, log_k, negative)), relevance

    def log_factor(self, squared: Floats) -> Floats:
        """log c(x), from squared distances to the samples. c is 1 until something is irrelevant."""
        if self.relevant.all():
            return np.zeros(len(squared))
        exponents = squared / (-2 * self.tau**2)
        log_irrelevant = _log_mean_exp(exponents[:, ~self.relevant])  # Eq. 6.
        log_relevant = _log_mean_exp(exponents[:, self.relevant])  # Eq. 7.
        if self.factor == "ratio":
            return log_irrelevant - log_relevant  # Eq. 8.
        z = np.clip(np.exp(log_irrelevant) - np.exp(log_relevant), -_Z_LIMIT, _Z_LIMIT)
        # tan(pi/4 + t) = (1 + tan t) / (1 - tan t), and log((1 + z) / (1 - z)) = 2 artanh z.
        log_c: Floats = 2 * np.arctanh(np.tan(z * np.pi / 4) if self.factor == "tangent" else z)
        return log_c

    def _squared(self, vectors: Vectors) -> Floats:
        return euclidean_squared(vectors, self.samples) / self.spread**2


def _log_mean_exp(exponents: Floats) -> Floats:
    peak = exponents.max(axis=1)
    log_mean: Floats = peak + np.log(np.exp(exponents - peak[:, None]).mean(axis=1))
    return log_mean


def _polynomial(x: Vectors, q: Vectors, degree: int) -> tuple[Floats, Floats, Flags]:
    """For K = (1 + <a, b>)^degree, row by row: log(|x| / |q|), log |k|, and whether k < 0."""
    xx, xq, qq = (1 + np.vecdot(a, b, dtype=np.float64) for a, b in ((x, x), (x, q), (q, q)))
    with np.errstate(divide="ignore"):
        log_k = degree * np.log(np.abs(xq) / np.sqrt(xx * qq))
    return degree / 2 * np.log(xx / qq), log_k, (xq < 0) & (degree % 2 == 1)


def _order(log_r: Floats, log_k: Floats, negative: Flags) -> Floats:
    """A rising function of s = r (r - 2k) that stays apart where s would overflow or vanish.

    With L = log |s|, it is 1 + L for s > 1, and sign(s) / (1 - L) from there down to s = -1.
    """
    log_2k = np.log(2) + log_k
    smaller = np.exp(-np.abs(log_r - log_2k))
    with np.errstate(divide="ignore"):
        log_gap = np.maximum(log_r, log_2k) + np.log1p(np.where(negative, smaller, -smaller))
    size = log_r + log_gap
    sign = np.where(negative | (log_r > log_2k), 1, -1)
    order: Floats = sign * np.where(size > 0, 1 + size, 1 / (1 + np.abs(size)))
    return order
