"""Shares as markers are tested: against the steady columns of their row, and not its total.

Shares add up to one, so when a common taxon rises, every other one's share falls. It also takes
reads from them, which leaves them more zeros.
"""

import numpy as np

from kernelweave._arrays import Array, Table, entries, reciprocal, with_entries
from kernelweave._data.counts.reads import depth_of, thinned
from kernelweave._data.counts.shares import (
    MOST_ROWS,
    are_alike,
    float_copy,
    rows_of,
    scaled_rows,
    thinning_for,
)
from kernelweave._data.sampling import evenly_spaced

_STEADIEST = 40  # columns that count equally, so that no few of them set the size
_ROUNDS = 3
_POWER = 3
_LEAST_VARIATION = 1e-9


def size_factors(shares: Table) -> Array:
    """Each row's level in the steady columns, about 1 on average, and 0 if it has no reads.

    It is a weighted mean of the row's ratios to the usual shares, in which a column counts the less
    the more it varies, however large it is. Unlike a median of ratios or a mean of logarithms, that
    needs no stand-in for zero, and does not drift as a shallow row has more zeros.
    """
    is_gap = np.isnan(entries(shares))
    gaps = with_entries(shares, is_gap.astype(np.float64))
    known = with_entries(shares, np.where(is_gap, 0, entries(shares)))
    sums = known.sum(axis=0)
    squares = (known * known).sum(axis=0)
    is_seen = sums > 0
    sizes = (known.sum(axis=1) > 0).astype(np.float64)
    if not is_seen.any():
        return sizes
    for _ in range(_ROUNDS):
        usual = sums * reciprocal(sizes.sum() - sizes @ gaps)
        expected = usual**2 * (sizes @ sizes - sizes**2 @ gaps)
        errors = squares - 2 * usual * (sizes @ known) + expected
        variations = np.maximum(errors * reciprocal(expected), _LEAST_VARIATION)
        steady = np.sort(variations[is_seen])[min(_STEADIEST, is_seen.sum() // 2)]
        weights = is_seen * np.minimum(steady / variations, 1) ** _POWER
        sizes = known @ (weights * reciprocal(usual)) * reciprocal(weights.sum() - gaps @ weights)
    return sizes


def over_sizes(shares: Table, labels: list[Array]) -> Table:
    """A whole table's shares over their rows' size factors.

    If the reads of the steady columns follow the `labels`, deeper rows are first thinned, as they
    are for their totals.
    """
    table = float_copy(shares)
    sizes = size_factors(table)
    rows = evenly_spaced(np.flatnonzero(sizes), MOST_ROWS)
    depths = sizes[rows] * np.array([depth_of(row) for row in rows_of(table[rows])])
    shows_reads = ~np.isnan(depths)
    if 2 * shows_reads.sum() > len(rows) and not are_alike(depths[shows_reads]):
        depth = thinning_for(depths[shows_reads], [column[rows[shows_reads]] for column in labels])
        if depth is not None:
            _thin(table, np.ceil(depth * reciprocal(sizes)))
    return scaled_rows(table, reciprocal(sizes))


def _thin(shares: Table, depths: Array) -> None:
    """Draw each row's shares anew, in place, from at most so many of its reads."""
    for row, depth in zip(rows_of(shares), depths, strict=True):
        is_positive = row > 0
        kept = thinned(row[is_positive], int(depth))
        if len(kept):
            row[is_positive] = kept * (row[is_positive].sum() / kept.sum())
