"""The exact machines, each of which solves all the tasks of one model on one Gram.

`MarginMachine` has one score for each task, and `CoupledMachine` has one for each view and task.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeVar

import numpy as np

from kernelweave._arrays import Array, Index, reciprocal, spans
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import Matrix
from kernelweave._solvers.cholesky import solve_by_cholesky
from kernelweave._solvers.conjugate_gradients import RidgeSolver
from kernelweave._solvers.couplings import CoupledDual, Coupling
from kernelweave._solvers.cycles import CoupledPoint, CycleSolver
from kernelweave._solvers.losses import Dual, Loss
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.pairs import Point, solve_pairs, step_limit

Result = TypeVar("Result")
Solved = tuple[float, float, int, bool]  # one task's objective, gap, steps and convergence

_LARGEST_FACTORISATION = 6000
_LARGEST_CHOLESKY = 3000  # past this, conjugate gradients are quicker, and see Ctrl-C
_FEW_ROWS = 200
_TASKS_AT_ONCE = 16  # each takes some ten vectors of a number for each row
_MOST_ROWS = 0.7  # a task with this share of the rows is solved on the matrix of them all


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


@dataclass(eq=False)
class Machine(ABC):
    """Solves its tasks for any kernel weights and strength. `loss` takes the strength."""

    gram: Gram
    tasks: list[Task]
    loss: Callable[[float], Loss | Coupling]
    tol: float
    max_iter: int | None
    knows_leave_one_out = False

    def __post_init__(self) -> None:
        self.limit = step_limit(self.max_iter, len(self.gram))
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

    def factorises(self, strength: float) -> bool:
        """Whether a fit is one factorisation, which `leave_one_out` can use again."""
        return False

    def leave_one_out(self, fit: Fit, strength: float) -> Array | None:
        """The scores as if each row had not trained, or None if only refitting can give them."""
        return None

    def _progress(self, objective_and_gap: Callable[[Any], tuple[float, float]]) -> Any:
        """A solver's callback that advances the progress bar; None if there is no bar."""

        def watch(point: Any, steps: int) -> None:
            objective, gap = objective_and_gap(point)
            self.gram.resources.advance(steps, relative(gap, objective))

        return watch if self.gram.resources.shows_progress else None

    def _as_fit(self, weights: Array, coef: Array, intercept: Array, results: list[Solved]) -> Fit:
        objective, gap, steps, n_converged = np.sum(results, axis=0)
        self.steps += int(steps)
        converged = bool(n_converged == len(results))
        return Fit(weights, coef, intercept, objective, gap, int(steps), converged)


