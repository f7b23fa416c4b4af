import pickle

import numpy as np
import pandas as pd
import pytest
from alterations import Parts, zipped
from frozen_models import FOLDER
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from synthetic import make_records, make_views

import kernelweave as kw
from kernelweave._estimators.base import fitted_model
from kernelweave._fit.clustering.spectral import k_means
from kernelweave._fit.clustering.stability import adjusted_rand
from kernelweave._io.model_file import ModelFileError


def blobs(n_rows=90, k=3, widths=(8, 6), gaps=(6, 6)):
    return make_views(n_rows, k, widths, gaps)


def clustering(views=None, n_clusters=3, **settings):
    return kw.MKLClustering(views, n_clusters, n_jobs=1, **settings)


@pytest.mark.parametrize("k", [2, 3, 6])
def test_the_number_of_well_separated_clusters_is_found(k):
    X, y, views = blobs(100, k)
    model = clustering(views, "auto").fit(X)
    assert model.n_clusters_ == k
    assert adjusted_rand_score(y, model.labels_) == 1
    assert list(model.stability_.index) == list(range(2, 16))
    assert model.stability_.loc[k, "stability"] > model.stability_.loc[k, "reference_stability"]
    assert min(model.view_agreement_.values()) > 0.8


@pytest.mark.parametrize(("width", "stretch"), [(2, 0), (10, 3), (500, 0), (500, 1)])
def test_one_gaussian_has_no_clusters(width, stretch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, width)) + stretch * rng.normal(size=(80, 1))
    with pytest.warns(UserWarning, match="no clusters"):
        model = clustering(None, "auto").fit(X)
    assert model.n_clusters_ == 1
    assert not model.labels_.any()
    assert not model.predict(X + 1).any()
    assert np.ptp(model.embedding_[:, :2], axis=0).min() > 0.1  # there is still a map


def test_a_list_is_chosen_from_whatever_the_threads():
    X, _, views = blobs()
    one, two = (kw.MKLClustering(views, [5, 3, 4], n_jobs=jobs).fit(X) for jobs in (1, 2))
    assert (one.n_clusters_, list(one.stability_.index)) == (3, [3, 4, 5])
    pd.testing.assert_frame_equal(one.stability_, two.stability_)


def test_rings_are_divided_as_by_scikit_learn():
    X = make_circles(300, factor=0.4, noise=0.04, random_state=0)[0]
    theirs = SpectralClustering(2, gamma=50, random_state=0).fit_predict(X)
    assert adjusted_rand_score(theirs, clustering(None, 2).fit_predict(X)) == 1


def test_too_few_clusters_merge_the_nearest():
    y = np.arange(120) % 4
    X = np.array([0, 12, 60, 72])[y, None] + np.random.default_rng(0).normal(size=(120, 3))
    assert adjusted_rand_score(y // 2, clustering(None, 2).fit_predict(X)) == 1


@pytest.mark.parametrize("n_useful", [1, 2])
def test_views_of_noise_are_turned_down(n_useful):
    X, y, views = blobs(150, 3, (8,) * n_useful + (1, 2, 3, 10, 60), (4,) * n_useful + (0,) * 5)
    model, useful = clustering(views).fit(X), list(views)[:n_useful]
    assert sum(model.view_weights_[view] for view in useful) > 0.95
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert max(model.view_agreement_[view] for view in views.keys() - useful) < 0.1


def test_independent_views_that_each_have_clusters_both_count():
    y, noise = np.arange(120) % 4, np.random.default_rng(0).normal(size=(3, 120, 4))
    tables = {"a": noise[0] + 4 * (y % 2)[:, None], "b": noise[1] + 4 * (y // 2)[:, None]}
    model = clustering(None, 4).fit(tables | {"noise": noise[2]})
    assert model.view_weights_["noise"] < 0.05
    assert adjusted_rand_score(y, model.labels_) == 1


def test_the_distance_is_that_of_a_product_of_gaussian_kernels():
    X, _, views = blobs()
    model = clustering(views, weights={"b": 1, "a": 3}).fit(X)
    landmarks = fitted_model(model).predictor.placement.landmarks
    parts = [cdist(*[scale(table)] * 2, "sqeuclidean") for table in landmarks.sample.tables]
    expected = 0.75 * parts[0] / parts[0].mean() + 0.25 * parts[1] / parts[1].mean()
    assert_allclose(landmarks.distances(), expected, atol=1e-9)


def test_k_means_and_the_rand_index_are_scikit_learns():
    X, y, _ = blobs(gaps=(2.5, 1.5))
    weights = np.random.default_rng(0).uniform(1, 3, len(X))
    centres, labels = k_means(X, 3, weights, restarts=10)
    theirs = KMeans(3, n_init=20, tol=0, random_state=0).fit(X, sample_weight=weights)
    assert weights @ np.square(X - centres[labels]).sum(axis=1) == pytest.approx(theirs.inertia_)
    assert adjusted_rand(y, labels) == pytest.approx(adjusted_rand_score(y, labels))
    assert adjusted_rand(y, labels) < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rank", ["auto", 60])
def test_rows_that_lack_views_and_new_rows_are_placed(rank):
    X, y, views = blobs(300)
    X[::4, views["a"]] = X[1::4, views["b"]] = X[2::8, 0] = np.nan
    model = clustering(views, rank=rank).fit(X[:200])
    assert model.rank_ == (None if rank == "auto" else 60)
    assert_array_equal(model.predict(X[:200]), model.labels_)
    assert adjusted_rand_score(y, model.predict(X)) > 0.97
    assert adjusted_rand_score(y[2::4], model.predict(X[2::4], view="b")) > 0.95


def test_a_cluster_of_rows_that_lack_a_view_gets_a_warning():
    X, y, views = blobs()
    X[y == 0, views["a"]] = np.nan
    with pytest.warns(UserWarning, match="lack view 'a'"):
        clustering(views).fit(X)


def test_views_that_share_no_rows_get_a_warning():
    X, _, views = blobs()
    X[:45, views["a"]] = X[45:, views["b"]] = np.nan
    with pytest.warns(UserWarning, match="'a' and 'b' share no rows"):
        clustering(views, 2).fit(X)


def test_training_rows_keep_their_labels_among_ties():
    X = np.random.default_rng(0).integers(3, size=(200, 4))
    model = clustering({"a": [0, 1], "b": [2, 3]}, 4, rank=50).fit(X)
    assert [model.predict(row[None])[0] for row in X] == list(model.labels_)


def test_order_storage_and_repeats_do_not_matter():
    X, _, views = blobs(gaps=(1.5, 1.5))
    counts = np.random.default_rng(0).integers(3, size=len(X))
    weighted = clustering(views).fit(X, sample_weight=counts)
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(X)), counts))
    repeated = clustering(views).fit(sparse.csr_array(X[rows]))
    assert_allclose(repeated.embedding_, weighted.embedding_[rows], atol=1e-6)
    assert_array_equal(repeated.predict(X), weighted.labels_)


