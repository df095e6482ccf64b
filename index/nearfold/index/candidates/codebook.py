"""Product quantization of residuals, with a 4-bit code for each pair of coordinates.

A row in the inverted list of centroid c is stored as c + r, where r is its quantized residual.
Apart from a constant, half of a query q's squared distance to that is

    (c.c / 2 - q.c)  -  q.r  +  (r.r / 2 + c.r)

The first part is one bias for each list. The last, the row's norm term, does not depend on the
query, and is stored in four more codes. That leaves FAISS an inner product, for which one lookup
table serves all of a query's lists. Under dot there is no norm term.
"""

from dataclasses import dataclass
from typing import Self

import faiss
import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.jit import kernel

Codes = NDArray[np.uint8]

CODEWORDS = 16
TERM_CODES = 4
"""The codes of the norm term: one fine and three coarse. FAISS rounds all lookup tables on the
scale of the widest, so a single coarse code would blur the rest."""

_COARSE = TERM_CODES - 1
_TERM_LEVELS = CODEWORDS * (_COARSE * (CODEWORDS - 1) + 1)
_RARE_TERMS = 0.0005  # The share at each end that is clipped, so that outliers set no scale.
_TRAINING_PAIRS = 16_384
_ERROR_WEIGHT = 0.25  # Of the squared coding error, in the term: a badly coded row is likely far.


@dataclass(frozen=True, eq=False)
class Codebook:
    """The codewords of each subquantizer, and the scalar quantizer of the norm term."""

    codewords: Vectors
    """Shape (2, WORDS, codes): the two coordinates of each subquantizer's codewords."""
    euclidean: bool
    lowest_term: float
    term_step: float

    @classmethod
    def train(cls, residuals: Vectors, centroids: Vectors, *, euclidean: bool) -> Self:
        """Trains on (entries, 2 * codes) residuals, and the centroid of each.

        The index transform makes all pairs of coordinates alike but for their scale, so one
        k-means serves all subquantizers.
        """
        pairs = residuals.reshape(len(residuals), -1, 2)
        lengths = np.linalg.norm(residuals, axis=1)
        pairs = pairs[lengths <= np.quantile(lengths, 0.99, method="higher")]
        sizes = np.sqrt(np.mean(pairs**2, axis=(0, 2)))
        pooled = (pairs / np.where(sizes > 0, sizes, 1)[:, None]).reshape(-1, 2)
        clusters = faiss.Kmeans(2, CODEWORDS, max_points_per_centroid=_TRAINING_PAIRS // CODEWORDS)
        clusters.train(pooled)
        codewords = np.ascontiguousarray(clusters.centroids.T[:, :, None] * sizes)
        _, terms, _ = _encode(residuals, centroids, codewords)
        low, high = np.quantile(terms, [_RARE_TERMS, 1 - _RARE_TERMS]).tolist()
        return cls(codewords, euclidean, low, euclidean * (high - low) / (_TERM_LEVELS - 1))

    @property
    def table(self) -> Vectors:
        """FAISS's PQ centroids, (codes + TERM_CODES, CODEWORDS, 2), for queries ending in ones."""
        steps = self.term_step * np.array([1, *[CODEWORDS] * _COARSE])
        terms = -steps[:, None, None] * np.arange(CODEWORDS)[:, None] * [1, 0]
        return np.concatenate([self.codewords.T, terms], dtype=np.float32)

    def encode(self, residuals: Vectors, centroids: Vectors) -> tuple[Codes, Floats]:
        """The (entries, codes + TERM_CODES) codes, one in a byte, and each entry's squared error.

        A clipped norm term shifts a squared distance by twice what it lost, which counts as error.
        """
        codes, terms, errors = _encode(residuals, centroids, self.codewords)
        exact = np.rint((terms - self.lowest_term) / (self.term_step or np.inf))
        levels = exact.clip(0, _TERM_LEVELS - 1)
        coarse, fine = np.divmod(levels.astype(np.int64), CODEWORDS)
        shared = (coarse[:, None] + np.arange(_COARSE)) // _COARSE
        codes = np.hstack([codes, fine[:, None], shared], dtype=np.uint8, casting="unsafe")
        return codes, errors + 2 * self.term_step * np.abs(exact - levels)


@kernel
def _encode(
    residuals: Vectors, centroids: Vectors, codewords: Vectors
) -> tuple[Codes, Floats, Floats]:
    """The (n, codes) nearest codewords of (n, 2 * codes) residuals, and (n,) norm terms and errors.

    FAISS's own encoder takes ten times as long.
    """
    count = codewords.shape[2]
    codes = np.empty((len(residuals), count), np.uint8)
    terms, row_errors = np.empty(len(residuals)), np.empty(len(residuals))
    first, second = np.empty(count, np.float32), np.empty(count, np.float32)
    errors, nearest = np.empty(count, np.float32), np.empty(count, np.int32)
    for row in range(len(residuals)):
        for code in range(count):
            first[code], second[code] = residuals[row, 2 * code], residuals[row, 2 * code + 1]
            errors[code], nearest[code] = np.inf, 0
        for codeword in range(CODEWORDS):
            for code in range(count):
                across = first[code] - codewords[0, codeword, code]
                up = second[code] - codewords[1, codeword, code]
                error = across * across + up * up
                nearest[code] = codeword if error < errors[code] else nearest[code]
                errors[code] = error if error < errors[code] else errors[code]
        term = row_error = 0.0
        for code in range(count):
            codes[row, code] = nearest[code]
            row_error += errors[code]
            for half in range(2):
                coded = codewords[half, nearest[code], code]
                term += coded * (coded / 2 + centroids[row, 2 * code + half])
        terms[row], row_errors[row] = term + _ERROR_WEIGHT * row_error, row_error
    return codes, terms, row_errors
