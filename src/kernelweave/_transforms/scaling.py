"""The scalings of one view, each learned from its training rows.

A scaling keeps a zero at zero, or else is used on dense views only, so sparse views stay sparse.
Centring is left to the representation that holds it.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    is_sparse,
    per_entry,
    reciprocal,
    spans,
    squared_norms,
)
from kernelweave._runtime import compiled
from kernelweave._transforms.training_view import (
    Relevance,
    TrainingView,
    column_moments,
    occurs,
)

_FARTHEST = 10  # standard deviations to which a trend goes on
_KNOTS = 64
_MOST_STEPS = 128
_MOST_STRETCH = 10.0
_MOST_SORTED_ENTRIES = 5 * 10**6
_SORTED_AT_ONCE = 10**5


@dataclass
class Scaling:
    """The scaling that leaves the numbers as they are, and the base of the others."""

    _phrase = "unscaled columns"
    label: ClassVar[str] = "raw"
    centred: ClassVar[bool] = False  # whether its columns are meant to have a mean of 0
    keeps_zeros: ClassVar[bool] = True
    has_one_zero: ClassVar[bool] = True  # whether a column's zeros all become the same number
    least_rows: ClassVar[int] = 1  # to take at once, if it has much to read for each column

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
        return column_moments(
            view.table, view.weights, lambda rows: self(view.filled(rows)), self.least_rows
        )

    def column_factors(self) -> Array:
        """What each column is multiplied by, or 1 if the scaling is no multiplication."""
        return np.ones(1)


@dataclass
class Standard(Scaling):
    """Each column with mean 0 and variance 1. A constant column is ignored."""

    _phrase = "standardised columns"
    label = "standard"
    centred = True
    factors: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        return cls(reciprocal(view.deviations))

    def __call__(self, rows: Table) -> Table:
        entries(rows)[...] *= per_entry(rows, self.factors)
        return rows

    def moments(self, view: TrainingView) -> tuple[Array, Array]:
        means, variances = view.moments
        return means * self.factors, variances * self.factors**2

    def column_factors(self) -> Array:
        return self.factors


@dataclass
class Mixed(Standard):
    """For flags beside numbers: the numbers standardised, and the flags left 1 apart."""

    _phrase = "standardised numbers with unscaled flags"
    label = "mixed"

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        return cls(np.where(view.flags, 1, reciprocal(view.deviations)))


@dataclass
class Clipped(Mixed):
    """As `Mixed`, within ten standard deviations of the mean.

    That lets a linear kernel carry a trend on, and keeps one wild value from deciding a score.
    """

    _phrase = "standard scores clipped at ±10"
    label = "clipped"
    lower: Array
    upper: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        reach = np.maximum(_FARTHEST * view.deviations, view.flags)
        return cls(Mixed.learn(view).factors, view.means - reach, view.means + reach)

    def __call__(self, rows: Table) -> Table:
        values = entries(rows)
        np.maximum(values, per_entry(rows, self.lower), out=values)
        np.minimum(values, per_entry(rows, self.upper), out=values)
        return super().__call__(rows)

    def moments(self, view: TrainingView) -> tuple[Array, Array]:
        return Scaling.moments(self, view)


@dataclass
class Tamed(Scaling):
    """factors (f(x) - f(0)), where f(x) = asinh((x - centres) / widths) draws in long tails.

    A column of width 0 stays as it is, and a gap stays a gap.
    """

    _phrase = "columns with their long tails drawn in"
    label = "tamed"
    centres: Array
    widths: Array
    factors: Array

    def __call__(self, rows: Table) -> Table:
        values = entries(rows)
        slopes = reciprocal(self.widths)
        curved = np.arcsinh((values - per_entry(rows, self.centres)) * per_entry(rows, slopes))
        curved += per_entry(rows, np.arcsinh(self.centres * slopes))
        curved *= per_entry(rows, self.factors)
        np.copyto(values, curved, where=per_entry(rows, self.widths > 0))
        return rows


@dataclass
class Root(Scaling):
    """sign(x) sqrt|x|, which tames long tails and keeps the columns' relative sizes."""

    _phrase = "signed square roots"
    label = "root"

    def __call__(self, rows: Table) -> Table:
        values = entries(rows)
        roots = np.abs(values)
        np.sqrt(roots, out=roots)
        np.copysign(roots, values, out=values)
        return rows


