"""The one rule for whether numeric labels are classes or numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array

CLASSIFICATION = "classification"
REGRESSION = "regression"
SURVIVAL = "survival"

RARE = 2  # rows
_FEW_CLASSES = 20


@dataclass(frozen=True)
class LabelCounts:
    """What the rule asks of labels, here or on a cluster. `n_rare` counts the rare values."""

    n_rows: int
    n_values: int
    n_rare: int
    lowest: float
    highest: float
    are_whole: bool

    @classmethod
    def of(cls, labels: Array) -> Self:
        values, counts = np.unique(labels.astype(float), return_counts=True)
        return cls(
            n_rows=labels.size,
            n_values=len(values),
            n_rare=int((counts <= RARE).sum()),
            lowest=values[0],
            highest=values[-1],
            are_whole=bool((values == np.round(values)).all()),
        )

    @property
    def are_integers(self) -> bool:
        return self.are_whole and max(-self.lowest, self.highest) < 2.0**53

    @property
    def task(self) -> str | None:
        """None for many whole numbers that all recur, which may be ages or the codes of classes."""
        if not self.are_integers or self.n_values > max(self.n_rows / 3, _FEW_CLASSES / 2):
            return REGRESSION
        counts_up = self.lowest in (0, 1) and self.highest - self.lowest < self.n_values
        if self.n_values <= _FEW_CLASSES or counts_up:
            return CLASSIFICATION
        return REGRESSION if 10 * self.n_rare >= self.n_values else None

    def __str__(self) -> str:
        return f"{self.n_values} different labels, from {self.lowest:g} to {self.highest:g}"
