"""Scores of one split, and the difference between two methods over all splits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}
_LEVEL = 0.95


def class_scores(truth: Array, predicted: Array, ranking: Array) -> dict[str, float]:
    """`truth` and `predicted` are class codes; `ranking` has a column for each class."""
    size = ranking.shape[1]
    hits = np.bincount(truth[truth == predicted], minlength=size)
    actual, claimed = (np.bincount(codes, minlength=size) for codes in (truth, predicted))
    tested, seen = actual > 0, actual + claimed > 0
    areas = [
        area(truth == k, ranking[:, k]) for k in np.flatnonzero(tested & (actual < len(truth)))
    ]
    return {
        "accuracy": hits.sum() / len(truth),
        "balanced_accuracy": np.mean(hits[tested] / actual[tested]),
        "macro_f1": np.mean(2 * hits[seen] / (actual + claimed)[seen]),
        "auc": float(np.mean(areas)) if areas else np.nan,
    }


def area(positive: Array, ranking: Array) -> float:
    """The area under the ROC curve: how often a positive outranks a negative."""
    n_positive, n_negative = positive.sum(), (~positive).sum()
    mean_rank = stats.rankdata(ranking)[positive].mean()
    return float((mean_rank - (n_positive + 1) / 2) / n_negative)


def target_scores(truth: Array, predicted: Array) -> dict[str, float]:
    errors = truth - predicted
    return {
        "r2": gains(truth, predicted, regression=True).mean(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.abs(errors).mean(),
    }


def gains(truth: Array, predicted: Array, regression: bool) -> Array:
    """Each sample's part in the leading score, whose mean is the accuracy or R²."""
    if not regression:
        return (truth == predicted).astype(float)
    return 1 - (truth - predicted) ** 2 / (truth.var() or np.nan)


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
    means = np.array([own.mean() for own in by_split])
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
