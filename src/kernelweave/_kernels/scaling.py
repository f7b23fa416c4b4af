"""Representations of one view. Each learns from training rows and keeps a zero at zero, or else
is used on dense views only, so sparse views stay sparse. Centring is the channel's job.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from kernelweave import _compiled
from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    per_entry,
    reciprocal,
    row_chunks,
    squared_norms,
    with_entries,
)

_KNOTS = 64


class TrainingView:
    """A view's training rows, with the statistics that scalings and kernels are built from.

    `weights` is 0 for rows that lack the view. `reference` picks the rows that stand in for all
    of them where a statistic would be costly.
    """

    def __init__(self, name: str, table: Table, weights: Array, reference: Array) -> None:
        self.name, self.table, self.weights = name, table, weights
        self.reference = reference[weights[reference] > 0]
        self.width: int = table.shape[1]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each column, skipping NaN."""
        return column_moments(self.table, self.weights, as_float)

    @cached_property
    def unseen(self) -> Array | None:
        """A mask of the columns that are NaN in every row, if there are any."""
        first = dense(self.table[[int(self.weights.argmax())]])[0]
        unseen = np.isnan(first)
        for column in np.flatnonzero(unseen & (self.moments[0] == 0)):
            unseen[column] = np.isnan(dense(self.table[:, [column]])).all()
        unseen &= self.moments[0] == 0
        return unseen if unseen.any() else None

    def filled(self, rows: Table) -> Table:
        return fill_gaps(rows, self.moments[0])

    @cached_property
    def excerpt(self) -> Table:
        return self.filled(self.table[self.reference])

    @cached_property
    def has_negatives(self) -> bool:
        return bool((entries(self.table) < 0).any())

    @cached_property
    def densities(self) -> Array:
        """For each column, the share of its known values that are not zero."""
        rows, weights = self.table[self.reference], self.weights[self.reference]
        gaps = weights @ with_entries(rows, np.isnan(entries(rows)))
        nonzero = weights @ with_entries(rows, entries(rows) != 0)
        return (nonzero - gaps) * reciprocal(weights.sum() * (1 - 1e-13) - gaps)

    @property
    def density(self) -> float:
        return float(self.densities.mean())


def occurs(rows: Table) -> Table:
    """1 for a value that is not zero; NaN stays NaN."""
    return with_entries(rows, np.sign(np.abs(entries(as_float(rows)))))


def as_float(rows: Table) -> Table:
    return with_entries(rows, entries(rows).astype(np.float64, order="C"))


def fill_gaps(rows: Table, fill: Array) -> Table:
    """A float64 copy with each NaN replaced by its column's fill."""
    rows = as_float(rows)
    values = entries(rows)
    np.copyto(values, per_entry(rows, fill), where=np.isnan(values))
    return rows


def column_moments(
    table: Table, weights: Array, transform: Callable[[Table], Table]
) -> tuple[Array, Array]:
    """Weighted means and variances of the columns of transform(table), skipping NaN."""
    mass, first, second = np.zeros((3, table.shape[1]))
    pivot = np.zeros(table.shape[1])
    for rows in row_chunks(table):
        chunk, share = transform(table[rows]), weights[rows]
        values = entries(chunk)
        gaps = np.isnan(values)
        if not sparse.issparse(chunk):
            if not mass.all():  # sums about one of a column's own values keep their digits
                top = np.fmax.reduce(values[share > 0], axis=0, initial=-np.inf)
                pivot = np.where((mass == 0) & np.isfinite(top), top, pivot)
            values -= pivot
        if gaps.any():
            values[gaps] = 0
            mass += np.maximum(share.sum() * (1 - 1e-13) - share @ with_entries(chunk, gaps), 0)
        else:
            mass += share.sum()
        first += share @ chunk
        with np.errstate(over="ignore", invalid="ignore"):
            values *= values
            second += share @ chunk
    if not np.isfinite(second).all():
        raise ValueError("The data's scale is too large to square. Divide it by a power of ten.")
    first, second = first * reciprocal(mass), second * reciprocal(mass)
    mean, variance = pivot + first, second - first**2
    variance[variance <= 1e-13 * second + (1e-14 * mean) ** 2] = 0  # constant but for rounding
    return mean, variance


