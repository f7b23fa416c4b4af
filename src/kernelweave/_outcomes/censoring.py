"""Statistics of censored times. `values` is (n_rows, 2): a time, and 1 for an event or else 0."""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array, reciprocal


def event_times(values: Array) -> Array:
    """The times of the rows that had an event."""
    return values[values[:, 1] > 0, 0]


def life_table(values: Array, times: Array) -> tuple[Array, Array]:
    """How many rows are at risk at each of these ascending times, and how many have an event."""
    at_risk = len(values) - np.sort(values[:, 0]).searchsorted(times)
    events = np.sort(event_times(values))
    n_events = events.searchsorted(times, "right") - events.searchsorted(times, "left")
    return at_risk.astype(np.float64), n_events


def kaplan_meier(values: Array, times: Array) -> Array:
    """The probability of lasting beyond these times."""
    steps = np.unique(values[:, 0])
    at_risk, events = life_table(values, steps)
    curve = np.append(1, np.cumprod(1 - events / at_risk))
    return curve[steps.searchsorted(times, "right")]


def kaplan_meier_band(values: Array, times: Array) -> tuple[Array, Array]:
    """The ends of the curve's 95% interval at each time: Greenwood's, on the log-log scale."""
    steps = np.unique(values[:, 0])
    at_risk, events = life_table(values, steps)
    variances = np.append(0, np.cumsum(events * reciprocal(at_risk * (at_risk - events))))
    errors = np.sqrt(variances[steps.searchsorted(times, "right")])
    curve = kaplan_meier(values, times)
    hazards = -np.log(np.where(curve > 0, curve, 1))
    factors = np.exp(stats.norm.ppf(0.975) * errors * reciprocal(hazards))
    return curve**factors, curve ** (1 / factors)


def still_followed(values: Array, times: Array) -> Array:
    """G(t−), the probability of not being censored before each of these times.

    Where they tie, events precede censoring, so this is the chance that an event then is seen.
    """
    steps, counts = np.unique(values[:, 0], return_counts=True)
    at_risk, events = life_table(values, steps)
    curve = np.append(1, np.cumprod(1 - (counts - events) * reciprocal(at_risk - events)))
    return curve[steps.searchsorted(times, "left")]


def log_rank(values: Array, categories: Array) -> float:
    """The p-value of the test that survival is the same in every category."""
    excess, covariance = _excess_events(values, categories)
    solved, _, degrees, _ = np.linalg.lstsq(covariance, excess, rcond=1e-10)
    if degrees == 0:
        return 1.0
    return float(stats.chi2.sf(excess @ solved, degrees))


def log_rank_trend(values: Array, levels: Array, groups: Array | None = None) -> float:
    """The z of the log-rank test for trend, which is positive if higher levels have events sooner.

    The rows of one of the `groups` may be alike, so the variance is at least that between groups.
    """
    excess, covariance = _excess_events(values, levels)
    distinct = np.unique(levels)
    variance = distinct @ covariance @ distinct
    if groups is not None and np.ptp(groups) > 0:
        residuals = _trend_residuals(values, levels)
        by_group = np.bincount(_dense_ranks(groups), residuals - residuals.mean())
        variance = max(variance, len(by_group) * by_group.var(ddof=1))
    if variance < 1e-10:
        return 0.0
    return float(distinct @ excess / np.sqrt(variance))


def _trend_residuals(values: Array, levels: Array) -> Array:
    """Each row's part in the trend: its level's excess at its event, less that while at risk."""
    places = _dense_ranks(values[:, 0])
    at_risk, events = life_table(values, np.unique(values[:, 0]))
    mean_levels = np.bincount(places, levels)[::-1].cumsum()[::-1] / at_risk
    hazards = events / at_risk
    expected = levels * hazards.cumsum()[places] - (mean_levels * hazards).cumsum()[places]
    return values[:, 1] * (levels - mean_levels[places]) - expected


def _excess_events(values: Array, categories: Array) -> tuple[Array, Array]:
    """Each category's events less those expected if all were alike, and their covariance."""
    times = np.unique(event_times(values))
    distinct = np.unique(categories)
    at_risk = np.empty((len(distinct), len(times)))
    events = np.empty_like(at_risk)
    for row, category in enumerate(distinct):
        at_risk[row], events[row] = life_table(values[categories == category], times)
    all_at_risk = at_risk.sum(axis=0)
    all_events = events.sum(axis=0)
    shares = at_risk / all_at_risk
    excess = (events - shares * all_events).sum(axis=1)
    # At each time, the events fall among the categories by the hypergeometric distribution.
    spread = all_events * (all_at_risk - all_events) * reciprocal(all_at_risk - 1)
    return excess, np.diag(shares @ spread) - (shares * spread) @ shares.T


def concordant_pairs(
    values: Array, risks: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """The two counts of a concordance index, for each row with an event.

    They are the weight of the rows that outlast it and have a lower risk, with ties counting half,
    and the weight of all that outlast it.
    """
    n_rows = len(values)
    if weights is None:
        weights = np.ones(n_rows)
    has_event = values[:, 1] > 0
    # A row that is censored at the time of an event outlasts it.
    by_time = 2 * _dense_ranks(values[:, 0])
    places = _dense_ranks(np.where(has_event, by_time, by_time + 1))
    ranks = _dense_ranks(risks)

    # Two places first differ at one bit, so a sort for each bit meets every pair once. Rows whose
    # places agree above the bit form a block, and keys order the rows by block and then by risk.
    concordant = np.zeros(n_rows)
    for bit in range(int(places.max()).bit_length()):
        is_later = (places >> bit) % 2 == 1
        block_starts = (places >> (bit + 1)) * n_rows
        keys = block_starts + ranks
        order = np.argsort(keys[is_later])
        later_keys = keys[is_later][order]
        totals = np.append(0, weights[is_later][order].cumsum())
        rows = np.flatnonzero(has_event & ~is_later)
        before_block = totals[later_keys.searchsorted(block_starts[rows])]
        below = totals[later_keys.searchsorted(keys[rows], "left")]
        through = totals[later_keys.searchsorted(keys[rows], "right")]
        concordant[rows] += (below + through) / 2 - before_block

    outlasting = weights.sum() - np.bincount(places, weights).cumsum()[places]
    return concordant, np.where(has_event, outlasting, 0)


def weighted_share(concordant: Array, comparable: Array, weights: Array) -> float:
    """The concordance index from `concordant_pairs`, or NaN if no pair is comparable."""
    total = weights @ comparable
    if total > 1e-9 * weights.max(initial=0):
        return float(weights @ concordant / total)
    return np.nan


def _dense_ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
