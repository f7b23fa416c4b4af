"""How well scores rank the rows of one class above the others."""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array


def area_under_roc(positive: Array, scores: Array) -> float:
    """How often a positive outranks a negative."""
    mean_rank = stats.rankdata(scores)[positive].mean()
    return float((mean_rank - (positive.sum() + 1) / 2) / (~positive).sum())


def average_precision(positive: Array, scores: Array) -> float:
    """The mean, over the positives, of the precision at each one's score."""
    if not positive.any():
        return np.nan
    every, own = np.sort(-scores), np.sort(-scores[positive])
    return float(np.mean(own.searchsorted(own, "right") / every.searchsorted(own, "right")))
