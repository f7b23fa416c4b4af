"""Every estimator behind one interface, for tests that must hold for all of them."""

import pytest
from sklearn.base import is_classifier

import kernelweave as kw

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
}
WITH_LOW_RANK = ESTIMATORS | {
    "low_rank": (kw.MKMEDClassifier, {"rank": 12}),
    "low_rank_emkl": (kw.EMKLClassifier, {"rank": 12}),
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


def classifier(loss, strength, **settings):
    if loss == "med":
        return kw.MKMEDClassifier(c=strength, **settings)
    return kw.MKLClassifier(C=strength, loss=loss, **settings)


def scores(model, X):
    methods = ("decision_function", "transform", "predict")
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


def each(condition):
    return pytest.mark.parametrize(
        "name", [name for name in WITH_LOW_RANK if condition(make(name))]
    )


def each_with(parameter):
    return each(lambda model: parameter in model.get_params())


each_estimator, each_classifier = each(lambda _: True), each(is_classifier)
