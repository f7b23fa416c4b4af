"""What the reference views leave unexplained of the other views, by least squares."""

from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array, Table, dense
from kernelweave._data.sample import Sample
from kernelweave._transforms.scaling import Scaling

_ROUNDING = 1e-9  # of a column's largest coefficient
_LEAST_VARIANCE = 0.2


@dataclass
class Covariates:
    """The regressors that the reference `views` give, side by side.

    They are a constant, the views' columns, and a flag for each of the `levels` of those columns
    that are `coded`. All but the constant have `means` taken off and are multiplied by `factors`.
    """

    views: Array
    coded: Array
    levels: Array
    means: Array
    factors: Array

    def __call__(self, columns: Array) -> Array:
        """The design matrix of the views' columns, in which a gap counts as the mean."""
        values = with_flags(columns, self.coded, self.levels)
        scaled = np.nan_to_num((values - self.means) * self.factors)
        return np.column_stack([np.ones(len(values)), scaled])


def with_flags(columns: Array, coded: Array, levels: Array) -> Array:
    """The columns, and then for each level whether the `coded` column holds it."""
    codes = columns[:, coded]
    return np.hstack([columns, np.where(np.isnan(codes), np.nan, codes == levels)])


def known_values(sample: Sample, view: int, width: int) -> Array:
    """A view as a dense table of floats, which is NaN in the rows that lack it."""
    table = sample.tables[view]
    if table is None:
        return np.full((len(sample), width), np.nan)
    values = dense(table).astype(np.float64)
    values[~sample.present[view]] = np.nan
    return values


@dataclass
class Regression:
    """How a view's columns, once under `scaling`, depend on the design matrix.

    `coef` gives each one's mean, and `variance_coef` its variance over its usual one.
    """

    scaling: Scaling
    coef: Array
    variance_coef: Array

    def __call__(self, values: Array, design: Array) -> Array:
        """The residuals, each divided by its relative standard deviation."""
        left = residuals(scaled_with_gaps(values, self.scaling), design, self.coef)
        return left / np.sqrt(np.maximum(design @ self.variance_coef, _LEAST_VARIANCE))


def residuals(values: Array, design: Array, coef: Array) -> Array:
    """The values less their fit. Rounding errors become 0, or a scaling would magnify them."""
    left = values - design @ coef
    left[np.abs(left) <= _ROUNDING * np.abs(coef).max(axis=0)] = 0
    return left


def scaled_with_gaps(values: Array, scaling: Scaling) -> Array:
    """A scaled copy of the values, whose gaps stay gaps."""
    return np.where(np.isnan(values), np.nan, dense(scaling(np.nan_to_num(values))))


@dataclass
class Adjustment:
    """Puts residuals in the place of each view that has a regression: all but the reference.

    `widths` are those of all the views.
    """

    covariates: Covariates
    regressions: list[Regression | None]
    widths: Array

    def design(self, sample: Sample) -> Array:
        columns = [known_values(sample, view, self.widths[view]) for view in self.covariates.views]
        return self.covariates(np.hstack(columns))

    def __call__(self, sample: Sample) -> Sample:
        design = self.design(sample)
        tables: list[Table | None] = list(sample.tables)
        for view, regression in enumerate(self.regressions):
            if regression is not None and tables[view] is not None:
                values = known_values(sample, view, self.widths[view])
                tables[view] = regression(values, design)
        return Sample(list(tables), sample.present)
