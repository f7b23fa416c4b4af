"""Which views an estimator relies on, found by fitting it again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.metrics import check_scoring

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.join import is_tables, join_views, match_rows
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._estimators.fewer_views import fixed_weights, on_views
from kernelweave._estimators.svm2k import SVM2KClassifier
from kernelweave._outcomes.kinds import outcome_for

_FOLDS = 5


def view_importance(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = _FOLDS,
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
    estimator, data = _matched(estimator, X, y, groups)
    layout, sample = layout_for(estimator, data.X, data.y)
    data = replace(data, X=layout.settle(data.X))  # every fold must read the columns alike
    views = dict(estimator.views or layout.views)
    if len(views) < 2 or isinstance(estimator, SVM2KClassifier):
        raise ValueError("view_importance needs two or more views, and a model that can lose one.")
    if fixed_weights(estimator, views) == {}:
        raise ValueError("To drop a view, weights must be learned, or given one for each view.")
    if cv is None or isinstance(cv, Integral):
        folds = _folds_for(data)
        cv = folds(_FOLDS if cv is None else cv, shuffle=True, random_state=random_state)
    splits = data.splits(selection.check_cv(cv))
    scorer = check_scoring(estimator, scoring)

    with_all = data.refit(estimator, splits, scorer)["test_score"]
    losses = {}
    for position, name in enumerate(views):
        # A row that has only this view cannot be scored without it, so neither model sees it.
        is_usable = sample.present[layout.table_views() != position].any(axis=0)
        usable = [(train[is_usable[train]], test[is_usable[test]]) for train, test in splits]
        before = with_all
        if not is_usable.all():
            before = data.refit(estimator, usable, scorer)["test_score"]
        fewer = on_views(estimator, views, views.keys() - {name})
        losses[name] = before - data.refit(fewer, usable, scorer)["test_score"]
    return pd.DataFrame(losses)


def _folds_for(data: "_Data") -> type[selection.BaseCrossValidator]:
    """The splitter that keeps any classes in proportion and any groups whole."""
    if data.classes is None:
        return selection.KFold if data.groups is None else selection.GroupKFold
    return selection.StratifiedKFold if data.groups is None else selection.StratifiedGroupKFold


def weight_stability(
    estimator: Estimator,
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
    estimator, data = _matched(estimator, X, y, groups)
    if data.groups is not None:
        resampler = selection.GroupShuffleSplit
    elif data.classes is not None and np.bincount(data.classes).min() > 1:
        resampler = selection.StratifiedShuffleSplit
    else:
        resampler = selection.ShuffleSplit
    cv = resampler(n_resamples, train_size=float(fraction), random_state=random_state)
    models = data.refit(estimator, data.splits(cv), _no_score, keep_models=True)["estimator"]
    return pd.DataFrame([model.view_weights_ for model in models])


def _no_score(estimator: Estimator, X: Any, y: Any = None) -> float:
    return 0.0


@dataclass
class _Data:
    """The user's arguments of `fit`, with X as one table, and the codes of any `classes` in y."""

    X: Any
    y: Any
    groups: Any
    classes: Array | None

    def splits(self, cv: selection.BaseCrossValidator) -> list[tuple[Array, Array]]:
        pairs = cv.split(self.X, self.y, self.groups)
        return [(np.asarray(train), np.asarray(test)) for train, test in pairs]

    def refit(
        self,
        estimator: Estimator,
        splits: list[tuple[Array, Array]],
        scorer: Callable[..., float],
        keep_models: bool = False,
    ) -> dict[str, Array]:
        """What scikit-learn's `cross_validate` gives, with the groups passed to each fit."""
        params = {} if self.groups is None else {"groups": np.asarray(self.groups)}
        with config_context(enable_metadata_routing=False):  # so that groups goes straight to fit
            return selection.cross_validate(
                estimator,
                self.X,
                self.y,
                cv=splits,
                scoring=scorer,
                params=params,
                error_score="raise",
                return_estimator=keep_models,
            )


def _matched(estimator: Estimator, X: Any, y: Any, groups: Any) -> tuple[Estimator, _Data]:
    """The data with its rows matched by ID. A dict of tables is joined, and gives the views."""
    matched, by_row = match_rows(X, y=y, groups=groups)
    if is_tables(X):
        matched, views = join_views(matched.tables)
        estimator = clone(estimator).set_params(views=views)
    y = by_row["y"]
    classes = None
    if y is not None:
        outcome = outcome_for(estimator, y)
        # Only classes are encoded, as the estimator may take a y with gaps.
        if "classes" in outcome.offers:
            classes = outcome.encoded(y, len(y)).values
    return estimator, _Data(matched, y, by_row["groups"], classes)
