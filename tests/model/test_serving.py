"""A lone row takes a shorter way to the same scores."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from estimators import each_estimator, fitted, make, scores
from numpy.testing import assert_allclose
from scipy import sparse

import kernelweave as kw

VIEWS = {"dense": slice(0, 6), "rare": slice(6, 66), "common": slice(66, 96)}
KERNELS = ["auto", "laplacian", "chi2", "intersection", "tanimoto", "cosine", ["rbf", "linear"]]
pytestmark = pytest.mark.filterwarnings("ignore:Views that every training row had")


def make_counts():
    """Training rows, their target, and new rows: one is zeros, and two have gaps."""
    rng = np.random.default_rng(0)
    density = np.repeat([1, 0.06, 0.5], [6, 60, 30])
    X = rng.gamma(2, size=(90, 96)) * (rng.random((90, 96)) < density)
    y, new = X[:80, [0, 6, 66]].sum(axis=1), X[80:]
    new[0, 6:], new[1, ::7], new[2, :6] = 0, np.nan, np.nan
    return X[:80], y, new


@pytest.mark.parametrize("normalize", ["trace", "sphere", None])
@pytest.mark.parametrize("kernels", KERNELS, ids=str)
def test_a_row_scores_alone_as_in_a_batch(kernels, normalize):
    X, y, new = make_counts()
    options = {"kernels": kernels, "normalize": normalize, "weights": "uniform", "C": 1}
    alone, batch = (kw.MKLRegressor(VIEWS, **options).fit(X, y) for _ in range(2))
    scores = [alone.predict(row[None])[0] for row in new]
    assert_allclose(scores, batch.predict(new), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_threads_share_a_model_from_its_first_row(kind):
    X, y, new = make_counts()
    model = kw.MKLRegressor(VIEWS, kernels=["rbf", "laplacian"], C=1).fit(kind(X), y)
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda row: model.predict(row[None])[0], [*new] * 8))
    assert_allclose(scores, np.tile(model.predict(new), 8), rtol=1e-10, atol=1e-10)


@each_estimator
def test_every_estimator_takes_dicts(name):
    X, y, _ = make_counts()
    frame = pd.DataFrame(X[:40, :3]).add_prefix("x").assign(shop=["web", "north"] * 20)
    model = fitted(make(name, {"a": ["x0", "x1"], "b": ["x2", "shop"]}), frame, y[:40] > 4)
    records = frame[:3].iloc[:, ::-1].to_dict("records")
    expected = scores(model, frame[:3])
    assert_allclose(scores(model, records), expected)
    assert_allclose(scores(model, records[1]), expected[1:2], atol=1e-9)


def test_a_function_gets_its_rows_in_c_order():
    def product(X, Z):
        assert X.flags.c_contiguous
        assert Z.flags.c_contiguous
        return X @ Z.T

    X, y, new = make_counts()
    kw.MKLRegressor(VIEWS, kernels=[product, "laplacian"], C=1).fit(X, y).predict(new[:1])


COLD = """
import sys, numpy, kernelweave
model, rows = kernelweave.load(sys.argv[1]), numpy.load(sys.argv[2])
first = model.predict(rows[:1])
slow = {"tqdm", "sklearn.metrics", "sklearn.preprocessing", "sklearn.cluster"}
assert not slow & set(sys.modules), slow & set(sys.modules)
later = [model.predict(row[None]) for row in rows[1:]]
numpy.save(sys.argv[2], numpy.concatenate([first, *later]))
kernelweave.MKLOneClass, kernelweave.MKMEDClassifier
assert "dask" not in sys.modules
"""


def test_the_first_rows_of_a_process_load_no_more_than_they_need(tmp_path):
    X, y, new = make_counts()
    model = kw.MKLRegressor(VIEWS, weights="uniform", C=1).fit(X, y)
    files = tmp_path / "model.kw", tmp_path / "rows.npy"
    kw.save(model, files[0])
    np.save(files[1], new)
    subprocess.run([sys.executable, "-W", "ignore", "-c", COLD, *files], check=True)
    assert_allclose(np.load(files[1]), model.predict(new), rtol=1e-10, atol=1e-10)
