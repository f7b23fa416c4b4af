"""From held-out predictions to scores and their 95% intervals. docs/results.md has the methods."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._evaluation.metrics import METRICS
from kernelweave._outcomes.outcome import Prediction, Supervised

_LEVEL = 0.95
_BLOCKS = 20, 100
# A row that is tested in one split trains in others, which ties the splits' errors together. In
# simulations that raises the variance by up to this factor.
_SHARED_TRAINING = 1.75


@dataclass
class Difference:
    """How much better a method is than a baseline on the same splits, with a 95% interval.

    An `Evaluation` holds these in `differences` and `against_reference`. Each parameter is kept as
    an attribute of the same name.

    Parameters
    ----------
    baseline : str
        The name of the method that is compared against.
    mean : float
        The mean gain, in the evaluation's metric. It is positive if the method is the better, also
        where the metric is an error.
    low : float
        The lower bound of the interval.
    high : float
        The upper bound of the interval.

    Examples
    --------
    >>> import kernelweave as kw
    >>> kw.Difference("rna alone", mean=0.02, low=-0.01, high=0.05).verdict
    'no clear difference'
    """

    baseline: str
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """It is "better" or "worse", or "no clear difference" if the interval holds 0."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no clear difference"


@dataclass
class Scoreboard:
    """Each list has an entry for each split. `units` holds each tested row's group, or its own
    number: however often a unit is tested, it is one piece of evidence.
    """

    outcome: Supervised
    truths: list[Array]
    units: list[Array]
    tested_per_trained: float
    predictions: dict[Any, list[Prediction]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._by_split: dict[Any, pd.DataFrame] = {}
        self._influences: dict[Any, pd.DataFrame] = {}

    def by_split(self, name: Any) -> pd.DataFrame:
        """Splits by metrics."""
        if name not in self._by_split:
            scores = map(self.outcome.metrics, self.truths, self.predictions[name])
            self._by_split[name] = pd.DataFrame(scores)
        return self._by_split[name]

    def pooled(self, name: Any) -> tuple[Array, Prediction]:
        parts = self.predictions[name]
        values = np.concatenate([part.values for part in parts])
        scores = np.concatenate([part.scores for part in parts])
        return np.concatenate(self.truths), Prediction(values, scores, parts[0].are_probabilities)

    def undefined(self, name: Any) -> list[str]:
        """The metrics that some split cannot give, and that are therefore pooled."""
        scores = self.by_split(name)
        lacking = self.outcome.need_every_stratum if self._lacks_strata else ()
        return [metric for metric in scores if metric in lacking or scores[metric].hasnans]

    @cached_property
    def _lacks_strata(self) -> bool:
        return len({tuple(np.unique(self.outcome.strata(truth))) for truth in self.truths}) > 1

    def means(self, name: Any) -> pd.Series:
        means = self.by_split(name).mean()
        if undefined := self.undefined(name):
            means[undefined] = pd.Series(self.outcome.metrics(*self.pooled(name)))[undefined]
        return means

    def best(self, names: list[str], metric: str) -> str:
        scores = pd.Series({name: self.means(name)[metric] for name in names})
        return (scores * METRICS[metric].sign).fillna(-np.inf).idxmax()

    def intervals(self, name: Any) -> dict[str, tuple[float, float]]:
        """A mean over small splits is biased, so each interval covers the pooled score's too."""
        truth, prediction = self.pooled(name)
        pooled, found = self.outcome.metrics(truth, prediction), {}
        distinct = truth[np.unique(np.concatenate(self.units), return_index=True)[1]]
        inflation = _SHARED_TRAINING if len(self.truths) > 1 else 1
        n_rows = min(len(truth), round(len(self.truths[0]) * (1 + 1 / self.tested_per_trained)))
        for metric, mean in self.means(name).items():
            margin = _margin(self._influence(name)[metric].to_numpy()) * inflation**0.5
            most = self.outcome.evidence(truth, metric) * n_rows / len(truth) / inflation
            fewest = min(self.outcome.evidence(distinct, metric), most) or 1
            ends = [_around(x, margin, metric, fewest, most) for x in (mean, pooled[metric])]
            found[metric] = float(np.min(ends)), float(np.max(ends))
        return found

    def difference(self, name: Any, baseline: str, metric: str) -> Difference:
        sign, ours, theirs = METRICS[metric].sign, self.by_split(name), self.by_split(baseline)
        if metric == ours.columns[0] and (gains := self._gains(name, baseline)) is not None:
            influence = (gains - gains.mean()).groupby(level=0).sum() / max(len(gains), 1)
        else:
            influence = self._influence(name)[metric] - self._influence(baseline)[metric]
        is_pooled = metric in self.undefined(name)
        by_split = (ours[metric] - theirs[metric]).to_numpy()[: 0 if is_pooled else None]
        margin = paired_margin(by_split, influence.to_numpy(), self.tested_per_trained)
        mean = float(sign * (self.means(name)[metric] - self.means(baseline)[metric]))
        return Difference(baseline, mean, mean - margin, mean + margin)

    def _gains(self, name: Any, baseline: str) -> pd.Series | None:
        """Each tested row's part in the difference, by unit, if the metric is a mean over rows."""

        def by_row(key: Any) -> Array:
            return np.concatenate(list(map(self.outcome.gains, self.truths, self.predictions[key])))

        gains = by_row(name) - by_row(baseline)
        return pd.Series(gains, np.concatenate(self.units)) if np.isfinite(gains).all() else None

    def _influence(self, name: Any) -> pd.DataFrame:
        """The jackknife: how far each of some blocks of units moves each pooled score."""
        if name not in self._influences:
            truth, prediction = self.pooled(name)
            units = pd.factorize(np.concatenate(self.units))[0]
            count = min(
                int(np.clip(10**6 // (1 + prediction.scores.size), *_BLOCKS)), units.max() + 1
            )
            blocks = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
            kept = [blocks != block for block in range(count)] if count > 1 else [blocks == 0]
            scores = pd.DataFrame(self.outcome.metrics(truth[k], prediction.take(k)) for k in kept)
            self._influences[name] = (scores.mean() - scores).fillna(0) * (1 - 1 / count)
        return self._influences[name]


def paired_margin(by_split: Array, influence: Array, tested_per_trained: float) -> float:
    """Splits share training rows, so their variance takes Nadeau and Bengio's correction. A few
    splits can also agree by luck, so the margin is never less than that of the units.
    """
    if (count := len(by_split)) < 2:
        return _margin(influence)
    spread = (by_split - by_split.mean()) / count * np.sqrt(1 + count * tested_per_trained)
    return max(_margin(influence), _margin(spread))


def _margin(influence: Array) -> float:
    """From the independent parts of an estimate's error."""
    if (count := len(influence)) < 2:
        return np.inf
    error = np.sqrt(influence @ influence * count / (count - 1))
    return float(stats.t.ppf((1 + _LEVEL) / 2, count - 1) * error)


def _around(value: float, margin: float, name: str, fewest: float, most: float) -> Array:
    """An error's interval is symmetric in its logarithm. A share's is Wilson's, at the number of
    rows that the margin implies, as by Korn and Graubard; or at the `fewest` if it implies none.
    """
    metric, sides = METRICS[name], np.array([-1.0, 1.0])
    if not metric.is_share:
        error = value - metric.best
        return metric.best + error * np.exp(sides * min(margin / (abs(error) or 1), 50))
    z, spread = stats.norm.ppf((1 + _LEVEL) / 2), value * (1 - value)
    count = min(spread * (z / margin) ** 2, most) if margin > 1e-9 and spread > 0 else fewest
    reach = z * np.sqrt(count * spread + z**2 / 4)
    ends = (count * value + z**2 / 2 + sides * reach) / (count + z**2)
    return np.clip(ends, [0, value], [value, 1])
