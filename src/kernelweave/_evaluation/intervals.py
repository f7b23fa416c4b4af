"""The arithmetic of 95% intervals. docs/methods.md gives the methods.

A margin is half an interval's width. An influence is one independent part of an estimate's error.
"""

import numpy as np
from scipy import stats

from kernelweave._arrays import Array

UPPER_QUANTILE = 0.975
_LARGEST_EXPONENT = 10  # an end that is further off says only that there is none


def margin_from(influences: Array) -> float:
    """The margin of an estimate, by Student's t."""
    count = len(influences)
    if count < 2:
        return np.inf
    error = np.sqrt(influences @ influences * count / (count - 1))
    return float(stats.t.ppf(UPPER_QUANTILE, count - 1) * error)


def paired_margin(by_split: Array, influences: Array, tested_per_trained: float) -> float:
    """The margin of a difference, from its value in each split and the units' influences.

    Splits share training rows, so their variance takes Nadeau and Bengio's correction. A few splits
    can also agree by luck, so the margin is never less than that of the units.
    """
    count = len(by_split)
    if count < 2:
        return margin_from(influences)
    correction = np.sqrt(1 + count * tested_per_trained)
    split_influences = (by_split - by_split.mean()) / count * correction
    return max(margin_from(influences), margin_from(split_influences))


def error_interval(value: float, margin: float, best: float) -> Array:
    """The ends of an interval that is symmetric in the logarithm of the distance from `best`."""
    error = value - best
    reach = margin / abs(error) if error else 0.0
    if reach > _LARGEST_EXPONENT:
        reach = np.inf
    return best + error * np.exp([-reach, reach])


def share_interval(value: float, margin: float, *, fewest: float, most: float) -> Array:
    """The ends of Wilson's interval, at the number of rows that the margin implies.

    That is Korn and Graubard's method. The number is at `most` so many, and the `fewest` if the
    margin implies none.
    """
    z = stats.norm.ppf(UPPER_QUANTILE)
    variance = value * (1 - value)
    n_rows = fewest
    if margin > 1e-9 and variance > 0:
        n_rows = min(variance * (z / margin) ** 2, most)
    centre = n_rows * value + z**2 / 2
    reach = z * np.sqrt(n_rows * variance + z**2 / 4)
    ends = np.array([centre - reach, centre + reach]) / (n_rows + z**2)
    return np.clip(ends, [0, value], [value, 1])
