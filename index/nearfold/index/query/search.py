"""The query pipeline, and the searches that keep no state."""

from collections.abc import Sequence
from typing import Any

from nearfold.index.collection.base import BaseCollection
from nearfold.index.collection.reader import Reader
from nearfold.index.feedback.method import Method
from nearfold.index.limits import MAX_HITS
from nearfold.index.query.marks import Mark, learn, resolve, vectors_of
from nearfold.index.query.selection import select
from nearfold.index.retrieval.base import Retriever
from nearfold.index.retrieval.vector import VectorRetriever
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import GivenVectors, check_range


def run_query(
    reader: Reader, retriever: Retriever[Any], options: SearchOptions, include: Include
) -> Hits:
    """Retrieves, scores and selects. Every search, and every page of a session, runs this."""
    if not (options.group_by or options.diversity) or not (queries := retriever.by_query()):
        return reader.search(retriever, options, include)
    hits = Hits.joined([select(reader, query, options, include) for query in queries])
    hits.items.check_size()
    return hits


def search(
    collection: BaseCollection, queries: GivenVectors, options: SearchOptions, include: Include
) -> Hits:
    """The nearest items to each of `queries`."""
    check_range("queries times k", len(queries) * options.k, 0, MAX_HITS)
    retriever = VectorRetriever(collection.checked(queries))
    with collection.read(allow_partial=options.allow_partial) as reader:
        return run_query(reader, retriever, options, include)


def search_from(
    collection: BaseCollection,
    example: Mark,
    marks: Sequence[Mark],
    method: Method,
    options: SearchOptions,
    include: Include,
) -> Hits:
    """Searches from a stored item or a vector. With marks, it gives what a session would."""
    with collection.read(allow_partial=options.allow_partial) as reader:
        examples = resolve(reader, [example], {}, noun="example")
        judged = resolve(reader, marks, {})
        options = options.without(mark.id for mark in examples + judged if mark.id is not None)
        if judged:
            return run_query(reader, learn(reader, method, examples, judged), options, include)
        return run_query(
            reader, VectorRetriever(vectors_of(reader.collection, examples)), options, include
        )
