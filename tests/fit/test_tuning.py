import numpy as np
import pandas as pd
import pytest
from estimators import classifier
from numpy.testing import assert_allclose, assert_array_equal
from reference import rbf_stack
from scipy import sparse
from sklearn.decomposition import KernelPCA
from sklearn.metrics import recall_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from synthetic import make_views

import kernelweave as kw
from kernelweave._fit.trial import Trial


@pytest.mark.parametrize(
    ("loss", "error"),
    [("squared_error", 1e-8), ("med", 0.03), ("squared_hinge", 0.05), ("hinge", 0.1)],
)
def test_one_fit_gives_the_leave_one_out_scores(binary, loss, error, monkeypatch):
    X, y, views = binary
    K, seen, held_out = rbf_stack(X, views).mean(axis=2), [], Trial.held_out
    monkeypatch.setattr(Trial, "held_out", lambda *args: seen.append(held_out(*args)) or seen[-1])
    model = classifier(loss, 3, kernels="precomputed", normalize=None, tol=1e-9).fit(K, y)
    model.set_params(calibrate=False)
    refits = cross_val_predict(model, K, y, cv=LeaveOneOut(), method="decision_function")
    assert np.abs(seen[0][0][:, 0] - refits).mean() < error


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
@pytest.mark.parametrize(("n_classes", "n_train"), [(2, 300), (5, 300), (3, 2500)])
def test_probabilities_are_calibrated_and_agree_with_predict(n_classes, n_train, multiclass):
    X, y, views = make_views(n_train + 2000, n_classes, gaps=(1, 0.7))
    model = kw.MKMEDClassifier(views, kernels="rbf", weights="uniform", c=32, multiclass=multiclass)
    model.fit(X[:n_train], y[:n_train])
    probabilities, labels = model.predict_proba(X[n_train:]), model.predict(X[n_train:])
    assert_array_equal(probabilities.argmax(axis=1), labels)
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(labels == y[n_train:]), abs=0.06
    )


def test_calibration_is_optional_and_changes_no_score(multiclass):
    X, y, views = multiclass
    with_it, without = (kw.MKMEDClassifier(views, calibrate=c).fit(X, y) for c in (True, False))
    assert_array_equal(with_it.decision_function(X), without.decision_function(X))
    assert not hasattr(without, "predict_proba")


def test_shuffled_labels_stay_at_chance():
    X, y, views = make_views(200, widths=(30, 30))
    y = np.random.default_rng(1).permutation(y)
    assert cross_val_score(kw.MKMEDClassifier(views), X, y).mean() == pytest.approx(0.5, abs=0.1)
    assert kw.MKMEDClassifier(views).fit(X[:150], y[:150]).predict_proba(X[150:]).max() < 0.8


def test_noise_views_get_little_weight():
    X, y, views = make_views(300, 3, widths=[10] * 8, gaps=[2] + [0] * 7)
    assert kw.MKMEDClassifier(views).fit(X, y).view_weights_["a"] > 0.9


def test_groups_disarm_a_view_that_only_knows_the_patient():
    groups, shares = np.repeat(np.arange(60), 3), []
    y = groups % 2
    for rng in map(np.random.default_rng, range(5)):
        identity = rng.normal(size=(60, 20))[groups] + 0.1 * rng.normal(size=(180, 20))
        tables = {"weak": rng.normal(size=(180, 10)) + 0.35 * y[:, None], "identity": identity}
        fits = [kw.MKMEDClassifier().fit(tables, y, groups=given) for given in (groups, None)]
        shares.append([model.view_weights_["identity"] for model in fits])
    assert np.mean(shares, axis=0)[0] < 0.4 < 0.9 < np.mean(shares, axis=0)[1]


def test_balanced_class_weights_raise_the_rare_class():
    X, y, views = make_views(3000, gaps=(0.8, 0.5))
    train = np.flatnonzero((y == 0) | (np.arange(3000) % 8 == 0))[:300]
    plain, balanced = (
        kw.MKMEDClassifier(views, class_weight=choice).fit(X[train], y[train]).predict(X[1000:])
        for choice in (None, "balanced")
    )
    assert recall_score(y[1000:], balanced) > recall_score(y[1000:], plain) + 0.15


