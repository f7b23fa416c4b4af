"""Columns that give the labels away: recoded classes, or a copy of a numeric target.

A column gives classes away if it has few values, and knowing them avoids 95% of the errors of
always guessing the largest class (Goodman and Kruskal's lambda), beyond what chance allows. It
copies a target if their rank correlation is 0.999 or more. A good marker does neither.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from kernelweave._arrays import Array, dense

_FEW_VALUES, _LEAST_LAMBDA, _LEAST_CORRELATION, _SIGNIFICANCE = 12, 0.95, 0.999, 0.01
_PAIRS, _QUANTILES = 64, 17
_MISSING_CODES = (-9, -99, -999, -9999)
_ENDPOINT = re.compile(
    r"^(os|[dpr]fs|dmfs|dss|[dp]fi)([\W_]*(status|event|time|days|months|years))?$"
    r"|vital.status|follow.?up|to.death|last.contact",
    re.IGNORECASE,
)


def is_endpoint(name: str) -> bool:
    """Whether a column is named like a survival outcome. Clinical sheets hold several, which
    follow each other too loosely to be told from a good marker by their values.
    """
    return bool(_ENDPOINT.search(name))


def is_missing_code(values: Array) -> Array:
    """Which values look like a code for "missing": -9, say, where no other is negative."""
    coded = np.isin(values, _MISSING_CODES)
    return coded & (not (values[~coded] < 0).any())


def find_giveaways(table: Any, y: Array, regression: bool) -> list[int]:
    """The positions of such columns in an array, a sparse matrix or a frame."""
    levels, first_rows, classes = np.unique(y, return_index=True, return_inverse=True)
    if len(levels) < 2:
        return []
    if isinstance(table, pd.DataFrame):
        table = np.column_stack([_as_numbers(column) for _, column in table.items()])
    is_quantity = regression and len(levels) > _FEW_VALUES
    if is_quantity:
        rows = first_rows[np.unique(np.linspace(0, len(levels) - 1, _QUANTILES).astype(int))]
        pairs = [rows[:-1], rows[1:]]
    else:
        rng, largest = np.random.default_rng(0), classes == np.bincount(classes).argmax()
        pairs = [rng.choice(np.flatnonzero(side), _PAIRS) for side in (largest, ~largest)]
    # A few pairs of rows with different labels rule out nearly every column.
    sample, columns = table[np.concatenate(pairs)], np.arange(table.shape[1])
    if sparse.issparse(sample):
        sample = sample[:, (columns := np.unique(sample.indices))]
    left, right = np.split(sample := dense(sample).astype(float), 2)
    most = max(_FEW_VALUES, 2 * len(levels))
    if is_quantity:
        suspects = np.minimum((left >= right).mean(axis=0), (left <= right).mean(axis=0)) <= 0.25
    else:
        n_values = (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0) + 1
        suspects = ((left == right).mean(axis=0) < 0.3) & (n_values <= most)

    found = []
    for position in columns[suspects].tolist():
        values = dense(table[:, [position]]).ravel().astype(float)
        known = ~(np.isnan(values) | is_missing_code(values))
        n_values = len(np.unique(values := values[known]))
        if 2 * len(values) < len(y) or n_values < 2 or np.ptp(classes[known]) == 0:
            continue
        if is_quantity:
            correlation = abs(stats.spearmanr(values, classes[known]).statistic)
            gives_away = correlation >= _LEAST_CORRELATION and len(values) > _FEW_VALUES
        else:
            gives_away = n_values <= most and _maps(values, classes[known], table.shape[1])
        found += [position] * bool(gives_away)
    return found


def _as_numbers(column: pd.Series) -> Array:
    """Words get a number each, and lists none."""
    if column.dtype.kind == "f":
        return column.to_numpy()
    if any(map(np.ndim, column.dropna().iloc[:1])):
        return np.full(len(column), np.nan)
    return np.where(column.isna(), np.nan, pd.factorize(column)[0])


def _maps(values: Array, classes: Array, n_columns: int) -> bool:
    counts = stats.contingency.crosstab(values, classes).count
    n_rows, sizes = len(values), counts.sum(axis=0)
    errors = n_rows - counts.max(axis=1).sum()
    # By chance, each row would have to draw the class of the first row with its value.
    log_chance = -(n_rows - len(counts)) * stats.entropy(sizes) + np.log(n_columns)
    is_close = errors <= (1 - _LEAST_LAMBDA) * (n_rows - sizes.max())
    return bool(is_close and log_chance < np.log(_SIGNIFICANCE))
