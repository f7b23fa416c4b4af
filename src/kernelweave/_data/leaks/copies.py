"""Columns that give the labels away: recoded classes, or copies of a numeric target.

A column is an exact copy of classes if its values pair off with them, and of a target if it only
ever rises, or only ever falls, with it. It is a near copy of classes if it has few values, and
knowing them avoids 95% of the errors of always guessing the largest class (Goodman and Kruskal's
lambda). It is one of a target if their rank correlation is 0.999 or more. Each must hold beyond
what chance allows among so many columns. A good marker is neither.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import gammaln

from kernelweave._arrays import Array, Table, dense, is_sparse
from kernelweave._data.leaks.labels import is_missing_code

FEW_VALUES = 12
_LEAST_LAMBDA = 0.95
_LEAST_CORRELATION = 0.999
_SIGNIFICANCE = 0.01
_PAIRS = 64
_QUANTILES = 17
_GAP = np.finfo(float).min  # stands for NaN, where a gap counts as a value


@dataclass
class Copies:
    """The positions of the copies. `curved` ones are exact, but no straight line of the target."""

    exact: set[int] = field(default_factory=set)
    curved: set[int] = field(default_factory=set)
    near: set[int] = field(default_factory=set)


def find_recodings(table: Table | pd.DataFrame, labels: Array) -> Copies:
    """Among columns of numbers, those that recode labels which recur."""
    copies = Copies()
    classes, levels = pd.factorize(labels)
    if not 1 < len(levels) <= len(labels) / 2 or (classes < 0).any():
        return copies
    is_largest = classes == np.bincount(classes).argmax()
    random = np.random.default_rng(0)
    rows = [random.choice(np.flatnonzero(side), _PAIRS) for side in (is_largest, ~is_largest)]
    # A few pairs of rows of different classes rule out nearly every column.
    positions, sample = _sampled(table, np.concatenate(rows))
    sample = np.where(np.isnan(sample), _GAP, sample)
    most_values = min(max(FEW_VALUES, 2 * len(levels)), len(labels) / 2)
    ordered = np.sort(sample, axis=0)
    n_values = 1 + (ordered[1:] > ordered[:-1]).sum(axis=0)
    differs = (sample[:_PAIRS] != sample[_PAIRS:]).mean(axis=0) > 0.7
    for position in positions[differs & (n_values <= most_values + 1)].tolist():
        values = _column(table, position)
        known = ~np.isnan(values)
        counts = _crosstab(values[known], classes[known], most_values)
        is_telling = 2 * known.sum() >= len(labels) and _is_beyond_chance(counts, table.shape[1])
        with_gaps = _crosstab(np.where(known, values, _GAP), classes, most_values)
        gaps_tell = _pairs_off(with_gaps) and _is_beyond_chance(with_gaps, table.shape[1])
        if gaps_tell or (is_telling and _pairs_off(counts)):
            copies.exact.add(position)
        elif is_telling and _avoids_most_errors(counts):
            copies.near.add(position)
    return copies


def find_rescalings(table: Table | pd.DataFrame, target: Array, rounded: bool = False) -> Copies:
    """Among columns of numbers, those that follow a target of many values.

    With `rounded`, so do those that follow it in a few steps, as whole years follow days.
    """
    copies = Copies()
    has_target = ~np.isnan(target)
    levels, firsts = np.unique(target[has_target], return_index=True)
    first_rows = np.flatnonzero(has_target)[firsts]
    if len(levels) <= FEW_VALUES:
        return copies
    # A few rows in the order of the target rule out nearly every column.
    quantiles = np.unique(np.linspace(0, len(levels) - 1, _QUANTILES).astype(int))
    positions, sample = _sampled(table, first_rows[quantiles])
    n_rises = (sample[1:] > sample[:-1]).sum(axis=0)
    n_falls = (sample[1:] < sample[:-1]).sum(axis=0)
    n_level = (sample[1:] == sample[:-1]).sum(axis=0)
    is_ordered = np.maximum(n_rises, n_falls) > 3 * (np.minimum(n_rises, n_falls) + n_level)
    if rounded:
        is_ordered |= (np.minimum(n_rises, n_falls) == 0) & (np.maximum(n_rises, n_falls) > 1)
    for position in positions[is_ordered].tolist():
        values = _column(table, position)
        known = ~np.isnan(values) & has_target
        if known.sum() < max(has_target.sum() / 2, FEW_VALUES + 1):
            continue
        pairs = pd.DataFrame({"column": values[known], "target": target[known]})
        correlation = pairs.corr("spearman").iloc[0, 1]
        pairs["column"] *= np.sign(correlation)
        is_monotonic = pairs.sort_values(["target", "column"])["column"].is_monotonic_increasing
        is_rounded = rounded and is_monotonic and _is_rare_order(values[known], table.shape[1])
        if not (is_rounded or abs(correlation) >= _LEAST_CORRELATION):
            continue
        if not is_monotonic:
            copies.near.add(position)
        elif pairs.corr().iloc[0, 1] > 0.9999:
            copies.exact.add(position)
        else:
            copies.curved.add(position)
    return copies


def _is_rare_order(values: Array, n_columns: int) -> bool:
    """Whether it is beyond chance that these values lie in one given order, or in its reverse."""
    counts = np.unique(values, return_counts=True)[1]
    log_chance = gammaln(counts + 1).sum() - gammaln(len(values) + 1) + np.log(2 * n_columns)
    return bool(log_chance < np.log(_SIGNIFICANCE))


def _sampled(table: Table | pd.DataFrame, rows: Array) -> tuple[Array, Array]:
    """The positions of the columns that may vary in these rows, and their values there."""
    if isinstance(table, pd.DataFrame):
        sample = table.iloc[rows].to_numpy(np.float64, na_value=np.nan)
        return np.arange(table.shape[1]), sample
    sample = table[rows]
    positions = np.unique(sample.indices) if is_sparse(sample) else np.arange(table.shape[1])
    return positions, dense(sample[:, positions]).astype(float)


def _column(table: Table | pd.DataFrame, position: int) -> Array:
    """With NaN for what is no value, such as -9 where nothing else is negative."""
    if isinstance(table, pd.DataFrame):
        values = table.iloc[:, position].to_numpy(np.float64, na_value=np.nan)
    else:
        values = dense(table[:, [position]]).ravel().astype(float)
    return np.where(is_missing_code(values) | np.isinf(values), np.nan, values)


def _crosstab(values: Array, classes: Array, most_values: float) -> Array:
    """How often each value meets each class. It is empty if there are too many values."""
    rows, distinct = pd.factorize(values)
    columns, present = pd.factorize(classes)
    if len(distinct) > most_values:
        return np.zeros((0, 0))
    counts = np.zeros((len(distinct), len(present)))
    np.add.at(counts, (rows, columns), 1)
    return counts


def _pairs_off(counts: Array) -> bool:
    return len(counts) == counts.shape[1] == np.count_nonzero(counts)


def _avoids_most_errors(counts: Array) -> bool:
    errors = counts.sum() - counts.max(axis=1).sum()
    return bool(errors <= (1 - _LEAST_LAMBDA) * (counts.sum() - counts.sum(axis=0).max()))


def _is_beyond_chance(counts: Array, n_columns: int) -> bool:
    """By chance, each row would have to draw the class of the first row with its value."""
    if min(counts.shape) < 2:
        return False
    shares = counts.sum(axis=0) / counts.sum()
    log_chance = (counts.sum() - len(counts)) * (shares @ np.log(shares)) + np.log(n_columns)
    return bool(log_chance < np.log(_SIGNIFICANCE))
