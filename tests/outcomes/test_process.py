"""`return_std` and `variance_components_`, against a Gaussian process and REML written apart."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import minimize
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from synthetic import make_smooth

import kernelweave as kw
from kernelweave._model.geometry import Geometry
from kernelweave._runtime.resources import Resources

VIEWS = {"a": slice(0, 10), "b": slice(10, 30), "c": slice(30, 35)}


def make_effects(n_rows=90, seed=0):
    """A target with random effects of the first two views."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 35))
    effects = np.repeat([0.3, 0.15, 0], [10, 20, 5]) * rng.normal(size=35)
    return X, 5 + X @ effects + rng.normal(0, 0.7, n_rows)


def test_deviations_are_those_of_scikit_learns_gaussian_process():
    X, y, _ = make_smooth(80)
    kernels = [kw.kernels.RBF(0.125), "linear"]
    model = kw.MKLRegressor(kernels=kernels, weights=[0.7, 0.3], C=5, scale=None, normalize=None)
    mean, std = model.fit(X[:60], y[:60]).predict(X[60:], return_std=True)

    # A vast constant stands for the flat prior on the intercept.
    shape = 0.7 * gp.RBF(2) + 0.3 * gp.DotProduct(1) + gp.WhiteKernel(0.1) + 1e6
    amplitude = y[:60] @ np.linalg.solve(shape(X[:60]), y[:60]) / 59
    theirs = GaussianProcessRegressor(amplitude * shape, optimizer=None).fit(X[:60], y[:60])
    assert_allclose([mean, std], theirs.predict(X[60:], return_std=True), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalize": "sphere"},
        {"normalize": None},
        {"weights": kw.weights.Nonlinear(2, "uniform")},
    ],
)
@pytest.mark.parametrize("lacking", [[], [41], [2, 41]])
def test_deviations_follow_the_kernel_however_it_is_centred(settings, lacking, recwarn):
    X, y = make_effects(45)
    X[lacking, VIEWS["a"]] = np.nan
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    settings = {"views": VIEWS, "kernels": ["rbf", "linear"], "weights": "uniform"} | settings
    model = kw.MKLRegressor(**settings, C=2, calibrate=False).fit(X[:40], y[:40], weights)
    _, std = model.predict(X[40:], return_std=True)

    # The same formulas on whole matrices, whose mean must be the model's own prediction.
    process = model._model.process
    basis = process.basis
    with Resources(1, "auto") as resources:
        geometry = Geometry(basis, process.mix)
        new = geometry.rows(model._model.read(X[40:], "", None, False), resources)
        own = geometry.between(new, new, resources).diagonal()
        cross = geometry.between(new, geometry.centres, resources) + 1e6
        covariance = geometry.between(geometry.centres, geometry.centres, resources) + 1e6
    covariance += np.diag(0.25 / weights)
    coef = np.linalg.solve(covariance, y[:40])
    assert_allclose(cross @ coef, model.predict(X[40:]), atol=1e-3)
    variance = own + 1e6 - np.vecdot(cross, np.linalg.solve(covariance, cross.T).T)
    expected = np.sqrt((variance + 0.25 / weights.mean()) * (y[:40] @ coef) / 39)
    assert_allclose(std, expected, rtol=1e-3)


def slow_reml(X, y):
    """The shares that maximise the likelihood of the target's contrasts, by a general optimiser."""
    contrasts = null_space(np.ones((1, len(y))))
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    kernels = [standard[:, v] @ standard[:, v].T / (v.stop - v.start) for v in VIEWS.values()]
    kernels = contrasts.T @ np.array([*kernels, np.eye(len(y))]) @ contrasts
    z = contrasts.T @ y

    def cost(variances):
        covariance = np.tensordot(variances, kernels, 1)
        return np.linalg.slogdet(covariance)[1] + z @ np.linalg.solve(covariance, z)

    found = minimize(cost, np.full(4, 0.5), bounds=[(0, None)] * 3 + [(1e-3, None)], tol=1e-12).x
    return found / found.sum()


def test_variance_components_are_those_of_reml_for_each_target():
    X, y = make_effects()
    shuffled = np.random.default_rng(0).permutation(y)
    model = kw.MKLRegressor(VIEWS, kernels="linear", weights="uniform")
    shares = model.fit(X, np.column_stack([y, shuffled])).variance_components_
    assert list(shares) == ["a", "b", "c", "noise"]
    expected = np.column_stack([slow_reml(X, y), slow_reml(X, shuffled)])
    assert_allclose(list(shares.values()), expected, atol=1e-3)
    assert shares["noise"][0] < 0.6 < 0.85 < shares["noise"][1]

    shares = model.set_params(weights=[1, 0, 0]).fit(X, y).variance_components_
    assert list(shares.values()) == pytest.approx(expected[:, 0], abs=1e-3)


