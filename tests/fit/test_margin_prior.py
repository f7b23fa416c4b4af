"""MED's prior on the margins, which is chosen with c."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import rbf_stack, solve_primal
from sklearn.metrics import roc_auc_score
from synthetic import make_views

import kernelweave as kw
from kernelweave.kernels import RBF


def make_weak(n_rows, seed):
    """A class of one in twelve, which ten columns barely tell from the rest."""
    y = np.arange(n_rows) % 12 == 0
    return np.random.default_rng(seed).normal(size=(n_rows, 10)) + 0.3 * y[:, None], y


@pytest.fixture(scope="module")
def weak():
    return kw.MKMEDClassifier(kernels="rbf").fit(*make_weak(480, 1))


@pytest.mark.parametrize("c", [0.1, 8])
def test_the_gaussian_prior_matches_the_primal(c):
    X, y, views = make_views(60)
    plain = {"kernels": RBF(0.2), "scale": None, "normalize": None, "weights": [0.5, 0.5]}
    model = kw.MKMEDClassifier(views, c=c, margin_prior="gaussian", tol=1e-6, **plain).fit(X, y)
    scores, _ = solve_primal([rbf_stack(X, views).mean(axis=2)], y, "squared_hinge", c / 2)
    assert_allclose(model.decision_function(X), scores, atol=1e-3)


def test_a_weak_signal_gets_the_gaussian_prior(weak):
    papers = kw.MKMEDClassifier(kernels="rbf", margin_prior="exponential").fit(*make_weak(480, 1))
    assert (weak.margin_prior_, papers.margin_prior_) == ("gaussian", "exponential")
    X, y = make_weak(6000, 0)
    ours, theirs = (roc_auc_score(y, model.decision_function(X)) for model in (weak, papers))
    assert ours > theirs + 0.01


@pytest.mark.parametrize("c", [4, [0.5, 2, 4]])
def test_a_given_c_means_the_papers_prior(c):
    model = kw.MKMEDClassifier(kernels="rbf", c=c).fit(*make_weak(120, 0))
    assert model.margin_prior_ == "exponential"


def test_retraining_is_refused_with_its_replacement(weak):
    X, y = make_weak(480, 1)
    again = kw.MKMEDClassifier(kernels="rbf", c=weak.c_)
    with pytest.raises(ValueError, match='also pass margin_prior="gaussian"'):
        again.fit(X, y)
    again.set_params(margin_prior=weak.margin_prior_).fit(X, y)
    assert np.ptp(again.decision_function(X) - weak.decision_function(X)) < 0.01


def test_an_unknown_prior_is_refused():
    with pytest.raises(ValueError, match="margin_prior"):
        kw.MKMEDClassifier(margin_prior="laplace").fit(*make_weak(24, 0))
