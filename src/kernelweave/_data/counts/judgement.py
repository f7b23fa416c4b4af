"""Whether some columns are plainly read counts or shares, judged from a sample of their rows.

To mistake other data for counts would throw its totals away, so doubt means no.
"""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.counts.reads import depth_of

FEWEST_COLUMNS = 30
FEWEST_ROWS = 8
_MOST_BESIDE = 30  # other columns, such as an age or a site, at each end of a table
_WHOLES = (1, 100, 10**6)  # what shares add up to
_LEAST_OF_WHOLE = 0.8  # once rare taxa have been dropped
_DEEP = 500  # reads in a row, which is more than most documents have words
_SHALLOW = 100
_CLUMPED = 10  # times the variance of independent draws, where words have about 2
_UNEVEN = 4  # the ratio of a common column's mean to a rare one's
# What the leading tenth of the columns holds of the total. An image's histogram has less.
_DOMINANT_SHARES = 0.45
_DOMINANT_READS = 0.35
_FEW_READS = 20
_FEW_COLUMNS = 5
_MOST_ODD = 0.1  # of the columns
_SIGNIFICANCE = 0.01


def count_columns_in(values: Array, names: list[str] | None = None) -> Array | None:
    """The positions of the columns that hold counts or shares, or None if there are none."""
    values = values[np.isnan(values).mean(axis=1) < 0.5]
    if len(values) < FEWEST_ROWS:
        return None
    columns = np.flatnonzero(~(values < 0).any(axis=0) & ~np.isnan(values).all(axis=0))
    if len(columns) < max(FEWEST_COLUMNS, values.shape[1] / 2) or _are_words(names):
        return None
    values = np.nan_to_num(values[:, columns])
    if not np.isfinite(values.sum()) or _are_bounded(values):
        return None
    for find in (_shares_in, _reads_in):
        found = find(values)
        if found is not None and _is_a_census(values[:, found]):
            return columns[found]
    return None


def _are_words(names: list[str] | None) -> bool:
    """Long documents have counts much like a cell's, but their columns are short, plain words."""
    if names is None:
        return False
    words = (name.rpartition(":")[2] for name in names)
    return bool(np.mean([w.isalpha() and w.islower() and len(w) < 10 for w in words]) > 0.6)


