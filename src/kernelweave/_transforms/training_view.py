"""What scalings and kernels need to know of a view's training rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    is_sparse,
    per_entry,
    reciprocal,
    row_chunks,
    spans,
    with_entries,
)

_ENTRIES_AT_ONCE = 1 << 17


class Learnable(Protocol):
    """What a view needs of a scaling."""

    @classmethod
    def learn(cls, view: "TrainingView") -> Self: ...

    def moments(self, view: "TrainingView") -> tuple[Array, Array]: ...


Learned = TypeVar("Learned", bound=Learnable)


class Relevance(NamedTuple):
    """What a learned metric multiplies each column's standard scores by, and its ranks."""

    on_scores: Array
    on_ranks: Array


class Family(NamedTuple):
    """Some columns of a view whose names share a word, or that make up a descriptor of images."""

    name: str
    columns: Array


class _Counts(NamedTuple):
    """The reference rows' weight in each column, by the kind of value."""

    known: Array
    nonzero: Array
    neither_0_nor_1: Array


class TrainingView:
    """A view's training rows, with the statistics that scalings and kernels are built from.

    `weights` is 0 for rows that lack the view. `reference` picks the rows that stand in for all
    of them where a statistic would be costly. `uses_labels` says that the table came from a
    transform that saw the labels, and `is_scaled` that its transform has already scaled it.
    Whoever builds the kernels may set its `families`, its `relevance` and the mask `is_share`.
    """

    def __init__(
        self,
        name: str,
        table: Table,
        weights: Array,
        reference: Array,
        uses_labels: bool,
        is_scaled: bool = False,
        families: Iterable[Family] = (),
    ) -> None:
        self.name = name
        self.table = table
        self.weights = weights
        self.uses_labels = uses_labels
        self.reference = reference[weights[reference] > 0]
        self.is_scaled = is_scaled
        self.width: int = table.shape[1]
        self.is_share: Array = np.zeros(self.width, bool)
        self.families = list(families)
        self.relevance = Relevance(np.full(self.width, 0.5), np.full(self.width, 0.5))
        self._scalings: dict[type[Learnable], Learnable] = {}
        self._scaled_moments: dict[type[Learnable], tuple[Array, Array]] = {}

    def scaling(self, kind: type[Learned]) -> Learned:
        """The view's scaling of this kind, which is learned once."""
        if kind not in self._scalings:
            self._scalings[kind] = kind.learn(self)
        return cast(Learned, self._scalings[kind])

    def scaled_moments(self, kind: type[Learnable]) -> tuple[Array, Array]:
        """The mean and variance of each column under that scaling."""
        if kind not in self._scaled_moments:
            self._scaled_moments[kind] = self.scaling(kind).moments(self)
        return self._scaled_moments[kind]

    def inherit(self, whole: "TrainingView") -> None:
        """Take the scalings and statistics of a view that has these rows among its own."""
        self._scalings = dict(whole._scalings)
        self._scaled_moments = dict(whole._scaled_moments)
        self.moments = whole.moments
        self._counts = whole._counts

    def screened(self, columns: Array) -> "TrainingView":
        """The view of these columns, which the labels chose."""
        table = self.table[:, columns]
        view = TrainingView(self.name, table, self.weights, self.reference, uses_labels=True)
        view.is_share = self.is_share[columns]
        return view

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each column, skipping NaN."""
        return column_moments(self.table, self.weights, as_float)

    @property
    def means(self) -> Array:
        return self.moments[0]

    @property
    def deviations(self) -> Array:
        """The standard deviation of each column."""
        return np.sqrt(self.moments[1])

    @cached_property
    def unseen(self) -> Array | None:
        """A mask of the columns that are NaN in every row, if there are any."""
        one_row = dense(self.table[[int(self.weights.argmax())]])[0]
        unseen = np.isnan(one_row) & (self.means == 0)
        for column in np.flatnonzero(unseen):
            unseen[column] = np.isnan(dense(self.table[:, [column]])).all()
        return unseen if unseen.any() else None

    def filled(self, rows: Table) -> Table:
        """A float64 copy of some of its rows, with the columns' means in their gaps."""
        return fill_gaps(rows, self.means)

    def excerpts(self) -> Iterator[tuple[slice, Array]]:
        """A few columns at a time, their values in the reference rows, as (n_columns, n_rows)."""
        table = self.table
        rows = self.reference
        if is_sparse(table):
            table = table[rows].tocsc()
            rows = np.arange(len(rows))
        for part in spans(self.width, max(_ENTRIES_AT_ONCE // len(rows), 8)):
            values = dense(table[:, part])[rows]
            yield part, fill_gaps(values, self.means[part]).T.copy()

    @cached_property
    def has_negatives(self) -> bool:
        return bool(np.fmin.reduce(entries(self.table), axis=None, initial=0) < 0)

    @cached_property
    def _counts(self) -> _Counts:
        table = self.table
        gaps = np.zeros(self.width)
        nonzero = np.zeros(self.width)
        neither = np.zeros(self.width)
        per_row = table.nnz // (16 * table.shape[0]) if is_sparse(table) else self.width
        for part in spans(len(self.reference), _ENTRIES_AT_ONCE // max(per_row, 1)):
            rows = table[self.reference[part]]
            weights = self.weights[self.reference[part]]
            values = entries(rows)
            is_gap = np.isnan(values)
            is_nonzero = ~is_gap & (values != 0)
            gaps += _weight_by_column(rows, is_gap, weights)
            nonzero += _weight_by_column(rows, is_nonzero, weights)
            neither += _weight_by_column(rows, is_nonzero & (values != 1), weights)
        # A column of nothing but gaps must not be left a rounding error above 0.
        known = self.weights[self.reference].sum() * (1 - 1e-13) - gaps
        return _Counts(known, nonzero, neither)

    @cached_property
    def densities(self) -> Array:
        """For each column, the share of its known values that are not zero."""
        return self._counts.nonzero * reciprocal(self._counts.known)

    @property
    def density(self) -> float:
        return float(self.densities.mean())

    @property
    def flags(self) -> Array:
        """A mask of the columns that hold nothing but 0 and 1."""
        return self._counts.neither_0_nor_1 == 0

    @property
    def mixes_flags_and_numbers(self) -> bool:
        """Whether its zeros are those of dummy columns, beside columns of measurements."""
        measured = ~self.flags & (self.densities > 0.9)
        is_mostly_flags = self.flags[self.densities <= 0.5].mean() > 0.8
        return bool(measured.any() and is_mostly_flags) or measured.mean() > 0.2


def _weight_by_column(rows: Table, mask: Array, weights: Array) -> Array | float:
    """The rows' weight in each column, over the entries that the mask picks."""
    if not mask.any():
        return 0.0
    if mask.all() and not is_sparse(rows):
        return weights.sum()
    return weights @ with_entries(rows, mask)


def occurs(rows: Table) -> Table:
    """1 for a value that is not zero; NaN stays NaN."""
    return with_entries(rows, np.sign(np.abs(entries(as_float(rows)))))


def as_float(rows: Table) -> Table:
    """A float64 copy."""
    return with_entries(rows, entries(rows).astype(np.float64, order="C"))


def fill_gaps(rows: Table, fill: Array) -> Table:
    """A float64 copy with each NaN replaced by its column's fill."""
    rows = as_float(rows)
    values = entries(rows)
    np.copyto(values, per_entry(rows, fill), where=np.isnan(values))
    return rows


def column_moments(
    table: Table, weights: Array, transform: Callable[[Table], Table], least_rows: int = 1
) -> tuple[Array, Array]:
    """Weighted means and variances of the columns of transform(table), skipping NaN."""
    width = table.shape[1]
    mass = np.zeros(width)
    # The sums of each value's distance from its column's pivot, and of the square of that.
    pivot = np.zeros(width)
    first = np.zeros(width)
    second = np.zeros(width)
    for rows in row_chunks(table, least_rows):
        chunk = transform(table[rows])
        share = weights[rows]
        values = entries(chunk)
        gaps = np.isnan(values)
        if not is_sparse(chunk):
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
    if first.any() and second.max() < 1e-300:
        raise ValueError("The data's scale is too small to square. Multiply it by a power of ten.")
    first *= reciprocal(mass)
    second *= reciprocal(mass)
    mean = pivot + first
    variance = second - first**2
    variance[variance <= 1e-13 * second + (1e-14 * mean) ** 2] = 0  # constant but for rounding
    return mean, variance
