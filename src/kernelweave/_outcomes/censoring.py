"""Statistics of censored times. `values` is (n_rows, 2): a time, and 1 for an event or else 0."""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array, reciprocal


def life_table(values: Array, times: Array) -> tuple[Array, Array]:
    """How many rows are at risk at each of these ascending times, and how many have an event."""
    events = np.sort(values[values[:, 1] > 0, 0])
    at_risk = len(values) - np.sort(values[:, 0]).searchsorted(times)
    return at_risk * 1.0, events.searchsorted(times, "right") - events.searchsorted(times)


def kaplan_meier(values: Array, times: Array, of_censoring: bool = False) -> Array:
    """The probability of lasting beyond these times. Where they tie, events precede censoring."""
    steps, counts = np.unique(values[:, 0], return_counts=True)
    at_risk, events = life_table(values, steps)
    hazards = (counts - events) * reciprocal(at_risk - events) if of_censoring else events / at_risk
    return np.r_[1, np.cumprod(1 - hazards)][steps.searchsorted(times, "right")]


def log_rank(values: Array, categories: Array) -> float:
    """The p-value of the test that survival is the same in every category."""
    times = np.unique(values[values[:, 1] > 0, 0])
    tables = [life_table(values[categories == kind], times) for kind in np.unique(categories)]
    at_risk, events = map(np.array, zip(*tables, strict=True))
    everyone, deaths = at_risk.sum(axis=0), events.sum(axis=0)
    shares, spread = at_risk / everyone, deaths * (everyone - deaths) * reciprocal(everyone - 1)
    excess = (events - shares * deaths).sum(axis=1)
    covariance = np.diag(shares @ spread) - shares * spread @ shares.T
    solved, _, degrees, _ = np.linalg.lstsq(covariance, excess, 1e-10)
    return float(stats.chi2.sf(excess @ solved, degrees)) if degrees else 1.0


def concordant_pairs(
    values: Array, risks: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """For each row with an event: the weight of the rows that outlast it and have a lower risk,
    with ties counting half, and the weight of all that outlast it.

    Two places in time first differ at one bit, so a sort for each bit meets every pair once.
    """
    weights = np.ones(len(values)) if weights is None else weights
    # A row that is censored at the time of an event outlasts it.
    by_time = np.unique(values[:, 0], return_inverse=True)[1]
    places = np.unique(2 * by_time + (values[:, 1] == 0), return_inverse=True)[1]
    ranks, concordant = np.unique(risks, return_inverse=True)[1], np.zeros(len(values))
    for bit in range(int(places.max()).bit_length()):
        is_later, blocks = (places >> bit) % 2 == 1, (places >> bit + 1) * len(values)
        order = np.argsort(later := (blocks + ranks)[is_later])
        later, totals = later[order], np.r_[0, weights[is_later][order].cumsum()]
        rows = np.flatnonzero(~is_later & (values[:, 1] > 0))
        below = totals[later.searchsorted(blocks[rows] + ranks[rows])]
        through = totals[later.searchsorted(blocks[rows] + ranks[rows], "right")]
        concordant[rows] += (below + through) / 2 - totals[later.searchsorted(blocks[rows])]
    outlasting = weights.sum() - np.bincount(places, weights).cumsum()[places]
    return concordant, outlasting * values[:, 1]


def weighted_share(concordant: Array, comparable: Array, weights: Array) -> float:
    total = weights @ comparable
    return float(weights @ concordant / total) if total > 1e-9 * weights.max(initial=0) else np.nan
