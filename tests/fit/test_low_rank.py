"""Models on landmarks: against the exact solver, against CVXPY, and within a memory budget."""

import cvxpy as cp
import numpy as np
import pytest
from estimators import ESTIMATORS, make, scores
from measuring import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from synthetic import make_smooth, make_views

import kernelweave as kw
from kernelweave._solvers.low_rank.curvature import CurvatureSample
from kernelweave.kernels import RBF

each_machine = pytest.mark.parametrize(
    "name", [n for n in ESTIMATORS if hasattr(make(n), "kernels")]
)
FIXED = {"kernels": "rbf", "weights": "uniform", "c": 8, "calibrate": False}


@each_machine
@pytest.mark.parametrize("gaps", [False, True], ids=["whole", "gaps"])
def test_full_rank_equals_exact(name, gaps):
    X, y, views = make_views(90, 3)
    if gaps:
        X[::7, views["a"]] = X[1::9, views["b"]] = np.nan
        X[np.isnan(X).all(axis=1)] = 0
    weights = 1 + np.arange(70) % 3
    exact = make(name, views).fit(X[:70], y[:70], sample_weight=weights)
    full = make(name, views, rank=70).fit(X[:70], y[:70], sample_weight=weights)
    assert exact.rank_ is None
    assert full.rank_ >= 69  # rows that lack a view can depend on the others
    assert_allclose(scores(full, X), scores(exact, X), atol=2e-4)
    if name != "fusion":
        assert full.objective_ == pytest.approx(exact.objective_, rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernels": "rbf", "weights": "l2", "c": 4, "multiclass": "ovo", "per_class_weights": True},
        {"kernels": "rbf", "weights": "nonlinear", "normalize": "sphere"},
        {"kernels": "linear", "weights": "grid", "normalize": None},
    ],
    ids=["defaults", "per class", "products", "linear"],
)
def test_full_rank_tunes_and_calibrates_as_the_exact_fit_does(settings):
    X, y, views = make_views(90, 3)
    exact = kw.MKMEDClassifier(views, tol=1e-6, **settings).fit(X[:60], y[:60])
    full = clone(exact).set_params(rank=1000).fit(X[:60], y[:60])
    assert full.c_ == exact.c_
    assert_allclose(full.weights_, exact.weights_, atol=1e-6)
    assert_allclose(full.predict_proba(X), exact.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "squared_error"])
def test_the_gap_is_true(loss):
    X, y, _ = make_views(120)
    model = kw.MKLClassifier(
        kernels=RBF(0.1), scale=None, normalize=None, loss=loss, C=2, rank=12, tol=0.1
    ).fit(X, y)
    landmarks = X[model.support_]
    root = np.linalg.cholesky(rbf_kernel(landmarks, gamma=0.1))
    features = np.linalg.solve(root, rbf_kernel(landmarks, X, gamma=0.1)).T
    w, b = cp.Variable(12), cp.Variable()
    short = 1 - cp.multiply(2 * y - 1, features @ w + b)
    risks = {"hinge": cp.pos(short), "squared_hinge": cp.pos(short) ** 2, "squared_error": short**2}
    primal = cp.sum_squares(w) / 2 + 2 * cp.sum(risks[loss])
    least = cp.Problem(cp.Minimize(primal)).solve()
    w.value, b.value = root.T @ model.dual_coef_[0], model.intercept_[0]
    assert model.objective_ <= least * (1 + 1e-7)
    assert 1 - model.objective_ / primal.value == pytest.approx(model.duality_gap_, abs=1e-8)
    assert model.duality_gap_ < 1e-3


@each_machine
def test_repeats_and_singular_kernels_are_harmless(name):
    X, y, views = make_views(12)
    X, y = np.tile(X, (10, 1)), np.tile(y, 10)
    kernels = "rbf" if name == "one_class" else "linear"
    exact = make(name, views, kernels=kernels).fit(X, y)
    for rank in (11, 60, 120) if kernels == "linear" else (60, 120):
        model = make(name, views, kernels=kernels, rank=rank, tol=1e-6).fit(X, y)
        assert_allclose(scores(model, X), scores(exact, X), atol=2e-3)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("name", ["mkmed", "svm2k", "svr", "fusion"])
def test_the_least_ranks_work(name, rank):
    X, y, views = make_views(40)
    model = make(name, views, rank=rank, tol=1e-3).fit(X, y)
    assert model.rank_ == rank
    found = scores(model, X).reshape(len(X), -1)[:, 0]
    assert abs(np.corrcoef(found, y)[0, 1]) > 0.3


