"""What a combination of views has to beat: each view alone, and their plain average."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone, is_regressor

import kernelweave
from kernelweave._estimators.fewer_views import on_views

AVERAGE = "plain average"
_SHARED = (
    *("views", "transforms", "kernels", "scale", "normalize", "rank", "max_memory", "n_jobs"),
    *("device", "random_state", "class_weight", "calibrate", "multiclass", "c", "C", "tol"),
    "max_iter",
)


@dataclass
class Entry:
    """A row of the comparison. `view` is the position of the only view that it uses, if so."""

    name: str
    estimator: Any
    view: int | None = None


def method_name(estimator: Any) -> str:
    name = type(estimator).__name__.removesuffix("Classifier").removesuffix("Regressor")
    return name.replace("SVM2K", "SVM-2K")


def alone(view: str) -> str:
    return f"{view} alone"


def baselines(estimator: Any, views: Mapping[str, Any]) -> list[Entry]:
    """Baselines that tune themselves as the estimator does, so only the use of views differs."""
    if len(views) < 2:
        return []
    mixes_kernels = {"kernels", "weights"} <= estimator.get_params(deep=False).keys()
    plain = estimator if mixes_kernels else _nearest_with_weights(estimator)
    single = plain if method_name(estimator) == "SVM-2K" else estimator
    entries = [
        Entry(alone(name), on_views(single, views, [name]), position)
        for position, name in enumerate(views)
    ]
    return [Entry(AVERAGE, clone(plain).set_params(weights="uniform")), *entries]


def _nearest_with_weights(estimator: Any) -> Any:
    if is_regressor(estimator):
        plain: Any = kernelweave.MKLRegressor()
    elif method_name(estimator) == "SVM-2K":
        plain = kernelweave.MKLClassifier()
    else:
        plain = kernelweave.MKMEDClassifier()
    given, known = estimator.get_params(deep=False), plain.get_params(deep=False)
    shared = {name: given[name] for name in _SHARED if name in given and name in known}
    if isinstance(shared.get("C"), Mapping):  # only SVM-2K takes a C for each view
        del shared["C"]
    return plain.set_params(**shared)
