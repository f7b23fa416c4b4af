"""Which views an estimator relies on, found by fitting it again."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn import model_selection as selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring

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
    """Measure the loss in held-out score when the model is fitted without each view.

    A view that another can stand in for loses nothing, however large its weight.

    Parameters
    ----------
    estimator : estimator
        A kernelweave estimator with at least two views, other than `SVM2KClassifier`. It is cloned
        for each fit. Weights that it does not learn must be given by view.
    X : array-like, sparse matrix, data frame or dict
        The rows, as for the estimator's `fit`.
    y : array-like
        The labels, as for the estimator's `fit`.
    groups : array-like of shape (n_rows,), default=None
        The group of each row. It is passed to the splitter and to `fit`.
    cv : int, splitter or list of splits, default=5
        A number of shuffled folds, which keep groups whole and are stratified for a classifier; or
        a scikit-learn splitter; or pairs of training and test positions.
    scoring : str or callable, default=None
        A scorer, as in scikit-learn. By default it is the estimator's `score`.
    random_state : int, RandomState or None, default=0
        The seed of the folds, if `cv` is a number.

    Returns
    -------
    losses : DataFrame of shape (n_folds, n_views)
        The score with all views, less the score without the column's view.

    See Also
    --------
    ViewImportanceDisplay : Plots the result.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", c=4)
    >>> kw.inspection.view_importance(model, X, y, cv=3).mean().idxmax()
    'petal'
    """
    estimator, X, y, groups = _joined(estimator, X, y, groups)
    layout, sample = layout_for(estimator, X)
    views = dict(estimator.views or layout.views)
    estimator = (
        estimator if estimator.views or not layout.kinds else on_views(estimator, views, views)
    )
    if len(views) < 2 or isinstance(estimator, SVM2KClassifier):
        raise ValueError("view_importance needs two or more views, and a model that can lose one.")
    if fixed_weights(estimator, views) == {}:
        raise ValueError("To drop a view, weights must be learned, or given one for each view.")
    if isinstance(cv, int):
        plain, grouped = selection.KFold, selection.GroupKFold
        if is_classifier(estimator):
            plain, grouped = selection.StratifiedKFold, selection.StratifiedGroupKFold
        cv = (plain if groups is None else grouped)(cv, shuffle=True, random_state=random_state)
    splits = [tuple(map(np.asarray, pair)) for pair in selection.check_cv(cv).split(X, y, groups)]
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
    """Collect the views' weights from fits on random parts of the rows.

    Parameters
    ----------
    estimator : estimator
        A kernelweave estimator, which is cloned for each fit.
    X : array-like, sparse matrix, data frame or dict
        The rows, as for the estimator's `fit`.
    y : array-like, default=None
        The labels, if the estimator needs any.
    groups : array-like of shape (n_rows,), default=None
        The group of each row. Whole groups are then drawn, and `fit` is given them too.
    n_resamples : int, default=20
        The number of fits.
    fraction : float, default=0.7
        The share of the rows, or of the groups, that is drawn without replacement for each fit. It
        must be above 0 and at most 0.99.
    random_state : int, RandomState or None, default=0
        The seed of the draws.

    Returns
    -------
    weights : DataFrame of shape (n_resamples, n_views)
        Each row is the `view_weights_` of one fit.

    See Also
    --------
    WeightStabilityDisplay : Plots the result.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", c=4)
    >>> weights = kw.inspection.weight_stability(model, X, y, n_resamples=3)
    >>> weights.idxmax(axis=1).tolist()
    ['petal', 'petal', 'petal']
    """
    check_number("n_resamples", n_resamples, at_least=1, whole=True)
    check_number("fraction", fraction, above=0, at_most=0.99)
    estimator, X, y, groups = _joined(estimator, X, y, groups)
    stratify = is_classifier(estimator) and np.unique(y, return_counts=True)[1].min() > 1
    plain = selection.StratifiedShuffleSplit if stratify else selection.ShuffleSplit
    splitter = (plain if groups is None else selection.GroupShuffleSplit)(
        n_resamples, train_size=float(fraction), random_state=random_state
    )
    splits = list(splitter.split(X, y, groups))
    fits = _refit(estimator, X, y, groups, splits, lambda *_: 0.0, return_estimator=True)
    return pd.DataFrame([model.view_weights_ for model in fits["estimator"]])


def _refit(model: Any, X: Any, y: Any, groups: Any, splits: Any, scorer: Any, **more: Any) -> Any:
    params = {} if groups is None else {"groups": np.asarray(groups)}
    with config_context(enable_metadata_routing=False):  # so that groups goes straight to fit
        return selection.cross_validate(
            model, X, y, cv=splits, scoring=scorer, params=params, error_score="raise", **more
        )


def _joined(estimator: Any, X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any, Any]:
    matched, by_row = match_rows(X, y=y, groups=groups)
    if is_tables(X):
        matched, views = join_views(matched.tables)
        estimator = clone(estimator).set_params(views=views)
    return estimator, matched, by_row["y"], by_row["groups"]
