"""Classes as binary tasks, and the tasks' scores as one score for each class.

`codes` are the rows' classes as integers from 0, and `scores` is (n_rows, n_tasks).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from kernelweave._arrays import Array, row_chunks
from kernelweave._solvers.base import Task


@dataclass
class Reduction(ABC):
    """A way to reduce `n_classes` to binary tasks."""

    n_classes: int
    # Whether the logits are linear in the scores, so that one step finds the scores' offsets.
    is_linear: ClassVar[bool] = True

    @property
    @abstractmethod
    def n_tasks(self) -> int: ...

    @abstractmethod
    def tasks(self, codes: Array, weights: Array) -> list[Task]: ...

    @abstractmethod
    def decision(self, scores: Array) -> Array:
        """What `decision_function` returns."""

    def winners(self, scores: Array) -> Array:
        """The code of each row's predicted class."""
        return self.decision(scores).argmax(axis=1)

    @abstractmethod
    def logits(self, scores: Array) -> Array:
        """The input of a softmax, (n_rows, n_classes), which is largest for the winner."""

    @abstractmethod
    def offsets(self, shifts: Array) -> Array:
        """What to add to the tasks' scores to move the classes' logits by about these amounts."""

    @abstractmethod
    def contrasts(self) -> Array:
        """Each class's score as a weight for every task, as (n_classes, n_tasks)."""

    def without_absent(self, codes: Array, scores: Array) -> Array:
        """Scores in which a class that these rows lack cannot win."""
        return scores


class Binary(Reduction):
    """Two classes, as one task whose score is positive for the second."""

    _phrase = ""

    @property
    def n_tasks(self) -> int:
        return 1

    def tasks(self, codes: Array, weights: Array) -> list[Task]:
        return [Task(None, _signs(codes, 1), weights)]

    def decision(self, scores: Array) -> Array:
        return scores[:, 0]

    def winners(self, scores: Array) -> Array:
        return (scores[:, 0] > 0).astype(int)

    def logits(self, scores: Array) -> Array:
        return scores * [-0.5, 0.5]

    def offsets(self, shifts: Array) -> Array:
        return np.diff(shifts)

    def contrasts(self) -> Array:
        return np.array([[-1.0], [1.0]])


class OneVsRest(Reduction):
    """A task for each class, against all the others."""

    _phrase = "Each class was learned against the rest."

    @property
    def n_tasks(self) -> int:
        return self.n_classes

    def tasks(self, codes: Array, weights: Array) -> list[Task]:
        return [Task(None, _signs(codes, code), weights) for code in range(self.n_classes)]

    def decision(self, scores: Array) -> Array:
        return scores

    def logits(self, scores: Array) -> Array:
        return scores

    def offsets(self, shifts: Array) -> Array:
        return shifts

    def contrasts(self) -> Array:
        return np.eye(self.n_classes)

    def without_absent(self, codes: Array, scores: Array) -> Array:
        if self.n_classes == 1:
            return scores
        is_seen = np.isin(np.arange(self.n_classes), codes)
        lowest_winner = scores[:, is_seen].max(axis=1).min()
        return np.where(is_seen, scores, min(lowest_winner, -1) - 1)


class OneVsOne(Reduction):
    """A task for each pair (0, 1), (0, 2), ..., (1, 2), ..., positive for its second class."""

    _phrase = "Each pair of classes was learned, one against one."
    is_linear = False

    @property
    def n_tasks(self) -> int:
        return self.n_classes * (self.n_classes - 1) // 2

    def tasks(self, codes: Array, weights: Array) -> list[Task]:
        firsts, seconds = np.triu_indices(self.n_classes, 1)
        tasks = []
        for first, second in zip(firsts.tolist(), seconds.tolist(), strict=True):
            rows = np.flatnonzero((codes == first) | (codes == second))
            tasks.append(Task(rows, _signs(codes[rows], second), weights[rows]))
        return tasks

    def decision(self, scores: Array) -> Array:
        """Each class's votes. The sum of its margins breaks ties, as in scikit-learn's SVC."""
        votes = self._over_margins(scores, lambda margins: (margins > 0).sum(axis=2))
        sums = self._over_margins(scores, lambda margins: margins.sum(axis=2))
        return votes + sums / (3 * (np.abs(sums) + 1))

    def logits(self, scores: Array) -> Array:
        # Votes are too coarse; a class's worst margin says how near it came to losing.
        logits = self._over_margins(scores, lambda margins: margins.min(axis=2))
        winners = self.winners(scores)
        overruled = np.flatnonzero(logits.argmax(axis=1) != winners)
        logits[overruled, winners[overruled]] = logits[overruled].max(axis=1) + 1e-6
        return logits

    def offsets(self, shifts: Array) -> Array:
        firsts, seconds = np.triu_indices(self.n_classes, 1)
        return (shifts[seconds] - shifts[firsts]) / 2  # a pair's margin enters both their logits

    def contrasts(self) -> Array:
        """Each class's mean margin over the others, since votes are no sum of scores."""
        return self._over_margins(np.eye(self.n_tasks), lambda margins: margins.mean(axis=2)).T

    def _over_margins(self, scores: Array, summary: Callable[[Array], Array]) -> Array:
        """A summary, as (n_rows, n_classes), of each class's scores against each of the others."""
        tasks, signs = _duels(self.n_classes)
        out = np.empty((len(scores), self.n_classes))
        for rows in row_chunks(scores):
            out[rows] = summary(scores[rows][:, tasks] * signs)
        return out


@cache
def _duels(n_classes: int) -> tuple[Array, Array]:
    """Each class's tasks against the others, and its sign in each: (n_classes, n_classes - 1)."""
    firsts, seconds = np.triu_indices(n_classes, 1)
    tasks = np.zeros((n_classes, n_classes), int)
    tasks[firsts, seconds] = np.arange(len(firsts))
    signs = np.where(np.tri(n_classes, dtype=bool), 1.0, -1.0)
    others = ~np.eye(n_classes, dtype=bool)
    return (tasks + tasks.T)[others].reshape(n_classes, -1), signs[others].reshape(n_classes, -1)


def reduction_for(multiclass: str, n_classes: int) -> Reduction:
    if n_classes == 2:
        return Binary(n_classes)
    if multiclass == "ovo" and n_classes > 2:
        return OneVsOne(n_classes)
    return OneVsRest(n_classes)


def _signs(codes: Array, positive: int) -> Array:
    return np.where(codes == positive, 1.0, -1.0)
