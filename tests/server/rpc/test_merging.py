import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearfold.client import InvalidArgumentError
from nearfold.index.errors import InvalidInputError
from nearfold.server.rpc.merging import Merger
from tests.reference import clustered


@pytest.mark.parametrize("at_once", [1, 2])
def test_calls_that_queue_run_as_one_batch_and_a_bad_one_fails_alone(at_once):
    batches, running, go_on = [], threading.Semaphore(0), threading.Event()

    def doubled(numbers):
        batches.append(sorted(numbers))
        if numbers == [0]:
            running.release()
            go_on.wait()
        if min(numbers) < 0:
            raise InvalidInputError("negative")
        return [2 * number for number in numbers]

    merger = Merger(doubled, at_once)
    with ThreadPoolExecutor(5) as pool:
        for _ in range(at_once):
            first = pool.submit(merger.answer, "kind", 0)
            running.acquire()
        good, bad, other = (pool.submit(merger.answer, "kind", n) for n in (1, -1, 2))
        assert merger.answer("another kind", 5) == 10
        while len(merger._queued.get("kind", ())) < 3:
            go_on.wait(0.001)
        go_on.set()
    assert (first.result(), good.result(), other.result()) == (0, 2, 4)
    with pytest.raises(InvalidInputError):
        bad.result()
    assert [-1, 1, 2] in batches
    assert not merger._queued
    assert not merger._running


def test_concurrent_callers_each_get_their_own_hits_or_their_own_error(create):
    vectors, _ = clustered(300)
    collection = create(48)
    collection.upsert(range(300), vectors, [{"row": row} for row in range(300)])

    def ask(row):
        if row % 50 == 7:
            with pytest.raises(InvalidArgumentError, match="vector 0 has 47 values"):
                collection.search(vectors[row, 1:], 3, with_vectors=True)
        hits = collection.search(vectors[row], 3, with_vectors=True)
        np.testing.assert_array_equal(hits.vectors[0], vectors[row])
        return len(hits), hits.ids[0], hits.payloads[0]

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(ask, range(300)))
    assert answers == [(3, str(row), {"row": row}) for row in range(300)]
