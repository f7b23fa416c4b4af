"""Probabilities and intervals, on held-out scores."""

import numpy as np
import pytest
from frozen_models import FOLDER
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics import balanced_accuracy_score, log_loss
from synthetic import make_smooth, make_views

import kernelweave as kw
from kernelweave._data.sampling import stratified_sample
from kernelweave._solvers.softmax import fit_softmax


def make_rare(n_rows, one_in, shift, seed=0):
    X, y = np.random.default_rng(seed).normal(size=(n_rows, 6)), np.arange(n_rows) % one_in == 0
    X[y, :4] += shift
    return X, y


@pytest.mark.parametrize("with_offsets", [False, True])
def test_the_softmax_is_that_of_a_general_optimiser(with_offsets):
    rng = np.random.default_rng(0)
    codes, weights = rng.choice(3, 3000, p=[0.8, 0.15, 0.05]), rng.random(3000)
    logits = np.eye(3)[codes] + rng.normal(size=(3000, 3))

    def loss(x):
        logs = log_softmax(x[0] * logits + x[1:] * with_offsets, axis=1)
        return -np.average(logs[np.arange(3000), codes], weights=weights)

    found, best = fit_softmax(logits, codes, weights, with_offsets), minimize(loss, np.ones(4))
    assert found.sharpness == pytest.approx(best.x[0], rel=0.01)
    assert loss(np.append(found.sharpness, found.offsets)) == pytest.approx(best.fun, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_the_prior(seed):
    X, y = make_rare(3000, 20, 0, seed)
    model = kw.MKMEDClassifier().fit(X[:300], y[:300])
    assert log_loss(y[300:], model.predict_proba(X[300:])) < 1.015 * log_loss(
        y, np.full(3000, 0.05)
    )


@pytest.mark.parametrize("n_rows", [1950, 2100])
def test_a_rare_class_keeps_its_rate_on_either_side_of_the_tuning_sample(n_rows):
    (X, y), (new, truth) = make_rare(n_rows, 150, 1.25), make_rare(6000, 150, 1.25, 1)
    model = kw.MKMEDClassifier(kernels="rbf").fit(X, y)
    assert 1 / 1.6 < 150 * model.predict_proba(new)[:, 1].mean() < 1.6
    model.set_params(class_weight="balanced").fit(X, y)
    assert balanced_accuracy_score(truth, model.predict(new)) > 0.75


def test_a_tuning_sample_keeps_a_rare_class():
    strata = (np.arange(12_000) % 200 == 0).astype(int)
    rows, factors = stratified_sample(np.arange(12_000), strata, 1200)
    assert (strata[rows].sum(), len(rows)) == (60, 1200)
    assert np.average(strata[rows], weights=factors) == pytest.approx(0.005)


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_offsets_are_in_the_intercepts_and_every_output_agrees(multiclass):
    X, y, views = make_views(240, 6, gaps=(1, 1))
    y = np.maximum(y, 3)
    model = kw.MKMEDClassifier(views, kernels="rbf", multiclass=multiclass).fit(X, y)
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    chosen = {"c": model.c_, "margin_prior": model.margin_prior_}
    exact = kw.MKMEDClassifier(views, kernels="rbf", multiclass=multiclass, **chosen).fit(X, y)
    assert_allclose(exact.view_contributions(X), model.view_contributions(X), atol=0.02)
    if multiclass == "ovr":
        totals = model.view_contributions(X).sum(axis=1) + model.intercept_
        assert_allclose(totals, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [kw.MKLRegressor(kernels="rbf"), kw.MKLRegressor(kernels="rbf", rank=60), kw.EMKLRegressor()],
    ids=repr,
)
def test_intervals_cover(model):
    X, y, _ = make_smooth(3500)
    covered = {0.5: [], 0.9: []}
    for train in np.split(np.arange(1500), 3):  # one fit's coverage varies by three points
        model.fit(X[train], y[train])
        for coverage, found in covered.items():
            lower, upper = model.predict_interval(X[1500:], coverage).T
            found.append((lower < y[1500:]) & (y[1500:] < upper))
    for coverage, found in covered.items():
        assert np.mean(found) == pytest.approx(coverage, abs=0.04)


def test_intervals_follow_the_targets_shape_and_need_held_out_errors():
    X, y, _ = make_smooth(40)
    model = kw.MKLRegressor(kernels="rbf").fit(X, np.column_stack([y, 100 * y]))
    widths = np.diff(model.predict_interval(X))
    assert widths.shape == (40, 2, 1)
    assert_allclose(widths[:, 1], 100 * widths[:, 0], rtol=1e-4)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="Fit it again"):
        kw.load(FOLDER / "svr.kw").predict_interval(np.zeros((1, 22)))


def test_an_epsilon_that_swallows_the_target_is_named(recwarn):
    X, y, _ = make_smooth(40)
    model = kw.MKLRegressor(kernels="rbf", loss="epsilon_insensitive", C=1)
    model.set_params(epsilon=0.45 * np.ptp(y)).fit(X, y)
    assert not recwarn
    with pytest.warns(UserWarning, match="the model is a constant"):
        model.set_params(epsilon=0.55 * np.ptp(y)).fit(X, y)


def test_one_wild_target_is_named(recwarn):
    X, y, _ = make_smooth(100)
    kw.MKLRegressor(kernels="rbf", C=1).fit(X, np.append(y[1:], 10))
    assert not recwarn
    with pytest.warns(UserWarning, match="One target, 999"):
        kw.MKLRegressor(kernels="rbf", C=1).fit(X, np.append(y[1:], 999))
