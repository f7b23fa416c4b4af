"""Many classes as binary tasks, and the tasks' scores as one score for each class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
        margins = self._margins(scores, 0.0)
        sums = margins.sum(axis=2)
        return (margins > 0).sum(axis=2) + sums / (3 * (np.abs(sums) + 1))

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
        logits = self._margins(scores, np.inf).min(axis=2)
        rows, winners = np.arange(len(scores)), self.winners(scores)
        overruled = logits.argmax(axis=1) != winners
        logits[rows[overruled], winners[overruled]] = logits[overruled].max(axis=1) + 1e-6
        return logits

    def _margins(self, scores: Array, against_itself: float) -> Array:
        """(n, n_classes, n_classes): the score of each class against each other."""
        margins = np.full((len(scores), self.n_classes, self.n_classes), against_itself)
        first, second = self.pairs
        margins[:, second, first], margins[:, first, second] = scores, -scores
        return margins
