"""From held-out predictions to scores, their 95% intervals, and differences between methods."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._evaluation.intervals import (
    error_interval,
    margin_from,
    paired_margin,
    share_interval,
)
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Scorer

# The jackknife has fewer blocks where each would score more than its share of this many numbers.
_JACKKNIFE_NUMBERS = 10**6
_FEWEST_BLOCKS = 20
_MOST_BLOCKS = 100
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
        if self.low > 0:
            return "better"
        if self.high < 0:
            return "worse"
        return "no clear difference"


@dataclass
class Scoreboard:
    """What every method is scored against: the true labels of each split's test rows.

    `units` holds each tested row's group, or its own number, for one split after another. However
    often a unit is tested, it is one piece of evidence.
    """

    scorer: Scorer
    truths: list[Array]
    units: Array
    tested_per_trained: float

    @cached_property
    def pooled_truth(self) -> Array:
        return np.concatenate(self.truths)

    @cached_property
    def distinct_truth(self) -> Array:
        """One label for each stratum of each unit."""
        strata = self.scorer.outcome.strata(self.pooled_truth)
        _, firsts = np.unique(self.units * (strata.max() + 1) + strata, return_index=True)
        return self.pooled_truth[firsts]

    @property
    def inflation(self) -> float:
        """The factor on a variance that allows for the splits' shared training rows."""
        return _SHARED_TRAINING if len(self.truths) > 1 else 1

    @cached_property
    def some_split_lacks_a_stratum(self) -> bool:
        strata = {tuple(np.unique(self.scorer.outcome.strata(truth))) for truth in self.truths}
        return len(strata) > 1


@dataclass
class Scores:
    """One method's `predictions` in each split, and how they score."""

    name: str
    board: Scoreboard
    predictions: list[Prediction]

    @cached_property
    def by_split(self) -> pd.DataFrame:
        """A row for each split and a column for each metric."""
        return pd.DataFrame(map(self.board.scorer.scores, self.board.truths, self.predictions))

    @cached_property
    def pooled_prediction(self) -> Prediction:
        return Prediction.joined(self.predictions)

    @cached_property
    def pooled(self) -> dict[str, float]:
        """The scores of all splits' predictions together."""
        return self.board.scorer.scores(self.board.pooled_truth, self.pooled_prediction)

    def is_pooled(self, metric: str) -> bool:
        """Whether some split cannot give this metric, so that the pooled score stands for it."""
        if self.by_split[metric].hasnans:
            return True
        needs_every_stratum = self.board.scorer.metrics[metric].needs_every_stratum
        return needs_every_stratum and self.board.some_split_lacks_a_stratum

    def values(self, metric: str) -> pd.Series:
        """The score of each split, or the one pooled score."""
        if self.is_pooled(metric):
            return pd.Series([self.pooled[metric]])
        return self.by_split[metric]

    @cached_property
    def means(self) -> pd.Series:
        """The score that is reported for each metric."""
        return pd.Series({metric: self.values(metric).mean() for metric in self.by_split})

    def mean_against(self, truth: Array, metric: str) -> float:
        """What would be reported for a metric if these were the pooled labels."""
        scorer = self.board.scorer
        if self.is_pooled(metric):
            return scorer.scores(truth, self.pooled_prediction)[metric]
        truths = np.split(truth, np.cumsum(list(map(len, self.board.truths)))[:-1])
        by_split = map(scorer.scores, truths, self.predictions)
        return float(np.mean([scores[metric] for scores in by_split]))

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {metric: self._interval(metric) for metric in self.by_split}

    def _interval(self, metric: str) -> tuple[float, float]:
        board = self.board
        form = board.scorer.metrics[metric]
        margin = margin_from(self.influences[metric].to_numpy()) * board.inflation**0.5
        # A mean over small splits is biased, so the interval covers the pooled score's too.
        scores = [self.means[metric], self.pooled[metric]]
        if form.is_share:
            most = self._most_rows(metric) / board.inflation
            fewest = min(board.scorer.effective_size(board.distinct_truth, metric), most) or 1
            ends = [share_interval(score, margin, fewest=fewest, most=most) for score in scores]
        else:
            ends = [error_interval(score, margin, form.best) for score in scores]
        highest = max(form.span, form.best, *scores)
        return float(np.min(ends)), float(min(np.max(ends), highest))

    def _most_rows(self, metric: str) -> float:
        """The most independent rows that the tested ones are worth, with repeats counted once."""
        board = self.board
        n_tested = len(board.pooled_truth)
        n_in_data = round(len(board.truths[0]) * (1 + 1 / board.tested_per_trained))
        worth = board.scorer.effective_size(board.pooled_truth, metric)
        return worth * min(n_tested, n_in_data) / n_tested

    @cached_property
    def influences(self) -> pd.DataFrame:
        """The jackknife: how far each of some blocks of units moves each pooled score."""
        truth = self.board.pooled_truth
        prediction = self.pooled_prediction
        units, distinct = pd.factorize(self.board.units)
        affordable = _JACKKNIFE_NUMBERS // (1 + prediction.scores.size)
        n_blocks = min(int(np.clip(affordable, _FEWEST_BLOCKS, _MOST_BLOCKS)), len(distinct))
        if n_blocks == 1:
            return pd.DataFrame([dict.fromkeys(self.pooled, 0.0)])
        unit_blocks = np.random.default_rng(0).permutation(len(distinct)) % n_blocks
        blocks = unit_blocks[units]
        without_each = []
        for block in range(n_blocks):
            kept = blocks != block
            without_each.append(self.board.scorer.scores(truth[kept], prediction.take(kept)))
        scores = pd.DataFrame(without_each)
        return (scores.mean() - scores).fillna(0) * (1 - 1 / n_blocks)

    @cached_property
    def by_row(self) -> Array | None:
        """Each tested row's part in the default metric, if that is a mean over rows."""
        parts = []
        for truth, prediction in zip(self.board.truths, self.predictions, strict=True):
            part = self.board.scorer.scores_by_row(truth, prediction)
            if part is None or not np.isfinite(part).all():
                return None
            parts.append(part)
        return np.concatenate(parts)

    def against(self, baseline: "Scores", metric: str) -> Difference:
        """How much better this method is than another."""
        influences = self._paired_influences(baseline, metric)
        if self.is_pooled(metric):
            margin = margin_from(influences)
        else:
            by_split = self.by_split[metric] - baseline.by_split[metric]
            margin = paired_margin(by_split.to_numpy(), influences, self.board.tested_per_trained)
        form = self.board.scorer.metrics[metric]
        mean = float(form.sign * (self.means[metric] - baseline.means[metric]))
        low, high = np.clip([mean - margin, mean + margin], -form.span, form.span).tolist()
        return Difference(baseline.name, mean, low, high)

    def _paired_influences(self, baseline: "Scores", metric: str) -> Array:
        """The parts of a difference's error: exact for a mean over rows, else by the jackknife."""
        is_default = metric == self.by_split.columns[0]
        if is_default and self.by_row is not None and baseline.by_row is not None:
            gains = pd.Series(self.by_row - baseline.by_row)
            by_unit = (gains - gains.mean()).groupby(self.board.units).sum()
            return by_unit.to_numpy() / max(len(gains), 1)
        return (self.influences[metric] - baseline.influences[metric]).to_numpy()


def best_of(methods: list[Scores], metric: str) -> Scores:
    """The method with the best score, and of equal ones the first."""
    sign = methods[0].board.scorer.metrics[metric].sign
    merits = pd.Series([sign * method.means[metric] for method in methods])
    return methods[merits.fillna(-np.inf).argmax()]
