"""Meeting a separate test set on the columns that it shares with the training set.

A model that leans on columns which the test set lacks would be judged with its inputs blanked out.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, entries, with_entries
from kernelweave._checks import listing, warn
from kernelweave._data.columns import SomeViews, goes_by_name
from kernelweave._data.frames import column_names
from kernelweave._data.layout import Layout
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, ViewTable
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._estimators.fewer_views import on_views


def on_shared_columns(ours: list[Estimator], X: Any, X_test: Any, y: Any) -> tuple[Any, Any]:
    """Both sets without the columns in which the test set has no value.

    The estimators, which are the study's own clones, get views of the columns that are left.
    """
    with warnings.catch_warnings(action="ignore"):  # the study reads both sets again
        layouts = [layout_for(estimator, X, y)[0] for estimator in ours]
        lacking = np.unique(np.concatenate([_lacking(layout, X_test) for layout in layouts]))
    if not len(lacking):
        return X, X_test
    names = column_names(X)
    shown = lacking.tolist() if names is None else [names[k] for k in lacking]
    warn(
        f"The test set has no value in {len(lacking):,} of the columns, so every method is trained "
        f"and tested without them: {listing(shown)}."
    )
    is_kept = ~np.isin(np.arange(layouts[0].width), lacking)
    for estimator, layout in zip(ours, layouts, strict=True):
        _narrow(estimator, layout, is_kept)
    test_names = column_names(X_test)
    is_kept_in_test = (
        ~np.isin(test_names or [], shown) if goes_by_name(test_names, names) else is_kept
    )
    return _columns(X, is_kept), _columns(X_test, is_kept_in_test)


def _lacking(layout: Layout, X_test: Any) -> Array:
    """The positions of the views' columns that the test set lacks, or has nothing but gaps in."""
    sample = layout.read(X_test, "evaluate", allow_absent=True)
    lacking = [np.arange(0)]
    for view, table in enumerate(sample.tables):
        if not isinstance(table, Lookup):
            lacking.append(layout.positions(view)[_is_blank(table, sample.present[view])])
    return np.concatenate(lacking)


def _is_blank(table: ViewTable, present: Array) -> Array | slice:
    if table is None or not present.any():
        return slice(None)
    if isinstance(table, Records):
        return table.frame.isna().all().to_numpy()
    assert not isinstance(table, Lookup)
    table = table[present]
    return with_entries(table, np.isnan(entries(table))).sum(axis=0) == table.shape[0]


def _narrow(estimator: Estimator, layout: Layout, is_kept: Array) -> None:
    new_positions = is_kept.cumsum() - 1
    views = SomeViews()
    for view, name in enumerate(layout.names):
        positions = layout.positions(view)
        if is_kept[positions].any():
            views[name] = new_positions[positions[is_kept[positions]]]
    if len(views) < len(layout.names):
        estimator.set_params(**on_views(estimator, layout.views, views).get_params(deep=False))
    if estimator.views is not None:
        estimator.set_params(views=views)


def _columns(X: Any, is_kept: Array) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.loc[:, is_kept]
    table = X.tocsr() if hasattr(X, "tocsr") else np.asanyarray(X)
    return table[:, np.flatnonzero(is_kept)]
