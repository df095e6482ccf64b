from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from nearfold.index.feedback import Method
from nearfold.index.monitor import sampler
from nearfold.index.monitor.sampler import Reservoir
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search_from
from nearfold.index.values.options import Include, SearchOptions
from tests.index.monitor.indexed import ask, indexed
from tests.reference import clustered


def seeded(size):
    reservoir = Reservoir(size)
    reservoir._random.seed(0)
    return reservoir


def feed(reservoir, batches, epoch=0, age=0):
    at, first = sampler.time.monotonic() - age, 0
    for count in batches:
        if not reservoir.passes_over(count):
            reservoir.offer(count, lambda n, s=first: SimpleNamespace(at=at, epoch=epoch, n=s + n))
        first += count


def test_every_query_is_as_likely_to_be_kept_whatever_its_place_and_batch():
    reservoir, kept = seeded(4), []
    for _ in range(3000):
        feed(reservoir, [1, 1, 30, 1, 5, *[1] * 10, 12])
        kept += [answer.n for answer in reservoir.take()]
    assert chisquare(np.bincount(kept, minlength=60)).pvalue > 0.01


@given(st.integers(1, 20), st.lists(st.integers(1, 500), max_size=20))
def test_it_keeps_distinct_answers_up_to_its_size(size, batches):
    reservoir = seeded(size)
    feed(reservoir, batches)
    kept = [answer.n for answer in reservoir.take()]
    assert kept == sorted(set(kept))
    assert len(kept) == min(size, sum(batches))
    assert (reservoir.seen, reservoir.take()) == (sum(batches), [])


def test_it_lets_go_of_a_compacted_file():
    reservoir = seeded(4)
    feed(reservoir, [2], epoch=1)
    reservoir.forget_before(1)
    assert len(reservoir.take()) == 2
    feed(reservoir, [2], epoch=1)
    reservoir.forget_before(2)
    assert not reservoir.take()


def test_answers_that_nobody_takes_give_way_to_new_ones():
    reservoir = seeded(4)
    feed(reservoir, [2], epoch=0, age=1000)
    feed(reservoir, [1], epoch=1)
    assert [answer.epoch for answer in reservoir.take()] == [1]


def test_every_kind_of_search_is_sampled_with_what_it_returned(database):
    vectors, _ = clustered(100)
    collection = indexed(database, vectors)
    searches, pages = collection.sampler.searches, collection.sampler.pages

    found = ask(collection, vectors[:3], k=4)
    kept = searches.take()
    assert np.concatenate([search.slots for search in kept]).tolist() == found
    assert not any(np.shares_memory(search.query, vectors) for search in kept)

    ask(collection, vectors[:1], k=4, diversity=0.5)
    assert len(searches.take()) == 1

    marks, options = [Mark("1"), Mark("2", relevant=False)], SearchOptions(k=5)
    hits = search_from(collection, Mark("0"), marks, Method(), options, Include())
    (page,) = pages.take()
    assert list(map(str, page.slots)) == hits.items.ids


def test_an_empty_answer_is_no_sample(database):
    vectors, _ = clustered(1)
    collection = indexed(database, vectors)
    assert ask(collection, vectors, exclude=("0",)) == []
    assert not collection.sampler.searches.take()
