"""What scalings and kernels need to know of a view's training rows."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    per_entry,
    reciprocal,
    row_chunks,
    spans,
    with_entries,
)

_ENTRIES_AT_ONCE = 1 << 17


class TrainingView:
    """A view's training rows, with the statistics that scalings and kernels are built from.

    `weights` is 0 for rows that lack the view. `reference` picks the rows that stand in for all
    of them where a statistic would be costly. `uses_labels` says that the table came from a
    transform that saw the labels.
    """

    def __init__(
        self,
        name: str,
        table: Table,
        weights: Array,
        reference: Array,
        uses_labels: bool,
        is_scaled: bool = False,
    ) -> None:
        self.name, self.table, self.weights, self.uses_labels = name, table, weights, uses_labels
        self.reference = reference[weights[reference] > 0]
        self.is_scaled = is_scaled
        self.width: int = table.shape[1]
        self._scalings: dict[Any, Any] = {}
        self._scaled_moments: dict[Any, tuple[Array, Array]] = {}

    def scaling(self, kind: Any) -> Any:
        """The view's scaling of this kind, which is learned once."""
        if kind not in self._scalings:
            self._scalings[kind] = kind.learn(self)
        return self._scalings[kind]

    def scaled_moments(self, kind: Any) -> tuple[Array, Array]:
        """The mean and variance of each column under that scaling."""
        if kind not in self._scaled_moments:
            self._scaled_moments[kind] = self.scaling(kind).moments(self)
        return self._scaled_moments[kind]

    def inherit(self, whole: "TrainingView") -> None:
        """Take the scalings and statistics of a view that has these rows among its own."""
        self._scalings, self._scaled_moments = copy(whole._scalings), copy(whole._scaled_moments)
        self.moments, self._counts = whole.moments, whole._counts

    def screened(self, columns: Array) -> "TrainingView":
        return TrainingView(self.name, self.table[:, columns], self.weights, self.reference, True)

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

    def excerpts(self) -> Iterator[tuple[slice, Array]]:
        """A few columns at a time, their values in the reference rows, as (n_columns, n_rows)."""
        table, rows = self.table, self.reference
        if sparse.issparse(table):
            table, rows = table[rows].tocsc(), np.arange(len(rows))
        for part in spans(self.width, max(_ENTRIES_AT_ONCE // len(rows), 8)):
            yield part, fill_gaps(dense(table[:, part])[rows], self.moments[0][part]).T.copy()

    @cached_property
    def has_negatives(self) -> bool:
        return bool(np.fmin.reduce(entries(self.table), axis=None, initial=0) < 0)

    @cached_property
    def _counts(self) -> Array:
        """The reference rows' weight, by column: of known values, of nonzeros among those, and
        of nonzeros other than 1.
        """
        counts, table = np.zeros((3, self.width)), self.table
        per_row = table.nnz // (16 * table.shape[0]) if sparse.issparse(table) else self.width
        for part in spans(len(self.reference), _ENTRIES_AT_ONCE // max(per_row, 1)):
            rows, weights = table[self.reference[part]], self.weights[self.reference[part]]
            values = entries(rows)
            known = values == values
            nonzero = known & (values != 0)
            for total, mask in zip(counts, (~known, nonzero, nonzero & (values != 1)), strict=True):
                if mask.all() and not sparse.issparse(rows):
                    total += weights.sum()
                elif mask.any():
                    total += weights @ with_entries(rows, mask)
        counts[0] = self.weights[self.reference].sum() * (1 - 1e-13) - counts[0]
        return counts

    @cached_property
    def densities(self) -> Array:
        """For each column, the share of its known values that are not zero."""
        return self._counts[1] * reciprocal(self._counts[0])

    @property
    def density(self) -> float:
        return float(self.densities.mean())

    @property
    def flags(self) -> Array:
        """A mask of the columns that hold nothing but 0 and 1."""
        return self._counts[2] == 0

    @property
    def mixes_flags_and_numbers(self) -> bool:
        """Whether its zeros are those of dummy columns, beside columns of measurements."""
        measured = ~self.flags & (self.densities > 0.9)
        is_mostly_flags = self.flags[self.densities <= 0.5].mean() > 0.8
        return bool(measured.any() and is_mostly_flags) or measured.mean() > 0.2

    @property
    def has_ties(self) -> bool:
        """Whether a column other than a flag has one value, as a zero or a cap is, in many rows."""
        run = len(self.reference) // 4 + 1
        ordered = (np.sort(columns[~self.flags[part]]) for part, columns in self.excerpts())
        return any((values[:, run:] == values[:, :-run]).any() for values in ordered)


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
    table: Table, weights: Array, transform: Callable[[Table], Table], least_rows: int = 1
) -> tuple[Array, Array]:
    """Weighted means and variances of the columns of transform(table), skipping NaN."""
    mass, first, second = np.zeros((3, table.shape[1]))
    pivot = np.zeros(table.shape[1])
    for rows in row_chunks(table, least_rows):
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
    if first.any() and second.max() < 1e-300:
        raise ValueError("The data's scale is too small to square. Multiply it by a power of ten.")
    first, second = first * reciprocal(mass), second * reciprocal(mass)
    mean, variance = pivot + first, second - first**2
    variance[variance <= 1e-13 * second + (1e-14 * mean) ** 2] = 0  # constant but for rounding
    return mean, variance
