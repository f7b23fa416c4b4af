"""Learning how the reference views, such as the site, shift and stretch the other columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, dense, reciprocal
from kernelweave._data.converters.base import CATEGORY, NUMBER, TEXT
from kernelweave._data.layout import Layout
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample
from kernelweave._fit.routes.base import Pool
from kernelweave._model.adjustment import (
    Adjustment,
    Covariates,
    Regression,
    known_values,
    residuals,
    scaled_with_gaps,
    with_flags,
)
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.reference import is_factor
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.training_view import TrainingView, as_float, column_moments

_PRIOR_ROWS = 5.0
_MOST_FREEDOM_USED = 2 / 3  # of the rows; pairs use a half
_RANK_TOLERANCE = 1e-10


def with_names_as_categories(layout: Layout, sample: Sample, reference: list[int]) -> Sample:
    """The sample, in whose `reference` views recurring texts, such as subjects, are categories."""
    tables = list(sample.tables)
    for view in reference:
        table = tables[view]
        if isinstance(table, Records):
            kinds = list(table.kinds)
            for position, name in enumerate(layout.feature_names(view)):
                column = table.series(position)
                if kinds[position] == TEXT and is_factor(column, TEXT, name, len(kinds) == 1):
                    kinds[position] = CATEGORY
            tables[view] = replace(table, kinds=kinds)
    return Sample(tables, sample.present)


def find_codes(layout: Layout, pool: Pool, view: TrainingView) -> Array:
    """A mask of a transformed view's features that number sites or subjects.

    An encoding may scale its numbers, which are therefore judged as they were given.
    """
    position = layout.index(view.name)
    given = pool.rows.sample.tables[position]
    names = layout.feature_names(position)
    if isinstance(pool.transforms.steps[position], Encoding):
        assert isinstance(given, Records)
        origins, _ = pool.transforms.origins(layout, position)
        are_codes = [
            kind == NUMBER and is_factor(given.series(k), NUMBER, names[k], len(names) == 1)
            for k, kind in enumerate(given.kinds)
        ]
        return np.array(are_codes)[origins]
    if len(names) != view.width:  # a transformer has made other columns
        names = [""] * view.width
    columns = dense(view.table[view.weights > 0]).T.astype(np.float64)
    pairs = zip(map(pd.Series, columns), names, strict=True)
    return np.array([is_factor(column, NUMBER, name, view.width == 1) for column, name in pairs])


def learn_adjustment(
    sample: Sample,
    views: list[TrainingView],
    scalings: list[Scaling | None],
    are_codes: Array,
    weights: Array,
) -> Adjustment:
    """Regress each view, under its scaling, on those that have none, which are the reference.

    `are_codes` has an entry for each feature of the reference.
    """
    widths = np.array([view.width for view in views])
    reference = np.flatnonzero([scaling is None for scaling in scalings])
    n_rows = np.count_nonzero(weights)
    columns = np.hstack([known_values(sample, view, widths[view]) for view in reference.tolist()])
    covariates = _covariates(reference, are_codes, columns, weights)
    design = covariates(columns)
    rank = np.linalg.matrix_rank(design[weights > 0])
    if rank > _MOST_FREEDOM_USED * n_rows:
        raise ValueError(
            f"The reference has {rank:,} independent columns or levels for {n_rows:,} rows, so it "
            "would explain nearly all of any data. Use fewer, such as the site alone."
        )
    regressions: list[Regression | None] = [None] * len(views)
    for view, scaling in enumerate(scalings):
        if scaling is not None:
            values = scaled_with_gaps(known_values(sample, view, widths[view]), scaling)
            coef = _least_squares(design, values, views[view].weights)
            left = residuals(values, design, coef)
            variance_coef = _variance_coef(design, left, views[view].weights)
            regressions[view] = Regression(scaling, coef, variance_coef)
    return Adjustment(covariates, regressions, widths)


def _covariates(views: Array, are_codes: Array, columns: Array, weights: Array) -> Covariates:
    """The regressors, in which each of the codes that number sites or subjects has a flag."""
    coded: list[int] = []
    levels: list[float] = []
    for position, column in enumerate(columns[weights > 0].T):
        codes = np.unique(column[~np.isnan(column)])
        if len(codes) > 2 and are_codes[position]:
            coded += [position] * len(codes)
            levels += codes.tolist()
    values = with_flags(columns, np.array(coded, int), np.array(levels))
    means, variances = column_moments(values, weights, as_float)
    # Flags keep one scale, so that a level that training lacked gets the mean of the levels.
    is_flag = np.isin(np.nan_to_num(values), (0, 1)).all(axis=0)
    factors = np.where(is_flag, 1, reciprocal(np.sqrt(variances)))
    factors[coded] = 0
    return Covariates(views, np.array(coded, int), np.array(levels), means, factors)


def _variance_coef(design: Array, left: Array, weights: Array) -> Array:
    """A ridge regression of the squared residuals, each over its column's mean square.

    The ridge keeps a level with few rows, such as a pair, near the usual variance.
    """
    _, variances = column_moments(left, weights, as_float)
    excess = np.nan_to_num(left**2 * reciprocal(variances) - 1)
    weighted = design.T * weights
    gram = weighted @ design + _PRIOR_ROWS * np.eye(design.shape[1])
    coef = np.linalg.solve(gram, weighted @ excess)
    coef[0] += 1
    return coef


def _least_squares(design: Array, values: Array, weights: Array) -> Array:
    """The coefficients of each column, from the rows in which it is known."""
    rows = weights > 0
    roots = np.sqrt(weights[rows])[:, None]
    design = design[rows] * roots
    values = values[rows] * roots
    known = ~np.isnan(values)
    patterns, choices = np.unique(np.packbits(known, axis=0), axis=1, return_inverse=True)
    coef = np.zeros((design.shape[1], values.shape[1]))
    for pattern in range(patterns.shape[1]):
        columns = np.flatnonzero(choices == pattern)
        has = known[:, columns[0]]
        if has.any():
            targets = values[np.ix_(has, columns)]
            coef[:, columns] = np.linalg.lstsq(design[has], targets, _RANK_TOLERANCE)[0]
    return coef
