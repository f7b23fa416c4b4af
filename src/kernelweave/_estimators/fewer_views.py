"""The same estimator on some of its views."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from kernelweave._data.columns import SomeViews
from kernelweave._data.ids import ids_of

Same = TypeVar("Same", bound=BaseEstimator)


def fixed_weights(estimator: BaseEstimator, views: Collection[str]) -> dict[str, float] | None:
    """The estimator's weight for each view.

    It is None if the estimator learns them, and empty if it has numbers that do not go by view.
    """
    weights: Any = getattr(estimator, "weights", "auto")
    if isinstance(weights, str) or not np.iterable(weights):
        return None
    if len(list(weights)) != len(views):
        return {}
    if isinstance(weights, Mapping) or ids_of(weights) is not None:
        by_name = dict(weights)
        return by_name if set(by_name) == set(views) else {}
    return dict(zip(views, weights, strict=True))


def on_views(estimator: Same, views: Mapping[str, Any], kept: Collection[str]) -> Same:
    """A clone with only the `kept` of its views, in every setting that goes by view."""
    changes: dict[str, object] = {}
    for name, value in estimator.get_params(deep=False).items():
        if isinstance(value, Mapping) and name != "class_weight":
            changes[name] = {view: setting for view, setting in value.items() if view in kept}
    changes["views"] = SomeViews({view: part for view, part in views.items() if view in kept})
    weights = fixed_weights(estimator, views)
    if weights is not None:
        weights = {view: weight for view, weight in weights.items() if view in kept}
        changes["weights"] = weights if len(kept) > 1 and any(weights.values()) else "uniform"
    return clone(estimator).set_params(**changes)
