"""The difference between two methods over all splits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array

_LEVEL = 0.95


@dataclass
class Difference:
    """How much better a method is than `baseline`, in accuracy or R², with a 95% interval."""

    baseline: str
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no clear difference"


def paired_difference(
    baseline: str, by_split: list[Array], units: list[Array], tested_per_trained: float
) -> Difference:
    """From each tested sample's difference in gain; `units` holds its group, or its own number.

    Splits share training rows, so their variance takes Nadeau and Bengio's correction. A few
    splits can also agree by luck, so the interval is never narrower than that of the samples.
    """
    means = np.array([gains.mean() for gains in by_split])
    means = means[np.isfinite(means)]
    if not len(means):
        return Difference(baseline, np.nan, np.nan, np.nan)
    # However often a sample is tested, it is one piece of evidence.
    pooled = pd.Series(np.concatenate(by_split)).dropna()
    totals = (pooled - pooled.mean()).groupby(np.concatenate(units)[pooled.index]).sum()
    margins = [_margin((totals**2).sum() / len(pooled) ** 2, len(totals))]
    if len(means) > 1:
        margins.append(
            _margin(means.var() * (1 + len(means) * tested_per_trained) / len(means), len(means))
        )
    mean, margin = float(means.mean()), max(margins)
    return Difference(baseline, mean, mean - margin, mean + margin)


def _margin(plain_variance: float, count: int) -> float:
    if count < 2:
        return np.inf
    error = np.sqrt(plain_variance * count / (count - 1))
    return float(stats.t.ppf((1 + _LEVEL) / 2, count - 1) * error)
