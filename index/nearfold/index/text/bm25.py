"""BM25, as Robertson and Zaragoza give it, with the inverse document frequency of Lucene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats, Ints
from nearfold.index.text.analysis import Kind, Terms, Tokens, kinds_of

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
        boosts = np.where(kinds_of(self.tokens) == Kind.NAME, _NAME_WEIGHT, self.counts)
        held = self.frequencies > 0
        return TermQuery(self.terms[held], (boosts * self.idf)[held], self.average_length)


@dataclass(frozen=True)
class TermQuery:
    """Distinct terms with weights. It scores a document alike on any shard.

    A document's score is the sum over the terms of weight * tf * (K1 + 1) / (tf + K1 * norm), where
    tf is the term's count in it, and norm is 1 - B + B * length / `average_length`.
    """

    terms: Terms
    weights: Floats
    average_length: float
