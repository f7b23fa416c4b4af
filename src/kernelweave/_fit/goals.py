"""What is to be learned from each training row, and how held-out scores are judged."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from kernelweave._arrays import Array, Index, reciprocal
from kernelweave._outcomes.calibration import fit_sharpness
from kernelweave._outcomes.schemes import Scheme
from kernelweave._solvers.machine import Task


@dataclass
class Goal:
    """Rows without labels. `values` has one entry or row for each training row."""

    values: Array
    weights: Array
    groups: Array | None
    offers: ClassVar[set[str]] = set()

    def take(self, rows: Index) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], weights=self.weights[rows], groups=groups)

    def tasks(self) -> list[Task]:
        return [Task(None, np.zeros(len(self.weights)), self.weights)]

    def of_task(self, task: Task) -> "Goal":
        """The goal of one task on its own rows."""
        return self

    def targets(self) -> Array | None:
        """The values as columns that a least-squares model could fit."""
        return None

    def strata(self) -> Array:
        """Integers that samples and folds should keep in proportion."""
        return np.zeros(len(self.weights), int)

    def loss(self, scores: Array) -> float:
        """How badly held-out scores, (n_rows, n_tasks), match the values."""
        raise ValueError("Without labels there is no held-out score to choose weights by.")

    def merit(self, scores: Array) -> float:
        """For comparing kernel weights at one strength; higher is better."""
        return -self.loss(scores)


@dataclass
class Regression(Goal):
    """`values` is (n_rows, n_targets). Each target counts alike, whatever its units."""

    offers: ClassVar[set[str]] = {"targets"}

    def tasks(self) -> list[Task]:
        return [Task(None, np.ascontiguousarray(column), self.weights) for column in self.values.T]

    def of_task(self, task: Task) -> Goal:
        return replace(self, values=task.target[:, None])

    def spreads(self) -> Array:
        centred = self.values - np.average(self.values, axis=0, weights=self.weights)
        spreads = np.sqrt(np.average(centred**2, axis=0, weights=self.weights))
        return spreads * (np.ptp(self.values, axis=0) > 0)

    def targets(self) -> Array:
        return self.values * reciprocal(self.spreads())

    def loss(self, scores: Array) -> float:
        errors = (scores - self.values) * reciprocal(self.spreads())
        return float(np.average((errors**2).mean(axis=1), weights=self.weights))


@dataclass
class Classification(Goal):
    """`values` holds class codes."""

    scheme: Scheme
    offers: ClassVar[set[str]] = {"targets", "classes"}

    def tasks(self) -> list[Task]:
        return self.scheme.tasks(self.values, self.weights)

    def of_task(self, task: Task) -> Goal:
        codes = (task.target > 0).astype(int)
        return replace(self.take(task.index), values=codes, scheme=Scheme(2, False))

    def targets(self) -> Array:
        first = int(self.scheme.n_classes == 2)  # with two classes, one column says it all
        return (self.values[:, None] == np.arange(first, self.scheme.n_classes)).astype(np.float64)

    def strata(self) -> Array:
        return self.values

    def loss(self, scores: Array) -> float:
        return self.calibrate(scores)[1]

    def merit(self, scores: Array) -> float:
        # The log loss is blind to the size of margins, which is all that tells two mixes apart
        # once both separate the classes.
        shortfall = [
            np.average(np.maximum(1 - task.target * scores[task.index, k], 0), weights=task.weights)
            for k, task in enumerate(self.tasks())
        ]
        return -self.loss(scores) - float(np.mean(shortfall)) / 2

    def calibrate(self, scores: Array, rows: Index = slice(None)) -> tuple[float, float]:
        """The softmax's sharpness and its log loss, from held-out scores of these rows."""
        units = np.arange(len(self.values)) if self.groups is None else self.groups
        codes_by_unit = (
            np.unique(units * self.scheme.n_classes + self.values) % self.scheme.n_classes
        )
        # Holding out a class's only row or group leaves a model that cannot know the class.
        known = (np.bincount(codes_by_unit)[self.values] > 1)[rows]
        # partial_fit may be told of classes that have not come yet.
        seen, codes = np.unique(self.values, return_inverse=True)
        logits = self.scheme.logits(scores[known])[:, seen]
        return fit_sharpness(logits, codes[rows][known], self.weights[rows][known])
