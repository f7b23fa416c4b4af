"""Only equal rows are repeats."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.metrics.pairwise import rbf_kernel
from synthetic import make_views

import kernelweave as kw
from kernelweave.weights import Weighting


def with_dates(X):
    days = np.random.default_rng(0).integers(5, size=len(X))
    return np.column_stack([X, 1.7e18 + 8.64e13 * days * 1e4])


class CountsRows(Weighting):
    uses_model = False

    def learn(self, problem):
        CountsRows.n_rows = len(problem.row_weights)
        return np.ones(problem.gram.n_kernels)


def test_dates_as_nanoseconds_do_not_merge_rows():
    X, y, _ = make_views(200)
    X = with_dates(X)
    assert len(kw.EMKLClassifier().fit(X, y).support_) == 200
    kw.MKMEDClassifier(weights=CountsRows()).fit(np.vstack([X, X[:9]]), np.r_[y, y[:9]])
    assert CountsRows.n_rows == 200
    assert kw.MKMEDClassifier(rank=150).fit(X, y).rank_ == 150
    assert kw.MKMEDClassifier(rank=150).partial_fit(X, y, [0, 1]).rank_ == 150


def test_a_kernel_whose_first_columns_are_zero_does_not_merge_rows():
    X, y, _ = make_views(200)
    K = block_diag(rbf_kernel(X[:64]), rbf_kernel(X[64:]))
    kw.MKMEDClassifier(kernels="precomputed", weights=CountsRows()).fit(np.dstack([K, K]), y)
    assert CountsRows.n_rows == 200


@pytest.mark.parametrize("seed", range(3))
def test_ranks_and_hashes_are_equal_exactly_where_rows_are(seed):
    from kernelweave._data.identity import row_hashes, row_ranks
    from kernelweave._data.layout import Layout

    X = np.random.default_rng(seed).choice([0, -0.0, 1, -1, 2.0**60, np.nan], (3000, 5))
    X[:, 0] = np.nan_to_num(X[:, 0])
    expected = np.unique(np.nan_to_num(X, nan=7) + 0.0, axis=0, return_inverse=True)[1].ravel()
    views = {"a": [0, 1], "b": [2, 3], "c": [4]}
    samples = [Layout.learn(form, views)[1] for form in (X, X.astype("f4"), sparse.csr_array(X))]
    for sample in samples:
        assert_array_equal(row_hashes(sample), row_hashes(samples[0]))
        for found in (row_hashes(sample), row_ranks(sample, seed)):
            assert (
                len(set(zip(found, expected, strict=True))) == len(set(found)) == len(set(expected))
            )
