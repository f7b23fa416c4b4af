"""From a table's counts to shares that do not follow the depth of their row."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import (
    Array,
    Table,
    dense,
    entries,
    is_sparse,
    per_entry,
    reciprocal,
    with_entries,
)
from kernelweave._data.counts.reads import depth_of, thinned
from kernelweave._data.identity import row_hashes
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced
from kernelweave._data.tasks import CLASSIFICATION, LabelCounts

MOST_ROWS = 2000
_SHALLOWEST = 0.05  # the share of the rows that may fall short of the depth, if none has a label
_SHORTFALLS = (0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0)  # the same with labels, as they are tried
_LEAST_DEPTH = 20
_ALIKE = 1.1  # depths within this ratio are the same, as those of rounded percentages are
_SIGNIFICANCE = 0.05


@dataclass
class Shares:
    """Each count over its row's total, after deeper rows have been thinned to `depth` reads.

    Shares alone still show the depth, as a shallow row has more zeros. Thinning hides that and
    loses reads, so `depth` is None where the labels do not follow the depths. `p_value` is that of
    the test of this, if there was one. `usual` has each column's mean share, which its gaps stand
    for in a total.
    """

    usual: Array
    depth: int | None
    p_value: float | None

    @classmethod
    def learn(
        cls, table: Table, labels: Labels | None, name: str, weights: Array | None = None
    ) -> Self:
        """From the training rows. Each counts once if it repeats, and not at all at weight 0."""
        _refuse_negatives(table, name)
        known = with_entries(table, np.nan_to_num(entries(table)))
        totals = known.sum(axis=1, dtype=np.float64)
        rows = np.flatnonzero(totals if weights is None else totals * weights)
        hashes = row_hashes(Sample([known], np.ones((1, len(totals)), bool)))
        rows = rows[~pd.Index(hashes[rows]).duplicated()]
        factors = np.zeros(len(totals))
        factors[rows] = reciprocal(totals[rows])
        usual = factors @ known / max(len(rows), 1)

        rows = evenly_spaced(rows, MOST_ROWS)
        depths = np.array([depth_of(row) for row in rows_of(float_copy(known[rows]))])
        shows_reads = ~np.isnan(depths)
        can_thin = 2 * shows_reads.sum() > len(rows)
        if can_thin:
            rows = rows[shows_reads]
            depths = depths[shows_reads]
        else:
            depths = totals[rows]
        if not len(rows) or are_alike(depths):
            return cls(usual, None, None)
        if labels is None:
            return cls(usual, _depth_at(depths, _SHALLOWEST) if can_thin else None, None)
        columns = [column[rows] for column in labels.columns]
        p_value = _association(depths, columns)
        if p_value > _SIGNIFICANCE or not can_thin:
            return cls(usual, None, p_value)
        return cls(usual, _harmless_depth(depths, columns), p_value)

    @property
    def _phrase(self) -> str:
        if self.depth is None:
            return "dividing each row by its total"
        return f"thinning each row to at most {self.depth:,} reads and dividing it by its total"

    def __call__(self, table: Table, name: str) -> Table:
        """The shares of these rows. Gaps stay gaps, and a row of zeros stays one."""
        _refuse_negatives(table, name)
        table = float_copy(table)
        values = entries(table)
        if self.depth is not None:
            for row in rows_of(table):
                is_positive = row > 0
                row[is_positive] = thinned(row[is_positive], self.depth)
        gaps = np.isnan(values)
        totals = with_entries(table, np.where(gaps, 0, values)).sum(axis=1)
        factors = reciprocal(totals)
        if gaps.any():
            lacking = with_entries(table, gaps * per_entry(table, self.usual)).sum(axis=1)
            factors *= np.maximum(1 - lacking, 0)
        return scaled_rows(table, factors)


def scaled_rows(table: Table, factors: Array) -> Table:
    """Each row times its factor. A sparse table is changed in place."""
    if not is_sparse(table):
        return table * factors[:, None]
    table.data *= np.repeat(factors, np.diff(table.indptr))
    table.eliminate_zeros()
    return table


def float_copy(table: Table) -> Table:
    """In float64, and with a sparse row's entries in the order of a dense one's."""
    if is_sparse(table):
        return table.astype(np.float64).sorted_indices()
    return dense(table).astype(np.float64, order="C")


def rows_of(table: Table) -> Iterator[Array]:
    """Each row's stored values, through which the table can be changed."""
    if is_sparse(table):
        return (table.data[start:stop] for start, stop in pairwise(table.indptr))
    return iter(table)


def _refuse_negatives(table: Table, name: str) -> None:
    least = np.fmin.reduce(entries(table), axis=None, initial=0)
    if least < 0:
        raise ValueError(
            f"{name} is taken for counts or shares, but holds {least:g}. Give the counts as they "
            "are, without logarithms or scaling, and write NaN for a gap."
        )


def are_alike(depths: Array) -> bool:
    low, high = np.quantile(depths, [_SHALLOWEST, 1 - _SHALLOWEST])
    return bool(high < _ALIKE * low)


def _depth_at(depths: Array, shortfall: float) -> int:
    """The depth that all but this share of the rows reach."""
    return max(int(np.quantile(depths, shortfall, method="lower")), _LEAST_DEPTH)


def thinning_for(depths: Array, columns: list[Array]) -> int | None:
    """The depth to thin to, or None if these depths do not follow the `columns` of labels."""
    if _association(depths, columns) > _SIGNIFICANCE:
        return None
    return _harmless_depth(depths, columns)


def _harmless_depth(depths: Array, columns: list[Array]) -> int:
    """The greatest depth to thin to, after which the rows' depths no longer follow the labels."""
    least = _depth_at(depths, _SHALLOWEST) // 2  # a few failed samples must not cost all the reads
    for shortfall in _SHORTFALLS:
        depth = max(_depth_at(depths, shortfall), least)
        if _association(np.minimum(depths, depth), columns) > _SIGNIFICANCE:
            break
    return depth


def _association(depths: Array, columns: list[Array]) -> float:
    """The p-value of a rank test that no column of labels depends on the depths."""
    p_values = [_rank_test(depths, column) for column in columns]
    return min(len(p_values) * min(p_values), 1.0)


def _rank_test(depths: Array, labels: Array) -> float:
    codes, levels = pd.factorize(labels)
    if len(levels) < 2 or len(labels) < 4 or not np.ptp(depths):
        return 1.0
    if labels.dtype.kind in "fiu" and LabelCounts.of(labels).task != CLASSIFICATION:
        return float(stats.spearmanr(depths, labels).pvalue)
    return float(stats.kruskal(*(depths[codes == code] for code in range(len(levels)))).pvalue)
