import itertools
import tracemalloc

import pytest

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError
from nearfold.index.query.evaluate import evaluate
from nearfold.index.values.options import SearchOptions
from tests.index.monitor.indexed import indexed
from tests.reference import clustered


def test_an_evaluation_holds_no_table_of_all_distances_and_stops_when_told(database):
    vectors, _ = clustered(20_000, dim=16)
    collection, queries, options = indexed(database, vectors), vectors[:1000], SearchOptions()
    evaluate(collection, queries[:10], options)
    checkpoints = itertools.count(1)
    tracemalloc.start()
    try:
        with only_while(lambda: next(checkpoints) > 0):
            evaluate(collection, queries, options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(queries) * len(vectors) / 3
    assert next(checkpoints) > 50

    checkpoints = itertools.count(1)
    with only_while(lambda: next(checkpoints) < 5), pytest.raises(CancelledError):
        evaluate(collection, queries, options)
    assert next(checkpoints) == 6
