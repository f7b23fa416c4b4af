"""Every estimator inside scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from estimators import each, each_classifier, each_estimator, make, scores
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.inspection import permutation_importance
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from synthetic import make_views

import kernelweave as kw

each_supervised = each(lambda model: is_classifier(model) or is_regressor(model))


@pytest.fixture
def joined():
    """As users have it: tables in different orders, of which only view a tells the classes."""
    X, y, views = make_views(40, gaps=(3, 0))
    ids = pd.Index([f"s{k}" for k in range(len(y))])
    a, b = (pd.DataFrame(X[:, own], ids) for own in views.values())
    return kw.join_views({"a": a, "b": b[::-1]}, pd.Series(y, ids))


@each_estimator
def test_feature_names_are_kept_and_forgotten(name, joined):
    X, y, views = joined
    model = make(name, views).fit(X, y)
    assert_array_equal(model.feature_names_in_, X.columns)
    assert model.n_features_in_ == 7
    assert_array_equal(scores(model, X.iloc[:, ::-1]), scores(model, X))
    with pytest.raises(ValueError, match="'a' needs the columns 'a:0'"):
        scores(model, X.rename(columns={"a:0": "other"}))
    assert not hasattr(model.fit(X.to_numpy(), y), "feature_names_in_")


@each_supervised
def test_a_search_over_a_pipeline_routes_weights_and_groups(name, joined):
    X, y, views = joined
    weights, groups = np.arange(len(y)) % 3 + 1.0, np.arange(len(y)) // 4
    strength = next(key for key in ("c", "C", "alpha") if key in make(name).get_params())
    model = make(name, views, **{strength: [2, 8]})
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True, groups=True)
        scorer = make_scorer(mean_squared_error).set_score_request(sample_weight=True)
        scaler = (
            StandardScaler().set_fit_request(sample_weight=False).set_output(transform="pandas")
        )
        pipeline = make_pipeline(scaler, model)
        grid = {f"{pipeline.steps[1][0]}__scale": ["standard"]}
        search = GridSearchCV(pipeline, grid, scoring=scorer, cv=GroupKFold(2), error_score="raise")
        search.fit(X, y, sample_weight=weights, groups=groups)
    direct = make(name, views, scale="standard", **{strength: [2, 8]})
    scaled = scaler.fit_transform(X)
    direct.fit(scaled, y, sample_weight=weights, groups=groups)
    method = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(getattr(search, method)(X), getattr(direct, method)(scaled), atol=1e-5)


def test_a_view_can_be_routed_to_predict(joined):
    X, y, views = joined
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(make("mvmed", views).set_predict_request(view=True)).fit(X, y)
        assert_array_equal(pipeline.predict(X, view="b"), pipeline[0].predict(X, view="b"))
    assert (pipeline.predict(X) != pipeline[0].predict(X, view="b")).any()


@each_classifier
def test_calibrated_classifier_cv(name, joined):
    X, y, views = joined
    model = CalibratedClassifierCV(make(name, views, calibrate=False), cv=2).fit(X[:28], y[:28])
    assert model.score(X[28:], y[28:]) > 0.9


@each_supervised
def test_multi_output_and_stacking(name, joined):
    X, y, views = joined
    model = make(name, views)
    several = (MultiOutputClassifier if is_classifier(model) else MultiOutputRegressor)(model)
    found = several.fit(X, pd.DataFrame({"same": y, "opposite": 1 - y})).predict(X)
    assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    stack = StackingClassifier if is_classifier(model) else StackingRegressor
    assert stack([("ours", model)], cv=2).fit(X[:28], y[:28]).score(X[28:], y[28:]) > 0.7


@each_supervised
def test_permutation_importance_finds_the_view(name, joined):
    X, y, views = joined
    model, scoring = (
        make(name, views).fit(X, y),
        "neg_log_loss" if is_classifier(make(name)) else "r2",
    )
    found = permutation_importance(model, X, y, scoring=scoring, n_repeats=1, random_state=0)
    assert found.importances_mean.argmax() < 4


def test_fusion_feeds_a_precomputed_estimator_and_names_its_columns(joined):
    X, y, views = joined
    fusion = make("fusion", views, weights="auto").set_output(transform="pandas")
    found = cross_validate(make_pipeline(fusion, SVC(kernel="precomputed")), X, y, cv=2)
    assert found["test_score"].mean() > 0.9
    K = clone(fusion).fit_transform(X, y)
    assert list(K.index) == list(X.index)
    assert list(K.columns) == [f"kernelfusion{k}" for k in range(len(X))]


def test_one_class_in_a_pipeline_and_a_search(joined):
    X, y, views = joined
    pipeline = make_pipeline(StandardScaler(), make("one_class", views))
    assert_array_equal(pipeline.fit_predict(X), pipeline.predict(X))
    search = GridSearchCV(pipeline, {"mkloneclass__nu": [0.9, 0.1]}, scoring="accuracy", cv=2)
    search.fit(X, y * 0 + 1)
    assert search.best_params_ == {"mkloneclass__nu": 0.1}