def test_raw_columns_are_clustered_and_the_model_is_saved(tmp_path):
    frame, y = make_records(80)
    frame["photo"] = [photo + 5 * label for photo, label in zip(frame["photo"], y, strict=True)]
    model = clustering(None, [2, 3]).fit(frame)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.view_weights_["review"] > 0.4 > model.view_weights_["categories"]
    kw.save(model, tmp_path / "model.kw")
    for again in (kw.load(tmp_path / "model.kw"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict(frame), model.labels_)
        assert_array_equal(again.embedding_, model.embedding_)
        pd.testing.assert_frame_equal(again.stability_, model.stability_)


@pytest.mark.parametrize("field", ["scales", "coordinates", "centres", "gammas", "tried"])
def test_a_file_whose_parts_disagree_is_refused(field, tmp_path):
    parts = Parts((FOLDER / "clustering.kw").read_bytes())
    position = parts.first(field)["array"]
    parts.put(position, parts.array(position)[1:])
    (tmp_path / "model.kw").write_bytes(zipped(parts.members()))
    with pytest.raises(ModelFileError, match="wrong type, shape or values"):
        kw.load(tmp_path / "model.kw")


def test_a_small_budget_lowers_the_rank_or_refuses():
    X, y, views = blobs(3000)
    model = clustering(views, max_memory="5MB").fit(X)
    assert model.rank_ < 400
    assert adjusted_rand_score(y, model.labels_) > 0.99
    with pytest.raises((MemoryError, ValueError), match="fewer landmarks"):
        clustering(views, max_memory="5MB", rank=None).fit(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *[({"n_clusters": value}, "n_clusters") for value in (0, 2.5, "many", [], None, True)],
        ({"n_clusters": 91}, "90 distinct rows"),
        ({"weights": "alignment"}, "needs targets"),
        ({"weights": [1, 2, 3]}, "3 numbers"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    X, _, views = blobs()
    with pytest.raises(ValueError, match=message):
        clustering(views, **settings).fit(X)


def test_too_few_rows_to_choose_from_get_a_warning():
    with pytest.warns(UserWarning, match="1 distinct row, too few"):
        assert clustering(None, "auto").fit(np.ones((30, 2))).n_clusters_ == 1


def test_the_quick_eigensolver_may_fail(monkeypatch):
    """It does on some graphs with many equal eigenvalues, which differ between builds of LAPACK."""

    def fail(*_, **__):
        raise np.linalg.LinAlgError("Internal Error.")

    X, _, views = make_views(60, 3, gaps=(4, 4))
    expected = kw.MKLClustering(views, 3).fit(X)
    monkeypatch.setattr("scipy.linalg.eigh", fail)
    model = kw.MKLClustering(views, 3).fit(X)
    np.testing.assert_allclose(model.embedding_[:, :2], expected.embedding_[:, :2], atol=1e-6)
