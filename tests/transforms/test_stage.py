"""A transformer for each view, before its scaling."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from estimators import each_estimator, make, scores
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from synthetic import make_records, make_views

import kernelweave as kw
from kernelweave.weights import Grid


@each_estimator
def test_a_transform_is_as_if_applied_to_the_rows_that_have_the_view(name):
    X, y, views = make_views(50, 3, widths=(6, 3))
    X[:5, views["a"]] = np.nan
    reduced = np.full((50, 2), np.nan)
    reduced[5:] = PCA(2).fit(X[5:40, :6]).transform(X[5:, :6])
    by_hand = np.hstack([reduced, X[:, 6:]])
    expected = make(name, {"a": slice(2), "b": slice(2, 5)}).fit(by_hand[:40], y[:40])
    model = make(name, views, transforms={"a": PCA(2)}).fit(X[:40], y[:40])
    assert_allclose(scores(model, X), scores(expected, by_hand), atol=1e-5)


@each_estimator
def test_a_transformed_view_that_no_row_of_any_weight_has_is_named(name):
    X, y, views = make_views(30, 3)
    X[3:, views["a"]] = np.nan
    with pytest.raises(ValueError, match=r"'a' is missing .* every training row"):
        make(name, views, transforms={"a": PCA(2)}).fit(X, y, sample_weight=np.arange(30) >= 3)


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(kernels="rbf"),
        kw.MKMEDClassifier(kernels=["rbf", "linear"], weights="nonlinear"),
        kw.MKMEDClassifier(kernels="rbf", rank=40),
        kw.MVMEDClassifier(kernels="rbf"),
        kw.EMKLClassifier(),
    ],
    ids=repr,
)
def test_features_chosen_on_shuffled_labels_leave_the_probabilities_at_chance(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 2000)), np.arange(500) % 2
    honest = clone(model).set_params(transforms=SelectKBest(k=20)).fit(X[:100], y[:100])
    assert log_loss(y[100:], honest.predict_proba(X[100:])) < 0.72
    chosen = SelectKBest(k=20).fit(X[:100], y[:100]).transform(X)
    leaky = clone(model).fit(chosen[:100], y[:100])
    assert log_loss(y[100:], leaky.predict_proba(chosen[100:])) > 1


@pytest.mark.parametrize("weights", [Grid(0.25), "auto"], ids=repr)
def test_a_view_of_selected_noise_does_not_take_the_weight(weights):
    X, y, views = make_views(100, widths=(4, 2000), gaps=(1.2, 0))
    model = kw.MKMEDClassifier(views, kernels="rbf", transforms={"b": SelectKBest(k=20)})
    assert model.set_params(weights=weights).fit(X, y).view_weights_["b"] <= 0.25


@pytest.mark.parametrize("step", ["passthrough", None, StandardScaler()], ids=str)
def test_without_views_a_named_column_is_a_view_although_it_counts_the_rows(step):
    frame = pd.DataFrame({"id": np.arange(20), "size": np.arange(20) % 3})
    model = kw.MKMEDClassifier(transforms={"id": step}, kernels="rbf", c=4)
    assert list(model.fit(frame, np.arange(20) % 2).view_weights_) == ["numbers", "id"]


def test_a_search_reaches_a_transformer_and_save_names_it(tmp_path):
    X, y, views = make_views(60)
    model = make("mkmed", views, transforms={"a": PCA(1)})
    best = GridSearchCV(model, {"transforms__a__n_components": [3]}, cv=2).fit(X, y).best_estimator_
    assert (best.transforms["a"].n_components, model.transforms["a"].n_components) == (3, 1)
    with pytest.raises(ValueError, match="it holds a PCA"):
        kw.save(best, tmp_path / "model.kw")


def test_batches_keep_the_first_batchs_transform_and_refuse_one_that_needs_labels():
    X, y, views = make_views(300, gaps=(3, 0))
    model = make("mkmed", views, transforms={"b": PCA(1)}, rank=20)
    assert model.partial_fit(X[:99], y[:99], [0, 1]).partial_fit(X[99:], y[99:]).score(X, y) > 0.9
    with pytest.raises(ValueError, match="cannot hold labels out"):
        clone(model).set_params(transforms=SelectKBest(k=1)).partial_fit(X, y, [0, 1])


def test_a_transformer_that_works_in_place_leaves_the_data_alone(binary):
    X, y, views = binary
    given = X.copy()
    model = kw.MKMEDClassifier(views, kernels="rbf", c=4, transforms=StandardScaler(copy=False))
    model.fit(given, y).predict(given)
    assert (given == X).all()


@pytest.mark.parametrize("transforms", [None, {"a": PCA(2)}])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_whole_batch_may_lack_a_view(transforms, form):
    X, y, views = make_views(60, gaps=(3, 3))
    tables = {name: form(X[:, own]) for name, own in views.items()}
    model = make("mkmed", transforms=transforms, rank=20)
    model.partial_fit({name: table[:20] for name, table in tables.items()}, y[:20], [0, 1])
    model.partial_fit({"b": tables["b"][20:]}, y[20:])
    assert model.score(tables, y) > 0.9


def test_pandas_output_works_with_categories_and_text():
    frame, y = make_records(40)
    expected = kw.MKMEDClassifier(kernels="rbf", c=4).fit(frame, y).decision_function(frame)
    with sklearn.config_context(transform_output="pandas"):
        model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(frame, y)
        np.testing.assert_allclose(model.decision_function(frame), expected)
        text = kw.transforms.Text()
        features = text.fit_transform(frame[["review"]])
    names = text.get_feature_names_out()
    assert len(set(names)) == features.shape[1]
    assert f"review: {frame['review'][0].split()[0].lower()}" in names