@pytest.mark.parametrize("kind", [kw.MKMEDClassifier, kw.MKLClassifier, kw.MKLRegressor])
def test_integer_weights_are_repeats_and_zero_is_absence(multiclass, kind):
    X, y, views = multiclass
    counts = np.random.default_rng(0).integers(0, 4, len(y)) * (y != 3)
    weighted = kind(views, tol=1e-9).fit(X, y, sample_weight=counts)
    repeated = kind(views, tol=1e-9).fit(X.repeat(counts, axis=0), y.repeat(counts))
    scores = [
        getattr(model, "decision_function", model.predict)(X) for model in (weighted, repeated)
    ]
    assert_allclose(*scores, atol=1e-4)
    assert counts[weighted.support_].all()


def test_order_of_rows_and_views_and_sparse_storage_change_nothing(multiclass):
    X, y, views = multiclass
    X[:, 4:] = np.maximum(X[:, 4:] - 1, 0)
    first = kw.MKMEDClassifier(views, tol=1e-8).fit(X, y)
    second = kw.MKMEDClassifier(dict(reversed(views.items())), tol=1e-8)
    second.fit(sparse.csr_array(X[::-1]), y[::-1])
    assert sorted(first.kernel_names_) == sorted(second.kernel_names_)
    assert "b:rbf(tfidf)" in first.kernel_names_
    assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-4)


def test_labels_of_any_kind_give_one_model(binary):
    X, y, views = binary
    expected = kw.MKMEDClassifier(views).fit(X, y).predict(X)
    for names in (np.array(["no", "yes"]), np.array([False, True]), np.array([1.0, 5.0])):
        for labels in (names[y], pd.Series(names[y], dtype="category"), names[y].astype(object)):
            assert_array_equal(kw.MKMEDClassifier(views).fit(X, labels).predict(X), names[expected])


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_few_rows_many_classes_and_a_class_of_one(multiclass):
    everyone, classes, views = make_views(140, 4, gaps=(3, 3))
    X, y = everyone[:40], classes[:40]
    y[0] = 9
    model = kw.MKMEDClassifier(views, multiclass=multiclass).fit(X, y)
    assert model.score(everyone[40:], classes[40:]) > 0.9
    assert 0.6 < model.predict_proba(X).max(axis=1).mean() < 1
    with pytest.raises(ValueError, match="one class"):
        model.fit(X, y * 0)
    with pytest.warns(UserWarning, match="sample ID"):
        model.set_params(c=2, calibrate=False).fit(X, np.arange(40))


def test_a_hundred_classes():
    X, y, views = make_views(600, 100, widths=(10, 10), gaps=(5, 5))
    model = kw.MKMEDClassifier(views, kernels="rbf").fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.85


def test_the_other_tasks_use_the_view_that_matters():
    X, y, views = make_views(300, gaps=(2, 0))
    targets = np.column_stack([np.sin(X[:, 0]), 1000 * X[:, 1] * X[:, 2]])
    regressor = kw.MKLRegressor(views).fit(X[:200], targets[:200])
    assert regressor.score(X[200:], targets[200:]) > 0.9
    assert regressor.view_weights_["a"] > 0.9

    fused = make_pipeline(kw.KernelFusion(views), SVC(kernel="precomputed")).fit(X[:200], y[:200])
    assert fused.score(X[200:], y[200:]) > 0.9
    assert fused[0].view_weights_["a"] > 0.75
    mapped = make_pipeline(kw.KernelFusion(views), KernelPCA(2, kernel="precomputed")).fit(X)
    assert mapped.transform(X[:5]).shape == (5, 2)

    novelty = kw.MKLOneClass(views, nu=0.1).fit(X[:200])
    assert np.mean(novelty.predict(X[200:]) == 1) > 0.7
    assert (novelty.predict(X[200:] + 6) == -1).all()


@pytest.mark.parametrize("noise", [0.003, 0.3, 3])
def test_ridge_climbs_to_as_good_a_strength_as_trying_them_all(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + noise * rng.normal(size=1500)
    every = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1e3, 1e4]
    models = [kw.MKLRegressor(C=C).fit(X[:500], y[:500]) for C in ("auto", every)]
    errors = [np.mean((model.predict(X[500:]) - y[500:]) ** 2) for model in models]
    assert errors[0] < 1.02 * errors[1]
    assert models[0].converged_
