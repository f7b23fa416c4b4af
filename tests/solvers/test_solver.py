import _thread
import threading
import time
from importlib import import_module

import numpy as np
import pytest
from estimators import classifier
from numpy.testing import assert_allclose, assert_array_equal
from reference import rbf_stack, solve_primal
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR, OneClassSVM
from synthetic import make_views

import kernelweave as kw
from kernelweave._runtime.resources import Resources
from kernelweave._solvers import dense
from kernelweave.kernels import RBF, Polynomial

PLAIN = {"kernels": RBF(0.2), "scale": None, "normalize": None}


@pytest.mark.parametrize("loss", ["med", "hinge", "squared_hinge", "squared_error"])
@pytest.mark.parametrize(("strength", "beta"), [(1.5, [0.5, 0.5]), (8, [0.3, 0.7]), (64, [1, 0])])
def test_matches_the_primal(binary, loss, strength, beta):
    X, y, views = binary
    weights = np.random.default_rng(0).uniform(0.3, 3, len(y))
    model = classifier(loss, strength, views=views, weights=beta, tol=1e-6, **PLAIN)
    model.fit(X, y, sample_weight=weights)
    scores, objective = solve_primal([rbf_stack(X, views) @ beta], y, loss, strength, weights)
    assert_allclose(model.decision_function(X), scores, atol=1e-3)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    assert model.converged_
    assert 0 <= model.duality_gap_ < 1e-4


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("n_rows", "tol", "atol"), [(150, 1e-6, 1e-4), (1500, 1e-3, 2e-2)])
def test_hinge_matches_libsvm(n_classes, n_rows, tol, atol):
    X, y, _ = make_views(n_rows, n_classes)
    settings = {"C": 3, "tol": tol, "class_weight": {0: 2.0}}
    ours = kw.MKLClassifier(multiclass="ovo", calibrate=False, **PLAIN, **settings).fit(X, y)
    theirs = SVC(gamma=0.2, **settings).fit(X, y)
    close = np.isclose(ours.decision_function(X), theirs.decision_function(X), atol=atol)
    assert close.mean() > 0.998  # a vote can flip where a pair's score is all but zero


def test_regression_matches_libsvm_and_ridge(binary):
    X, y = binary[0], np.sin(binary[0][:, :2]) + 3
    tube = kw.MKLRegressor(loss="epsilon_insensitive", C=2, epsilon=0.2, tol=1e-7, **PLAIN)
    expected = SVR(gamma=0.2, C=2, epsilon=0.2, tol=1e-7).fit(X, y[:, 0]).predict(X)
    assert_allclose(tube.fit(X, y[:, 0]).predict(X), expected, atol=1e-4)

    K, ones = rbf_stack(X, {"all": slice(None)})[:, :, 0], np.ones((len(X), 1))
    system = np.block([[K + np.eye(len(X)) / 4, ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.vstack([y, [0, 0]]))
    ridge = kw.MKLRegressor(C=2, **PLAIN).fit(X, y)
    assert_allclose(ridge.predict(X), K @ solution[:-1] + solution[-1], atol=1e-9)


@pytest.mark.parametrize("nu", [0.1, 0.5])
def test_one_class_matches_libsvm(binary, nu):
    X = binary[0]
    ours = kw.MKLOneClass(nu=nu, tol=1e-7, kernels=RBF(0.2), scale=None).fit(X)
    theirs = OneClassSVM(nu=nu, gamma=0.2, tol=1e-7).fit(X)
    assert_allclose(ours.decision_function(X + 1), theirs.decision_function(X + 1), atol=1e-4)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-4)
    assert ours.duality_gap_ < 1e-5


@pytest.mark.parametrize("loss", ["med", "hinge", "squared_hinge"])
def test_an_early_stop_warns_and_reports_a_true_gap(binary, loss):
    X, y, views = binary
    exact = classifier(loss, 8, views=views, weights="uniform", tol=1e-8).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        early = classifier(
            loss, 8, views=views, weights="uniform", max_iter=10, calibrate=False
        ).fit(X, y)
    assert not early.converged_
    assert early.objective_ < exact.objective_ <= early.objective_ / (1 - early.duality_gap_)


def test_warm_start_resumes(multiclass):
    X, y, views = multiclass
    model = kw.MKMEDClassifier(views=views, weights="uniform", c=8, warm_start=True).fit(X, y)
    cold, scores = model.n_iter_, model.decision_function(X)
    assert model.fit(X, y).n_iter_ < cold / 10
    for c in (32, 2, 8):
        model.set_params(c=c).fit(X, y)
    assert_allclose(model.decision_function(X), scores, atol=5e-3)
    assert model.fit(X[:50], y[:50][::-1]).converged_


@pytest.mark.parametrize("loss", ["med", "hinge", "squared_hinge", "squared_error"])
def test_repeated_rows_with_opposite_labels_converge(binary, loss):
    X, y, views = binary
    model = classifier(loss, 30, views=views).fit(np.vstack([X, X, X]), np.r_[y, y, 1 - y])
    assert model.converged_
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize("kernel", [Polynomial(), Polynomial(7, gamma=1e60)])
def test_a_kernel_of_absurd_scale_is_named(kernel):
    model = kw.MKLClassifier(kernels=kernel, scale=None, normalize=None)
    with pytest.raises(ValueError, match="scale"):
        model.fit([[1, 99999], [2, 99999]], [0, 1])


def test_threads_do_not_change_the_model():
    X, y, views = make_views(600, 3)
    one, two = (kw.MKMEDClassifier(views=views, kernels="rbf", n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_ctrl_c_ends_a_fit_that_would_run_for_hours():
    X, y, _ = make_views(1500, 3, gaps=(0, 0))
    model = kw.MKLClassifier(kernels="linear", C=1e7, tol=1e-9, max_iter=10**12, calibrate=False)
    threads = threading.active_count()
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    time.sleep(0.05)
    assert threading.active_count() <= threads
    assert not hasattr(model, "dual_coef_")


@pytest.mark.parametrize("loss", ["squared_error", "epsilon_insensitive"])
@pytest.mark.parametrize("unit", [1e-6, 1e15])
def test_the_targets_units_do_not_matter(binary, loss, unit):
    X = binary[0]
    model = kw.MKLRegressor(kernels="rbf", loss=loss, epsilon=0).fit(X, unit * X[:, 0])
    assert model.score(X, unit * X[:, 0]) > 0.95
    assert model.n_iter_ < 10**5


def test_one_far_outlier_leaves_a_bounded_kernel_usable(binary):
    X, y, _ = binary
    X[0, 0] = 1e7
    model = kw.MKLClassifier(kernels=RBF(0.2), scale=None).fit(X[:50], y[:50])
    assert model.score(X[50:], y[50:]) > 0.9


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
@pytest.mark.parametrize("size", [1, 65, 500])
def test_dense_algebra_equals_numpy(size, device, monkeypatch):
    if device != "cpu":
        pytest.importorskip("torch")
        import_module("strict_device").make_strict(monkeypatch)
    factor = np.random.default_rng(0).normal(size=(size, size))
    matrix = factor @ factor.T / size + np.eye(size)
    with Resources(device=device) as resources:
        inverse = dense.inverse_from_root(dense.inverse_root(matrix, resources), resources)
        assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
        square = dense.symmetric_product(factor, factor.T, resources)
        assert_allclose(square, factor @ factor.T, atol=1e-10)
        with pytest.raises(np.linalg.LinAlgError):
            dense.inverse_root(-matrix, resources)
