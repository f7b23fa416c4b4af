"""More rows never hurt: the route of rank="auto", and the rough final solve, at lowered sizes."""

import numpy as np
import pandas as pd
import pytest
from measuring import peak_bytes
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel

import kernelweave as kw
from kernelweave._estimators.base import method_sentences
from kernelweave._fit import final_solve
from kernelweave._fit.routes.remainder import remainder_times
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources
from kernelweave._solvers import dual

MOST_EXACT = 900
PLAIN = {"kernels": "rbf", "weights": "uniform"}


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    for family in ("margin", "regression"):
        monkeypatch.setitem(sizes._MOST_EXACT_ROWS, family, MOST_EXACT)
    monkeypatch.setattr(sizes, "automatic_rank", lambda *_: 40)
    monkeypatch.setattr(sizes, "pool_rows", lambda rank: 150)
    monkeypatch.setattr(sizes, "TUNING_ROWS", 300)


def make_customers(n_rows, n_levels, effect=1.0):
    """Training rows and 600 test rows, whose target has a trend and an effect of the customer."""
    rng = np.random.default_rng(0)
    levels = rng.integers(n_levels, size=4000)
    X = pd.DataFrame({"x": rng.uniform(-2, 2, 4000), "customer": pd.Categorical(levels)})
    y = np.sin(2 * X["x"].to_numpy()) + rng.normal(0, 0.3, 4000)
    y += effect * rng.normal(size=n_levels)[levels]
    return (X[:n_rows], y[:n_rows]), (X[-600:], y[-600:])


@pytest.mark.parametrize("n_levels", [2, 250])
@pytest.mark.parametrize("kind", ["numbers", "classes"])
def test_one_more_row_loses_nothing_and_low_rank_stays_where_it_is_enough(kind, n_levels):
    (X, y), (X_new, y_new) = make_customers(MOST_EXACT + 1, n_levels)
    model = kw.MKLRegressor(C=10, **PLAIN)
    if kind == "classes":
        model = kw.MKMEDClassifier(c=4, **PLAIN)
        y, y_new = np.digitize(y, [-0.5, 0.5]), np.digitize(y_new, [-0.5, 0.5])
    before = clone(model).fit(X[:-1], y[:-1])
    after = clone(model).fit(X, y)
    assert before.rank_ is None
    assert (after.rank_ is None) == (n_levels == 250)
    assert after.score(X_new, y_new) > before.score(X_new, y_new) - 0.01
    if n_levels == 250:  # the landmarks alone would have lost
        few = clone(model).set_params(rank=40).fit(X, y)
        assert few.score(X_new, y_new) < before.score(X_new, y_new) - 0.1


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(**PLAIN),
        kw.MKLClassifier(**PLAIN),
        kw.MKLRegressor(loss="epsilon_insensitive", **PLAIN),
    ],
)
def test_a_solve_from_the_low_rank_model_predicts_as_a_tight_one_does(model, monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_EXACT_ROWS_BY_DEFAULT", MOST_EXACT)
    (X, y), (X_new, y_new) = make_customers(2500, 250)
    if is_classifier(model):
        y, y_new = y > 0, y_new > 0
    tight = clone(model).set_params(rank=None, tol=1e-4).fit(X, y)
    model = clone(model).fit(X, y)
    assert model.rank_ is None
    assert model.score(X_new, y_new) > tight.score(X_new, y_new) - 0.01


def test_a_rough_function_of_numbers_alone_stays_exact():
    X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    y = np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1])
    assert kw.MKLRegressor(kernels=kw.kernels.RBF(5), C=10).fit(X, y).rank_ is None


def test_levels_that_say_nothing_leave_the_rank_low():
    (X, y), _ = make_customers(3000, 250, effect=0)
    weights = {"numbers": 0.99, "categories": 0.01}
    assert kw.MKLRegressor(kernels="rbf", weights=weights, C=10).fit(X, y).rank_ is not None


def test_customers_who_are_held_out_whole_leave_the_rank_low():
    (X, y), _ = make_customers(3000, 250)
    model = kw.MKLRegressor(C=1, **PLAIN).fit(X, y, groups=X["customer"].to_numpy())
    assert model.rank_ is not None


