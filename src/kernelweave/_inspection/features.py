"""The features of one view that a fitted model's scores lean on."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from kernelweave._arrays import dense, reciprocal, spans
from kernelweave._checks import check_number
from kernelweave._data.sample import Lookup, Sample
from kernelweave._estimators.base import fitted_model, read_rows, resources_for
from kernelweave._transforms.training_view import as_float, column_moments, fill_gaps

_MOST_COLUMNS = 500
_ENTRIES_AT_ONCE = 1 << 22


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
        tables = [changed if k == position else own for k, own in enumerate(copies.tables)]
        parts = learned.contributions(Sample(tables, copies.present), resources_for(model))[
            :, position
        ]
        return parts.reshape(-1, n_rows, parts.shape[1])

    before, importance = scores(table), np.full(width, np.nan)
    columns = _candidates(table, before[0])
    for batch in spans(len(columns), _ENTRIES_AT_ONCE // (n_rows * learned.layout.width)):
        copies = [_with_column_shuffled(table, column) for column in columns[batch]]
        stacked = (
            sparse.vstack(copies, format="csr") if sparse.issparse(table) else np.vstack(copies)
        )
        importance[columns[batch]] = np.sqrt(((scores(stacked) - before) ** 2).mean(axis=(1, 2)))
    series = pd.Series(importance, index=learned.layout.feature_names(position), name=view)
    return series.sort_values(ascending=False, kind="stable")


def _candidates(table: Any, scores: Any) -> Any:
    if table.shape[1] <= _MOST_COLUMNS:
        return np.arange(table.shape[1])
    share = np.ones(table.shape[0])
    means, variances = column_moments(table, share, as_float)
    covariances = fill_gaps(table, means).T @ (scores - scores.mean(axis=0))
    return np.argsort(-(covariances**2).sum(axis=1) * reciprocal(variances))[:_MOST_COLUMNS]


def _with_column_shuffled(table: Any, column: int) -> Any:
    """The rows already stand in random order, so each takes the value of the one before."""
    values = dense(table[:, [column]])
    if not sparse.issparse(table):
        changed = table.copy()
        changed[:, [column]] = np.roll(values, 1)
        return changed
    changed = table.tolil()
    changed[:, [column]] = np.roll(values, 1)
    return changed.tocsr()