@dataclass
class Scaling:
    """Leaves the numbers as they are."""

    label: ClassVar[str] = "raw"
    centred: ClassVar[bool] = False
    keeps_zeros: ClassVar[bool] = True

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        return cls()

    def __call__(self, rows: Table) -> Table:
        """Transform float64 rows without gaps, in place where that is possible."""
        return rows

    def moments(self, view: TrainingView) -> tuple[Array, Array]:
        """The mean and variance of each transformed column."""
        if type(self) is Scaling:
            return view.moments
        return column_moments(view.table, view.weights, lambda rows: self(view.filled(rows)))


@dataclass
class Standard(Scaling):
    """Each column with mean 0 and variance 1. A constant column is ignored."""

    label = "standard"
    centred = True
    factors: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        return cls(reciprocal(np.sqrt(view.moments[1])))

    def __call__(self, rows: Table) -> Table:
        entries(rows)[...] *= per_entry(rows, self.factors)
        return rows

    def moments(self, view: TrainingView) -> tuple[Array, Array]:
        return view.moments[0] * self.factors, (self.factors > 0).astype(np.float64)


@dataclass
class Root(Scaling):
    """sign(x) sqrt|x|, which tames long tails and keeps the columns' relative sizes."""

    label = "root"

    def __call__(self, rows: Table) -> Table:
        values = entries(rows)
        np.copysign(np.sqrt(np.abs(values)), values, out=values)
        return rows


@dataclass
class TfIdf(Root):
    """Square roots of counts, weighted by how rare their column is, in rows of unit length."""

    label = "tfidf"
    rarity: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        total = view.weights.sum()
        share = column_moments(view.table, view.weights, occurs)[0]
        return cls(np.log((1 + total) / (1 + total * share)) + 1)

    def __call__(self, rows: Table) -> Table:
        values = entries(super().__call__(rows))
        values *= per_entry(rows, self.rarity)
        factors = reciprocal(np.sqrt(squared_norms(rows)))
        values *= (
            np.repeat(factors, np.diff(rows.indptr)) if sparse.issparse(rows) else factors[:, None]
        )
        return rows


@dataclass
class Profile(Root):
    """The shape of a row apart from its level and size, as a correlation between rows sees it:
    standardised roots, centred along the row and scaled to unit length.
    """

    label = "profile"
    keeps_zeros = False
    means: Array
    factors: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        means, variances = Root().moments(view)
        return cls(means, reciprocal(np.sqrt(variances)))

    def __call__(self, rows: Table) -> Table:
        rows = (super().__call__(dense(rows)) - self.means) * self.factors
        varies = self.factors > 0
        rows -= np.outer(rows.sum(axis=1) / max(varies.sum(), 1), varies)
        norms = np.sqrt(squared_norms(rows))
        return rows * reciprocal(norms * (norms > 1e-9))[:, None]


@dataclass
class Quantile(Scaling):
    """Each value's rank within its column, from 0 to 1; ties share their middle rank."""

    label = "quantile"
    keeps_zeros = False
    knots: Array
    levels: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        columns = np.ascontiguousarray(dense(view.excerpt).T)
        order = np.argsort(columns, axis=1)
        cumulative = np.cumsum(view.weights[view.reference][order], axis=1)
        knots, levels = np.empty((2, view.width, _KNOTS))
        # Steps that no whole count of rows lands on, so rounding cannot move a knot.
        steps = np.r_[0, (np.arange(1, _KNOTS - 1) + 1e-7 * np.pi) / (_KNOTS - 1), 1]
        for k, values in enumerate(np.take_along_axis(columns, order, axis=1)):
            mass = np.r_[0, cumulative[k] / cumulative[k, -1]]
            knots[k] = values[mass[1:].searchsorted(steps)]
            below, through = values.searchsorted(knots[k]), values.searchsorted(knots[k], "right")
            levels[k] = (mass[below] + mass[through]) / 2
        return cls(knots, levels)

    def __post_init__(self) -> None:
        if self.knots.shape != self.levels.shape or self.knots.shape[1:] != (_KNOTS,):
            raise ValueError("The quantiles' knots and levels differ in shape.")

    def __call__(self, rows: Table) -> Table:
        rows = np.ascontiguousarray(dense(rows))
        if rows.shape[1] != len(self.knots):
            raise ValueError("The quantiles were learned on other columns.")
        _compiled.tiles.interpolate_columns(rows, self.knots, self.levels)
        return rows
