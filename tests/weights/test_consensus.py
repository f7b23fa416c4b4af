"""`KernelFusion` without labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import rbf_stack
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import KernelPCA
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from synthetic import make_views

import kernelweave as kw


@pytest.fixture
def noisy():
    return make_views(120, 3, widths=(6, 5, 2, 20), gaps=(4, 4, 0, 0))


@pytest.mark.parametrize("precomputed", [False, True])
def test_views_that_agree_with_none_get_no_weight(noisy, precomputed):
    X, _, views = noisy
    settings = {"kernels": "precomputed"} if precomputed else {"views": views}
    fusion = kw.KernelFusion(weights="consensus", **settings)
    fusion.fit(rbf_stack(X, views) if precomputed else X)
    assert_allclose(list(fusion.view_weights_.values()), [0.5, 0.5, 0, 0])


def test_lacking_the_same_rows_is_not_agreement(noisy):
    X, _, views = noisy
    X[:50, views["c"]] = X[:50, views["d"]] = np.nan
    fusion = kw.KernelFusion(views, weights="consensus").fit(X)
    assert fusion.view_weights_["c"] == fusion.view_weights_["d"] == 0


@pytest.mark.parametrize("settings", [{}, {"weights": "consensus"}, {"rank": 40}])
def test_the_default_kernel_is_an_affinity(noisy, settings):
    X, y, views = noisy
    X[:5, views["b"]] = np.nan
    X, views = X[:, :11], {name: views[name] for name in "ab"}
    fusion = kw.KernelFusion(views, **settings)
    spectral = SpectralClustering(3, affinity="precomputed", random_state=0)
    assert adjusted_rand_score(y, make_pipeline(fusion, spectral).fit_predict(X)) > 0.95
    assert fusion.transform(X).min() >= 0


def test_the_constant_leaves_kernel_pca_and_fits_with_labels_as_they_were(noisy):
    X, y, views = noisy
    fusions = kw.KernelFusion(views), kw.KernelFusion(views, normalize="trace")
    maps = [make_pipeline(one, KernelPCA(2, kernel="precomputed")).fit(X[:90]) for one in fusions]
    assert_allclose(maps[0].transform(X), maps[1].transform(X), atol=1e-9)
    assert_allclose(*(one.set_params(weights="uniform").fit_transform(X, y) for one in fusions))
