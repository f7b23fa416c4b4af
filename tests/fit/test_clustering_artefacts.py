"""What is not a subtype may neither make clusters nor hide them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from synthetic import make_views

import kernelweave as kw
from benchmarks.shared.artefacts import ARTEFACTS, UNHARMED, with_categories
from kernelweave._estimators.base import fitted_model


def blobs(k=3, n_rows=72, width=10, seed=0):
    X, y, _ = make_views(n_rows, max(k, 2), [width], [6 * (k > 1)], seed)
    return X, y if k > 1 else 0 * y


def clustering(n_clusters=3, views=None, **settings):
    return kw.MKLClustering(views, n_clusters, n_jobs=1, **settings)


@pytest.mark.filterwarnings("ignore:The data shows no", "ignore:The clusters were found without")
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("name", ARTEFACTS)
def test_an_artefact_neither_makes_clusters_nor_hides_them(name, k):
    X, y = blobs(k)
    data, reference = ARTEFACTS[name](X, np.random.default_rng(0))
    model = clustering([3, 6], reference=reference).fit(data)
    assert model.n_clusters_ == k
    assert adjusted_rand_score(y[UNHARMED], model.labels_[UNHARMED]) > 0.95


def test_a_category_counts_if_the_measurements_bear_it_out():
    X, y = blobs()
    frame = with_categories(X, np.random.default_rng(0), 2, 3).assign(kind=y.astype(str))
    model = clustering().fit(frame.astype({"kind": "category"}))
    assert model.view_weights_ == {"numbers": 0.5, "categories": 0.5}
    assert adjusted_rand_score(y, model.labels_) == 1


def test_categories_count_if_they_bear_one_another_out():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    answers = y[:, None] ^ (rng.random((120, 12)) < 0.15)
    model = clustering(2).fit({"answers": answers, "noise": rng.normal(size=(120, 5))})
    assert adjusted_rand_score(y, model.labels_) > 0.9


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_outliers_change_nothing_for_the_other_rows(storage):
    X, _ = blobs()
    clean = clustering().fit(X[2:])
    X[0] *= 1e6
    X[1] *= 100  # which the first hides
    with pytest.warns(UserWarning, match="2 rows far from the rest: 0, 1"):
        model = clustering().fit(storage(X))
    assert_array_equal(model.outliers_, [0, 1])
    assert adjusted_rand_score(model.labels_[2:], clean.labels_) == 1
    assert_allclose(pdist(model.embedding_[2:]), pdist(clean.embedding_), atol=1e-6)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.filterwarnings("error")
def test_a_small_far_cluster_is_no_outlier():
    X, _ = blobs(1, n_rows=100)
    X[:8] += 30
    assert_array_equal(clustering(2).fit_predict(X), np.arange(100) < 8)


def test_rows_with_gaps_are_compared_on_the_columns_that_both_have():
    X, _ = blobs(n_rows=20)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    landmarks = fitted_model(clustering().fit(X)).predictor.placement.landmarks
    rows = scale(landmarks.sample.tables[0])
    for row, found in zip(rows, landmarks.distances(), strict=True):
        terms = (row - rows) ** 2 / 2 - 1
        counts = np.isfinite(terms).sum(axis=1) * np.isfinite(row).sum()
        assert_allclose(found, 1 + np.nansum(terms, axis=1) / np.sqrt(counts), atol=1e-9)


def test_the_picture_is_the_principal_components():
    X, _ = blobs()
    expected = PCA(2).fit_transform(scale(X)) / np.sqrt(2 * X.shape[1])
    assert_allclose(np.abs(clustering().fit(X).embedding_[:, :2]), np.abs(expected), atol=1e-8)


def test_a_view_of_categories_does_not_draw_the_picture_to_dots():
    X, y = blobs()
    model = clustering().fit({"rna": X, "kind": np.eye(3)[y]})
    assert model.view_weights_["kind"] == 0.5
    assert_allclose(model.embedding_, clustering().fit(X).embedding_, atol=1e-8)


def with_sites(X, site, rng):
    """Each site shifts every column by far more than the clusters do."""
    return X + 10 * rng.normal(size=(site.max() + 1, X.shape[1]))[site]


@pytest.mark.parametrize("write", [lambda site: site, lambda site: np.array(list("abcd"))[site]])
def test_new_rows_are_placed_given_their_site(write, tmp_path):
    rng = np.random.default_rng(0)
    X, y = blobs(n_rows=200)
    site = rng.integers(4, size=200)
    X = with_sites(X, site, rng)
    X[rng.random(X.shape) < 0.1] = np.nan
    frame = pd.DataFrame(X).add_prefix("x").assign(site=write(site))
    views = {"rna": "x*", "site": ["site"]}
    assert adjusted_rand_score(site, clustering(4, views).fit_predict(frame)) == 1
    model = clustering(3, views, reference="site").fit(frame[:140])
    assert model.view_weights_ == {"rna": 1, "site": 0}
    kw.save(model, tmp_path / "model.kw")
    labels = kw.load(tmp_path / "model.kw").predict(frame)
    assert_array_equal(labels[:140], model.labels_)
    assert adjusted_rand_score(y, labels) > 0.95
    assert [model.predict(frame[k : k + 1])[0] for k in range(195, 200)] == list(labels[195:])


def test_several_references_are_taken_out_by_least_squares():
    rng = np.random.default_rng(0)
    X, y = blobs()
    age = rng.normal(size=(len(X), 1))
    sex = rng.integers(2, size=len(X))
    X = with_sites(X, sex, rng) + 10 * age
    copy = 3 * age  # of which nothing is left
    tables = {"rna": np.hstack([X, copy]), "age": age, "sex": sex[:, None]}
    model = clustering(reference=["age", "sex"], weights={"rna": 1}).fit(tables)
    design = np.column_stack([np.ones(len(X)), age, sex])
    expected = np.linalg.lstsq(design, X)[0]
    coef = fitted_model(model).predictor.adjustment.regressions[0].coef
    assert_allclose(coef[2, :-1], expected[2])
    assert adjusted_rand_score(y, model.labels_) == 1


@pytest.mark.filterwarnings("ignore:The data shows no")
@pytest.mark.parametrize("k", [1, 2])
def test_pairs_are_clustered_given_the_subject(k, tmp_path):
    rng = np.random.default_rng(0)
    subject = np.minimum(np.arange(110), 5 + np.arange(110) // 2)  # ten have only one row
    visit = np.arange(110) % k
    X = with_sites(rng.normal(size=(110, 30)) + 2 * visit[:, None], subject, rng)
    tables = {"rna": X, "subject": pd.DataFrame({"subject": [f"P{one}" for one in subject]})}
    model = clustering([2, 4], reference="subject").fit(tables)
    assert adjusted_rand_score(visit[10:], model.labels_[10:]) == 1
    kw.save(model, tmp_path / "model.kw")
    assert_array_equal(kw.load(tmp_path / "model.kw").predict(tables), model.labels_)


def test_rows_that_are_alone_at_their_site_are_no_cluster():
    X, _ = blobs(1, n_rows=90, width=30)
    site = np.minimum(np.arange(90), 20).astype(str)
    tables = {"rna": X, "site": pd.DataFrame({"site": pd.Categorical(site)})}
    with pytest.warns(UserWarning, match="no clusters"):
        clustering([2, 3], reference="site").fit(tables)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reference": "place"}, "The views are 'rna', 'site', 'wide'"),
        ({"reference": ["rna", "site", "wide"]}, "leave another"),
        ({"reference": "wide"}, "would explain nearly all"),
        ({"reference": "site", "weights": [0, 1, 0]}, "only to the reference"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(settings, message):
    X, y = blobs()
    tables = {"rna": X, "site": y[:, None], "wide": blobs(width=60)[0]}
    with pytest.raises(ValueError, match=message):
        clustering(**settings).fit(tables)


def test_random_categories_alone_have_no_clusters():
    frame = with_categories(np.empty((300, 0)), np.random.default_rng(0), 2, 8)
    with pytest.warns(UserWarning, match="no clusters"):
        assert clustering([4, 8]).fit(frame).n_clusters_ == 1


def test_a_cluster_whose_rows_all_have_many_gaps_is_counted():
    X, y = blobs(width=30)
    X[y == 0, :15] = np.nan
    assert adjusted_rand_score(y, clustering([2, 3]).fit_predict(X)) == 1


@pytest.mark.parametrize(
    ("views", "reference"),
    [
        (None, "donor"),
        ({"genes": "g*", "sheet": ["donor", "height"]}, "sheet"),
        ({"genes": "g*", "sheet": ["donor", "sex"]}, "sheet"),
    ],
)
def test_numbered_donors_are_taken_out(views, reference):
    X, y = blobs()
    rng = np.random.default_rng(0)
    donors = np.argsort(np.argsort(y, kind="stable")) % 12
    frame = pd.DataFrame(X + 10 * rng.normal(size=(12, 10))[donors]).add_prefix("g")
    frame["donor"] = donors
    if views:
        frame = frame.assign(height=rng.random(12)[donors], sex=np.where(donors % 2, "f", "m"))
    labels = clustering(views=views, reference=reference).fit_predict(frame)
    assert adjusted_rand_score(y, labels) > 0.95
