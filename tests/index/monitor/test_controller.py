import logging
import time

import numpy as np
import pytest

from nearfold.index.monitor.audit import audit_searches
from nearfold.index.monitor.controller import CEILING, EffortController
from nearfold.index.monitor.findings import NONE, ROW, window
from nearfold.index.storage.schema import read_part
from tests.index.monitor.indexed import add, ask, build, indexed
from tests.index.stores import joined
from tests.reference import DRIFT_TOLERANCE, clustered, recall

VECTORS, _ = clustered(2000, dim=16)


class Loop:
    """Feeds a controller made-up audits, three seconds apart."""

    def __init__(self, collection):
        self.collection = collection
        self.controller = EffortController(collection.store, collection.sampler)
        self.now, self.findings = 0, NONE
        self.rng = np.random.default_rng(0)

    def audit(self, recall, target=0.99, kind="plain", count=128):
        rows = np.zeros(count, ROW)
        rows["stage"] = "feedback" if kind == "feedback" else "results"
        rows["kind"], rows["promised"], rows["at"] = kind, target, self.now + 1
        rows["accuracy"] = self.rng.binomial(10, recall, count) / 10
        return rows

    def step(self, *audits, shedding=False):
        self.now += 3
        self.findings = window([self.findings, *audits], self.now)
        self.controller.steer(self.findings, self.now, shedding=shedding)
        return self.collection.sampler.effort_factor

    def run(self, rounds, recall, **traffic):
        return [self.step(self.audit(recall, **traffic)) for _ in range(rounds)]

    @property
    def state(self):
        return self.collection.store.view().state


@pytest.fixture
def loop(database):
    return Loop(indexed(database, VECTORS[:1000]))


def test_noise_round_a_kept_target_moves_nothing(loop):
    assert set(loop.run(100, 0.994)) == {1}


def test_a_sudden_fall_is_answered_at_once_and_logged_with_its_reason(loop, caplog):
    loop.run(10, 0.998)
    with caplog.at_level(logging.INFO, "nearfold"):
        assert loop.run(1, 0.96)[0] > 1
    assert '"c" goes from 1.00 to' in caplog.text
    assert "for a target of 0.990" in caplog.text


def test_a_recovery_does_not_stop_just_short_of_the_target(loop):
    (effort_factor,) = loop.run(1, 0.9)
    nearly = loop.audit(1, count=300)
    nearly["accuracy"][:4] = 0
    assert loop.step(nearly) > effort_factor


def test_a_slight_shortfall_is_answered_once_it_has_lasted(loop):
    def slight():
        rows = loop.audit(1, count=90)
        rows["accuracy"][0] = 0
        return rows

    assert [loop.step(slight()) for _ in range(9)] == [1] * 8 + [1.5]


def test_one_shortfall_is_answered_once(loop):
    (effort_factor,) = loop.run(1, 0.9)
    assert [loop.step(), loop.step()] == [effort_factor, effort_factor]


def test_effort_stops_at_its_ceiling_and_comes_down_to_just_above_what_failed(loop, caplog):
    assert loop.run(1, 0.8) == [3]
    falling = loop.run(20, 1)
    assert falling == sorted(falling, reverse=True)
    assert falling[-1] == 1.25
    assert loop.run(10, 0.8)[-3:] == [CEILING] * 3
    assert caplog.text.count("at the ceiling") == 1


def test_effort_is_not_raised_while_load_is_shed(loop):
    assert loop.step(loop.audit(0.8), shedding=True) == 1
    assert loop.step() > 1


def test_a_few_samples_or_feedback_pages_or_exact_searches_steer_nothing(loop):
    few, pages = loop.audit(0.5, count=5), loop.audit(0.5, kind="feedback")
    assert loop.step(few, pages, loop.audit(1, target=1)) == 1


@pytest.mark.parametrize("easy", [{"target": 0.5}, {"target": 0.99, "kind": "filtered"}])
def test_easy_traffic_does_not_cover_for_hard(loop, easy):
    assert loop.step(loop.audit(0.95, count=60), loop.audit(1, count=600, **easy)) > 1


def test_a_refit_needs_changed_items_keeps_the_users_queries_and_does_not_loop(loop):
    collection = loop.collection
    collection.ask_for_build(VECTORS[-5:])
    build(collection)
    loop.run(20, 0.8)
    assert loop.state.refits_asked == loop.state.refits_done == 1

    add(collection, VECTORS[1000:1200], 1000)
    loop.run(5, 0.8)
    assert loop.state.refits_asked == 2
    build(collection)
    assert loop.step() == 1
    loop.run(20, 0.8)
    assert loop.state.refits_asked == loop.state.refits_done == 2
    with collection.store.sqlite.connection() as connection:
        assert read_part(connection, "queries") == VECTORS[-5:].tobytes()


def test_a_brief_need_for_effort_asks_for_no_refit(loop):
    add(loop.collection, VECTORS[1000:1200], 1000)
    assert loop.run(1, 0.8) == [3]
    loop.run(20, 1)
    assert loop.state.refits_asked == 0


def test_a_fold_keeps_the_effort(loop):
    (effort_factor,) = loop.run(1, 0.8)
    add(loop.collection, VECTORS[1000:1600], 1000)
    build(loop.collection)
    assert loop.state.generations == 2
    assert loop.step() == effort_factor


def test_effort_never_returns_to_a_level_that_has_failed(loop):
    def needing_double():
        return loop.step(loop.audit(0.97 if loop.collection.sampler.effort_factor < 2 else 1))

    levels = [1, *(needing_double() for _ in range(60))]
    failures = [at for at, level in enumerate(levels) if level < 2]
    assert len(failures) >= 2
    for at in failures:
        assert min(levels[at + 1 :]) > levels[at]
    assert 2 <= levels[-1] <= 2.5


def test_effort_and_its_failures_reach_other_workers_and_outlast_a_restart(loop, database):
    with joined(database.folder.path) as other:
        worker = Loop(other.collection("c"))
        assert loop.run(2, 0.8) == [3, 9]
        assert worker.step() == 9
    with joined(database.folder.path) as restarted:
        worker = Loop(restarted.collection("c"))
        assert worker.collection.sampler.effort_factor == 9
        assert worker.run(20, 1)[-1] == 3.75


def test_real_recall_returns_to_its_target_after_queries_turn_strange(database):
    vectors, rng = clustered(12_000, dim=96)[0], np.random.default_rng(0)
    collection = indexed(database, vectors, reduced_dim=48)
    controller, findings, recalls = EffortController(collection.store, collection.sampler), NONE, []
    for _ in range(8):
        queries = vectors[rng.integers(12_000, size=(128, 2))].mean(axis=1)
        found = np.reshape(ask(collection, queries, target_recall=0.8), (128, 10))
        recalls.append(recall("l2", queries, vectors, found, 10))
        fresh = audit_searches(collection.sampler.searches.take(), with_projection=False)
        findings = window([findings, fresh], time.monotonic())
        controller.steer(findings, time.monotonic(), shedding=False)
    assert recalls[0] < 0.8 - 2 * DRIFT_TOLERANCE
    assert np.mean(recalls[-3:]) >= 0.8
