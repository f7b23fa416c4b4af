"""The same estimator on some of its views."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from kernelweave._data.columns import SomeViews
from kernelweave._data.ids import ids_of


def fixed_weights(estimator: Any, views: Collection[str]) -> dict[str, float] | None:
    """The estimator's weight for each view: None if it learns them, and empty if it has numbers
    that do not go by view.
    """
    weights: Any = getattr(estimator, "weights", "auto")
    if isinstance(weights, str) or not np.iterable(weights):
        return None
    named = isinstance(weights, Mapping) or ids_of(weights) is not None
    found = dict(weights) if named else dict(zip(views, weights, strict=False))
    return found if len([*weights]) == len(views) and set(found) == set(views) else {}


def on_views(estimator: Any, views: Mapping[str, Any], kept: Collection[str]) -> Any:
    """A clone with only the `kept` of its views, in every setting that goes by view."""
    settings = estimator.get_params(deep=False) | {"views": views}
    changes: dict[str, Any] = {
        name: {view: setting for view, setting in value.items() if view in kept}
        for name, value in settings.items()
        if isinstance(value, Mapping) and name != "class_weight"
    }
    changes["views"] = SomeViews(changes["views"])
    if (weights := fixed_weights(estimator, views)) is not None:
        weights = {view: weight for view, weight in weights.items() if view in kept}
        changes["weights"] = weights if len(kept) > 1 and any(weights.values()) else "uniform"
    return clone(estimator).set_params(**changes)
