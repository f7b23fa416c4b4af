"""What solvers are given and what they return, and the base of those that solve exactly."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import ClassVar, Self, TypeVar

from kernelweave._arrays import Array, Index
from kernelweave._gram.gram import Gram
from kernelweave._solvers.losses import BaseLoss
from kernelweave._solvers.pairs import step_limit

State = TypeVar("State")

# On no more rows than this, a task takes less time than handing it to a thread does.
MOST_ROWS_WITHOUT_THREADS = 200


@dataclass
class Task:
    """One score to learn: its rows (None for all), and their targets and weights."""

    rows: Array | None
    target: Array
    weights: Array

    @property
    def index(self) -> Index:
        return slice(None) if self.rows is None else self.rows


def relative(gap: float, objective: float) -> float:
    """A duality gap as a share of the objective."""
    return max(gap, 0.0) / max(abs(objective), abs(objective + gap), 1e-300)


@dataclass(frozen=True)
class Convergence:
    """How a solve ended. Those of several tasks add up, and the default is that of no task.

    `objective` is the dual value, and `gap` is the primal's excess over it.
    """

    objective: float = 0.0
    gap: float = 0.0
    steps: int = 0
    converged: bool = True

    def __add__(self, other: Self) -> Self:
        return type(self)(
            objective=self.objective + other.objective,
            gap=self.gap + other.gap,
            steps=self.steps + other.steps,
            converged=self.converged and other.converged,
        )

    @property
    def relative_gap(self) -> float:
        return relative(self.gap, self.objective)


@dataclass
class Solution:
    """What every solver returns: the coefficients of its scores, under given kernel weights.

    `coef` is (n_rows, n_scores), where the rows are the landmarks at low rank. `weights` is
    (1, n_kernels) if all scores share them, and otherwise (n_scores, n_kernels).
    """

    weights: Array
    coef: Array
    intercept: Array
    convergence: Convergence


@dataclass(eq=False)
class ExactSolver(ABC):
    """A solver of all the tasks of one model on one Gram, for any kernel weights and strength."""

    gram: Gram
    tasks: list[Task]
    loss: BaseLoss
    tol: float
    max_iter: int | None
    knows_leave_one_out: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.limit = step_limit(self.max_iter, len(self.gram))
        self.steps = 0  # over all fits

    @property
    def n_scores(self) -> int:
        """The number of columns in a solution."""
        return len(self.tasks)

    def mixes(self, weights: Array) -> Array:
        """The weights of the combined kernels that a task has a score on, given one row of them."""
        return weights

    @abstractmethod
    def fit(
        self, weights: Array, strength: float, start: Array | None, tol: float = inf
    ) -> Solution:
        """Solve from the coefficients `start`, where they are feasible, and to `tol` if tighter."""

    @abstractmethod
    def scores(self, solution: Solution, rows: Array) -> Array:
        """Every task's score on these rows, as (n_rows, n_tasks)."""

    def factorises(self) -> bool:
        """Whether a fit is one factorisation, which `leave_one_out` can use again."""
        return False

    def leave_one_out(self, solution: Solution, strength: float) -> Array | None:
        """The scores as if each row had not trained, or None if only refitting can give them."""
        return None

    def hessian(self, solution: Solution, strength: float, kernels: Array) -> Array | None:
        """The objective's curvature in these kernels' weights, or None if it cannot be had."""
        return None

    def working_response(self, solution: Solution) -> tuple[Array, Array]:
        """The targets and row weights of the least squares problem that matches the loss here."""
        raise ValueError("Only a survival model has a working response. Use problem.targets.")

    def _progress(
        self, objective_and_gap: Callable[[State], tuple[float, float]]
    ) -> Callable[[State, int], None] | None:
        """A callback that advances the progress bar after some steps; None if there is no bar."""
        resources = self.gram.resources

        def watch(state: State, steps: int) -> None:
            objective, gap = objective_and_gap(state)
            resources.advance(steps, relative(gap, objective))

        return watch if resources.shows_progress else None

    def _solution(
        self, weights: Array, coef: Array, intercept: Array, by_task: list[Convergence]
    ) -> Solution:
        """The solution of all the tasks, whose steps are added to the solver's count."""
        convergence = sum(by_task, Convergence())
        self.steps += convergence.steps
        return Solution(weights, coef, intercept, convergence)
