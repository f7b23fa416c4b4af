"""Many targets: their own weights and C, gaps, and a default that spares a target of noise."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import r2_score

import kernelweave as kw
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.ridge_path import RidgePath

VIEWS = {"a": [0, 1, 2], "b": [3, 4, 5, 6], "c": list(range(7, 30))}


def linear_targets(n_rows, n_targets, seed=0):
    """Each target follows one view in turn, and every fourth is noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 30))
    Y = 5 + rng.normal(size=(n_rows, n_targets))
    for k in range(n_targets):
        if k % 4 < 3:
            columns = list(VIEWS.values())[k % 4]
            Y[:, k] += X[:, columns] @ rng.choice([-3, 3], len(columns)) / len(columns) ** 0.5
    return X, Y


def with_gaps(Y, share=0.2):
    """The first target stays whole."""
    gaps = np.random.default_rng(1).random(Y.shape) < share
    gaps[:, 0] = False
    return np.where(gaps, np.nan, Y)


def ridge(K, y, weights, penalty, rows):
    """The coefficients and the intercept on some rows, from the bordered system."""
    system = np.ones((len(rows) + 1, len(rows) + 1))
    system[:-1, :-1] = K[np.ix_(rows, rows)] + np.diag(penalty / weights[rows])
    system[-1, -1] = 0
    solved = np.linalg.solve(system, np.append(y[rows], 0))
    coef = np.zeros(len(y))
    coef[rows] = solved[:-1]
    return coef, solved[-1]


@pytest.mark.parametrize("grouped", [False, True])
def test_the_path_equals_a_refit_for_each_target_ridge_and_held_out_group(grouped):
    X, Y = linear_targets(24, 4)
    Y = with_gaps(Y)
    rng = np.random.default_rng(0)
    K = X[:, :7] @ X[:, :7].T / 7
    weights = rng.uniform(0.3, 3, 24)
    groups = np.unique(rng.integers(12, size=24), return_inverse=True)[1] if grouped else None
    units = groups if grouped else np.arange(24)
    ridges = np.array([100, 3, 0.1])
    fits = RidgePath(K, weights, groups, Resources(1, "auto")).fit(Y, ridges)

    for k, y in enumerate(Y.T):
        known = np.flatnonzero(~np.isnan(y))
        residuals = np.zeros((3, 24))
        for row in known:
            for own, penalty in zip(residuals, ridges, strict=True):
                coef, intercept = ridge(K, y, weights, penalty, known[units[known] != units[row]])
                own[row] = y[row] - K[row] @ coef - intercept
        best = np.argmin(residuals**2 @ weights)
        coef, intercept = ridge(K, y, weights, ridges[best], known)
        assert fits.choices[k] == best
        assert fits.coef[:, k] == pytest.approx(coef, abs=1e-8)
        assert fits.intercepts[k] == pytest.approx(intercept)
        assert fits.residuals[:, k] == pytest.approx(residuals[best], abs=1e-6)
    assert len(set(fits.choices)) > 1


def test_costs_differ_as_the_restricted_likelihoods_do():
    X, Y = linear_targets(20, 3)
    contrasts = np.linalg.svd(np.ones((20, 1)))[0][:, 1:]
    white = contrasts.T @ Y
    for K in (X @ X.T / 30, X[:, :3] @ X[:, :3].T):
        covariance = contrasts.T @ K @ contrasts + 0.7 * np.eye(19)
        squares = (white * np.linalg.solve(covariance, white)).sum(axis=0)
        expected = (19 * np.log(squares) + np.linalg.slogdet(covariance)[1]) / 2
        path = RidgePath(K, np.ones(20), None, Resources(1, "auto"))
        assert path.costs(Y, np.array([0.7])) == pytest.approx(expected)


@pytest.fixture(scope="module")
def fitted():
    X, Y = linear_targets(400, 16)
    gappy = with_gaps(Y[:100])
    model = kw.MKLRegressor(VIEWS, kernels="linear", per_target_weights=True)
    return model.fit(X[:100], gappy), X, Y, gappy


def test_each_target_finds_its_view_and_noise_gets_a_small_c(fitted):
    model, X, Y, _ = fitted
    kinds = np.arange(16) % 4
    assert model.weights_.shape == (16, 3)
    assert (model.weights_.argmax(axis=1) == kinds)[kinds < 3].all()
    assert np.median(model.C_[kinds == 3]) < model.C_[kinds < 3].min() / 10
    scores = r2_score(Y[100:], model.predict(X[100:]), multioutput="raw_values")
    assert scores[kinds < 3].min() > 0.8
    assert scores[kinds == 3].mean() > -0.05


def test_a_target_is_the_single_fit_on_its_own_rows_at_its_weights_and_c():
    X, Y = linear_targets(70, 10)
    Y = with_gaps(Y[:60])
    settings = {"kernels": kw.kernels.RBF(gamma=0.05), "scale": None, "normalize": None}
    model = kw.MKLRegressor(VIEWS, per_target_weights=True, **settings).fit(X[:60], Y)
    mean, std = model.predict(X[60:], return_std=True)
    for k in (0, 1, 3):
        known = ~np.isnan(Y[:, k])
        alone = kw.MKLRegressor(VIEWS, weights=model.weights_[k], C=model.C_[k], **settings)
        alone.fit(X[:60][known], Y[known, k])
        own_mean, own_std = alone.predict(X[60:], return_std=True)
        assert mean[:, k] == pytest.approx(own_mean, abs=2e-3)
        assert std[:, k] == pytest.approx(own_std, rel=1e-3)


