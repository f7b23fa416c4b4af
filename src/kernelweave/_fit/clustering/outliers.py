"""Lone rows that lie so far out that they would set the scales on which the others are compared."""

import numpy as np
from scipy.spatial.distance import cdist

from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    is_sparse,
    per_entry,
    reciprocal,
    row_chunks,
    with_entries,
)
from kernelweave._transforms.training_view import TrainingView, as_float, column_moments

_LEAST_SHARE = 0.05  # of a view's variance
_FACTOR = 7.0  # on the squared distance from the mean that nine rows in ten stay within
_LARGEST_GROUP = 3  # more far rows than this, close together, may be a cluster
_FEWEST_ROWS = 10
_MOST_ROUNDS = 3  # one outlier may hide a lesser one


def find_outliers(view: TrainingView, *, standardised: bool) -> Array:
    """The rows that each hold a large share of the variance of a view's columns, flags apart."""
    weights = view.weights.copy()
    for _ in range(_MOST_ROUNDS):
        found = _farthest(view, weights, standardised)
        if not len(found):
            break
        weights[found] = 0
    return np.flatnonzero(weights != view.weights)


def _farthest(view: TrainingView, weights: Array, standardised: bool) -> Array:
    rows = np.flatnonzero(weights)
    if len(rows) < _FEWEST_ROWS:
        return rows[:0]
    is_whole = np.array_equal(weights, view.weights)
    means, variances = view.moments if is_whole else column_moments(view.table, weights, as_float)
    factors = reciprocal(np.sqrt(variances)) if standardised else np.ones(view.width)
    factors[view.flags] = 0

    blocks = (view.table[part] for part in row_chunks(view.table))
    squares = np.concatenate([_squared_deviations(one, means, factors) for one in blocks])[rows]
    shares = weights[rows] / weights.sum()
    usual = np.quantile(squares, 0.9, weights=shares, method="inverted_cdf")
    is_far = (squares > _FACTOR * usual) & (shares * squares > _LEAST_SHARE * (shares @ squares))
    far = rows[is_far]
    if not usual or not len(far):
        return rows[:0]
    points = np.nan_to_num((dense(view.table[far]) - means) * factors)
    is_close = cdist(points, points, "sqeuclidean") < _FACTOR * usual
    return far[is_close.sum(axis=1) <= _LARGEST_GROUP]


def _squared_deviations(rows: Table, means: Array, factors: Array) -> Array:
    """Each row's squared distance from the means, to which its gaps add nothing."""
    squares = np.nan_to_num(
        ((entries(rows) - per_entry(rows, means)) * per_entry(rows, factors)) ** 2
    )
    if not is_sparse(rows):
        return squares.sum(axis=1)
    of_zeros = (means * factors) ** 2
    return with_entries(rows, squares - per_entry(rows, of_zeros)).sum(axis=1) + of_zeros.sum()
