"""BM25, as Robertson and Zaragoza give it, with the inverse document frequency of Lucene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats, Ints
from nearfold.index.jit import kernel
from nearfold.index.text.analysis import Kind, Terms, Tokens

K1 = 1.2
"""How soon the repeats of a term in one document stop counting."""
B = 0.75
"""How much a long document's counts are discounted."""
_NAME_WEIGHT = 4.0
"""An item whose name is the query must beat those that only repeat that name in a short text."""


@dataclass(frozen=True)
class TermStats:
    """The terms of one text, and what the live documents of a collection or shard hold of them."""

    tokens: Tokens
    """One for each distinct term, in order of term."""
    terms: Terms
    counts: Ints
    """How often each is in the text."""
    frequencies: Ints
    """How many documents hold each."""
    documents: int
    words: int
    """In all documents."""

    @staticmethod
    def summed(shards: Sequence[TermStats]) -> TermStats:
        first, frequencies = shards[0], np.sum([each.frequencies for each in shards], axis=0)
        documents, words = sum(s.documents for s in shards), sum(s.words for s in shards)
        return TermStats(first.tokens, first.terms, first.counts, frequencies, documents, words)

    @property
    def idf(self) -> Floats:
        idf: Floats = np.log((self.documents + 1) / (self.frequencies + 0.5))
        return idf

    @property
    def average_length(self) -> float:
        return self.words / self.documents if self.documents else 1.0

    def query(self) -> TermQuery:
        """The text as a query."""
        held = _weighted(self.tokens, self.terms, self.counts, self.frequencies, self.idf)
        return TermQuery(*held, self.average_length)


@dataclass(frozen=True)
class TermQuery:
    """Distinct terms with weights. It scores a document alike on any shard.

    A document's score is the sum over the terms of weight * tf * (K1 + 1) / (tf + K1 * norm), where
    tf is the term's count in it, and norm is 1 - B + B * length / `average_length`.
    """

    terms: Terms
    weights: Floats
    average_length: float


@kernel
def _weighted(
    tokens: Tokens, terms: Terms, counts: Ints, frequencies: Ints, idf: Floats
) -> tuple[Terms, Floats]:
    """The terms that some document holds, and their weights. All five arrays are (terms,)."""
    held, weights, size = np.empty_like(terms), np.empty(len(terms)), 0
    for at in range(len(terms)):
        is_name = tokens[at] - terms[at] == Kind.NAME.value
        held[size], weights[size] = terms[at], idf[at] * (_NAME_WEIGHT if is_name else counts[at])
        size += frequencies[at] > 0
    return held[:size], weights[:size]