@dataclass
class FourthRoot(Root):
    """For shares, of which the rare ones would not count beside the common ones.

    It is much like a logarithm, but needs no stand-in for zero. A column beside the shares, such as
    an age, gets the spread of the widest of them.
    """

    _phrase = "fourth roots"
    label = "fourthroot"
    factors: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        factors = np.ones(view.width)
        if not view.is_share.all():
            spreads = np.sqrt(cls(factors).moments(view)[1])
            widest = spreads[view.is_share].max(initial=0) or 1.0
            factors = np.where(view.is_share, 1, widest * reciprocal(spreads))
        return cls(factors)

    def __call__(self, rows: Table) -> Table:
        roots = super().__call__(super().__call__(rows))
        entries(roots)[...] *= per_entry(roots, self.factors)
        return roots


@dataclass
class TfIdf(Root):
    """Square roots of counts, weighted by how rare their column is, in rows of unit length."""

    _phrase = "tf-idf of square roots"
    label = "tfidf"
    rarity: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        total = view.weights.sum()
        share, _ = column_moments(view.table, view.weights, occurs)
        return cls(np.log((1 + total) / (1 + total * share)) + 1)

    def __call__(self, rows: Table) -> Table:
        values = entries(super().__call__(rows))
        values *= per_entry(rows, self.rarity)
        factors = reciprocal(np.sqrt(squared_norms(rows)))
        if is_sparse(rows):
            values *= np.repeat(factors, np.diff(rows.indptr))
        else:
            values *= factors[:, None]
        return rows


@dataclass
class Profile(Root):
    """The shape of a row apart from its level and size, as a correlation between rows sees it.

    It is the standardised roots, centred along the row and scaled to unit length.
    """

    _phrase = "row profiles"
    label = "profile"
    keeps_zeros = False
    has_one_zero = False
    means: Array
    factors: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        means, variances = view.scaled_moments(Root)
        return cls(means, reciprocal(np.sqrt(variances)))

    def __call__(self, rows: Table) -> Table:
        rows = super().__call__(dense(rows))
        rows -= self.means
        rows *= self.factors
        varies = self.factors > 0
        rows -= np.add.reduce(rows, axis=1, keepdims=True) / max(np.count_nonzero(varies), 1)
        rows *= varies
        norms = np.sqrt(squared_norms(rows))
        rows *= (1 / np.where(norms > 1e-9, norms, np.inf))[:, None]
        return rows


@dataclass
class Quantile(Scaling):
    """Each value's rank within its column, from 0 to 1; ties share their middle rank."""

    _phrase = "column quantiles"
    label = "quantile"
    keeps_zeros = False
    least_rows = 64
    knots: Array
    levels: Array

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        knots = np.empty((view.width, _KNOTS))
        levels = np.empty_like(knots)
        # Steps that no whole count of rows lands on, so rounding cannot move a knot.
        steps = np.r_[0, (np.arange(1, _KNOTS - 1) + 1e-7 * np.pi) / (_KNOTS - 1), 1]
        weights = view.weights[view.reference]
        for part, columns in view.excerpts():
            ordered = weights[np.argsort(columns, axis=1)] if np.ptp(weights) else weights[None]
            mass = np.insert(np.cumsum(ordered, axis=1), 0, 0, axis=1)
            columns.sort(axis=1)
            mass /= mass[:, -1:].copy()
            compiled.quantiles.fill_quantiles(knots[part], levels[part], columns, mass, steps)
        return cls(knots, levels)

    def __post_init__(self) -> None:
        if self.knots.shape != self.levels.shape or not self.knots.shape[1]:
            raise ValueError("The quantiles' knots and levels differ in shape.")

    def __call__(self, rows: Table) -> Table:
        rows = np.ascontiguousarray(dense(rows))
        if rows.shape[1] != len(self.knots):
            raise ValueError("The quantiles were learned on other columns.")
        compiled.quantiles.interpolate_columns(rows, self.knots, self.levels)
        return rows