def test_past_the_largest_exact_fit_a_sample_is_fitted_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "MOST_ADAPTIVE_ROWS", 1200)
    (X, y), (X_new, y_new) = make_customers(3000, 250)
    with pytest.warns(UserWarning, match="exact fit to 1,200 of the 3,000 rows"):
        model = kw.MKLRegressor(C=10, **PLAIN).fit(X, y)
    fewer = clone(model).fit(X[:MOST_EXACT], y[:MOST_EXACT])
    assert model.score(X_new, y_new) > fewer.score(X_new, y_new) - 0.01
    bounds = model.predict_interval(X_new, coverage=0.8)
    assert np.mean((bounds[:, 0] < y_new) & (y_new < bounds[:, 1])) == pytest.approx(0.8, abs=0.08)
    kw.save(model, tmp_path / "model")
    assert "a sample of 1,200" in " ".join(method_sentences(kw.load(tmp_path / "model")))


def test_a_small_budget_takes_fewer_rows_and_is_kept():
    X = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    y = np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1])
    model = kw.MKLRegressor(kernels=kw.kernels.RBF(5), C=1, max_memory="1MB", n_jobs=1)
    with pytest.warns(UserWarning, match="An exact fit to"):
        clone(model).fit(X, y)  # what is loaded or compiled on first use is no part of a fit
    with pytest.warns(UserWarning, match="An exact fit to"):
        peak = peak_bytes(lambda: model.fit(X, y))
    assert peak < 2e6  # with the allowance. The whole kernel would take 64 MB.
    assert model.score(X[:500], y[:500]) > 0.9


def test_the_remainder_is_the_kernel_less_its_approximation():
    rng = np.random.default_rng(0)
    kernel = rbf_kernel(rng.normal(size=(60, 3)))
    landmarks, rows, coef = np.arange(0, 60, 5), np.arange(1, 9), rng.normal(size=(60, 2))
    inverse = np.linalg.inv(kernel[np.ix_(landmarks, landmarks)])
    remainder = kernel - kernel[:, landmarks] @ inverse @ kernel[landmarks]
    with Resources() as resources:
        found = remainder_times(StoredMatrix(kernel, resources), landmarks, coef, rows)
    assert_allclose(found, (remainder @ coef)[rows], atol=1e-9)


@pytest.mark.parametrize("given", [{"tol": 9e-4}, {"rank": None}, {"c": [2, 4, 8]}])
def test_the_solve_stops_early_only_where_all_is_left_to_it(given):
    (X, y), (X_new, y_new) = make_customers(800, 2)
    rough = kw.MKMEDClassifier(**PLAIN).fit(X, y > 0)
    tight = clone(rough).set_params(**given).fit(X, y > 0)
    assert tight.duality_gap_ < rough.duality_gap_ / 10
    assert rough.converged_
    if tight.c_ == rough.c_:
        assert_allclose(rough.predict_proba(X_new), tight.predict_proba(X_new), atol=0.05)
    assert rough.score(X_new, y_new > 0) > tight.score(X_new, y_new > 0) - 0.01


@pytest.mark.parametrize("shuffled", [False, True], ids=["true", "shuffled"])
@pytest.mark.parametrize("estimator", [kw.MKLRegressor, kw.MKMEDClassifier])
def test_folds_that_start_from_the_whole_solution_are_not_flattered(
    estimator, shuffled, monkeypatch
):
    """Their errors are those of folds that start from nothing, and are solved tightly."""
    (X, y), _ = make_customers(600, 150)
    if shuffled:
        y = np.random.default_rng(0).permutation(y)
    targets = y if estimator is kw.MKLRegressor else np.sign(y)
    errors = []
    without = final_solve.FinalSolve.without

    def both_ways(self, folds):
        assert self._trial.solver.tol > 2e-3
        warm = without(self, folds[:4])
        self._trial.solver.tol = 0
        self.solution.coef, kept = 0 * self.solution.coef, self.solution.coef
        cold = without(self, folds[:4])
        self.solution.coef = kept
        errors.extend(np.mean((one.scores[:, 0] - targets[one.rows]) ** 2) for one in (warm, cold))
        return warm

    monkeypatch.setattr(final_solve.FinalSolve, "without", both_ways)
    monkeypatch.setattr(final_solve, "_MOST_FACTORISED_ROWS", 100)
    monkeypatch.setattr(dual, "_LARGEST_CHOLESKY", 100)
    estimator(**PLAIN).fit(X, targets)
    warm, cold = errors
    assert 0.995 < warm / cold < 1.02


def test_a_small_sample_shows_what_thousands_of_levels_are_worth(monkeypatch):
    monkeypatch.setattr(sizes, "WEIGHTING_ROWS", 120)
    monkeypatch.setattr(sizes, "metric_columns", lambda n_rows: 0)
    for effect, is_worth in [(1.0, True), (0.0, False)]:
        (X, y), _ = make_customers(MOST_EXACT, 400, effect)
        weight = kw.MKLRegressor(kernels="rbf", C=1).fit(X, y).view_weights_["categories"]
        assert (weight > 0.2) == is_worth