class MarginMachine(Machine):
    """Any loss on one combined kernel."""

    knows_leave_one_out = True
    loss: Callable[[float], Loss]
    _shared: tuple[Matrix, Loss, NewtonSystem] | None = None

    def _each_task(
        self, weights: Array, work: Callable[[int, Task, Matrix], Result], threads: bool = True
    ) -> list[Result]:
        """Call work(position, task, combined kernel on all rows) for each task."""
        gram, tasks = self.gram, self.tasks
        if len(weights) > 1:
            return [work(k, task, gram.combine(weights[k])) for k, task in enumerate(tasks)]
        matrix, threads = gram.combine(weights[0]), threads and len(gram) > 200
        positions = range(len(tasks))
        return gram.resources.map(lambda k: work(k, tasks[k], matrix), positions, threads=threads)

    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = inf) -> Fit:
        loss, goal = self.loss(strength), min(tol, self.tol)
        coef = np.zeros((len(self.gram), len(self.tasks)), order="F")
        intercept = np.zeros(len(self.tasks))
        ridge = self._solve_ridge(weights, loss, start, goal) if loss.is_quadratic else {}

        def solve(k: int, task: Task, whole: Matrix) -> Solved:
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return 0.0, 0.0, 0, True
            dual = loss.dual(task.target, task.weights)
            measure, point = partial(_margin_objective, loss, dual, task), ridge.get(k)
            if point is None or (point.violation >= goal and point.steps < self.limit):
                matrix = whole if task.rows is None else whole.take(task.rows)
                first = None if start is None else start[task.index, k]
                if point is not None:  # rounding, or an indefinite kernel, left it short
                    first = point.a
                elif loss.is_quadratic and self._can_factorise(len(matrix)):
                    system = self._system(matrix, loss, dual, np.ones(len(matrix)))
                    assert system is not None
                    first = system.solve(task.target[:, None])[:, 0]
                    left = task.target - matrix.dot(first) - dual.ridge * first  # by rounding
                    first += system.solve(left[:, None])[:, 0]
                point = solve_pairs(matrix, dual, first, goal, self.limit, self._progress(measure))
            coef[task.index, k], intercept[k] = point.a, point.intercept
            return *measure(point), point.steps, point.violation < goal

        results = self._each_task(weights, solve, self._can_use_threads(loss))
        self.steps += loss.is_quadratic  # a direct solve counts as one step
        return self._as_fit(weights, coef, intercept, results)

    def _solve_ridge(
        self, weights: Array, loss: Loss, start: Array | None, tol: float
    ) -> dict[int, Point]:
        """The tasks of a quadratic loss that have no use for a `NewtonSystem`: those too large for
        one, those on some of the rows, and large ones with a start. Tasks on the same rows are
        solved together.
        """
        tasks, gram = self.tasks, self.gram

        def solve(batch: list[int]) -> list[Point]:
            task, mix = tasks[batch[0]], weights[batch[0] % len(weights)]
            duals = [loss.dual(tasks[k].target, task.weights) for k in batch]
            if batch in direct:
                assert task.rows is not None
                return solve_by_cholesky(gram.combine(mix), task.rows, duals)
            make, rows = partial(RidgeSolver, ridge=1 / np.mean(1 / duals[0].ridge)), task.index
            if task.rows is None or len(task.rows) > _MOST_ROWS * len(gram):
                solver = gram.derived(mix, loss, make)
            else:
                solver, rows = make(gram.combine(mix).take(task.rows)), slice(None)
            firsts = [None if start is None else start[task.index, k] for k in batch]
            first = np.column_stack(list(map(duals[0].feasible, firsts)))
            watch = self._progress(partial(_margin_objective, loss, duals[0], task))
            return solver.solve(rows, duals, first, tol, self.limit, watch)

        direct, iterated, alone = [], [], [[k] for k in range(len(tasks))]
        for batch in _on_same_rows(tasks) if len(weights) == 1 else alone:
            size, is_part = len(tasks[batch[0]].target), tasks[batch[0]].rows is not None
            is_quicker = size > _LARGEST_CHOLESKY and (is_part or start is not None)
            if is_quicker or (size and not self._can_factorise(size)):
                iterated += [batch[part] for part in spans(len(batch), _TASKS_AT_ONCE)]
            elif is_part and size:
                direct.append(batch)
        if threads := len(weights) == 1 and len(gram) > 200 and len(direct) > 1:
            gram.combine(weights[0])  # once, for all threads
        found = gram.resources.map(solve, direct, threads=threads) + list(map(solve, iterated))
        pairs = zip(direct + iterated, found, strict=True)
        return {
            k: point for batch, points in pairs for k, point in zip(batch, points, strict=False)
        }

    def factorises(self, strength: float) -> bool:
        is_shared = not self._can_use_threads(self.loss(strength))
        return is_shared and self._can_factorise(len(self.gram))

    def _can_use_threads(self, loss: Loss) -> bool:
        """False if the tasks share one factorisation, which threads would each make again."""
        return not (loss.is_quadratic and self.tasks[0].rows is None)

    def _can_factorise(self, size: int) -> bool:
        at_once = min(len(self.tasks), self.gram.resources.n_threads)
        fits = self.gram.resources.memory.allows(at_once * 1.5 * NewtonSystem.bytes_for(size))
        return size <= _LARGEST_FACTORISATION and fits

    def _system(
        self, matrix: Matrix, loss: Loss, dual: Dual, a: Array, rows: Array | None = None
    ) -> NewtonSystem | None:
        """The system on a task's free rows, which are `rows` of matrix; None if it has none."""
        shared = self._shared
        if shared is not None and shared[0] is matrix and shared[1] == loss and rows is None:
            return shared[2]
        self._shared = shared = None
        free = dual.free(a)
        if not len(free):
            return None
        system = NewtonSystem(matrix, free if rows is None else rows[free], dual.curvature(a, free))
        if not self._can_use_threads(loss):
            self._shared = matrix, loss, system
        return system

    def scores(self, fit: Fit, rows: Array) -> Array:
        if len(fit.weights) == 1:
            return self.gram.combine(fit.weights[0]).dot(fit.coef, rows) + fit.intercept
        columns = self._each_task(fit.weights, lambda k, _, whole: whole.dot(fit.coef[:, k], rows))
        return np.column_stack(columns) + fit.intercept

    def _factorisable(self, fit: Fit, loss: Loss) -> bool:
        n_free = (
            len(loss.dual(task.target, task.weights).free(fit.coef[task.index, k]))
            for k, task in enumerate(self.tasks)
        )
        return self._can_factorise(max(n_free))

    def leave_one_out(self, fit: Fit, strength: float) -> Array | None:
        """One Newton step from the optimum: exact for least squares, and close for the others."""
        loss = self.loss(strength)
        if not self._factorisable(fit, loss):
            return None

        def held_out(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            a, intercept = self._refined(matrix, task, dual, fit.coef[:, k], fit.intercept[k])
            scores = matrix.dot(a) + intercept
            system = self._system(matrix, loss, dual, a[task.index], task.rows)
            free = np.arange(0) if system is None else system.free
            bounded = np.setdiff1d(np.flatnonzero(a), free, assume_unique=True)
            shifts = np.zeros(len(a))
            if system is not None:
                shifts[free] = system.spans
            if len(bounded):
                shifts[bounded] = matrix.diagonal(bounded)
                if system is not None:
                    block = matrix.block(free, bounded)
                    shifts[bounded] = system.outside_spans(block, shifts[bounded])
            # With a single free row its span is unbounded; no refit moves a score that far.
            reach = np.ptp(scores) + np.ptp(task.target)
            return scores - np.clip(a * np.clip(shifts, 0, 1e100), -reach, reach)

        return np.column_stack(self._each_task(fit.weights, held_out, self._can_use_threads(loss)))

    def _refined(
        self, whole: Matrix, task: Task, dual: Dual, coef: Array, intercept: float
    ) -> tuple[Array, float]:
        """A tighter solution, for problems whose spans depend on exactly which rows are free.

        Those have few rows, and a dual with no curvature. Within tol the free rows depend on
        the solver's path, and so on the order of the rows.
        """
        if not 0 < len(task.target) <= _FEW_ROWS or dual.terms[2:].any():
            return coef, intercept
        matrix = whole if task.rows is None else whole.take(task.rows)
        point = solve_pairs(matrix, dual, coef[task.index], self.tol / 1e4, 100 * len(matrix))
        refined = np.zeros(len(coef))
        refined[task.index] = point.a
        return refined, point.intercept

    def hessian(self, fit: Fit, strength: float, kernels: Array) -> Array | None:
        """The objective's curvature in these kernels' weights; None if it would not fit."""
        loss = self.loss(strength)
        room = self.gram.resources.memory.allows(24 * len(kernels) * fit.coef.size)
        if not (room and self._factorisable(fit, loss)):
            return None
        products = self.gram.times(fit.coef, kernels)

        def whitened(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            system = self._system(matrix, loss, dual, fit.coef[task.index, k], task.rows)
            if system is None:
                return np.zeros((0, len(products)))
            return system.whiten(products[:, system.free, k].T)

        factor = np.vstack(self._each_task(fit.weights, whitened, self._can_use_threads(loss)))
        return factor.T @ factor


def _on_same_rows(tasks: list[Task]) -> list[list[int]]:
    """The tasks' positions, grouped by their rows and row weights."""
    groups: dict[tuple[bytes | None, bytes], list[int]] = {}
    for k, task in enumerate(tasks):
        rows = None if task.rows is None else task.rows.tobytes()
        groups.setdefault((rows, task.weights.tobytes()), []).append(k)
    return list(groups.values())


def _margin_objective(loss: Loss, dual: Dual, task: Task, point: Point) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    fitted = dual.target - point.residual
    half_norm = point.a @ fitted / 2
    objective = dual.target @ point.a - dual.penalty(point.a) - half_norm
    risk = task.weights @ loss.value(task.target, fitted + point.intercept)
    return objective, half_norm + risk + dual.total * point.intercept - objective


class CoupledMachine(Machine):
    """A fit has a column for each view and task: all tasks of the first view, then the next's.

    The weights that `fit` is given mix the kernels within each view, where they come to sum to 1.
    """

    loss: Callable[[float], Coupling]

    def __post_init__(self) -> None:
        super().__post_init__()
        gram, kernels = self.gram, self.gram.kernels
        self.n_views = 1 + max(channel.view for channel in kernels.channels)
        self._membership = kernels.view_shares(self.n_views)
        self._present = gram.sample.present[kernels.sources].T @ self._membership > 0

    @property
    def n_scores(self) -> int:
        return self.n_views * len(self.tasks)

    def mixes(self, weights: Array) -> Array:
        mixes = self._membership.T * weights
        return mixes / mixes.sum(axis=1, keepdims=True)

    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = inf) -> Fit:
        coupling, resources, goal = self.loss(strength), self.gram.resources, min(tol, self.tol)
        mixes = self.mixes(weights)
        matrices = self.gram.combine_each(mixes)
        coef = np.zeros((len(self.gram), self.n_views, len(self.tasks)))
        intercepts = np.zeros(coef.shape[1:])

        def solve(k: int) -> Solved:
            task = self.tasks[k]
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return 0.0, 0.0, 0, True
            present = self._present[task.index]
            dual = coupling.dual(task.target, task.weights, present)
            first = None if start is None else start[task.index, k :: len(self.tasks)]
            measure = partial(_coupled_objective, coupling, dual, task, present)
            parts = matrices if task.rows is None else [whole.take(task.rows) for whole in matrices]
            point = CycleSolver(parts, dual).solve(first, goal, self.limit, self._progress(measure))
            coef[task.index, :, k], intercepts[:, k] = point.coef, point.intercepts
            return *measure(point), point.steps, point.violation < goal

        results = resources.map(solve, range(len(self.tasks)), threads=len(coef) > 200)
        by_score = mixes.repeat(len(self.tasks), axis=0)
        return self._as_fit(by_score, coef.reshape(len(coef), -1), intercepts.ravel(), results)

    def scores(self, fit: Fit, rows: Array) -> Array:
        matrices = self.gram.combine_each(fit.weights[:: len(self.tasks)])
        columns = np.split(fit.coef, self.n_views, axis=1)
        parts = [matrix.dot(coef, rows) for matrix, coef in zip(matrices, columns, strict=True)]
        return view_terms(np.hstack(parts) + fit.intercept, self._present[rows]).sum(axis=1)


def view_terms(scores: Array, present: Array) -> Array:
    """The terms of the mean over the views that each row has, as (n_rows, n_views, n_tasks).

    `scores` has a fit's columns, and `present` is (n_rows, n_views).
    """
    shares = present * reciprocal(present.sum(axis=1, keepdims=True, dtype=float))
    return scores.reshape(*present.shape, -1) * shares[:, :, None]


def _coupled_objective(
    coupling: Coupling, dual: CoupledDual, task: Task, present: Array, point: CoupledPoint
) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    half_norm = (point.coef * point.fitted).sum() / 2
    objective = dual.linear_value(point.coef) - half_norm
    risk = task.weights @ coupling.value(task.target, point.fitted + point.intercepts, present)
    return objective, half_norm + risk - objective
