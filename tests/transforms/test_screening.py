"""Finding a few useful columns among many."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.metrics import log_loss

import kernelweave as kw
from kernelweave._transforms.screening import Labels, count_discoveries, log_p_values
from kernelweave._transforms.training_view import TrainingView


def make_markers(n_rows, width, n_useful, shift, seed=0):
    X, y = np.random.default_rng(seed).normal(size=(n_rows, width)), np.arange(n_rows) % 2
    X[:, :n_useful] += shift * y[:, None]
    return X, y


def screened_share(model):
    return sum(
        w for name, w in zip(model.kernel_names_, model.weights_, strict=True) if "screened" in name
    )


def p_values(X, targets):
    view = TrainingView("all", X, np.ones(len(targets)), np.arange(len(targets)), False)
    return log_p_values(view, Labels(targets, np.ones((1, len(targets)))))[0]


def test_a_shift_has_the_p_value_of_kruskal_and_wallis():
    X, y = np.random.default_rng(0).normal(size=(300, 5)), np.arange(300) % 3
    X += 0.3 * y[:, None]
    expected = stats.kruskal(*(X[y == k] for k in range(3))).pvalue
    assert_allclose(p_values(X, np.eye(3)[y]), np.log(2 * expected), rtol=0.05)


def test_discoveries_are_those_of_benjamini_and_hochberg_and_rare_on_noise():
    X, y = make_markers(100, 500, 30, 0.8)
    log_p = p_values(X, y[:, None])
    adjusted = stats.false_discovery_control(np.minimum(np.exp(log_p), 1))
    assert count_discoveries(log_p) == (adjusted <= 0.05).sum() > 10
    rng = np.random.default_rng(0)
    assert (
        sum(count_discoveries(p_values(X, rng.permutation(y)[:, None])) > 0 for _ in range(60)) <= 6
    )


@pytest.mark.parametrize("rank", ["auto", 60])
def test_a_few_useful_columns_among_thousands_are_found(rank):
    X, y = make_markers(600, 2000, 10, 1.5)
    model = kw.MKMEDClassifier(rank=rank).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.96
    assert screened_share(model) > 0.5


def test_a_u_shape_and_a_sparse_marker_are_found():
    X = make_markers(500, 300, 0, 0)[0]
    y = X[:, 7] ** 2
    assert kw.MKLRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.7
    words, y = np.random.default_rng(0).random((500, 1000)) < 0.05, np.arange(500) % 2
    words[:, 0] = y
    words = sparse.csr_array(words.astype(float))
    assert kw.MKMEDClassifier().fit(words[:100], y[:100]).score(words[100:], y[100:]) > 0.98


def test_chance_discoveries_leave_the_probabilities_near_chance():
    X, y = make_markers(500, 1000, 0, 0)
    shuffles = (np.random.default_rng(seed).permutation(y[:80]) for seed in range(150))
    lucky = [labels for labels in shuffles if count_discoveries(p_values(X[:80], labels[:, None]))]
    models = [kw.MKMEDClassifier().fit(X[:80], labels) for labels in lucky]
    assert models
    assert np.median([log_loss(y[80:], model.predict_proba(X[80:])) for model in models]) < 0.8


@pytest.mark.parametrize(
    ("width", "n_useful", "screened"), [(49, 1, False), (50, 1, True), (50, 30, False)]
)
def test_only_a_wide_view_with_few_useful_columns_is_screened(width, n_useful, screened):
    model = kw.MKMEDClassifier().fit(*make_markers(80, width, n_useful, 3))
    assert (screened_share(model) > 0) == screened
