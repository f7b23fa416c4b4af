"""partial_fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from synthetic import make_smooth, make_views

import kernelweave as kw
from kernelweave._runtime import sizes

RBF = {"kernels": "rbf", "weights": "uniform", "rank": 40}


@pytest.fixture
def small_reservoir(monkeypatch):
    monkeypatch.setattr(sizes, "pool_rows", lambda rank: max(300, 3 * rank))


def feed(model, X, y, size, passes=1):
    classes = {"classes": np.unique(y)} if is_classifier(model) else {}
    for start in list(range(0, len(y), size)) * passes:
        model.partial_fit(X[start : start + size], y[start : start + size], **classes)
    return model


@pytest.mark.usefixtures("small_reservoir")
@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(c=8, **RBF),
        kw.MKLClassifier(C=1, multiclass="ovo", **RBF),
        kw.MKLRegressor(C=10, **RBF),
        kw.MKLRegressor(C=1, loss="epsilon_insensitive", **RBF),
    ],
    ids=["med", "hinge", "ridge", "svr"],
)
def test_five_passes_come_near_fit(model):
    X, y, views = make_views(8000, 3, (3, 2))
    if not is_classifier(model):
        y = 1e4 + X[:, 0] + np.sin(X[:, 3])
    model = clone(model).set_params(views=views)
    whole = clone(model).fit(X[:3000], y[:3000])
    feed(model, X[:3000], y[:3000], 500, passes=5)
    assert model.score(X[3000:], y[3000:]) > whole.score(X[3000:], y[3000:]) - 0.01
    assert len(model._model.stream.reservoir) == 300
    assert model._model.stream.reservoir.mass == pytest.approx(3000, rel=0.2)
    if is_classifier(model):
        sure = model.predict_proba(X[3000:]).max(axis=1).mean()
        assert sure == pytest.approx(model.score(X[3000:], y[3000:]), abs=0.05)


def test_passes_over_few_rows_end_at_the_fit():
    X, y, views = make_views(120, 3)
    model = kw.MKMEDClassifier(views, rank=120, tol=1e-6)
    whole = clone(model).set_params(rank=None).fit(X, y)
    assert_allclose(feed(model, X, y, 40, 4).predict_proba(X), whole.predict_proba(X), atol=0.01)


@pytest.mark.usefixtures("small_reservoir")
def test_kernel_weights_go_on_learning():
    first = make_views(400, 2, gaps=(2, 0))
    X, y, views = make_views(6000, 2, gaps=(0, 2), seed=1)
    model = feed(kw.MKMEDClassifier(views, kernels="rbf", c=4, rank=40), *first[:2], 200)
    assert model.view_weights_["b"] < 0.1
    feed(model, X[:5000], y[:5000], 250)
    assert model.view_weights_["b"] > 0.3
    assert model.score(X[5000:], y[5000:]) > 0.95


@pytest.mark.usefixtures("small_reservoir")
@pytest.mark.parametrize("start", ["batches", "fit"])
def test_a_saved_model_goes_on_as_if_it_had_not_stopped(start, tmp_path):
    X, y, views = make_views(2000, 3)
    X[::9, views["a"]] = np.nan
    model = kw.MKMEDClassifier(views, kernels="rbf", c=4, rank=30)
    model = (
        feed(model, X[:600], y[:600], 200) if start == "batches" else model.fit(X[:600], y[:600])
    )
    before = model.predict(X)
    kw.save(model, tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    for own in (model, loaded):
        assert np.mean(own.partial_fit(X[600:603], y[600:603]).predict(X) == before) > 0.97
        feed(own, X[603:], y[603:], 200)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_allclose(
        model.view_contributions(X).sum(axis=1) + model.intercept_, model.decision_function(X)
    )


def test_rows_may_come_one_at_a_time_in_any_format():
    X, y, views = make_views(60, gaps=(3, 3))
    names, model = np.array(["no", "yes"]), kw.MKLClassifier(views, kernels="rbf")
    for k in range(30):
        row = sparse.csr_array(X[[k]]) if k % 2 else X[[k]]
        model.partial_fit(row, names[y[[k]]], classes=["yes", "no"])
    model.partial_fit({"b": X[30:40, views["b"]]}, names[y[30:40]])
    assert model.score(X[40:], names[y[40:]]) >= 0.9
    assert set(model.support_) <= set(range(40))


def test_labels_of_a_batch_are_matched_by_id():
    X, y, views = make_views(80, gaps=(3, 3))
    ids = [f"s{k}" for k in range(80)]
    tables = {name: pd.DataFrame(X[:, own], ids) for name, own in views.items()}
    model = kw.MKMEDClassifier(**RBF)
    for rows in (slice(0, 20), slice(20, 80)):
        batch = {name: table.iloc[rows] for name, table in tables.items()}
        model.partial_fit(batch, pd.Series(y, ids).iloc[rows][::-1], classes=[0, 1])
    assert model.score(tables, pd.Series(y, ids)) > 0.95


def test_a_bad_batch_is_refused_and_loses_nothing():
    X, y, views = make_views(100)
    model = kw.MKMEDClassifier(views, **RBF)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    before = model.partial_fit(X[:80], y[:80], [0, 1]).decision_function(X)
    for arguments, message in [
        ((X[80:], y[80:] + 1), "labels 2, which are not among"),
        ((X[80:], y[80:], [0, 1, 2]), "but the model has"),
        ((X[80:, 1:], y[80:]), "6 features"),
        ((X[80:] * np.inf, y[80:]), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    assert_array_equal(model.decision_function(X), before)


def test_what_batches_cannot_do_is_said():
    X, y, views = make_views(40)
    assert not hasattr(kw.MKMEDClassifier(kernels="precomputed"), "partial_fit")
    for name, value in {
        "rank": None,
        "per_class_weights": True,
        "class_weight": "balanced",
    }.items():
        with pytest.raises(ValueError, match=name):
            kw.MKMEDClassifier(views, **{name: value}).partial_fit(X, y, [0, 1])
    with pytest.raises(ValueError, match="2 targets"):
        kw.MKLRegressor(views, **RBF).partial_fit(X, y).partial_fit(X, X[:, :2])


def test_a_class_that_has_not_come_yet_changes_nothing():
    X, target, views = make_smooth(600)
    y = np.digitize(target, [-0.5, 0.5])
    model = kw.MKMEDClassifier(views, kernels="rbf", weights="uniform", rank=40)
    three, four = (clone(model).partial_fit(X[:300], y[:300], range(n)) for n in (3, 4))
    assert four.c_ == three.c_
    assert_array_equal(four.predict(X), three.predict(X))


@pytest.mark.parametrize("kernels", ["auto", "rbf", ["linear", "rbf"]], ids=str)
def test_batches_go_on_from_an_exact_fit(kernels, tmp_path):
    X, y, views = make_smooth(2100)
    weights = "auto" if kernels == "auto" else "uniform"
    model = kw.MKLRegressor(views, kernels=kernels, weights=weights).fit(X[:80], y[:80])
    before = model.predict(X[1600:])
    exact_score = model.score(X[1600:], y[1600:])
    view_weights = model.view_weights_

    model.partial_fit(X[80:81], y[80:81])
    assert np.abs(model.predict(X[1600:]) - before).mean() < 0.02
    assert model.view_weights_ == view_weights
    assert (model.rank_, model.n_iter_) == (80, 1)

    kw.save(model, tmp_path / "model.kw")
    loaded = feed(kw.load(tmp_path / "model.kw"), X[100:1600], y[100:1600], 500)
    feed(model, X[100:1600], y[100:1600], 500)
    assert model.score(X[1600:], y[1600:]) > exact_score + 0.02
    assert_allclose(loaded.predict(X[1600:]), model.predict(X[1600:]))


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_a_batch_of_one_class_leaves_an_exact_classifier_its_others(multiclass):
    X, y, views = make_views(400, 4, gaps=(3, 3))
    model = kw.MKMEDClassifier(views, multiclass=multiclass).fit(X[:150], y[:150])
    before = model.predict_proba(X[200:])
    rows = 150 + np.flatnonzero(y[150:200] == 0)
    model.partial_fit(X[rows], y[rows])
    assert model.score(X[200:], y[200:]) > 0.95
    assert np.abs(model.predict_proba(X[200:]) - before).mean() < 0.02


@pytest.mark.parametrize(
    ("fitted_with", "then", "reason"),
    [
        ({"kernels": "linear"}, {}, "kept no training rows"),
        ({"kernels": "rbf"}, {"rank": 5}, "rank allows 5"),
        ({"kernels": "rbf", "per_class_weights": True}, {"per_class_weights": False}, "each task"),
    ],
)
def test_a_fit_that_batches_cannot_go_on_from_is_kept(fitted_with, then, reason):
    X, y, views = make_views(90, 3)
    model = kw.MKMEDClassifier(views, c=4, **fitted_with).fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=f"{reason}.*unchanged"):
        model.set_params(**then).partial_fit(X[:10], y[:10])
    assert_array_equal(model.decision_function(X), before)
