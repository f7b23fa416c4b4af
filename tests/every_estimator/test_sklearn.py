import pickle

import numpy as np
import pytest
from estimators import SurvivalOfLabels
from numpy.testing import assert_allclose, assert_array_equal
from reference import rbf_stack
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernelweave as kw
from kernelweave.kernels import RBF, Linear

EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the solver stops at tol, as SVC does"
    for kind in ("dense", "sparse")
}
BATCH_CHECKS = (
    "fit_score_takes_y",
    "n_features_in_after_fitting",
    "estimators_partial_fit_n_features",
)


def excused(estimator):
    if getattr(estimator, "per_target_weights", False):
        return {f"check_{name}": "partial_fit refuses this setting" for name in BATCH_CHECKS}
    is_ridge = isinstance(estimator, kw.MKLRegressor)  # whose solution is exact
    return EXCUSED if hasattr(estimator, "kernels") and not is_ridge else {}


@parametrize_with_checks(
    [
        kw.MKMEDClassifier(),
        kw.MKLClassifier(kernels=2 * RBF() + Linear()),
        kw.MVMEDClassifier(kernels="rbf", c=8),
        kw.SVM2KClassifier({"all": slice(None), "first": slice(1)}, kernels="rbf", C=3),
        kw.MKLRegressor(),
        kw.MKLRegressor(kernels="rbf", per_target_weights=True),
        kw.MKLOneClass(),
        kw.KernelFusion(),
        kw.EMKLClassifier(),
        kw.EMKLRegressor(kernel="laplacian"),
        kw.Signature(size=1),
        kw.MKLClustering(n_clusters=2),
        kw.transforms.Counts(),
        SurvivalOfLabels(kernels="rbf", C=1),
    ],
    expected_failed_checks=excused,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_clone_and_pickle(multiclass):
    X, y, views = multiclass
    pipeline = make_pipeline(StandardScaler(), kw.MKMEDClassifier(views=views))
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.6
    fitted = clone(pipeline).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))


def test_grid_search_reaches_one_views_kernel(binary):
    X, y, views = binary
    kernels = {"a": RBF(), "b": [Linear(), RBF()]}
    model = kw.MKMEDClassifier(views=views, kernels=kernels, weights=[1, 0], c=4)
    assert {"kernels__a__gamma", "kernels__b__1__gamma"} <= set(model.get_params())
    search = GridSearchCV(model, {"kernels__a__gamma": [1e4, 0.1]}, cv=3).fit(X, y)
    assert search.best_estimator_.kernels["a"].gamma == 0.1
    model.set_params(kernels__b__1__gamma=3.0)
    assert model.kernels["b"][1].gamma == 3.0
    assert kernels["b"][1].gamma is None
    with pytest.raises(ValueError, match="kernels__c__gamma"):
        model.set_params(kernels__c__gamma=1.0)


def test_one_kernel_name_becomes_a_dict_when_a_view_is_set(binary):
    model = kw.MKMEDClassifier(views=binary[2], kernels="rbf").set_params(kernels__a__gamma=2.0)
    assert model.kernels["a"].gamma == 2.0
    assert model.kernels["b"] == "rbf"


def test_precomputed_kernels_in_nested_cross_validation_match_features(multiclass):
    X, y, views = multiclass

    def scores(model, data):
        search = GridSearchCV(model, {"c": [2, 8]}, cv=2)
        return cross_val_predict(search, data, y, cv=3, method="decision_function")

    features = kw.MKMEDClassifier(views=views, kernels=RBF(0.2), scale=None, tol=1e-8)
    stacked = kw.MKMEDClassifier(kernels="precomputed", tol=1e-8)
    assert_allclose(scores(stacked, rbf_stack(X, views)), scores(features, X), atol=1e-5)
    assert np.all(cross_val_score(stacked, rbf_stack(X, views)[:, :, 0], y, cv=3) > 0.4)


def test_tuning_by_folds_is_the_same_for_precomputed_kernels(binary):
    X, y, views = binary
    groups, K = np.arange(len(y)) // 2, rbf_stack(X, views)
    features = kw.MVMEDClassifier(views, kernels=RBF(0.2), scale=None, tol=1e-6).fit(
        X, y, groups=groups
    )
    stacked = kw.MVMEDClassifier(kernels="precomputed", tol=1e-6).fit(K, y, groups=groups)
    assert_allclose(stacked.predict_proba(K), features.predict_proba(X), atol=1e-4)
