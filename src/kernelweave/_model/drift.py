"""What a view's training rows looked like, so that a cohort that differs is warned of."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Table, entries, is_sparse, per_entry
from kernelweave._data.converters.base import NUMBER
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._data.sampling import evenly_spaced

_MOST_ROWS = 500
# The shares of new values that may be out of range, or missing, without a warning.
_MOST_OUTSIDE = 0.2
_MOST_GAPS = 0.5


@dataclass
class Range:
    """Each column's bounds on `n_rows` rows; those of a sparse view are one pair for all columns.

    `gaps` is the share of the cells that were missing, and `most_gaps` the largest in one row.
    """

    lower: Array
    upper: Array
    gaps: float
    most_gaps: float
    n_rows: int

    @classmethod
    def of(cls, table: Table) -> Self:
        values = entries(table).astype(np.float64)
        if is_sparse(table):
            values = np.append(values, 0)[:, None]
            gaps = np.zeros(1)
        else:
            gaps = np.isnan(values).mean(axis=1)
        return cls(
            lower=np.nan_to_num(np.fmin.reduce(values, axis=0)),
            upper=np.nan_to_num(np.fmax.reduce(values, axis=0)),
            gaps=float(gaps.mean()),
            most_gaps=float(gaps.max()),
            n_rows=table.shape[0],
        )

    def __add__(self, other: Self) -> Self:
        n_rows = self.n_rows + other.n_rows
        return type(self)(
            lower=np.minimum(self.lower, other.lower),
            upper=np.maximum(self.upper, other.upper),
            gaps=(self.gaps * self.n_rows + other.gaps * other.n_rows) / n_rows,
            most_gaps=max(self.most_gaps, other.most_gaps),
            n_rows=n_rows,
        )

    def fault(self, table: Table) -> str | None:
        """What sets these new rows apart. The fewer they are, the more it takes."""
        values = entries(table)
        n_rows, width = table.shape
        is_by_column = len(self.lower) > 1
        lower = per_entry(table, self.lower) if is_by_column else self.lower
        upper = per_entry(table, self.upper) if is_by_column else self.upper
        n_inside = np.count_nonzero((values >= lower) & (values <= upper))
        if n_inside >= values.size * (1 - _MOST_OUTSIDE):  # which leaves too few for either fault
            return None

        n_gaps = np.count_nonzero(np.isnan(values))
        gaps = n_gaps / n_rows / width
        usual = self.gaps + (self.most_gaps - self.gaps) / n_rows**0.5 + _MOST_GAPS / 2
        if gaps > max(usual, _MOST_GAPS):
            return (
                f"is mostly gaps ({gaps:.0%} of its values, against {self.gaps:.0%} in training), "
                "which are filled with the training means"
            )

        reach = np.where(upper > lower, upper - lower, np.inf)
        # Under a skewed, positive column there is far less room than its range.
        reach_below = np.where((lower > 0) & (upper > lower), np.minimum(reach, lower), reach)
        is_below = values < lower - reach_below * (3 / n_rows)
        is_above = values > upper + reach * (3 / n_rows)
        n_outside = np.count_nonzero(is_below | is_above)
        n_values = n_rows * width if is_by_column else values.size
        n_known = n_values - n_gaps
        # An ordinary value lies outside the range of n others with a probability of 2 / (n + 1).
        if n_outside > n_known * (_MOST_OUTSIDE + 6 / self.n_rows):
            return (
                f"lies far from its training data: {n_outside / n_known:.0%} of its values are "
                "outside their column's range. Check its units, logarithms and normalisation"
            )
        return None


@dataclass
class Ranges:
    """A `Range` for each table, or None where it has no numbers. Those of shards add up."""

    by_table: list[Range | None]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls([None if table is None else Range.of(table) for table in _numbers(sample)])

    def __add__(self, other: Self) -> Self:
        return type(self)(list(map(_joined, self.by_table, other.by_table)))

    def faults(self, sample: Sample) -> dict[int, str]:
        """What sets new rows apart, by the position of each table where something does."""
        found = {}
        for k, (known, table) in enumerate(zip(self.by_table, _numbers(sample), strict=True)):
            if known is None or table is None:
                continue
            fault = known.fault(table)
            if fault is not None:
                found[k] = fault
        return found


def _joined(first: Range | None, second: Range | None) -> Range | None:
    if first is None or second is None:
        return first or second
    return first + second


def _numbers(sample: Sample) -> list[Table | None]:
    """The columns of numbers of each table, on some of the rows that have it."""
    if sample.is_plain_row:
        return sample.tables
    return list(map(_numbers_of, sample.tables, sample.present))


def _numbers_of(table: Table | Records | Lookup | None, present: Array) -> Table | None:
    rows = evenly_spaced(np.flatnonzero(present), _MOST_ROWS)
    if table is None or isinstance(table, Lookup) or not len(rows):
        return None
    if isinstance(table, Records):
        positions = [k for k, kind in enumerate(table.kinds) if kind == NUMBER]
        return table.block(positions)[rows] if positions else None
    return table[rows] if len(rows) < len(present) else table
