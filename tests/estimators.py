"""Every estimator behind one interface, for tests that must hold for all of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import kernelweave as kw


def as_survival(y):
    """Higher labels last longer, and those of 2 are censored. Any IDs are kept."""
    if y is None:
        return None
    codes = np.asarray(y).real.astype(float).ravel()
    ids = y.index if isinstance(y, pd.Series) else None
    return pd.DataFrame({"time": np.exp(np.arcsinh(codes)), "event": codes != 2}, ids)


class SurvivalOfLabels(kw.MKLSurvival):
    """Takes the labels that the other estimators do."""

    def fit(self, X, y, sample_weight=None, groups=None):
        return super().fit(X, as_survival(y), sample_weight, groups)

    def score(self, X, y, sample_weight=None):
        return super().score(X, as_survival(y), sample_weight)


ESTIMATORS = {
    "mkmed": (kw.MKMEDClassifier, {}),
    "svm": (kw.MKLClassifier, {}),
    "mvmed": (kw.MVMEDClassifier, {}),
    "svm2k": (kw.SVM2KClassifier, {}),
    "ridge": (kw.MKLRegressor, {}),
    "svr": (kw.MKLRegressor, {"loss": "epsilon_insensitive"}),
    "one_class": (kw.MKLOneClass, {}),
    "fusion": (kw.KernelFusion, {}),
    "emkl": (kw.EMKLClassifier, {}),
    "emkl_regressor": (kw.EMKLRegressor, {}),
    "survival": (SurvivalOfLabels, {}),
    "clustering": (kw.MKLClustering, {"n_clusters": 3}),
}
WITH_LOW_RANK = ESTIMATORS | {
    "low_rank": (kw.MKMEDClassifier, {"rank": 12}),
    "low_rank_emkl": (kw.EMKLClassifier, {"rank": 12}),
    "low_rank_survival": (SurvivalOfLabels, {"rank": 12}),
}
# Nothing to tune, and a tolerance at which two fits of one problem agree to five digits.
_QUICK = {"kernels": "rbf", "weights": "uniform", "c": 4, "C": 1, "alpha": 0.1, "tol": 1e-8}


def make(name, views=None, *, tuned=False, **settings):
    """The estimator, with those of the settings that it has."""
    kind, own = WITH_LOW_RANK[name]
    model = kind(views, **own)
    settings = ({"tol": 1e-8} if tuned else _QUICK) | settings
    known = model.get_params()
    return model.set_params(**{key: value for key, value in settings.items() if key in known})


def fitted(model, X, y):
    """A fit of kernelweave's own class, as model files take no other."""
    if isinstance(model, SurvivalOfLabels):
        model, y = kw.MKLSurvival(**model.get_params(deep=False)), as_survival(y)
    return model.fit(X, y)


def classifier(loss, strength, **settings):
    if loss == "med":
        return kw.MKMEDClassifier(c=strength, **settings)
    return kw.MKLClassifier(C=strength, loss=loss, **settings)


def scores(model, X):
    if isinstance(model, kw.MKLClustering):
        return model._scores(X)  # its labels would hide small changes
    methods = ("decision_function", "transform", "predict")
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


def each(condition):
    return pytest.mark.parametrize(
        "name", [name for name in WITH_LOW_RANK if condition(make(name))]
    )


def each_with(parameter):
    return each(lambda model: parameter in model.get_params())


each_estimator, each_classifier = each(lambda _: True), each(is_classifier)
