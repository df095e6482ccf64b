"""Served pages against each method's formula, written out plainly."""

import numpy as np
import pytest

from nearfold.index.feedback import Method
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.learning import learn
from nearfold.index.query.marks import Mark, resolve
from nearfold.index.query.search import search_from
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings
from tests.index.feedback.formulas import ridge_fit
from tests.index.stores import maintain
from tests.reference import clustered, distances, floor_for

pytestmark = pytest.mark.sharded_too

METRICS = ("l2", "cosine", "dot")
# Too few for the default method to reshape distances, so that its formula is a short one.
VECTORS, LABELS = clustered(90, dim=8, classes=3)
VECTORS += np.float32(0.5)
GOOD, BAD = np.flatnonzero(LABELS[0] == LABELS)[1:9], np.flatnonzero(LABELS[0] != LABELS)[:7]
MARKED = np.concatenate([GOOD, BAD])


def squared(rows, columns):
    return ((rows[:, None] - columns[None]) ** 2).sum(axis=2)


def equation_9(c, to_query, sigma):
    return c**2 - 2 * c * c[0] * np.exp(-to_query / (2 * sigma**2)) + c[0] ** 2


def aqk(x):
    samples, relevant = [0, *MARKED], np.arange(1 + len(MARKED)) <= len(GOOD)
    x = (x - x.mean(axis=0)) / np.sqrt(squared(x, x).mean())
    lifts = (x**2).sum(axis=1) + 0.85**2
    shrink = np.sort(lifts[samples])[len(samples) // 2] / lifts
    chords = squared(x, x[samples]) * np.outer(shrink, shrink[samples])
    own = np.sqrt(chords[samples].sum() / (len(samples) * (len(samples) - 1)))
    width = min(0.55 * np.sqrt(own), own)
    kernel = 1 / (1 + chords / width**2)
    coefficients, alone, fresh = ridge_fit(kernel[samples], relevant)
    unlike_rejections = 1 - kernel[:, ~relevant].max(axis=1)
    m = kernel @ coefficients + 0.5 * (1 - fresh) * unlike_rejections * (kernel @ alone)
    return equation_9(np.exp(4 * (1 - m)), chords[:, 0], width / 2)


def parzen(x):
    def density(rows):
        return np.exp(-squared(x, x[rows]) / (2 * 0.5**2)).mean(axis=1)

    return equation_9(density(BAD) / density([0, *GOOD]), squared(x, x[:1])[:, 0], 0.8)


def mars(x):
    query = x[0] + 0.75 * x[GOOD].mean(axis=0) - 0.15 * x[BAD].mean(axis=0)
    return distances("cosine", query, x)[0]


def pfrl(x):
    nearest = np.abs(x[MARKED] - x[0]).argsort(axis=0)[:12]
    return (x - x[0]) ** 2 @ np.exp(4 * (nearest < len(GOOD)).mean(axis=0))


FORMULAS = {"aqk": aqk, "aqk-parzen": parzen, "mars": mars, "pfrl": pfrl}


def in_order(method, metric):
    """The unmarked rows, best first."""
    x = VECTORS.astype(np.float64)
    if metric != "l2":
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    return [row for row in FORMULAS[method](x).argsort() if row not in (0, *MARKED)]


@pytest.fixture(scope="module", params=METRICS)
def small(request, create):
    items = create(8, request.param)
    items.upsert(range(90), VECTORS, [{"group": row % 7, "row": row} for row in range(90)])
    return items, request.param


@pytest.mark.parametrize("method", FORMULAS)
def test_sessions_and_stateless_searches_follow_the_formula(small, method):
    items, metric = small
    options = {"method": method} | ({"sigma": 0.8, "tau": 0.5} if method == "aqk-parzen" else {})
    expected = in_order(method, metric)[:30]
    session = items.start_session(like=0, k=30, **options)
    session.feedback(GOOD[:3], BAD[:2])
    for page in (
        session.feedback(GOOD[3:], BAD[2:]),
        items.search(like=0, k=30, relevant=GOOD, irrelevant=BAD, **options),
        items.search(
            VECTORS[0],
            30,
            relevant=VECTORS[GOOD],
            irrelevant=VECTORS[BAD],
            exclude=[0, *MARKED],
            **options,
        ),
    ):
        assert page.ids == list(map(str, expected))
        assert page.distances == pytest.approx(distances(metric, VECTORS[0], VECTORS[expected])[0])
        assert np.all((page.relevance >= 0) & (page.relevance <= 1))
    assert session.evaluate().results.accuracy == 1


def test_marks_combine_with_a_filter_exclusions_and_groups(small):
    items, metric = small
    matching = [row for row in in_order("aqk", metric) if row >= 20]
    first_of_group = {}
    for row in matching[2:]:
        first_of_group.setdefault(row % 7, str(row))
    options = {"where": {"row": {"$gte": 20}}, "exclude": matching[:2], "group_by": "group"}
    options |= {"like": 0, "k": 10, "relevant": GOOD, "irrelevant": BAD}
    assert items.search(**options).ids == list(first_of_group.values())
    assert items.start_session(**options).page.ids == list(first_of_group.values())


def test_the_first_page_is_a_plain_search(small):
    items, metric = small
    session = items.start_session(VECTORS[0], k=30)
    assert session.page.ids == list(
        map(str, distances(metric, VECTORS[0], VECTORS)[0].argsort()[:30])
    )
    assert session.evaluate().results.accuracy == 1


@pytest.mark.parametrize(
    ("metric", "same_length", "uses_index"),
    [("l2", False, True), ("cosine", False, True), ("dot", True, True), ("dot", False, False)],
)
def test_pages_from_the_index_agree_with_exact_ones(database, metric, same_length, uses_index):
    vectors, labels = clustered(4000, dim=32)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    collection = database.create("c", Settings(dim=32, metric=Metric(metric)))
    collection.upsert(list(map(str, range(4000))), vectors / lengths if same_length else vectors)
    collection.ask_for_build()
    Maintenance(collection.store).tend()
    collection.generation.refresh()
    with collection.read() as reader:
        assert CandidateSource(reader.searcher(SearchOptions())).indexed == uses_index

    def page(row, marks, recall=0.99):
        options = SearchOptions(k=20, target_recall=recall)
        return search_from(
            collection, Mark(str(row)), marks, Method(), options, Include()
        ).items.ids

    shares = []
    for row in range(12):
        marks = [Mark(item, None, bool(labels[int(item)] == labels[row])) for item in page(row, [])]
        shares.append(len(set(page(row, marks)) & set(page(row, marks, 1.0))) / 20)
    assert np.mean(shares) >= (0.95 if uses_index else 1)


@pytest.mark.parametrize(("metric", "examples"), [("cosine", 1), ("l2", 2)])
def test_pages_agree_while_many_rows_are_outside_the_index(database, metric, examples):
    vectors, labels = clustered(9000, dim=48)
    ids = list(map(str, range(9000)))
    collection = database.create("c", Settings(dim=48, metric=Metric(metric), reduced_dim=16))
    collection.upsert(ids[:6000], vectors[:6000])
    maintain(collection)
    collection.upsert(ids[6000:], vectors[6000:])
    shares, outside, scored = [], [], []
    with collection.read() as reader:
        assert collection.info().unindexed >= 3000
        for row in range(0, 9000, 900):
            starts = [Mark(item) for item in ids[row : row + examples]]
            shown = distances(metric, vectors[row], vectors)[0].argsort()[1:21]
            marks = [Mark(ids[each], None, bool(labels[each] == labels[row])) for each in shown]
            resolved = (resolve(reader, each, {}) for each in (starts, marks))
            model = learn(reader, Method(), *resolved).model
            options = SearchOptions().without(mark.id for mark in starts + marks)
            source = CandidateSource(reader.searcher(options))
            page, exact = (model.page(source, 20, target).slots for target in (0.99, 1))
            shares.append(np.isin(page, exact).mean())
            outside.append(np.mean(exact >= 6000))
            scored.append(np.sum(model.candidates(source, 20, 0.99).slots >= 6000))
    assert np.mean(outside) > 0.2
    assert np.median(scored) < 1500  # Most of them were passed over.
    assert np.mean(shares) >= floor_for(0.99)
