"""What a method's held-out predictions show within each group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._evaluation.intervals import UPPER_QUANTILE
from kernelweave._evaluation.scoreboard import Scores

_SHUFFLES = 50


@dataclass
class Chance:
    """A score by chance: its `mean`, and the `highest` within its 95% interval."""

    mean: float
    highest: float


@dataclass
class GroupScores:
    """The `scores` of some tested `rows`, with their `groups`, for one split after another.

    `names` has the name of each group, if the user gave them.
    """

    scores: Scores
    rows: Array
    groups: Array
    names: Array | None

    @cached_property
    def n_groups(self) -> int:
        return len(np.unique(self.groups))

    @cached_property
    def table(self) -> pd.DataFrame | None:
        """A row for each named group, with its number of samples and its scores."""
        if self.names is None:
            return None
        board = self.scores.board
        found = {}
        for name, tested in pd.Series(self.rows).groupby(self.names[self.groups]):
            places = tested.index.to_numpy()
            prediction = self.scores.pooled_prediction.take(places)
            scores = board.scorer.scores(board.pooled_truth[places], prediction)
            found[name] = {"n_samples": tested.nunique(), **scores}
        return pd.DataFrame.from_dict(found, orient="index").rename_axis("group")

    @property
    def are_mixed(self) -> bool:
        """Whether any group has more than one outcome."""
        return bool(self._is_mixed.any())

    @property
    def are_mostly_mixed(self) -> bool:
        return bool(self._is_mixed.mean() > 0.5)

    @cached_property
    def _is_mixed(self) -> pd.Series:
        labels = pd.DataFrame(self.scores.board.pooled_truth)
        return (labels.groupby(self.groups).nunique() > 1).any(axis=1)

    def chance(self, metric: str) -> Chance:
        """What the same predictions score on labels that are shuffled within each group."""
        random = np.random.default_rng(0)
        # A row that is tested twice keeps one label.
        _, firsts, places = np.unique(self.rows, return_index=True, return_inverse=True)
        groups = self.groups[firsts]
        truth = self.scores.board.pooled_truth[firsts]
        by_group = np.argsort(groups, kind="stable")
        labels = np.empty_like(truth)
        shuffled = pd.Series(np.nan, range(_SHUFFLES))
        for number in range(_SHUFFLES):
            labels[by_group] = truth[np.lexsort((random.random(len(groups)), groups))]
            shuffled[number] = self.scores.mean_against(labels[places], metric)
        variance = shuffled.var() * (1 + 1 / _SHUFFLES) * self.scores.board.inflation
        margin = stats.t.ppf(UPPER_QUANTILE, _SHUFFLES - 1) * np.sqrt(variance)
        return Chance(shuffled.mean(), shuffled.mean() + margin)
