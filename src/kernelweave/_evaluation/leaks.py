"""The door for leaks, on behalf of estimators that are not ours and so have none."""

from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from kernelweave._data.division import Training, divide
from kernelweave._data.layout import Layout
from kernelweave._estimators.base import Estimator
from kernelweave._outcomes.guess import labels_of


def leaks_for_others(
    X: Any, y: Any, layout: Layout | None, estimators: list[BaseEstimator]
) -> set[str]:
    """The columns to hide from such estimators: the leaks that no estimator's parameters name."""
    if not isinstance(X, pd.DataFrame) or all(isinstance(one, Estimator) for one in estimators):
        return set()
    settings = " ".join(repr(estimator.get_params()) for estimator in estimators)
    named = [label for label in X.columns if isinstance(label, str) and repr(label) in settings]
    if layout is not None:
        return set(layout.left_out).difference(named)
    views = {"all": slice(None), "named": named} if named else {"all": slice(None)}
    division = divide(X, views, Training(lambda: labels_of(y, len(X))))
    return {str(X.columns[position]) for position in division.left_out}


def blanked(X: Any, names: set[str]) -> Any:
    """With zeros in these columns, so that the others keep their positions."""
    if not (names and isinstance(X, pd.DataFrame)):
        return X
    X = X.copy(deep=False)
    for position, label in enumerate(X.columns):
        if str(label) in names:
            X.isetitem(position, 0.0)
    return X
