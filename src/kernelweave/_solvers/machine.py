"""All the tasks of one model, solved together on one Gram."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from kernelweave._arrays import Array, Index
from kernelweave._gram.gram import Gram
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.losses import Loss
from kernelweave._solvers.pairs import step_limit


@dataclass
class Task:
    """One score to learn: its rows (None for all), and their targets and weights."""

    rows: Array | None
    target: Array
    weights: Array

    @property
    def index(self) -> Index:
        return slice(None) if self.rows is None else self.rows


@dataclass
class Fit:
    """A solution, with one column for each score: `coef` is (n_rows, n_scores), and `weights`
    (1, n_kernels) or (n_scores, n_kernels). `objective` is the dual value, summed over tasks.
    """

    weights: Array
    coef: Array
    intercept: Array
    objective: float
    gap: float
    steps: int
    converged: bool

    @property
    def relative_gap(self) -> float:
        return relative(self.gap, self.objective)


def relative(gap: float, objective: float) -> float:
    return max(gap, 0.0) / max(abs(objective), abs(objective + gap), 1e-300)


class Machine(ABC):
    """Solves its tasks for any kernel weights and strength."""

    knows_leave_one_out = False
    loss: Callable[[float], Loss | Coupling]  # of the strength

    def __init__(self, gram: Gram, tasks: list[Task], tol: float, max_iter: int | None) -> None:
        self.gram, self.tasks, self.tol = gram, tasks, tol
        self.limit = step_limit(max_iter, len(gram))
        self.steps = 0  # over all fits

    @property
    def n_scores(self) -> int:
        """The number of columns in a fit."""
        return len(self.tasks)

    def mixes(self, weights: Array) -> Array:
        """The weights of the combined kernels that a task has a score on, given one row of them."""
        return weights

    @abstractmethod
    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = inf) -> Fit:
        """Solve from the coefficients `start`, where they are feasible, and to `tol` if tighter."""

    @abstractmethod
    def scores(self, fit: Fit, rows: Array) -> Array:
        """Every task's score on these rows, as (n_rows, n_tasks)."""

    def leave_one_out(self, fit: Fit, strength: float) -> Array | None:
        """The scores as if each row had not trained, or None if only refitting can give them."""
        return None
