"""What must hold on any data, tried on a few seeded problems for each estimator."""

import numpy as np
import pytest
from estimators import each, each_classifier, each_estimator, make, scores
from numpy.testing import assert_allclose
from reference import rbf_stack
from sklearn.base import is_classifier
from synthetic import make_views

seeds = pytest.mark.parametrize("seed", [6, 7])


def small_problem(seed):
    X, y, views = make_views(20 + 2 * seed, 2 + seed % 2, seed=seed)
    return X, y, views, X[:8] + 0.3


def answers(model, X):
    """Scores, and beside them any probabilities, which hang on the held-out scores too."""
    found = scores(model, X)
    return np.column_stack([found, model.predict_proba(X)]) if is_classifier(model) else found


@each_estimator
@seeds
def test_the_order_and_units_of_rows_and_views_change_nothing(name, seed):
    X, y, views, new = small_problem(seed)
    expected = answers(make(name, views, tuned=True).fit(X, y), new)
    order, units = np.random.default_rng(0).permutation(len(y)), np.repeat([1e5, 1e-4], [4, 3])
    model = make(name, dict(reversed(views.items())), tuned=True).fit(X[order] * units, y[order])
    assert_allclose(
        answers(model, new * units), expected[:, order] if name == "fusion" else expected, atol=1e-4
    )


def test_the_sample_that_stands_in_for_many_rows_follows_no_order_or_units():
    X, y, views = make_views(400, 3)
    X[:40, views["b"]] = np.nan
    # Under this budget, weights and c are chosen on fewer than half of the rows.
    model = make("mkmed", views, weights="auto", c=[2, 8], max_memory="2MB", tol=1e-5)
    expected = answers(model.fit(X, y), X)
    X = X * np.repeat([1e3, 1.8], [4, 3]) + 32
    assert_allclose(answers(model.fit(X[::-1], y[::-1]), X), expected, atol=1e-3)


@each_classifier
@pytest.mark.parametrize(("seed", "groups"), [(6, None), (7, np.arange(34) // 2)])
def test_the_names_of_classes_change_nothing(name, seed, groups):
    X, y, views, new = small_problem(seed)
    first, second = (
        make(name, views, tuned=True).fit(X, labels, groups=groups).predict_proba(new)
        for labels in (y, -y)
    )
    assert_allclose(first, second[:, ::-1], atol=1e-4)


def test_row_order_leaves_the_hinges_choice_of_c_alone_at_the_default_tol():
    X, y, views, _ = small_problem(8)
    orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(5)]
    model = make("svm", views, tuned=True, tol=1e-3)
    assert len({model.fit(X[order], y[order]).C_ for order in orders}) == 1


def margin_terms(loss, C, y, f, a, w):
    """The primal's loss, the dual's other terms, and y f + φ', which is 1 on free rows."""
    short, size = 1 - y * f, y * a / w
    if loss == "med":
        slack = np.maximum(C * short, 1)
        return slack - 1 - np.log(slack), size + np.log(1 - size / C), y * f + 1 / (C - size)
    if loss == "hinge":
        return C * np.maximum(short, 0), size, y * f
    short = np.maximum(short, 0) if loss == "squared_hinge" else short
    return C * short**2, size - size**2 / (4 * C), y * f + size / (2 * C)


@pytest.mark.parametrize("loss", ["med", "hinge", "squared_hinge", "squared_error"])
@pytest.mark.parametrize("seed", range(5))
def test_the_optimality_conditions_hold_and_the_gap_is_true(loss, seed):
    rng = np.random.default_rng(seed)
    X, codes, views = make_views(rng.integers(10, 300), gaps=(seed / 2, 1), seed=seed)
    C, tol, beta = 1 + 10 ** rng.uniform(-1, 2), 10 ** rng.uniform(-5, -1), rng.uniform(size=2)
    stack, y, w = rbf_stack(X, views), 2 * codes - 1, rng.uniform(0.2, 3, len(X))
    settings = {"kernels": "precomputed", "normalize": None, "weights": beta, "calibrate": False}
    model = make("mkmed" if loss == "med" else "svm", c=C, C=C, loss=loss, tol=tol, **settings)
    a = np.zeros(len(y))
    model.fit(stack, y, sample_weight=w)
    a[model.support_] = model.dual_coef_[0]
    f = stack @ beta @ a + model.intercept_
    assert_allclose(model.decision_function(stack), f, atol=1e-9)

    risk, linear, level = margin_terms(loss, C, y, f, a, w)
    assert abs(a.sum()) < 1e-9 * np.abs(a).sum()
    assert loss == "squared_error" or (y * a >= 0).all()
    assert loss.startswith("squared") or (y * a <= C * w).all()
    assert (level[(y * a < C * w) | (loss != "hinge")] > 1 - tol).all()
    assert (level[a != 0] < 1 + tol).all()
    half_norm = a @ (stack @ beta) @ a / 2
    primal, dual = half_norm + w @ risk, w @ linear - half_norm
    assert model.objective_ == pytest.approx(dual, rel=1e-9)
    assert model.duality_gap_ == pytest.approx((primal - dual) / primal, abs=1e-9)


@pytest.mark.parametrize("name", ["mvmed", "svm2k", "ridge", "svr", "one_class", "mkmed"])
@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_lies_within_the_gap_of_a_loose_fit(name, seed):
    X, y, views = make_views(60, 2 + seed % 2, seed=seed)
    loose, tight = (make(name, views, tol=tol, calibrate=False).fit(X, y) for tol in (0.1, 1e-9))
    lower, gap = loose.objective_, loose.duality_gap_
    upper = lower / (1 - gap) if lower > 0 else lower * (1 - gap)
    assert lower - 1e-9 <= tight.objective_ <= upper + 1e-9
    assert tight.duality_gap_ < 1e-7


@each(lambda model: hasattr(model, "tol") and model.rank == "auto")
def test_stored_tiled_and_full_rank_fits_agree(name):
    X, y, views = make_views(140)
    X[:20, views["b"]] = np.nan
    stored, *others = (
        scores(make(name, views, tol=1e-5, calibrate=False, **settings).fit(X, y), X[10:30])
        for settings in ({}, {"max_memory": "150KB"}, {"rank": len(X)})
    )
    assert_allclose(others, [stored, stored], atol=2e-3)
