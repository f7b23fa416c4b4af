"""Many classes as binary tasks, and the tasks' scores as one score for each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from kernelweave._arrays import Array
from kernelweave._solvers.machine import Task


@dataclass
class Scheme:
    """One-against-rest, or with `pairwise` one task for each pair (0, 1), (0, 2), ..., (1, 2), ...

    A pair's score is positive for its second class, as with two classes.
    """

    n_classes: int
    pairwise: bool

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        first, second = np.triu_indices(self.n_classes, 1)
        return first, second

    @property
    def n_tasks(self) -> int:
        return len(self.pairs[0]) if self.pairwise or self.n_classes == 2 else self.n_classes

    def tasks(self, codes: Array, weights: Array) -> list[Task]:
        if self.n_classes == 2:
            return [Task(None, 2.0 * codes - 1, weights)]
        if not self.pairwise:
            return [Task(None, 2.0 * (codes == k) - 1, weights) for k in range(self.n_classes)]
        tasks = []
        for first, second in zip(*self.pairs, strict=True):
            rows = np.flatnonzero((codes == first) | (codes == second))
            tasks.append(Task(rows, 2.0 * (codes[rows] == second) - 1, weights[rows]))
        return tasks

    def decision(self, scores: Array) -> Array:
        """(n,) for two classes, else (n, n_classes): pairs vote, and ties break as in SVC."""
        if self.n_classes == 2:
            return scores[:, 0]
        if not self.pairwise:
            return scores
        votes, sums = np.empty((2, len(scores), self.n_classes))
        for code, margins in enumerate(self._margins(scores)):
            votes[:, code], sums[:, code] = (margins > 0).sum(axis=1), margins.sum(axis=1)
        return votes + sums / (3 * (np.abs(sums) + 1))

    def winners(self, scores: Array) -> Array:
        decision = self.decision(scores)
        return (decision > 0).astype(int) if self.n_classes == 2 else decision.argmax(axis=1)

    def logits(self, scores: Array) -> Array:
        """(n, n_classes), largest for the class that wins, and fit for a softmax."""
        if self.n_classes == 2:
            return scores * [-0.5, 0.5]
        if not self.pairwise:
            return scores
        # Votes are too coarse; a class's worst margin says how near it came to losing.
        logits = np.column_stack([margins.min(axis=1) for margins in self._margins(scores)])
        rows, winners = np.arange(len(scores)), self.winners(scores)
        overruled = logits.argmax(axis=1) != winners
        logits[rows[overruled], winners[overruled]] = logits[overruled].max(axis=1) + 1e-6
        return logits

    def probabilities(self, scores: Array, sharpness: float) -> Array:
        values = softmax(sharpness * self.logits(scores), axis=1)
        # Rounding can tie two classes that the scores tell apart.
        winners = self.winners(scores)
        tied = np.flatnonzero(values.argmax(axis=1) != winners)
        values[tied, winners[tied]] = np.nextafter(values[tied].max(axis=1), 1)
        return values

    def _margins(self, scores: Array) -> Iterator[Array]:
        """For each class in turn, its scores against each of the others."""
        first, second = self.pairs
        for code in range(self.n_classes):
            yield np.hstack([scores[:, second == code], -scores[:, first == code]])
