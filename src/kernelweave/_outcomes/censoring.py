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


def kaplan_meier(values: Array, times: Array, of_censoring: bool = False) -> Array:
    """The probability of lasting beyond these times. Where they tie, events precede censoring."""
    steps, counts = np.unique(values[:, 0], return_counts=True)
    at_risk, events = life_table(values, steps)
    hazards = events / at_risk
    if of_censoring:
        n_censored = (counts - events).astype(np.float64)
        hazards = n_censored * reciprocal(at_risk - events)
    curve = np.append(1, np.cumprod(1 - hazards))
    return curve[steps.searchsorted(times, "right")]


def log_rank(values: Array, categories: Array) -> float:
    """The p-value of the test that survival is the same in every category."""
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
    covariance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    solved, _, degrees, _ = np.linalg.lstsq(covariance, excess, rcond=1e-10)
    if degrees == 0:
        return 1.0
    return float(stats.chi2.sf(excess @ solved, degrees))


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
