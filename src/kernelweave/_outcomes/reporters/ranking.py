"""How well scores rank the rows of one class above the others.

These equal scikit-learn's metrics, but take the score −∞ for a class that a model never saw, and
are quick enough for the jackknife.
"""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array


def area_under_roc(is_positive: Array, scores: Array) -> float:
    """How often a positive outranks a negative."""
    n_positive = np.count_nonzero(is_positive)
    n_negative = len(is_positive) - n_positive
    mean_rank = stats.rankdata(scores)[is_positive].mean()
    return float((mean_rank - (n_positive + 1) / 2) / n_negative)


def average_precision(is_positive: Array, scores: Array) -> float:
    """The mean, over the positives, of the precision at each one's score."""
    if not is_positive.any():
        return np.nan
    every = np.sort(-scores)
    positives = np.sort(-scores[is_positive])
    n_found = positives.searchsorted(positives, "right")
    n_claimed = every.searchsorted(positives, "right")
    return float(np.mean(n_found / n_claimed))
