"""The 4-bit codes that stand for a row in a list.

A row x in the list of centroid c is coded as c + r, where each code gives two coordinates of r.
Apart from a constant, half of a query q's squared distance to that is

    (c.c / 2 - q.c)  -  q.r  +  (r.r / 2 + c.r)

The first part is known for each list, and the last, the row's "term", is held in four more codes.
That leaves FAISS an inner product, for which one table serves all of a query's lists. Under dot
there is no term.
"""

from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.jit import kernel

Codes = NDArray[np.uint8]

WORDS = 16
TERM_CODES = 4
"""One fine code and three coarse. FAISS rounds all tables on the scale of the widest, so a single
coarse code would blur the rest."""

_COARSE = TERM_CODES - 1
_TERM_LEVELS = WORDS * (_COARSE * (WORDS - 1) + 1)
_RARE_TERMS = 0.0005  # The share at each end that is clipped, so that outliers set no scale.
_TRAINING_PAIRS = 16_384
_ERROR_WEIGHT = 0.25  # Of the squared coding error, in the term: a badly coded row is likely far.


@dataclass(frozen=True, eq=False)
class Codebook:
    words: Vectors
    """Shape (2, WORDS, codes): the two coordinates of each word of each code."""
    euclidean: bool
    lowest_term: float
    term_step: float

    @classmethod
    def train(cls, residuals: Vectors, centroids: Vectors, *, euclidean: bool) -> Self:
        """A row of each for every entry. The space's rotation makes all pairs alike but in size."""
        pairs = residuals.reshape(len(residuals), -1, 2)
        lengths = np.linalg.norm(residuals, axis=1)
        pairs = pairs[lengths <= np.quantile(lengths, 0.99, method="higher")]
        sizes = np.sqrt(np.mean(pairs**2, axis=(0, 2)))
        pooled = (pairs / np.where(sizes > 0, sizes, 1)[:, None]).reshape(-1, 2)
        clusters = faiss.Kmeans(2, WORDS, max_points_per_centroid=_TRAINING_PAIRS // WORDS)
        clusters.train(pooled)
        words = np.ascontiguousarray(clusters.centroids.T[:, :, None] * sizes)
        _, terms, _ = _encode(residuals, centroids, words)
        low, high = np.quantile(terms, [_RARE_TERMS, 1 - _RARE_TERMS]).tolist()
        return cls(words, euclidean, low, euclidean * (high - low) / (_TERM_LEVELS - 1))

    @property
    def table(self) -> Vectors:
        """Shape (codes + TERM_CODES, WORDS, 2), for queries that end in ones."""
        steps = self.term_step * np.array([1, *[WORDS] * _COARSE])
        terms = -steps[:, None, None] * np.arange(WORDS)[:, None] * [1, 0]
        return np.concatenate([self.words.T, terms], dtype=np.float32)

    def encode(self, residuals: Vectors, centroids: Vectors) -> tuple[Codes, Floats]:
        """A row of codes for each entry, one in a byte, and each entry's squared coding error.

        What is clipped off a term shifts a squared distance by twice as much, and counts as error.
        """
        codes, terms, errors = _encode(residuals, centroids, self.words)
        exact = np.rint((terms - self.lowest_term) / (self.term_step or np.inf))
        levels = exact.clip(0, _TERM_LEVELS - 1)
        coarse, fine = np.divmod(levels.astype(np.int64), WORDS)
        shared = (coarse[:, None] + np.arange(_COARSE)) // _COARSE
        codes = np.hstack([codes, fine[:, None], shared], dtype=np.uint8, casting="unsafe")
        return codes, errors + 2 * self.term_step * np.abs(exact - levels)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        scalars = (arrays[name].item() for name in ("euclidean", "lowest_term", "term_step"))
        return cls(arrays["words"], *scalars)


@kernel
def _encode(residuals: Vectors, centroids: Vectors, words: Vectors) -> tuple[Codes, Floats, Floats]:
    """Each pair's nearest word, and each row's term and squared error.

    FAISS's encoder takes ten times as long.
    """
    count = words.shape[2]
    codes = np.empty((len(residuals), count), np.uint8)
    terms, row_errors = np.empty(len(residuals)), np.empty(len(residuals))
    first, second = np.empty(count, np.float32), np.empty(count, np.float32)
    errors, nearest = np.empty(count, np.float32), np.empty(count, np.int32)
    for row in range(len(residuals)):
        for code in range(count):
            first[code], second[code] = residuals[row, 2 * code], residuals[row, 2 * code + 1]
            errors[code], nearest[code] = np.inf, 0
        for word in range(WORDS):
            for code in range(count):
                across = first[code] - words[0, word, code]
                up = second[code] - words[1, word, code]
                error = across * across + up * up
                nearest[code] = word if error < errors[code] else nearest[code]
                errors[code] = error if error < errors[code] else errors[code]
        term = row_error = 0.0
        for code in range(count):
            codes[row, code] = nearest[code]
            row_error += errors[code]
            for half in range(2):
                coded = words[half, nearest[code], code]
                term += coded * (coded / 2 + centroids[row, 2 * code + half])
        terms[row], row_errors[row] = term + _ERROR_WEIGHT * row_error, row_error
    return codes, terms, row_errors
