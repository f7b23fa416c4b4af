"""Detecting one of two classes, by a threshold on its probability."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelweave._checks import listing
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.reporters.prediction import Prediction


@dataclass
class Detection:
    """Two classes, of which the one with the code `positive` is to be detected.

    A model's thresholds are on the probability of the second class, whichever is the positive one.
    """

    outcome: Classes
    positive: int

    @property
    def label(self) -> object:
        return self.outcome.labels[self.positive]

    @property
    def alternative(self) -> str:
        """How to detect the other class instead."""
        other = self.outcome.labels[[1 - self.positive]]
        flag = f"--positive {shlex.quote(str(other[0]))}"
        return (
            f"To detect {other[0]} instead, use {flag}, or positive={listing(other)} in evaluate."
        )

    def check_target(self, target: Any) -> None:
        """Refuse anything but a sensitivity or a specificity, such as {"sensitivity": 0.9}."""
        self.outcome.recall_for(target, self.positive)

    def threshold_for(self, target: Any) -> float:
        """The threshold at which a calibrated model meets the target on held-out rows."""
        code, recall = self.outcome.recall_for(target, self.positive)
        return self.outcome.threshold(code, recall)

    def on_positive(self, threshold: float) -> float:
        """A model's threshold as a probability of the positive class, which is how it is shown."""
        return threshold if self.positive == 1 else 1 - threshold

    def at_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """The prediction with its classes decided by a threshold from `threshold_for`."""
        is_second = prediction.scores[:, 1] >= threshold
        return replace(prediction, values=is_second.astype(int))

    def at_probability(self, prediction: Prediction, probability: float) -> Prediction:
        """The prediction that names the positive class wherever it has this probability or more."""
        is_positive = prediction.scores[:, self.positive] >= probability
        return replace(prediction, values=np.where(is_positive, self.positive, 1 - self.positive))
