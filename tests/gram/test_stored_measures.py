"""Wide views, whose measures are stored in place of their scaled rows."""

import numpy as np
import pytest
from measuring import peak_bytes
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.svm import SVC

import kernelweave as kw
from kernelweave.kernels import RBF, Laplacian


@pytest.mark.parametrize("memory", ["auto", "800KB"], ids=["one panel", "many"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_wide_fit_matches_libsvm(form, memory):
    random = np.random.default_rng(0)
    X = random.standard_normal((90, 1500)) * (random.random((90, 1500)) < 0.3)
    y, train = X[:, :300].sum(axis=1) > 0, X[:70]
    K = (rbf_kernel(X, train, gamma=1e-3) + laplacian_kernel(X, train, gamma=2e-3)) / 2
    expected = SVC(kernel="precomputed", tol=1e-7).fit(K[:70], y[:70]).decision_function(K)
    settings = {"scale": None, "normalize": None, "weights": "uniform", "calibrate": False}
    model = kw.MKLClassifier(kernels=[RBF(1e-3), Laplacian(2e-3)], C=1, tol=1e-7, **settings)
    model.set_params(max_memory=memory).fit(form(train), y[:70])
    scores = model.set_params(max_memory="auto").decision_function(X)
    assert_allclose(scores, expected, atol=1e-5)


def test_the_default_holds_no_scaled_copies_of_a_wide_view():
    X = np.random.default_rng(0).standard_normal((300, 4000))
    model = kw.MKMEDClassifier(max_memory="16MB", calibrate=False, c=2)
    # The model keeps one copy of the rows, and five scalings would be five more.
    assert any(peak_bytes(lambda: model.fit(X, X[:, 0] > 0)) < 16e6 + 2 * X.nbytes for _ in "ab")
