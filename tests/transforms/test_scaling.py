import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from kernelweave._transforms.scaling import Quantile
from kernelweave._transforms.training_view import TrainingView


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("most_repeats", [1, 3])
def test_quantiles_are_middle_ranks(form, most_repeats):
    random = np.random.default_rng(0)
    X = random.standard_normal((20, 6)).round(1) * [1, 1, 1, 1, 1, 0]
    X[:, :2] = X[:, :2].round()
    repeats = random.integers(most_repeats, size=20) + 1
    view = TrainingView("all", form(X), repeats * 1.0, np.arange(20), False)
    repeated, quantile = X.repeat(repeats, axis=0), Quantile.learn(view)
    expected = (stats.rankdata(repeated, axis=0) - 0.5) / len(repeated)
    assert_allclose(quantile(repeated.copy()), expected)
    ends = [expected.min(axis=0), expected.max(axis=0)]
    assert_allclose(quantile(np.full((2, 6), 99.0) * [[-1], [1]]), ends)
