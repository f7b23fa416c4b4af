"""Kernels computed on demand, within one memory budget."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from estimators import make
from measuring import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from synthetic import make_smooth, make_views
from threadpoolctl import threadpool_info

import kernelweave as kw

FIXED = {"kernels": "rbf", "weights": "uniform", "calibrate": False}


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("widths", [(4, 3), (60, 60)], ids=["recomputed", "cached"])
@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(c=4, **FIXED),
        kw.MKLClassifier(C=2, multiclass="ovo", **FIXED),
        kw.MKLClassifier(C=1, kernels="rbf", weights="l2", loss="squared_hinge", calibrate=False),
        kw.MKMEDClassifier(c=2, kernels="rbf", weights="alignment", calibrate=False),
        kw.MKLRegressor(C=0.3, kernels="rbf", weights="uniform"),
        kw.MKLOneClass(kernels="rbf", nu=0.1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_stored_and_tiled_fits_agree(model, widths):
    X, y, views = make_views(1000, 3, widths)
    X[:50, views["b"]] = np.nan
    stored = clone(model).set_params(views=views).fit(X, y)
    tiled = clone(stored).set_params(max_memory="4MB").fit(X, y)
    assert tiled.objective_ == pytest.approx(stored.objective_, rel=2e-3)
    assert np.isclose(scores(tiled, X), scores(stored, X), atol=2e-2).mean() > 0.995


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(),
        kw.MKMEDClassifier(kernels="rbf", multiclass="ovo", weights="easymkl", c=4),
        kw.MKLClassifier(kernels="rbf", weights="l1", C=1, calibrate=False),
        kw.MKLClassifier(kernels="rbf", weights="nonlinear", C=1, calibrate=False),
        kw.MKLRegressor(kernels="rbf", C=[0.1, 0.3]),
        kw.MKLOneClass(kernels="rbf"),
        kw.MVMEDClassifier(kernels="rbf", c=2, calibrate=False),
        kw.SVM2KClassifier(kernels="rbf", C=1, calibrate=False),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_path_keeps_the_budget(model):
    X, y, views = make_views(1800, 3, widths=(20, 10), gaps=(4, 3))
    model, budget = clone(model).set_params(views=views, max_memory="8MB", n_jobs=2), 8e6
    many = np.tile(X, (8, 1))
    clone(model).fit(X[:450], y[:450])  # compiling is several times slower under tracemalloc
    for work in (lambda: model.fit(X, y), lambda: model.predict(many)):
        # A first call may compile, which allocates too.
        assert any(peak_bytes(work) < 1.25 * budget for _ in range(2))


def test_sparse_views_tile_too():
    X = sparse.random_array((900, 3000), density=0.01, rng=0, format="csr")
    y = X[:, :1500].sum(axis=1) > X[:, 1500:].sum(axis=1)
    fits = [kw.MKMEDClassifier(c=4, max_memory=size, **FIXED).fit(X, y) for size in ("auto", "3MB")]
    assert_allclose(fits[0].decision_function(X), fits[1].decision_function(X), atol=5e-3)


def test_work_that_cannot_fit_is_refused_with_the_figure():
    X, y, _ = make_views(5000, widths=(100, 100))
    with pytest.raises(MemoryError, match=r"needs [\d.]+ MB, but max_memory allows 1.0 MB"):
        kw.MKMEDClassifier(c=4, max_memory="1MB", **FIXED).fit(X, y)
    fusion = kw.KernelFusion(kernels="rbf", max_memory="20MB").fit(X)
    with pytest.raises(MemoryError, match="combined kernel needs 200"):
        fusion.transform(X)


@pytest.mark.parametrize(
    ("name", "n_rows"), [("mkmed", 450), ("survival", 120), ("clustering", 120)]
)
def test_memory_is_flat_over_many_fits(name, n_rows):
    X, y, views = make_views(n_rows)
    model = make(name, views, tuned=True, kernels="rbf", tol=1e-3).fit(X, y)
    gc.disable()  # kernels must go when the fit ends, not when cycles are next collected
    try:
        once = peak_bytes(lambda: model.fit(X, y))
        assert peak_bytes(lambda: [model.fit(X, y) for _ in range(4)]) < 1.5 * once
    finally:
        gc.enable()


def test_fits_in_threads_agree_and_restore_blas():
    X, y, views = make_views(450, 3)
    model, before = kw.MKMEDClassifier(views, kernels="rbf"), threadpool_info()
    expected = clone(model).fit(X, y).predict_proba(X)
    with ThreadPoolExecutor(3) as pool:
        for fitted in pool.map(lambda _: clone(model).fit(X, y), range(3)):
            assert_array_equal(fitted.predict_proba(X), expected)
    assert threadpool_info() == before


def test_verbose_shows_the_gap_and_the_time(binary, capsys):
    kw.MKMEDClassifier(binary[2], verbose=1).fit(*binary[:2])
    shown = capsys.readouterr()
    assert not shown.out
    assert "gap" in shown.err
    assert "00:0" in shown.err


def test_on_many_rows_the_default_drops_only_the_kernels_that_it_can_spare():
    X, y, views = make_smooth(7000)
    model = kw.MKLRegressor(views, rank=200, C=10, max_memory="20MB")  # which shrinks the sample
    few, many = (clone(model).fit(X[:n], y[:n]) for n in (400, 6000))
    assert np.count_nonzero(many.weights_) < np.count_nonzero(few.weights_)
    assert many.score(X[6000:], y[6000:]) > max(few.score(X[6000:], y[6000:]), 0.97)
