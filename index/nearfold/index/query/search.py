"""The query pipeline, and the searches that keep no state."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import BaseCollection
from nearfold.index.collection.reader import Reader
from nearfold.index.feedback.method import Method
from nearfold.index.filters import Filter
from nearfold.index.limits import MAX_HITS
from nearfold.index.query.learning import learn
from nearfold.index.query.marks import Mark, resolve, vectors_of
from nearfold.index.query.selection import select
from nearfold.index.retrieval.base import Retriever
from nearfold.index.retrieval.hybrid import HybridRetriever
from nearfold.index.retrieval.text import TextRetriever
from nearfold.index.retrieval.vector import VectorRetriever
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import GivenVectors, check_range, check_texts


def run_query(
    reader: Reader, retriever: Retriever[Any], options: SearchOptions, include: Include
) -> Hits:
    """Retrieves, scores and selects. Every search, and every page of a session, runs this."""
    selects = options.offset or options.group_by or options.diversity
    if not selects or not (queries := retriever.by_query()):
        return reader.search(retriever, options, include)
    hits = Hits.joined([select(reader, query, options, include) for query in queries])
    hits.items.check_size()
    return hits


def retriever_for(reader: Reader, vectors: Vectors | None, texts: Sequence[str]) -> Retriever[Any]:
    """The retriever of queries that each have a checked vector, a text, or both."""
    if not texts:
        assert vectors is not None
        return VectorRetriever(vectors)
    check_texts(texts)
    queries = [stats.query() for stats in reader.term_stats(texts)]
    return TextRetriever(queries) if vectors is None else HybridRetriever(vectors, queries)


def search(
    collection: BaseCollection,
    vectors: GivenVectors | None,
    options: SearchOptions,
    include: Include,
    texts: Sequence[str] = (),
    filters: Sequence[Filter | None] = (),
) -> Hits:
    """Each query's best items. `vectors`, `texts` and `filters` have one a query, or none."""
    count = len(texts if vectors is None else vectors)
    check_range("queries times k", count * (options.offset + options.k), 0, MAX_HITS)
    checked = None if vectors is None else collection.checked(vectors)
    with collection.read(allow_partial=options.allow_partial) as reader:
        return reader.run(partial(_search, reader, checked, options, include, texts, filters))


def _search(
    reader: Reader,
    vectors: Vectors | None,
    options: SearchOptions,
    include: Include,
    texts: Sequence[str],
    filters: Sequence[Filter | None],
) -> Hits:
    if not filters:
        return run_query(reader, retriever_for(reader, vectors, texts), options, include)
    alike: dict[Filter | None, list[int]] = {}
    for row, where in enumerate(filters):
        alike.setdefault(where, []).append(row)
    pieces = []
    for where, rows in alike.items():
        checkpoint()
        some = None if vectors is None else vectors[rows], texts and [texts[row] for row in rows]
        pieces.append(
            run_query(reader, retriever_for(reader, *some), options.within(where), include)
        )
    hits = Hits.joined(pieces).of_queries(np.argsort([*chain(*alike.values())]).tolist())
    hits.items.check_size()
    return hits


def search_from(
    collection: BaseCollection,
    example: Mark | None,
    marks: Sequence[Mark],
    method: Method,
    options: SearchOptions,
    include: Include,
    text: str | None = None,
) -> Hits:
    """Searches from an example, a text, or both. With marks, it gives what a session would."""
    with collection.read(allow_partial=options.allow_partial) as reader:
        examples = resolve(reader, [example] if example else [], {}, noun="example")
        judged = resolve(reader, marks, {})
        options = options.without(mark.id for mark in examples + judged if mark.id is not None)
        if judged:
            learned = learn(reader, method, examples, judged, text)
            return run_query(reader, learned, options, include)
        vectors = vectors_of(collection, examples) if examples else None
        retriever = retriever_for(reader, vectors, () if text is None else [text])
        return run_query(reader, retriever, options, include)