def test_automatic_kernels_on_many_columns_do_not_explain_noise():
    shares = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        model = kw.MKLRegressor(weights="uniform", C=1, n_jobs=1)
        model.fit(rng.normal(size=(80, 100)), rng.normal(size=80))
        shares.append(model.variance_components_["noise"])
    assert np.mean(shares) > 0.85


def test_an_automatic_kernel_gets_the_variance_that_its_effect_has():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3))
    y = X[:, 0] + rng.normal(0, 0.3, 150)
    shares = kw.MKLRegressor(n_jobs=1).fit(X, y).variance_components_
    assert shares["noise"] == pytest.approx(0.09 / y.var(), abs=0.03)


@pytest.mark.parametrize("size", [1, 3])
def test_a_transform_that_saw_the_targets_flatters_nothing(size):
    rng = np.random.default_rng(0)
    groups = np.arange(400 * size) // size
    X = rng.normal(size=(400, 500))[groups] + rng.normal(0, 0.01, (len(groups), 500))
    y = rng.normal(size=400)[groups] + rng.normal(0, 0.1, len(groups))
    old = groups < 50
    model = kw.MKLRegressor(kernels="rbf", C=10, transforms=SelectKBest(f_regression, k=15))
    model.fit(X[old], y[old], groups=groups[old] if size > 1 else None)
    mean, std = model.predict(X[~old], return_std=True)
    assert np.std((y[~old] - mean) / std) == pytest.approx(1, abs=0.25)
    with pytest.raises(AttributeError, match="would overstate view 'all'"):
        _ = model.variance_components_
    with pytest.raises(ValueError, match="calibrate=True"):
        model.set_params(calibrate=False).fit(X[old], y[old]).predict(X, return_std=True)


def test_the_rows_that_a_metric_saw_have_no_say():
    X, y, _ = make_smooth(400)
    X = np.hstack([X, np.random.default_rng(0).normal(size=(400, 20))])
    model = kw.MKLRegressor(n_jobs=1).fit(X, y)
    other = pickle.loads(pickle.dumps(model))
    process = other._model.process
    assert 150 < process.seen.sum() < 250
    process.targets[process.seen] = 0
    assert other.variance_components_ == model.variance_components_
    assert_allclose(other.predict(X + 1, return_std=True), model.predict(X + 1, return_std=True))


def test_both_survive_a_file_that_holds_the_rows_once(tmp_path):
    X, y = make_effects(200)
    model = kw.MKLRegressor(VIEWS, kernels=["rbf", "linear"], weights="uniform", C=1).fit(X, y)
    expected = model.predict(X[:5] + 1, return_std=True)
    kw.save(model, tmp_path / "model.kw")
    for other in (kw.load(tmp_path / "model.kw"), pickle.loads(pickle.dumps(model))):
        assert_allclose(other.predict(X[:5] + 1, return_std=True), expected)
        assert other.variance_components_ == pytest.approx(model.variance_components_)
    assert (tmp_path / "model.kw").stat().st_size < 1.9 * X.nbytes


def test_a_constant_target_is_certain():
    X, _ = make_effects(10)
    model = kw.MKLRegressor(kernels="rbf").fit(X, np.full(10, 3.0))
    assert not model.predict(X, return_std=True)[1].any()
    assert model.variance_components_["noise"] == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rank": 5}, "rank=None"),
        ({"loss": "epsilon_insensitive"}, "squared_error"),
        ({"kernels": "linear", "calibrate": False}, "calibrate=True"),
        ({"kernels": "precomputed"}, "precomputed"),
    ],
)
def test_a_model_that_is_no_gaussian_process_says_what_it_lacks(settings, words):
    X, y = make_effects(20)
    model = kw.MKLRegressor(kernels="rbf").set_params(**settings).fit(X @ X.T, y)
    with pytest.raises(ValueError, match=words):
        model.predict(X @ X.T, return_std=True)
    with pytest.raises(AttributeError, match=words):
        _ = model.variance_components_


def test_copies_of_rows_do_not_deny_the_noise():
    X, y = make_effects()
    counts = np.random.default_rng(0).integers(1, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    settings = {"kernels": "rbf", "weights": "uniform", "C": 1}
    weighted = kw.MKLRegressor(VIEWS, **settings).fit(X, y, sample_weight=counts)
    copied = kw.MKLRegressor(VIEWS, **settings).fit(X[rows], y[rows])
    assert copied.variance_components_ == pytest.approx(weighted.variance_components_, abs=1e-3)
    deviations = [model.predict(-X, return_std=True)[1] for model in (copied, weighted)]
    assert_allclose(*deviations, rtol=1e-3)


def test_two_views_share_the_variance_of_their_interaction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 2))
    y = X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=120)
    shares = kw.MKLRegressor({"a": [0], "b": [1]}).fit(X, y).variance_components_
    assert shares == pytest.approx({"a": 0.46, "b": 0.46, "noise": 0.08}, abs=0.06)
