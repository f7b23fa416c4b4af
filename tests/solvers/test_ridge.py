"""Ridge regression by conjugate gradients and by Cholesky, against a direct solve by NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from synthetic import make_views

import kernelweave as kw
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.cholesky import solve_by_cholesky
from kernelweave._solvers.conjugate_gradients import RidgeSolver
from kernelweave._solvers.losses import Dual
from kernelweave.kernels import RBF

PLAIN = {"kernels": RBF(0.05), "scale": None, "normalize": None, "max_memory": "6MB"}


@pytest.fixture
def smooth():
    X = np.random.default_rng(0).standard_normal((700, 4))
    return X, np.column_stack([X[:, 0] * X[:, 1], np.sin(2 * X[:, 2]) + 5, np.zeros(700)])


def fitted_by_numpy(K, y, ridge):
    ones = np.ones((len(K), 1))
    system = np.block([[K + np.diag(ridge), ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.insert(y, len(y), 0, axis=0))
    return K @ solution[:-1] + solution[-1]


@pytest.mark.parametrize(
    ("C", "memory"), [(0.1, "2MB"), (1e4, "2MB"), (1e4, "6MB"), (0.1, "12MB"), (1e4, "12MB")]
)
def test_matches_a_direct_solve(smooth, C, memory):
    X, y = smooth
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    model = kw.MKLRegressor(C=C, tol=1e-4, n_jobs=1, **PLAIN | {"max_memory": memory})
    model.fit(X, y, sample_weight=weights)
    expected = fitted_by_numpy(rbf_kernel(X, gamma=0.05), y, 0.5 / (C * weights))
    assert_allclose(model.predict(X), expected, atol=1e-3)
    assert model.converged_
    assert 3 < model.n_iter_ < 1000  # neither a factorisation nor pair steps


def test_pairs_of_classes_are_solved_on_their_own_rows():
    X, y, _ = make_views(900, 3)
    model = kw.MKLClassifier(loss="squared_error", C=30, multiclass="ovo", calibrate=False, **PLAIN)
    direct = clone(model).set_params(max_memory="auto").fit(X, y)
    assert model.fit(X, y).objective_ == pytest.approx(direct.objective_, rel=1e-4)
    assert direct.n_iter_ < model.n_iter_ < 1000


def test_an_early_stop_reports_a_true_gap(smooth):
    X, y = smooth[0], smooth[1][:, 1]
    model = kw.MKLRegressor(C=1e4, **PLAIN | {"max_memory": "2MB"})
    optimum = clone(model).set_params(max_memory="auto").fit(X, y).objective_
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=2).fit(X, y)
    assert model.objective_ < optimum <= model.objective_ / (1 - model.duality_gap_)


def test_a_fit_in_threads_is_reproducible(smooth):
    one, two = (kw.MKLRegressor(C=100, n_jobs=n, **PLAIN).fit(*smooth) for n in (1, 2))
    assert_allclose(one.predict(smooth[0]), two.predict(smooth[0]), atol=2e-3)
    assert_array_equal(two.dual_coef_, clone(two).fit(*smooth).dual_coef_)


def test_folds_of_several_targets_match_a_direct_solve(smooth):
    X, y = smooth[0][:150], smooth[1][:150, :2]
    K, rows, ridge = rbf_kernel(X, gamma=0.05), np.arange(0, 150, 2), np.linspace(0.1, 1, 75)
    duals = [Dual.of(target, -np.inf, np.inf, ridge) for target in y[rows].T]
    with Resources() as resources:
        points = solve_by_cholesky(StoredMatrix(K, resources), rows, duals)
    K = K[np.ix_(rows, rows)]
    fitted = np.column_stack([K @ point.a + point.intercept for point in points])
    assert_allclose(fitted, fitted_by_numpy(K, y[rows], ridge), atol=1e-9)
    assert max(point.violation for point in points) < 1e-9


def test_a_start_is_used_only_if_it_beats_zero(smooth):
    X, y = smooth
    duals = [Dual.of(y[:, 0], -np.inf, np.inf, ridge=1e-4)]
    with Resources() as resources:
        solver = RidgeSolver(StoredMatrix(rbf_kernel(X, gamma=0.5), resources), duals, tol=1e-3)

        def solve(start):
            (point,) = solver.solve(slice(None), duals, start[:, None], 1e-3, 1000, None)
            return point

        cold = solve(np.zeros(len(X)))
        assert solve(cold.a).steps == 0 < cold.steps
        assert_array_equal(solve(2.1 * cold.a).a, cold.a)
