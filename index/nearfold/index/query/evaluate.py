"""Measures a collection's searches, or a session's page, against exhaustive ranking."""

from dataclasses import dataclass

import numpy as np

from nearfold.index.collection.base import BaseCollection
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.stages import Stage, compare_stages
from nearfold.index.limits import MAX_EVALUATION_QUERIES, MAX_HITS
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.validation import GivenVectors, check_range

DEFAULT_SAMPLE = 200
_WORST = 10


@dataclass(frozen=True)
class Evaluation:
    """Each query's fidelity at each stage. A collection without an index has only results."""

    k: int
    stages: dict[Stage, Comparison]
    query_ids: list[str]
    """The stored items that stood in for queries, if none were given."""

    def worst(self) -> list[int]:
        """Positions of the queries whose results missed most."""
        results = self.stages[Stage.RESULTS]
        (missing,) = np.nonzero(results.accuracy < 1)
        return [int(at) for at in missing[results.beta[missing].argsort(kind="stable")[:_WORST]]]


def evaluate(
    collection: BaseCollection,
    queries: GivenVectors,
    options: SearchOptions,
    sample: int = DEFAULT_SAMPLE,
) -> Evaluation:
    """Uses `options`' k, recall and filter. Without queries, draws `sample` stored items."""
    count = len(queries) or sample
    check_range("the number of queries", count, 1, MAX_EVALUATION_QUERIES)
    check_range("queries times k", count * options.k, 1, MAX_HITS)
    vectors = collection.checked(queries)
    collection.ensure_index()
    query_ids: list[str] = []
    with collection.read() as reader:
        if not len(vectors):
            query_ids, vectors = reader.vectors(reader.sample(sample))
        answers = reader.answers(vectors, query_ids, options)
    return Evaluation(options.k, compare_stages(answers), query_ids)
