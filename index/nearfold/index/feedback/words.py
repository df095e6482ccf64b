"""Learns relevance from words: a ridge regression on the samples' BM25 term weights.

Its kernel is linear, so the whole fit is one query of weighted terms, which the text index answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nearfold.index.arrays import Flags, Floats, Ints
from nearfold.index.feedback.regression import NEAR_MISSES, Regression, fading
from nearfold.index.text.analysis import Kind, kinds_of
from nearfold.index.text.bm25 import K1, B, TermQuery, TermStats

RIDGE = 0.6
LENIENCY = 0.8
"""A rejected text shares most of its words with the wanted ones, so it is fitted loosely."""

QUERY_TARGET = 1.3
"""The user's own words say more than a marked item's."""

TERMS = 64
"""The heaviest terms that are kept. More would cost time, and find nothing more."""


@dataclass(frozen=True)
class Texts:
    """The session's `query`, if it has one, and the texts of its items, with their marks."""

    query: TermStats | None
    items: Sequence[TermStats]
    relevant: Flags


@dataclass(frozen=True)
class WordFit:
    """A text's score for `query` estimates its relevance. Most texts score below `level`,
    which is about a standard deviation above the mean."""

    query: TermQuery
    level: float


def fit_words(texts: Texts, weight: float) -> WordFit:
    """The regression on at least one text, with every estimate multiplied by `weight`."""
    queries = [texts.query] if texts.query else []
    samples, relevant = [*queries, *texts.items], np.append([True] * len(queries), texts.relevant)
    relevant = relevant.astype(np.bool_)
    terms, first, columns = np.unique(
        np.concatenate([each.terms for each in samples]), return_index=True, return_inverse=True
    )
    holders = np.concatenate([each.frequencies for each in samples])[first]
    squared_idf = np.concatenate([each.idf for each in samples])[first] ** 2 * (holders > 0)
    sizes = np.array([len(each.terms) for each in samples])
    counts = [*(each.counts for each in queries), *map(_saturated, texts.items)]
    rows, duals = _rows(np.concatenate(counts), columns, sizes, squared_idf, len(queries))

    targets = np.ones(np.count_nonzero(relevant))
    targets[: len(queries)] = QUERY_TARGET
    regression = Regression.of((rows @ duals.T).toarray(), RIDGE, relevant)
    leniency = LENIENCY * fading(len(relevant) - len(targets), NEAR_MISSES)
    weights = weight * (regression.coefficients(targets, leniency)[0] @ duals)

    # A term that only marked items hold can find nothing new.
    marked = np.bincount(columns[sizes[: len(queries)].sum() :], minlength=len(terms))
    useful = np.flatnonzero((holders > marked) & (weights != 0))
    kept = np.sort(useful[np.argsort(-np.abs(weights[useful]), kind="stable")[:TERMS]])
    weights, shares = weights[kept], holders[kept] / max(samples[0].documents, 1)
    level = float(weights @ shares + np.sqrt(weights**2 @ (shares * (1 - shares))))
    return WordFit(TermQuery(terms[kept], weights, samples[0].average_length), level)


def _saturated(item: TermStats) -> Floats:
    """What each of an item's terms adds to its score for each unit of weight, as in `TermQuery`."""
    length = item.counts[kinds_of(item.tokens) == Kind.WORD].sum() / item.average_length
    saturated: Floats = item.counts * (K1 + 1) / (item.counts + K1 * (1 - B + B * length))
    return saturated


def _rows(
    counts: Floats, columns: Ints, sizes: Ints, squared_idf: Floats, queries: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The samples' terms as rows, and as queries; the kernel is the product of the two.

    That is the cosine of TF-IDF vectors, except that the index keeps no norm for a row. The marked
    items' mean norm stands in for it, and the session's query is scaled up to have that norm.
    """
    owners = np.arange(len(sizes)).repeat(sizes)
    norms = np.sqrt(np.bincount(owners, counts**2 * squared_idf[columns], len(sizes)))
    of_items = norms[queries:][norms[queries:] > 0]
    norms[norms == 0] = 1
    usual = np.sqrt(np.mean(of_items**2)) if len(of_items) else norms[0]
    units = counts / norms[owners]
    as_rows = np.where(owners < queries, units * usual, counts)
    layout, shape = (columns, np.append(0, sizes.cumsum())), (len(sizes), len(squared_idf))
    return (
        sparse.csr_array((as_rows, *layout), shape),
        sparse.csr_array((units * squared_idf[columns] / usual, *layout), shape),
    )
