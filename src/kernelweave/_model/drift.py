"""What a view's training rows looked like, so that a cohort that differs is warned of."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Table, entries, per_entry
from kernelweave._data.records import NUMBER, Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._data.sampling import evenly_spaced

_MOST_ROWS = 500
_MOST_OUTSIDE, _MOST_GAPS = 0.2, 0.5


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
        values = np.append(values, 0)[:, None] if sparse.issparse(table) else values
        lower, upper = (np.nan_to_num(end.reduce(values, axis=0)) for end in (np.fmin, np.fmax))
        gaps = np.zeros(1) if sparse.issparse(table) else np.isnan(values).mean(axis=1)
        return cls(lower, upper, float(gaps.mean()), float(gaps.max()), table.shape[0])

    def __add__(self, other: Self) -> Self:
        bounds = np.minimum(self.lower, other.lower), np.maximum(self.upper, other.upper)
        count = self.n_rows + other.n_rows
        gaps = (self.gaps * self.n_rows + other.gaps * other.n_rows) / count
        return type(self)(*bounds, gaps, max(self.most_gaps, other.most_gaps), count)

    def fault(self, table: Table) -> str | None:
        """What sets these new rows apart. The fewer they are, the more it takes."""
        values, n_rows = entries(table), table.shape[0]
        lower, upper = self.lower, self.upper
        if len(lower) > 1:
            lower, upper = per_entry(table, lower), per_entry(table, upper)
        inside = np.count_nonzero((values >= lower) & (values <= upper))
        if inside >= values.size * (1 - _MOST_OUTSIDE):  # which leaves too few for either fault
            return None
        n_gaps = np.count_nonzero(values != values)
        usual = self.gaps + (self.most_gaps - self.gaps) / n_rows**0.5 + _MOST_GAPS / 2
        if (gaps := n_gaps / n_rows / table.shape[1]) > max(usual, _MOST_GAPS):
            return (
                f"is mostly gaps ({gaps:.0%} of its values, against {self.gaps:.0%} in training), "
                "which are filled with the training means"
            )
        margin = np.where(upper > lower, (upper - lower) * (3 / n_rows), np.inf)
        outside = np.count_nonzero((values < lower - margin) | (values > upper + margin))
        known = (n_rows * table.shape[1] if len(self.lower) > 1 else values.size) - n_gaps
        # An ordinary value lies outside the range of n others with a probability of 2 / (n + 1).
        if outside > known * (_MOST_OUTSIDE + 6 / self.n_rows):
            return (
                f"lies far from its training data: {outside / known:.0%} of its values are outside "
                "their column's range. Check its units, logarithms and normalisation"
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
        pairs = zip(self.by_table, other.by_table, strict=True)
        return type(self)([a + b if a and b else a or b for a, b in pairs])

    def faults(self, sample: Sample) -> dict[int, str]:
        pairs = enumerate(zip(self.by_table, _numbers(sample), strict=True))
        found = {
            k: known.fault(table) for k, (known, table) in pairs if known and table is not None
        }
        return {k: fault for k, fault in found.items() if fault}


def _numbers(sample: Sample) -> list[Table | None]:
    """The columns of numbers of each table, on some of the rows that have it."""
    if sample.is_plain_row:
        return sample.tables
    tables: list[Table | None] = []
    table: Any
    for table, present in zip(sample.tables, sample.present, strict=True):
        rows = evenly_spaced(np.flatnonzero(present), _MOST_ROWS)
        if isinstance(table, Lookup) or not len(rows):
            table = None
        elif isinstance(table, Records):
            numbers = table.frame.iloc[rows, np.flatnonzero(np.array(table.kinds) == NUMBER)]
            table = numbers.to_numpy(np.float64) if numbers.size else None
        elif len(rows) < len(present):
            table = table[rows]
        tables.append(table)
    return tables