def test_intervals_explanations_and_files_follow_each_target(fitted, tmp_path):
    model, X, Y, gappy = fitted
    bounds = model.predict_interval(X[100:], coverage=0.8)
    assert 0.75 < np.mean((bounds[..., 0] <= Y[100:]) & (Y[100:] <= bounds[..., 1])) < 0.9
    parts = kw.inspection.explain(model, X[:5], target=1)
    assert np.flatnonzero(parts.abs().sum()).tolist() == VIEWS["b"]
    assert model.variance_components_["a"][0] > 0.8
    pairs = zip(gappy.T, model.predict(X[:100]).T, strict=True)
    by_target = [r2_score(y[y == y], own[y == y]) for y, own in pairs]
    assert model.score(X[:100], gappy) == pytest.approx(np.mean(by_target))

    kw.save(model, tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    assert np.array_equal(loaded.C_, model.C_)
    assert np.allclose(
        loaded.predict(X[:5], return_std=True), model.predict(X[:5], return_std=True)
    )


def test_a_few_targets_get_the_weights_of_separate_fits():
    X, Y = linear_targets(60, 2)
    model = kw.MKLRegressor(VIEWS, kernels="rbf", per_target_weights=True).fit(X, Y)
    alone = [kw.MKLRegressor(VIEWS, kernels="rbf").fit(X, y).weights_ for y in Y.T]
    assert model.weights_ == pytest.approx(np.array(alone), abs=0.01)


def test_repeats_and_groups_do_not_vouch_for_a_held_out_row():
    X, Y = linear_targets(40, 12)
    noise = np.tile(np.random.default_rng(2).normal(size=Y.shape), (2, 1))
    twice = np.tile(X, (2, 1))
    model = kw.MKLRegressor(VIEWS, kernels="rbf", per_target_weights=True)
    assert np.median(model.fit(twice, noise).C_) < 1
    twice[40:] += 1e-3
    assert np.median(model.fit(twice, noise).C_) > 100
    assert np.median(model.fit(twice, noise, groups=np.tile(np.arange(40), 2)).C_) < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 10}, "no low-rank fit"),
        ({"loss": "epsilon_insensitive"}, "needs loss='squared_error'"),
        ({"transforms": {"c": SelectKBest(k=2)}}, "may use the labels"),
    ],
)
def test_what_per_target_weights_cannot_do_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        kw.MKLRegressor(VIEWS, per_target_weights=True, **settings).fit(*linear_targets(20, 2))


@pytest.mark.parametrize("settings", [{}, {"rank": 40}, {"calibrate": False}])
def test_the_default_does_not_overfit_noise_beside_clear_targets(settings):
    X, Y = linear_targets(600, 48)
    model = kw.MKLRegressor(VIEWS, kernels="linear", **settings).fit(X[:80], Y[:80])
    unshrunk = kw.MKLRegressor(VIEWS, kernels="linear", C=model.C_, **settings).fit(X[:80], Y[:80])
    scores, before = (
        r2_score(Y[80:], one.predict(X[80:]), multioutput="raw_values") for one in (model, unshrunk)
    )
    assert before[3::4].mean() < -0.2
    assert scores[3::4].mean() > -0.06
    assert np.delete(scores - before, np.s_[3::4]).mean() > -0.005
    total = model.view_contributions(X[:5]).sum(axis=1) + model.intercept_
    assert total == pytest.approx(model.predict(X[:5]))


@pytest.mark.parametrize("settings", [{}, {"rank": 60}, {"loss": "epsilon_insensitive"}])
def test_with_shared_weights_a_target_learns_from_its_own_rows(settings):
    X, Y = linear_targets(50, 3)
    Y = with_gaps(Y)
    Y[7] = np.nan
    fixed = {"kernels": "linear", "scale": None, "normalize": None, "C": 0.1, "tol": 1e-6}
    model = kw.MKLRegressor(VIEWS, weights="uniform", **fixed, **settings)
    together = model.fit(X, Y).predict(X)
    assert np.isfinite(model.predict_interval(X)).all()
    for y, predicted in zip(Y.T, together.T, strict=True):
        assert predicted == pytest.approx(model.fit(X[y == y], y[y == y]).predict(X), abs=0.01)


def test_gaps_leave_the_default_accurate_and_the_door_shut():
    X, Y = linear_targets(200, 2)
    frame = pd.DataFrame(X[:, :7]).add_prefix("x").assign(copy=2 * Y[:, 1])
    with pytest.warns(UserWarning, match="'copy' gives the labels away"):
        model = kw.MKLRegressor().fit(frame[:80], pd.DataFrame(with_gaps(Y[:80])).astype("Float64"))
    assert model.score(frame[80:], Y[80:]) > 0.75


def test_gaps_are_refused_where_nothing_can_be_made_of_them():
    X, Y = linear_targets(20, 2)
    with pytest.raises(ValueError, match="Column 1 of y has no value"):
        kw.MKLRegressor().fit(X, with_gaps(Y, share=1))
    for fit in (kw.EMKLRegressor().fit, kw.MKLRegressor().partial_fit):
        with pytest.raises(ValueError, match="NaN"):
            fit(X, with_gaps(Y))
    with pytest.raises(ValueError, match="NaN"):
        kw.MKLRegressor().fit(X, with_gaps(Y)[:, 1])
