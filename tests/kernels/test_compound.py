"""Sums, products and multiples of kernels, and functions on raw cells."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import kernelweave as kw
from kernelweave.kernels import RBF, BrayCurtis, Cosine, Laplacian, Linear

RNG = np.random.default_rng(0)
X = RNG.poisson(2, size=(70, 5)) + np.eye(70, 5)
Y = X[:, 0] - X[:, 1] * X[:, 2] / 2
COMPOUND = 2 * RBF(0.1) * (Linear() + BrayCurtis()) + Laplacian(0.2) * 0.5


def slowly(A, B):
    inner = A @ B.T + 1 - cdist(A, B, "braycurtis")
    return 2 * pairwise.rbf_kernel(A, B, 0.1) * inner + pairwise.laplacian_kernel(A, B, 0.2) / 2


def precomputed(matrix):
    model = kw.MKLRegressor(kernels="precomputed", C=3).fit(matrix[:50, :50], Y[:50])
    return model.predict(matrix[50:, :50])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_formulas(form):
    assert BrayCurtis()(form(X), form(X[:9])) == pytest.approx(1 - cdist(X, X[:9], "braycurtis"))
    assert COMPOUND(form(X), form(X[:9])) == pytest.approx(slowly(X, X[:9]))
    assert sum([Linear(), Cosine()])(form(X)) == pytest.approx(X @ X.T + Cosine()(X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_compound_is_one_kernel_of_a_model(form, tmp_path):
    model = kw.MKLRegressor(kernels=COMPOUND, C=3).fit(form(X[:50]), Y[:50])
    assert model.kernel_names_ == ["all:2*rbf*(linear+braycurtis)+0.5*laplacian"]
    kw.save(model, tmp_path / "model.kw")
    for one in (model, kw.load(tmp_path / "model.kw")):
        assert one.predict(form(X[50:])) == pytest.approx(precomputed(slowly(X, X)))


def test_parts_keep_their_defaults_and_parameters():
    model = kw.MKLRegressor(kernels=RBF() + RBF(), C=3).set_params(kernels__k2__gamma=0.5)
    scaled = (X - X[:50].mean(axis=0)) / X[:50].std(axis=0)
    expected = precomputed(RBF(0.1)(scaled) + RBF(0.5)(scaled))
    assert model.fit(X[:50], Y[:50]).predict(X[50:]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="factor"):
        (-1 * RBF())(X)


def test_explanations_pass_through_a_product():
    def parts(kernel):
        return kw.inspection.explain(kw.MKLRegressor(kernels=kernel, C=3).fit(X, Y), X).to_numpy()

    assert parts(RBF(0.1) * (3 * RBF(0.1) + RBF(0.1))) == pytest.approx(parts(RBF(0.2)))


def jaccard(A, B):
    return [[len(set(a) & set(b)) / len(set(a) | set(b)) for b in B] for a in A]


SETS = [{*np.flatnonzero(row > 2).tolist(), 9} for row in X]


@pytest.mark.parametrize(
    "cells", [SETS, list(map(list, SETS)), ["".join(map(str, s)) for s in SETS]]
)
def test_cells_reach_a_function_as_they_are(cells):
    frame = pd.DataFrame({"bag": cells})
    model = kw.MKLRegressor(kernels=jaccard, transforms={"bag": "passthrough"}, C=3)
    model = pickle.loads(pickle.dumps(model.fit(frame[:50], Y[:50])))
    assert model.predict(frame[50:]) == pytest.approx(precomputed(np.array(jaccard(SETS, SETS))))


def test_numbers_pass_through_unscaled():
    model = kw.MKLRegressor(kernels=slowly, transforms="passthrough", C=3).fit(X[:50], Y[:50])
    assert model.predict(X[50:]) == pytest.approx(precomputed(slowly(X, X)))


def test_a_function_never_meets_a_gap_and_a_column_may_be_text_too():
    words = ["".join(map(str, cells)) + "x" for cells in SETS]
    frame = pd.DataFrame({"word": words, "x": X[:, 1]})
    frame.loc[::9, "word"] = None
    model = kw.MKLRegressor(
        {"raw": ["word"], "typed": ["word", "x"]},
        kernels={"raw": jaccard, "typed": "rbf"},
        transforms={"raw": "passthrough"},
        weights=[1, 0],
        rank=30,
        C=3,
    )
    scores = model.fit(frame, Y).predict(frame)
    assert np.ptp(scores[::9]) < 1e-9 < np.ptp(scores)
