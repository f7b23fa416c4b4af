"""Long tails may neither make clusters nor hide them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score

import kernelweave as kw
from benchmarks.shared.data import make_blobs
from kernelweave._estimators.base import fitted_model

SHAPES = [
    stats.lognorm(1),
    stats.lognorm(1.5),
    stats.expon(),
    stats.gamma(0.5),
    stats.t(2),
    stats.poisson(3),
]


def clustering(n_clusters=(2, 3, 4, 7), **settings):
    return kw.MKLClustering(n_clusters=n_clusters, n_jobs=1, **settings)


def skewed_clusters(n_rows=120):
    data = make_blobs(np.random.default_rng(0), n_rows, 3, width=10)
    return np.exp(data.X), data.y


def tamings(model):
    return fitted_model(model).predictor.tamings


@pytest.mark.filterwarnings("ignore:The data shows no", "ignore:The clusters were found without")
def test_unimodal_columns_of_any_usual_shape_are_one_cluster_in_nine_draws_of_ten():
    rng = np.random.default_rng(0)
    found = []
    for shape in SHAPES:
        for width, loading in [(3, 0), (6, 0), (6, 0.6)]:
            factor = loading * rng.normal(size=(200, 1))
            scores = factor + np.sqrt(1 - loading**2) * rng.normal(size=(200, width))
            X = shape.ppf(stats.norm.cdf(scores)) * rng.choice([-1, 1, 100], width)
            found.append(clustering([2, width + 1]).fit(X).n_clusters_)
    assert np.mean(np.equal(found, 1)) >= 0.9, found


@pytest.mark.filterwarnings("ignore:The clusters were found without")
def test_clusters_in_skewed_columns_are_found():
    X, y = skewed_clusters()
    assert adjusted_rand_score(y, clustering().fit_predict(X)) > 0.95


def test_a_small_cluster_is_not_taken_for_a_tail():
    X = np.random.default_rng(0).normal(size=(200, 10))
    X[:12, :2] += 6
    model = clustering().fit(X)
    assert tamings(model) is None
    assert_array_equal(model.labels_, np.arange(200) < 12)


@pytest.mark.filterwarnings("ignore:The clusters were found without")
@pytest.mark.parametrize("reference", [None, "site"])
def test_new_skewed_rows_are_placed_as_the_training_rows_were(reference, tmp_path):
    X, y = skewed_clusters(240)
    X[::7, 0] = np.nan
    tables = {"panel": X, "site": np.arange(240)[:, None] % 2}
    training = {name: table[:180] for name, table in tables.items()}
    model = clustering(3, reference=reference).fit(training)
    assert tamings(model)[0] is not None
    kw.save(model, tmp_path / "model.kw")
    labels = kw.load(tmp_path / "model.kw").predict(tables)
    assert_array_equal(labels[:180], model.labels_)
    assert adjusted_rand_score(y[180:], labels[180:]) > 0.85
    assert model.predict({name: table[-1:] for name, table in tables.items()}) == labels[-1]


@pytest.mark.filterwarnings("ignore:The clusters were found without")
def test_units_order_and_storage_do_not_change_the_curves():
    X, _ = skewed_clusters()
    X[X < 0.1] = 0
    expected = clustering(3).fit(X).embedding_
    found = clustering(3).fit(sparse.csr_array(X[::-1] * np.arange(1, 11))).embedding_
    assert_allclose(found[::-1], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The clusters were found without")
@pytest.mark.parametrize("scale", ["standard", None])
def test_a_given_scale_keeps_the_tails(scale):
    X, _ = skewed_clusters()
    assert tamings(clustering(3, scale=scale).fit(X)) is None


@pytest.mark.filterwarnings("ignore:The clusters were found without")
def test_a_file_with_curves_for_other_columns_is_refused(tmp_path):
    X, _ = skewed_clusters()
    model = clustering(3).fit(X)
    fitted_model(model).predictor.tamings = tamings(clustering(3).fit(X[:, :5]))
    with pytest.raises(ValueError, match="tamings"):
        kw.save(model, tmp_path / "model.kw")