def _shares_in(values: Array) -> Array | None:
    """The widest run of columns that adds up to one whole in every row."""
    width = values.shape[1]
    reach = min(_MOST_BESIDE, (width - FEWEST_COLUMNS) // 2) + 1
    before = np.cumsum(np.insert(values[:, : reach - 1], 0, 0, axis=1), axis=1)
    after = np.cumsum(np.insert(values[:, :-reach:-1], 0, 0, axis=1), axis=1)
    totals = np.subtract((values.sum(axis=1) - before.T)[:, None], after.T, order="C")
    totals.sort()  # which is several times as fast as np.quantile
    places = np.round(np.array([0.1, 0.5, 0.95]) * (len(values) - 1)).astype(int)
    low, middle, high = np.moveaxis(totals[:, :, places], 2, 0)
    is_whole = high - low < 0.01 * middle
    for whole in _WHOLES:
        is_whole |= (high < 1.001 * whole) & (middle > _LEAST_OF_WHOLE * whole)
    if not is_whole.any():
        return None
    spreads = np.where(is_whole, (high - low) * reciprocal(middle), np.inf)
    runs = np.argwhere(spreads <= 1.5 * spreads.min() + 1e-6)
    left, right = runs[runs.sum(axis=1).argmin()]
    found = np.arange(left, width - right)
    return found if _dominance(values[:, found]) > _DOMINANT_SHARES else None


def _reads_in(values: Array) -> Array | None:
    """The run of columns of whole numbers that grow with their row's total."""
    positive = np.count_nonzero(values, axis=0)
    fractional = np.count_nonzero(values != np.rint(values), axis=0)
    is_measured = fractional > positive / 2
    totals = values @ ~is_measured
    if is_measured.mean() > 0.5 or np.median(totals) < _SHALLOW:
        return None
    is_odd = is_measured | _are_too_steady(values) | _ignore_totals(values, totals)
    found = np.arange(_n_beside(is_odd), len(is_odd) - _n_beside(is_odd[::-1]))
    if is_measured[found].sum() <= _FEW_COLUMNS:  # more of them are estimated counts
        found = found[~is_measured[found]]
    if len(found) < FEWEST_COLUMNS or is_odd[found].mean() > _MOST_ODD:
        return None
    reads = values[:, found]
    smallest = np.min(reads, axis=1, where=reads > 0, initial=np.inf)
    if np.median(smallest) > _FEW_READS:  # intensities are never small
        return None
    return found if _dominance(reads) > _DOMINANT_READS or _rise_with_totals(reads) else None


def _dominance(values: Array) -> float:
    means = np.sort(values.mean(axis=0))
    return float(means[-len(means) // 10 :].sum() / (means.sum() or 1))


def _rise_with_totals(values: Array) -> bool:
    """Whether nearly all of the commoner columns are higher in the rows with higher totals."""
    means = values.mean(axis=0)
    common = values[:, means >= np.median(means)]
    return bool(np.mean(rank_correlations(common, values.sum(axis=1)) > 0) > 1 - _MOST_ODD)


def _are_too_steady(values: Array) -> Array:
    """The columns that vary less than counts must: flags, codes and scores."""
    means = values.mean(axis=0)
    n_rows = len(values)
    dispersions = n_rows * values.var(axis=0) * reciprocal(means)
    is_steady = dispersions < min(stats.chi2.ppf(_SIGNIFICANCE, n_rows - 1), 0.7 * n_rows)
    is_common_flag = (values.max(axis=0) == 1) & (means > 0.15)
    return (is_steady & (means > 0)) | is_common_flag


def _ignore_totals(values: Array, totals: Array) -> Array:
    """The columns, such as an age, whose share falls as the total rises, while they stay level."""
    ignores = np.zeros(values.shape[1], bool)
    is_level = values.std(axis=0) < values.mean(axis=0)
    common = np.flatnonzero(is_level & ((values > 0).mean(axis=0) > 0.8))
    of_values = rank_correlations(values[:, common], totals)
    of_shares = rank_correlations(values[:, common] * reciprocal(totals)[:, None], totals)
    is_falling = of_shares * np.sqrt(len(values)) < stats.norm.ppf(_SIGNIFICANCE)
    ignores[common] = is_falling & (np.abs(of_values) < -of_shares - 0.25)
    return ignores


def rank_correlations(columns: Array, other: Array) -> Array:
    """Spearman's correlation of each column with another one; 0 where either is constant."""
    ranks = stats.rankdata(np.column_stack([other, columns]), axis=0)
    ranks -= ranks.mean(axis=0)
    ranks *= reciprocal(np.linalg.norm(ranks, axis=0))
    return ranks[:, 0] @ ranks[:, 1:]


def _n_beside(is_odd: Array) -> int:
    """How many columns lead up to the last odd one, before three in a row look like counts."""
    count = 0
    for position in np.flatnonzero(is_odd[:_MOST_BESIDE]).tolist():
        if position - count < 3:
            count = position + 1
    return count


def _are_bounded(values: Array) -> bool:
    """Whether many columns reach one ceiling, as pixels and flags do."""
    highest = values.max(axis=0)
    is_capped = np.mean(highest == highest.max()) > 0.02 + 1 / len(highest)
    are_flags = np.sum(highest == 1) > 0.6 * np.count_nonzero(highest)
    return bool(is_capped or are_flags)


def _is_a_census(values: Array) -> bool:
    """Whether each row counts many things of a few common kinds and many rare ones."""
    totals = values.sum(axis=1)
    if _are_bounded(values) or not totals.any():
        return False
    shares = values[totals > 0] / totals[totals > 0, None]
    means = shares.mean(axis=0)
    rare, common = np.quantile(means[means > 0], [0.1, 0.9])
    if common < _UNEVEN * rare:
        return False
    depths = np.array([depth_of(row) for row in shares])
    is_known = ~np.isnan(depths)
    if is_known.mean() < 0.5:  # estimated shares, in which what was not detected is 0
        return bool((shares == 0).mean() > 0.02)
    depth = np.median(depths[is_known])
    leading = np.argsort(means)[-10:]
    dispersion = depth * np.median(shares[:, leading].var(axis=0) * reciprocal(means[leading]))
    return bool(depth >= _DEEP or (depth >= _SHALLOW and dispersion >= _CLUMPED))
