"""The rows of a comparison: the user's methods, and what they have to beat."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import kernelweave
from kernelweave._data.columns import SomeViews
from kernelweave._data.layout import Layout
from kernelweave._estimators.base import Estimator, outcome_for
from kernelweave._estimators.fewer_views import fixed_weights, on_views
from kernelweave._evaluation.rivals import RIVALS, Rival
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Supervised
from kernelweave._outcomes.survival import Survival

AVERAGE = "plain average"
_DEFAULTS = {Classes: "MKMEDClassifier", Numbers: "MKLRegressor", Survival: "MKLSurvival"}
_GENERAL = "max_memory", "n_jobs", "device", "random_state", "class_weight"
_SHARED = (
    *(*_GENERAL, "views", "transforms", "kernels", "scale", "normalize", "rank", "calibrate"),
    *("multiclass", "c", "C", "tol", "max_iter", "allow_absent_columns"),
)


@dataclass
class Entry:
    """A row of the comparison. `views` are the positions of the only views that it uses, if so."""

    name: str
    estimator: Any
    views: list[int] | None = None


def method_name(estimator: Any) -> str:
    name = type(_last_step(estimator)).__name__.removesuffix("Classifier").removesuffix("Regressor")
    return name.replace("SVM2K", "SVM-2K")


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def entries_for(estimators: Any) -> tuple[list[Entry], Supervised]:
    if not isinstance(estimators, Mapping):
        estimators = {method_name(estimators): estimators}
    models = estimators.values()
    are_estimators = all(hasattr(m, "__sklearn_tags__") and not isinstance(m, type) for m in models)
    outcomes = [outcome_for(_last_step(model)) for model in models] if are_estimators else []
    if len(set(map(type, outcomes))) != 1 or not isinstance(outcomes[0], Supervised):
        raise ValueError(
            "evaluate takes a classifier, a regressor or a survival model, or a dict of name to "
            "estimator, all of one kind."
        )
    entries = [Entry(name, clone(model)) for name, model in estimators.items()]
    for entry in filter(lambda entry: isinstance(entry.estimator, Estimator), entries):
        entry.estimator.set_params(verbose=0)
    return entries, outcomes[0]


def on_one_thread(estimator: Any) -> None:
    params = estimator.get_params()
    names = [name for name in params if name.endswith("n_jobs") and params[name] is not None]
    estimator.set_params(**dict.fromkeys(names, 1))


def alone(view: str) -> str:
    return f"{view} alone"


def by_view(estimator: Any, outcome: Supervised, views: Mapping[str, Any]) -> list[Entry]:
    """The views' plain average, and each alone. They tune themselves as the estimator does."""
    if len(views) < 2:
        return []
    is_svm2k, average = method_name(estimator) == "SVM-2K", estimator
    if not {"kernels", "weights"} <= estimator.get_params(deep=False).keys():
        average = _like(
            estimator, "MKLClassifier" if is_svm2k else _DEFAULTS[type(outcome)], _SHARED
        )
    entries = [
        Entry(alone(name), on_views(average if is_svm2k else estimator, views, [name]), [position])
        for position, name in enumerate(views)
    ]
    return [Entry(AVERAGE, clone(average).set_params(weights="uniform")), *entries]


def without_each(estimator: Any, views: Mapping[str, Any], names: list[str]) -> dict[str, Entry]:
    if fixed_weights(estimator, views) == {}:
        return {}
    others = {name: [k for k, view in enumerate(views) if view != name] for name in names}
    return {
        name: Entry(name, on_views(estimator, views, views.keys() - {name}), others[name])
        for name in names
    }


def plain(estimator: Any, outcome: Supervised) -> Any:
    """The outcome's default estimator, with no setting that goes by view."""
    return _like(
        estimator, _DEFAULTS[type(outcome)], _GENERAL if isinstance(estimator, Estimator) else ()
    )


def _like(estimator: Any, kind: str, names: tuple[str, ...]) -> Any:
    model = getattr(kernelweave, kind)()
    given, known = estimator.get_params(deep=False), model.get_params(deep=False)
    shared = {name: given[name] for name in names if name in given and name in known}
    if isinstance(shared.get("C"), Mapping):  # only SVM-2K takes a C for each view
        del shared["C"]
    return model.set_params(**shared)


def rivals(outcome: Supervised, layout: Layout | None, X: Any, seed: int) -> list[Entry]:
    """On the columns that the views use. scikit-learn has nothing for survival."""
    columns = np.arange(X.shape[1]) if layout is None else layout.used
    if isinstance(outcome, Survival):
        cox = kernelweave.MKLSurvival(SomeViews(all=columns), kernels="linear", random_state=seed)
        return [Entry("ridge Cox", cox)]
    return [Entry(name, Rival(name, columns, outcome.has_classes, seed)) for name in RIVALS]
