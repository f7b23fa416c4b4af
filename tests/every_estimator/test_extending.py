"""A user's own kernel and weighting, built on public names alone."""

import pickle

import numpy as np
import pytest
from estimators import each_with, make, scores
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV
from synthetic import make_views

import kernelweave as kw
from kernelweave.weights import Nonlinear, Weighting


class Cauchy(BaseEstimator):
    def __init__(self, width=4.0):
        self.width = width

    def __call__(self, X, Z):
        return 1 / (1 + cdist(X, Z, "sqeuclidean") / self.width)


class Reweighted(Weighting):
    """The group-lasso update, which ends at the weights of LpNorm(1)."""

    def __init__(self, steps=60):
        self.steps = steps

    def learn(self, problem):
        weights = np.ones(problem.gram.n_kernels)
        for _ in range(self.steps):
            weights = weights * np.sqrt(problem.solve(weights / weights.sum()).squares)
        return weights / weights.sum()


@each_with("kernels")
@pytest.mark.parametrize("kernel", [Cauchy(), Matern(2.0)], ids=["own", "scikit-learn's"])
def test_an_own_kernel_is_as_its_precomputed_matrix(name, kernel):
    X, y, views = make_views(30, 3)

    def stack(rows):
        return np.dstack([kernel(rows[:, own], X[:, own]) for own in views.values()])

    model = pickle.loads(pickle.dumps(make(name, views, kernels=kernel, scale=None).fit(X, y)))
    expected = scores(make(name, kernels="precomputed").fit(stack(X), y), stack(X + 1))
    assert_allclose(scores(model, X + 1), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["mkmed", "svm", "ridge", "svr", "fusion"])
def test_an_own_weighting_needs_no_knowledge_of_the_loss(name):
    X, y, views = make_views(30)
    own = make(name, views, weights=Reweighted(), tol=1e-5).fit(X, y)
    assert_allclose(own.weights_, make(name, views, weights="l1").fit(X, y).weights_, atol=0.03)


def test_a_search_reaches_their_parameters():
    X, y, views = make_views(40)
    model = make("mkmed", views, kernels={"a": Cauchy(), "b": "rbf"}, weights=Reweighted())
    grid = {"kernels__a__width": [1e-9, 5], "weights__steps": [2]}
    best = GridSearchCV(model, grid, cv=2).fit(X, y).best_estimator_
    assert (best.kernels["a"].width, best.weights.steps) == (5, 2)
    assert best.kernel_names_ == ["a:Cauchy", "b:rbf"]
    assert len(best.set_params(weights=Nonlinear(2, Reweighted(2))).fit(X, y).weights_) == 5


def test_changing_a_kernel_object_leaves_a_fitted_model_alone():
    X, y, views = make_views(30)
    model = kw.MKMEDClassifier(views, kernels=Cauchy()).fit(X, y)
    expected = model.decision_function(X)
    model.kernels.set_params(width=100)
    assert_allclose(model.decision_function(X), expected)
