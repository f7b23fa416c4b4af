"""The kernels that the default offers."""

import numpy as np
from numpy.testing import assert_allclose
from synthetic import make_views

import kernelweave as kw


def test_a_trend_goes_on():
    years = np.linspace(2000, 2040, 200)
    X = np.column_stack([years, np.random.default_rng(0).normal(size=200)])
    y = years + np.random.default_rng(1).normal(0, 0.3, 200)
    assert kw.MKLRegressor().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9


def test_steps_in_many_columns_add_up():
    X = np.random.default_rng(0).random((600, 12))
    y = (np.sin(9 * X) > 0).sum(axis=1)
    assert kw.MKLRegressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.65


def test_two_views_may_act_only_together():
    X = np.random.default_rng(0).normal(size=(400, 4))
    y, views = X[:, 0] * X[:, 2] > 0, {"a": [0, 1], "b": [2, 3]}
    assert kw.MKMEDClassifier(views).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.85


def test_numbers_beside_dummies_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(20, 80, 300), np.eye(10)[rng.integers(10, size=300)]])
    y = X[:, 0] > 50
    for kernels in ("auto", "rbf"):
        model = kw.MKMEDClassifier(kernels=kernels).fit(X[:150], y[:150])
        assert model.score(X[150:], y[150:]) > 0.93
        assert not any("tfidf" in name for name in model.kernel_names_)


def test_fingerprints_are_offered_a_tanimoto_kernel():
    X = np.random.default_rng(0).random((40, 30)) < 0.2
    assert "all:tanimoto(root)" in kw.MKMEDClassifier().fit(X, X[:, 0]).kernel_names_


def test_a_list_of_weights_may_be_for_the_basic_dictionary():
    X, y, _ = make_views(40, widths=(2,))
    model = kw.MKMEDClassifier(weights=np.arange(12)).fit(np.abs(X), y)
    assert_allclose(model.weights_, np.arange(12))
    assert model.kernel_names_[1] == "all:rbf(standard)"


def test_learned_weights_can_be_given_back():
    X, y, views = make_views(60, widths=(60, 3))
    X[:, 0] += 3 * y
    model = kw.MKMEDClassifier(views, c=4).fit(X, y)
    again = kw.MKMEDClassifier(views, c=4, weights=model.weights_).fit(X, y)
    assert_allclose(again.decision_function(X), model.decision_function(X), atol=0.01)
