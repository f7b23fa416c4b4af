"""What each view is worth, found by fitting the model again."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    StratifiedShuffleSplit,
    check_cv,
    cross_validate,
)

from kernelweave._checks import check_number
from kernelweave._data.join import is_tables, join_views, match_rows
from kernelweave._estimators.base import layout_for
from kernelweave._estimators.fewer_views import fixed_weights, on_views
from kernelweave._estimators.svm2k import SVM2KClassifier


def view_importance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """The loss in held-out score when the model is fitted without each view.

    A view that another can stand in for loses nothing, however large its weight.

    Parameters
    ----------
    estimator : a kernelweave classifier or regressor with at least two views; it is cloned
    X, y, groups : as for its `fit`; folds keep groups whole
    cv : a number of shuffled folds, a scikit-learn splitter, or a list of splits
    scoring : as in scikit-learn; by default accuracy or R²

    Returns
    -------
    A frame with a row for each fold and a column for each view.
    """
    estimator, X, y, groups = _joined(estimator, X, y, groups)
    layout, sample = layout_for(estimator, X)
    views = dict(estimator.views or zip(layout.names, layout.columns, strict=True))
    if len(views) < 2 or isinstance(estimator, SVM2KClassifier):
        raise ValueError("view_importance needs two or more views, and a model that can lose one.")
    if fixed_weights(estimator, views) == {}:
        raise ValueError("To drop a view, weights must be learned, or given one for each view.")
    if isinstance(cv, int):
        plain, grouped = (
            (StratifiedKFold, StratifiedGroupKFold)
            if is_classifier(estimator)
            else (KFold, GroupKFold)
        )
        cv = (plain if groups is None else grouped)(cv, shuffle=True, random_state=random_state)
    splits = [tuple(map(np.asarray, pair)) for pair in check_cv(cv).split(X, y, groups)]
    scorer = check_scoring(estimator, scoring)

    def scores(model: Any, folds: list[Any]) -> Any:
        return _refit(model, X, y, groups, folds, scorer)["test_score"]

    whole, losses = scores(estimator, splits), {}
    for position, name in enumerate(views):
        # A row that has only this view cannot be scored without it, so neither model sees it.
        usable = sample.present[layout.table_views() != position].any(axis=0)
        folds = [(train[usable[train]], test[usable[test]]) for train, test in splits]
        before = whole if usable.all() else scores(estimator, folds)
        losses[name] = before - scores(on_views(estimator, views, views.keys() - {name}), folds)
    return pd.DataFrame(losses)


def weight_stability(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_resamples: int = 20,
    fraction: float = 0.7,
    random_state: Any = 0,
) -> pd.DataFrame:
    """`view_weights_` from fits on random parts of the rows, or of the groups if given.

    The parts are drawn without replacement, each `fraction` of the whole.

    Returns
    -------
    A frame with a row for each resample and a column for each view.
    """
    check_number("n_resamples", n_resamples, at_least=1, whole=True)
    check_number("fraction", fraction, above=0, at_most=0.99)
    estimator, X, y, groups = _joined(estimator, X, y, groups)
    stratify = is_classifier(estimator) and np.unique(y, return_counts=True)[1].min() > 1
    plain = StratifiedShuffleSplit if stratify else ShuffleSplit
    splitter = (plain if groups is None else GroupShuffleSplit)(
        n_resamples, train_size=float(fraction), random_state=random_state
    )
    splits = list(splitter.split(X, y, groups))
    fits = _refit(estimator, X, y, groups, splits, lambda *_: 0.0, return_estimator=True)
    return pd.DataFrame([model.view_weights_ for model in fits["estimator"]])


def _refit(model: Any, X: Any, y: Any, groups: Any, splits: Any, scorer: Any, **more: Any) -> Any:
    params = {} if groups is None else {"groups": np.asarray(groups)}
    with config_context(enable_metadata_routing=False):  # so that groups goes straight to fit
        return cross_validate(
            model, X, y, cv=splits, scoring=scorer, params=params, error_score="raise", **more
        )


def _joined(estimator: Any, X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any, Any]:
    matched, by_row = match_rows(X, y=y, groups=groups)
    if is_tables(X):
        matched, views = join_views(matched.tables)
        estimator = clone(estimator).set_params(views=views)
    return estimator, matched, by_row["y"], by_row["groups"]
