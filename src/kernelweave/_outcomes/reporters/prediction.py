"""An estimator's answer for some rows, in one form for every kind of outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Index


@dataclass
class Prediction:
    """The predicted `values`, encoded as by the outcome, and any `scores` that go with them.

    Classes have a column of scores for each class, and survival has one for each time.
    """

    values: Array
    scores: Array
    are_probabilities: bool = False

    @classmethod
    def without_scores(cls, values: Array) -> Self:
        return cls(values, np.empty((len(values), 0)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        values = np.concatenate([part.values for part in parts])
        scores = np.concatenate([part.scores for part in parts])
        return cls(values, scores, parts[0].are_probabilities)

    def take(self, rows: Index) -> Self:
        return replace(self, values=self.values[rows], scores=self.scores[rows])
