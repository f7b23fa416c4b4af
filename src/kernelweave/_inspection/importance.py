"""Which views and features a model relies on, found by refitting it or by shuffling columns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn import model_selection as selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state

from kernelweave._arrays import dense, reciprocal, spans
from kernelweave._checks import check_number
from kernelweave._data.join import is_tables, join_views, match_rows
from kernelweave._data.records import Records, as_numbers
from kernelweave._data.sample import Lookup, Sample, stacked
from kernelweave._estimators.base import fitted_model, layout_for, read_rows, resources_for
from kernelweave._estimators.fewer_views import fixed_weights, on_views
from kernelweave._estimators.svm2k import SVM2KClassifier
from kernelweave._transforms.training_view import as_float, column_moments, fill_gaps

_MOST_COLUMNS = 500
_ENTRIES_AT_ONCE = 1 << 22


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


def feature_importance(
    model: Any, X: Any, view: str, *, max_rows: int = 200, random_state: Any = 0
) -> pd.Series:
    """How far the view's part of the scores moves when one of its features is shuffled.

    The figure is a root mean square over rows and tasks, so it needs no labels, and sees curves
    and interactions. Features that carry the same signal share their importance. Of a view with
    more than 500 columns, those 500 are measured that are most correlated with its part of the
    scores, and the others get NaN.

    Parameters
    ----------
    model : a fitted kernelweave classifier, regressor or `MKLOneClass`
    X : rows as for its `predict`; at most `max_rows` of them are used
    view : the name of a view; "all" if the model has none

    Returns
    -------
    A series indexed by feature name, the most important first.
    """
    check_number("max_rows", max_rows, at_least=2, whole=True)
    learned = fitted_model(model)
    position, sample = learned.layout.index(view), read_rows(model, X)
    if isinstance(sample.tables[position], Lookup):
        raise ValueError("Precomputed kernels have no features to rank.")
    rows = check_random_state(random_state).permutation(np.flatnonzero(sample.present[position]))
    if len(rows) < 2:
        raise ValueError(f"At least two rows of X must have the view {view!r}.")
    sample = sample.take(rows[:max_rows])
    table: Any = sample.tables[position]
    n_rows, width = table.shape

    def scores(changed: Any) -> Any:
        copies = sample.take(np.tile(np.arange(n_rows), changed.shape[0] // n_rows))
        tables = [changed if k == position else other for k, other in enumerate(copies.tables)]
        by_view = learned.contributions(Sample(tables, copies.present), resources_for(model))
        return by_view[:, position].reshape(-1, n_rows, by_view.shape[2])

    before, importance = scores(table), np.full(width, np.nan)
    columns = _candidates(table, before[0])
    for batch in spans(len(columns), _ENTRIES_AT_ONCE // (n_rows * learned.layout.width)):
        copies = [_with_column_shuffled(table, column) for column in columns[batch]]
        changes = scores(stacked(copies)) - before
        importance[columns[batch]] = np.sqrt((changes**2).mean(axis=(1, 2)))
    series = pd.Series(importance, index=learned.layout.feature_names(position), name=view)
    return series.sort_values(ascending=False, kind="stable")


def _candidates(table: Any, scores: Any) -> Any:
    if table.shape[1] <= _MOST_COLUMNS:
        return np.arange(table.shape[1])
    table, share = as_numbers(table), np.ones(table.shape[0])
    means, variances = column_moments(table, share, as_float)
    covariances = fill_gaps(table, means).T @ (scores - scores.mean(axis=0))
    return np.argsort(-(covariances**2).sum(axis=1) * reciprocal(variances))[:_MOST_COLUMNS]


def _with_column_shuffled(table: Any, column: int) -> Any:
    """The rows already stand in random order, so each takes the value of the one before."""
    if isinstance(table, Records):
        frame = table.frame.copy()
        frame.isetitem(
            column, frame.iloc[np.roll(np.arange(len(frame)), 1), column].set_axis(frame.index)
        )
        return Records(frame, table.kinds)
    changed = table.tolil() if sparse.issparse(table) else table.copy()
    changed[:, [column]] = np.roll(dense(table[:, [column]]), 1)
    return changed.tocsr() if sparse.issparse(table) else changed
