"""Each method against its formula, written out plainly."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from nearfold.index.errors import InvalidInputError
from nearfold.index.feedback import CollectionStats, Evidence, Method, fit
from nearfold.index.feedback.methods import aqk
from tests.index.feedback.formulas import ridge_fit

ROWS = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
STATS = CollectionStats.of(ROWS)
EVIDENCE = Evidence(ROWS[:1], ROWS[1:21], ROWS[1:21, 0] * ROWS[0, 0] > 0)
ITEMS = ROWS[21:]
QUERY = ROWS[0].astype(float)
RELEVANT = EVIDENCE.marked[EVIDENCE.relevant].astype(float)
IRRELEVANT = EVIDENCE.marked[~EVIDENCE.relevant].astype(float)


def scores(method, evidence=EVIDENCE, items=ITEMS):
    return fit(method, evidence, STATS).score(items)[0]


def assert_same_order(actual, expected):
    np.testing.assert_array_equal(rankdata(actual), rankdata(expected))


def gaussian(a, b, width):
    return np.exp(-np.sum((a - b) ** 2, axis=-1) / (2 * width**2))


def parzen_factor(x, tau, form):
    irrelevant = gaussian(x, IRRELEVANT, tau).mean()
    relevant = gaussian(x, np.vstack([QUERY, RELEVANT]), tau).mean()
    z = irrelevant - relevant
    return {
        "ratio": irrelevant / relevant,
        "tangent": np.tan((1 + z) * np.pi / 4),
        "fraction": (1 + z) / (1 - z),
    }[form]


@pytest.mark.parametrize("marks", [20, 120])
def test_the_default_is_equation_9_with_a_kernel_ridge_factor(marks):
    evidence = Evidence(ROWS[:1], ROWS[1 : marks + 1], ROWS[1 : marks + 1, 0] * ROWS[0, 0] > 0)
    model, items = fit(Method(), evidence, STATS), ROWS[marks + 1 :]
    local_metric = model.anchors.local_metric
    matrix = np.eye(5) + local_metric.axes.T @ local_metric.stretch @ local_metric.axes
    root = np.linalg.cholesky(matrix) / (local_metric.unit * STATS.spread)
    samples, relevant = evidence.samples()

    def on_sphere(x):
        """A stereographic projection is an inversion about its pole."""
        from_pole = np.column_stack([(x - STATS.centre) @ root, np.full(len(x), -aqk.POLE)])
        return model.lift * from_pole / np.sum(from_pole**2, axis=1, keepdims=True)

    def squared(x):
        return cdist(on_sphere(x), on_sphere(samples), "sqeuclidean")

    def kernel(x):
        return 1 / (1 + squared(x) / model.width**2)

    coefficients, alone, fresh = ridge_fit(kernel(samples), relevant)
    unlike_rejections = 1 - kernel(items)[:, ~relevant].max(axis=1)
    m = kernel(items) @ coefficients + 0.5 * (1 - fresh) * unlike_rejections * (
        kernel(items) @ alone
    )
    c_x, c_q = np.exp(4 * (1 - m)), np.exp(4 * (1 - kernel(ROWS[:1]) @ coefficients))
    k = np.exp(-squared(items)[:, 0] / (2 * (model.width / 2) ** 2))

    distances, relevance = model.score(items)
    assert distances**2 == pytest.approx(c_x**2 - 2 * c_x * c_q * k + c_q**2, rel=1e-4)
    assert relevance == pytest.approx(model.calibration.chances(m), abs=1e-5)


@pytest.mark.parametrize("form", ["ratio", "tangent", "fraction"])
@pytest.mark.parametrize("kernel", [{"sigma": 1.5}, {"degree": 2}, {"degree": 3}])
def test_parzen_orders_by_the_papers_distance(form, kernel):
    def conformal(a, b):
        base = gaussian(a, b, 1.5) if "sigma" in kernel else (1 + a @ b) ** kernel["degree"]
        return parzen_factor(a, 1.2, form) * parzen_factor(b, 1.2, form) * base

    expected = [
        conformal(x, x) - 2 * conformal(x, QUERY) + conformal(QUERY, QUERY)
        for x in ITEMS.astype(float)
    ]
    assert_same_order(scores(Method("aqk-parzen", tau=1.2, factor=form, **kernel)), expected)


def test_equation_11_approximates_equation_9_near_the_query():
    sigma, tau = 1.5, 1.2
    near = (QUERY + 0.01 * ITEMS).astype(np.float32)
    c_x = np.array([parzen_factor(x, tau, "ratio") for x in near])
    c_q = parzen_factor(QUERY, tau, "ratio")
    taylor = (c_x - c_q) ** 2 + c_x * c_q / sigma**2 * np.sum((near - QUERY) ** 2, axis=1)

    # Near the query a score is -1 / (1 - log(1 - eq. 9 / c(q)^2)).
    order = scores(Method("aqk-parzen", sigma=sigma, tau=tau), items=near)
    assert -(c_q**2) * np.expm1(1 + 1 / order) == pytest.approx(taylor, rel=1e-3)


def test_parzen_is_plain_distance_until_something_is_irrelevant():
    evidence = Evidence(ROWS[:1], ROWS[1:4], np.ones(3, bool))
    actual = scores(Method("aqk-parzen", sigma=1e-3), evidence)
    assert_same_order(actual, cdist(ITEMS, [QUERY])[:, 0])


def test_parzen_keeps_its_order_where_both_densities_underflow():
    margins = cdist(ITEMS, np.vstack([QUERY, RELEVANT]), "sqeuclidean").min(axis=1)
    margins -= cdist(ITEMS, IRRELEVANT, "sqeuclidean").min(axis=1)
    assert_same_order(scores(Method("aqk-parzen", sigma=1e-5, tau=1e-3)), margins)


def test_mars_ranks_by_the_angle_to_rocchios_query():
    moved = 2 * QUERY + 0.5 * RELEVANT.mean(axis=0) - 0.25 * IRRELEVANT.mean(axis=0)
    actual = scores(Method("mars", alpha=2, beta=0.5, gamma=0.25))
    assert actual == pytest.approx(cdist(ITEMS, [moved], "cosine")[:, 0])


def test_pfrl_weights_each_feature_by_its_local_relevance():
    weights = []
    for i in range(5):
        marks = sorted(zip(abs(EVIDENCE.marked[:, i] - QUERY[i]), EVIDENCE.relevant, strict=True))
        weights.append(np.exp(3 * np.mean([flag for _, flag in marks[:7]])))
    expected = cdist(ITEMS, [QUERY], w=weights / np.mean(weights))[:, 0]
    assert np.argmax(weights) == 0
    assert scores(Method("pfrl", sharpness=3, window=7)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "svm"}, "use one of aqk, aqk-parzen, mars, pfrl"),
        ({"sigma": 1}, '"aqk" has no sigma'),
        ({"name": "mars", "tau": 1}, "it takes alpha, beta, gamma"),
        ({"name": "aqk-parzen", "tau": 0}, "tau is 0"),
        ({"name": "aqk-parzen", "sigma": float("nan")}, "sigma is nan"),
        ({"name": "aqk-parzen", "factor": "sine"}, "ratio, tangent, fraction"),
        ({"name": "aqk-parzen", "degree": 2, "sigma": 1}, "give only one"),
        ({"name": "pfrl", "window": 2.5}, "a whole number"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InvalidInputError, match=message):
        Method(**settings)


def test_a_method_can_be_rebuilt_from_its_parameters():
    method = Method("aqk-parzen", tau=0.5, degree=2)
    assert method.parameters == {"tau": 0.5, "degree": 2}
    assert Method(method.name, **method.parameters) == method