@dataclass
class Relevant(Quantile):
    """A blend of each column's standard scores and ranks, as large as a learned metric finds it.

    Before that, the ranks are given the spread of the scores, and flags lie 1 apart in both.
    """

    _phrase = "columns weighted by a relevance that was learned on at most half of the samples"
    label = "relevant"

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        return cls.of(view, view.relevance)

    @classmethod
    def of(cls, view: TrainingView, relevance: Relevance) -> Self:
        quantiles = view.scaling(Quantile)
        factors = view.scaling(Mixed).factors
        middles, variances = view.scaled_moments(Quantile)
        on_scores = relevance.on_scores * factors
        on_ranks = relevance.on_ranks * factors * view.deviations * reciprocal(np.sqrt(variances))
        # A knot more at each end lets the scores go on where the ranks end.
        reach = np.outer(view.deviations, [-_FARTHEST, _FARTHEST])
        ends = quantiles.knots[:, [0, -1]] + reach
        knots = np.column_stack([ends[:, 0], quantiles.knots, ends[:, 1]])
        levels = np.pad(quantiles.levels, ((0, 0), (1, 1)), mode="edge")
        scores = (knots - view.means[:, None]) * on_scores[:, None]
        ranks = (levels - middles[:, None]) * on_ranks[:, None]
        return cls(knots, scores + ranks)


@dataclass
class Steps(Quantile):
    """Each value's rank among its column's distinct values.

    Unlike quantiles, this leaves room between rare values beside a very common one. Every column
    but a flag is then stretched until its rows lie as far apart as those of a uniform one.
    """

    _phrase = "ranks among distinct values"
    label = "steps"

    @classmethod
    def learn(cls, view: TrainingView) -> Self:
        is_small = len(view.weights) * view.width <= _MOST_SORTED_ENTRIES
        rows = np.flatnonzero(view.weights) if is_small else view.reference
        knots = np.zeros((view.width, _MOST_STEPS))
        levels = np.zeros_like(knots)
        table = dense(view.table[rows])
        for part in spans(view.width, _SORTED_AT_ONCE // len(rows)):
            knots[part], levels[part] = _steps(table[:, part].T, view.weights[rows])
        return cls(knots, levels)


def _steps(columns: Array, weights: Array) -> tuple[Array, Array]:
    """The knots and levels of some columns, given as rows. A constant one gets zeros."""
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    is_known = ~np.isnan(ordered)
    ends_a_run = is_known.copy()
    ends_a_run[:, :-1] &= ordered[:, :-1] != ordered[:, 1:]
    n_distinct = ends_a_run.sum(axis=1, keepdims=True)
    last_ranks = np.maximum(n_distinct - 1, 0)

    below = np.cumsum(weights[order] * is_known, axis=1)
    below *= reciprocal(below[:, -1:])
    distances = 2 * (below * (1 - below) * ends_a_run).sum(axis=1, keepdims=True)
    stretches = np.minimum(last_ranks * reciprocal(3 * distances), _MOST_STRETCH)
    stretches[last_ranks == 1] = 1

    ranks = np.rint(np.linspace(0, 1, _MOST_STEPS) * last_ranks).astype(int)
    firsts = np.cumsum(n_distinct, axis=0) - n_distinct
    knots = np.append(ordered[ends_a_run], 0)[firsts + ranks]
    levels = stretches * ranks / np.maximum(last_ranks, 1)
    return np.where(last_ranks > 0, knots, 0), levels
