from dataclasses import replace

import numpy as np
import pytest

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError
from nearfold.index.feedback import Method
from nearfold.index.fidelity.stages import Stage
from nearfold.index.filters import In
from nearfold.index.monitor.audit import audit_page, audit_searches
from nearfold.index.monitor.findings import Kind, at_stage, of_kind, window
from nearfold.index.query.evaluate import evaluate
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search_from
from nearfold.index.values.options import EXACT, Include, SearchOptions
from tests.index.monitor.indexed import add, ask, build, indexed
from tests.reference import clustered, recall

VECTORS, QUERIES = np.split(clustered(9100, dim=96)[0], [9000])


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_each_search_is_judged_on_the_items_that_it_could_see(database, metric):
    collection, live = indexed(database, VECTORS[:8000], metric), set(range(8000))
    expected, filtered = [], 0
    for step, query in enumerate(QUERIES[:60]):
        first = 8000 + 10 * step
        add(collection, VECTORS[first : first + 10], first)
        live |= set(range(first, first + 10))
        excluded = ask(collection, query[None], k=2, target_recall=EXACT)
        collection.delete([str(excluded[0])])
        live.remove(excluded[0])
        k, where = (1, 10, 25)[step % 3], In(("n",), (0, 1)) if step % 2 else None
        options = {"k": k, "where": where, "exclude": (str(excluded[1]),), "target_recall": 0.5}
        found = ask(collection, query[None], **options)
        rows = sorted(row for row in live - {excluded[1]} if not where or row % 3 < 2)
        expected += [1, recall(metric, query, VECTORS[rows], [np.searchsorted(rows, found)], k)]
        filtered += bool(where)
    searches = collection.sampler.searches.take()
    collection.delete(list(map(str, range(8800))))
    build(collection)

    findings = window([audit_searches(searches, with_projection=False)], searches[-1].at)
    assert np.mean(expected) < 0.97
    assert at_stage(findings, Stage.RESULTS)["accuracy"] == pytest.approx(expected)
    assert len(of_kind(findings, Kind.FILTERED)) == filtered
    assert not len(at_stage(findings, Stage.PROJECTION))


def test_every_stage_agrees_with_an_evaluation_though_the_allowed_rows_differ(database):
    collection, expected = indexed(database, VECTORS), []
    for query in QUERIES[:20]:
        exclude = tuple(map(str, ask(collection, query[None], k=3)))
        collection.sampler.searches.take()
        options = SearchOptions(exclude=exclude, target_recall=0.5)
        ask(collection, query[None], **vars(options))
        (search,) = collection.sampler.searches.take()
        expected.append((search, evaluate(collection, query[None], options).stages))
    findings = audit_searches([search for search, _ in expected], with_projection=True)
    for stage in (Stage.PROJECTION, Stage.CANDIDATES, Stage.RESULTS):
        for measure in ("accuracy", "beta", "eta"):
            values = np.concatenate([getattr(stages[stage], measure) for _, stages in expected])
            np.testing.assert_allclose(at_stage(findings, stage)[measure], values)


def test_without_an_index_there_are_only_results_and_an_audit_can_be_stopped(database):
    collection = indexed(database, VECTORS[:5])
    ask(collection, QUERIES[:3])
    searches = collection.sampler.searches.take()
    findings = audit_searches(searches, with_projection=True)
    assert findings[["stage", "neighbours", "accuracy"]].tolist() == [(b"results", 5, 1)] * 3
    with only_while(lambda: False), pytest.raises(CancelledError):
        audit_searches(searches, with_projection=True)


def test_a_page_is_judged_by_its_models_ranking_of_every_item(database):
    collection = indexed(database, VECTORS[:150])
    marks, options = [Mark("1"), Mark("2", relevant=False)], SearchOptions(k=8)
    search_from(collection, Mark("0"), marks, Method(), options, Include())
    (page,) = collection.sampler.pages.take()
    assert of_kind(audit_page(page), Kind.FEEDBACK)["accuracy"].tolist() == [1]
    second_to_fifth = replace(page, slots=page.slots[1:5])
    assert audit_page(second_to_fifth)[["accuracy", "beta"]].tolist() == [(3 / 4, 6 / 10)]
