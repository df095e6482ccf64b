"""Short texts with vectors, and queries of three lengths, all made from WordNet's glosses."""

from dataclasses import dataclass

import numpy as np

from benchmarks import datasets

QUERIES = 300
_WORDS_PER_HALF = 8
_MIXED_DIM = 128


@dataclass(frozen=True)
class Corpus:
    texts: list[str]
    vectors: np.ndarray
    query_texts: dict[str, list[str]]
    """By their length. They come from glosses that are not stored."""
    query_vectors: np.ndarray


def corpus(rows: int | None = None) -> Corpus:
    """WordNet itself, or `rows` texts that each join the starts of two glosses.

    The vector of a joined text is the sum of theirs, on their first principal components.
    """
    texts, _ = datasets.wordnet_texts()
    vectors, rng = datasets.load("wordnet").vectors, np.random.default_rng(0)
    asked, stored = np.split(rng.permutation(len(texts)), [QUERIES])
    words = [texts[row].split() for row in asked]
    queries = {
        "one word": [rng.choice(each) for each in words],
        "three words": [" ".join(rng.permutation(each)[:3]) for each in words],
        "a whole gloss": [texts[row] for row in asked],
    }
    if rows is None:
        return Corpus([texts[row] for row in stored], vectors[stored], queries, vectors[asked])
    vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_MIXED_DIM:]
    starts = [" ".join(text.split()[:_WORDS_PER_HALF]) for text in texts]
    one, other = rng.choice(stored, (2, rows))
    joined = [f"{starts[a]} {starts[b]}" for a, b in zip(one, other, strict=True)]
    return Corpus(joined, vectors[one] + vectors[other], queries, vectors[asked])