def test_landmarks_find_a_small_cluster_and_follow_no_order_or_format():
    X, y, views = make_views(400)
    X[:3], y[:3] = X[:3] / 10 + 9, 2
    model = kw.MKMEDClassifier(views, rank=25, **FIXED).fit(X, y)
    assert model.support_.min() < 3
    assert_array_equal(model.predict(X[:3]), 2)
    order = np.random.default_rng(0).permutation(400)
    other = clone(model).fit(sparse.csr_array(X[order] * 1000), y[order])
    assert_array_equal(np.sort(order[other.support_]), model.support_)


def test_precomputed_kernels_give_the_same_model():
    X, y, views = make_views(150)
    stack = np.dstack([rbf_kernel(X[:, own], X[:120, own], gamma=0.2) for own in views.values()])
    direct = kw.MKMEDClassifier(views, kernels=RBF(0.2), scale=None, rank=20).fit(X[:120], y[:120])
    model = kw.MKMEDClassifier(kernels="precomputed", rank=20).fit(stack[:120], y[:120])
    assert_allclose(model.predict_proba(stack), direct.predict_proba(X), atol=1e-3)


def test_a_memory_map_streams_within_the_budget_to_the_same_model(tmp_path):
    X, y, views = make_views(24_000, 2, (20, 20))
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    stored = kw.MKMEDClassifier(views, rank=200, **FIXED).fit(X, y)
    streamed = clone(stored).set_params(max_memory="10MB")  # the features take 19 MB
    streamed.fit(X[:5000], y[:5000])  # what is loaded on first use is no part of a fit
    assert peak_bytes(lambda: streamed.fit(X, y)) < 12e6
    assert streamed.objective_ == pytest.approx(stored.objective_, rel=1e-3)
    assert np.mean(streamed.predict(X[:2000]) == stored.predict(X[:2000])) > 0.995
    assert_array_equal(streamed.support_, stored.support_)


def test_a_rank_past_the_budget_is_refused_with_the_figure():
    X, y, views = make_views(2000)
    with pytest.raises(MemoryError, match=r"rank=1500 needs \d.* MB.*lower the rank"):
        kw.MKMEDClassifier(views, rank=1500, max_memory="10MB").fit(X, y)


def test_auto_switches_and_stays_calibrated():
    X, y, views = make_views(82_000, 3, (2, 2))
    order = np.argsort(y[:80_000], kind="stable")
    X[order[5:], views["b"]] = X[80_000:, views["b"]] = np.nan  # a view that five rows have
    model = kw.MKMEDClassifier(views, kernels="rbf", weights="uniform")
    model.fit(X[order], y[order])
    assert 1 < len(model.support_) <= model.rank_
    likely = model.predict_proba(X[80_000:])
    assert likely.max(axis=1).mean() == pytest.approx(model.score(X[80_000:], y[80_000:]), abs=0.04)
    assert log_loss(y[80_000:], likely) < 0.9


def test_a_row_outside_the_pool_on_a_wild_scale_is_named():
    X, y, _ = make_views(30_000, 2, (3,))
    X[12_345] = 1e150
    with pytest.raises(ValueError, match="scale"):
        kw.MKMEDClassifier(rank=10, **FIXED | {"kernels": "poly"}).fit(X, y)


def test_stopping_early_is_reported():
    X, y, views = make_views(200)
    with pytest.warns(ConvergenceWarning):
        model = kw.MKMEDClassifier(views, rank=20, max_iter=1, **FIXED).fit(X, y)
    assert (model.n_iter_, model.converged_) == (1, False)


def test_samples_of_curvature_merge_and_keep_the_total():
    rows, curvature = np.arange(9000), np.random.default_rng(0).pareto(2, (9000, 1, 1))
    sizes = np.sqrt(curvature.ravel())
    whole = CurvatureSample.merged([CurvatureSample.of(rows, curvature, sizes, 0, 500)])
    parts = [CurvatureSample.of(rows[k::3], curvature[k::3], sizes[k::3], 0, 500) for k in range(3)]
    parts = [CurvatureSample.merged([part]) for part in parts]
    assert_array_equal(np.sort(CurvatureSample.merged(parts).rows), whole.rows)
    assert whole.weighted.sum() == pytest.approx(curvature.sum(), rel=0.1)


@pytest.mark.parametrize("strength", [100, 1000], ids=["float32", "float64"])
def test_a_weak_penalty_converges_although_few_rows_bend_some_directions(strength):
    X, y, views = make_smooth(14_000)
    model = kw.MKLRegressor(views, kernels="rbf", weights="uniform", C=strength, rank=350)
    assert model.fit(X[:13_000], y[:13_000]).n_iter_ < 100
    assert model.score(X[13_000:], y[13_000:]) > 0.985


def test_rank_counts_the_landmarks_that_are_used(binary):
    X, y, views = binary
    model = kw.MKMEDClassifier(views, rank=1000, **FIXED | {"kernels": "linear"}).fit(X, y)
    assert model.rank_ == len(model.support_) <= X.shape[1] + 1
