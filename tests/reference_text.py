"""BM25 written plainly, for lower-case words between spaces, and seeded texts to try it on."""

import math
from collections import Counter

import numpy as np
import Stemmer

K1, B, NAME_WEIGHT = 1.2, 0.75, 4


def stems(text, language="english"):
    return text.split() if language == "none" else Stemmer.Stemmer(language).stemWords(text.split())


def bm25(query, documents, language="english"):
    """The score of each document that has a word of the query. `documents` maps ids to strings."""

    def terms(strings):
        names = [f"={each.strip()}" for each in strings if len(each.split()) == 1]
        return Counter(stems(" ".join(strings), language) + names)

    counts = {key: found for key, strings in documents.items() if (found := terms(strings))}
    lengths = {key: len(" ".join(documents[key]).split()) for key in counts}
    average, scores = sum(lengths.values()) / max(1, len(counts)), Counter()
    for term, repeats in terms([query]).items():
        holders = [key for key in counts if term in counts[key]]
        idf = math.log(1 + (len(counts) - len(holders) + 0.5) / (len(holders) + 0.5))
        weight = idf * (NAME_WEIGHT if term.startswith("=") else repeats)
        for key in holders:
            tf = counts[key][term]
            scores[key] += weight * tf * (K1 + 1) / (tf + K1 * (1 - B + B * lengths[key] / average))
    return dict(scores)


def assert_best(ids, scores, expected, k):
    """Checks that these are the best k of `expected`, with its scores, and ties in order of id."""
    np.testing.assert_allclose(scores, [expected[key] for key in ids], rtol=1e-6)
    np.testing.assert_allclose(scores, sorted(expected.values(), reverse=True)[:k], rtol=1e-6)
    ranked = [(-score, key) for score, key in zip(scores, ids, strict=True)]
    assert ranked == sorted(set(ranked))
    if ranked:
        last = expected[ids[-1]]
        assert all(key in ids for key in expected if expected[key] == last and key < ids[-1])


def zipf_texts(count, seed=0, vocabulary=500, longest=12):
    """Texts of 2 or more made-up words, a few of which are in most texts."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(1, vocabulary + 1)
    lengths = rng.integers(2, longest + 1, count)
    words = rng.choice(vocabulary, lengths.sum(), p=chances / chances.sum())
    return [" ".join(f"w{n}" for n in text) for text in np.split(words, lengths.cumsum()[:-1])]
