"""The exact solver of any loss of one score, on one combined kernel.

Pair steps solve the dual of every such loss. A quadratic loss is a linear system, so it is first
solved by a factorisation or by conjugate gradients, and pair steps only mend what those leave.
"""

from collections.abc import Callable
from functools import cached_property, partial
from math import inf
from typing import TypeVar

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._gram.matrix import Matrix
from kernelweave._solvers.base import (
    MOST_ROWS_WITHOUT_THREADS,
    Convergence,
    ExactSolver,
    Solution,
    Task,
)
from kernelweave._solvers.cholesky import solve_by_cholesky
from kernelweave._solvers.conjugate_gradients import RidgeSolver
from kernelweave._solvers.losses import Dual, Loss
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.pairs import DualIterate, solve_pairs

Result = TypeVar("Result")

_LARGEST_FACTORISATION = 6000
_LARGEST_CHOLESKY = 3000  # past this, conjugate gradients are quicker, and see Ctrl-C
_MOST_ROWS_TO_REFINE = 200
_TASKS_AT_ONCE = 16  # each takes some ten vectors of a number for each row
_MOST_ROWS = 0.7  # a task with this share of the rows is solved on the matrix of them all


class DualSolver(ExactSolver):
    """Solves the dual of a `Loss`, with one score for each task."""

    knows_leave_one_out = True
    loss: Loss
    # The factorisation that all tasks of a quadratic loss share, with its matrix and its loss.
    _shared: tuple[Matrix, Loss, NewtonSystem] | None = None

    def fit(
        self, weights: Array, strength: float, start: Array | None, tol: float = inf
    ) -> Solution:
        loss = self.loss.at(strength)
        goal = min(tol, self.tol)
        coef = np.zeros((len(self.gram), len(self.tasks)), order="F")
        intercept = np.zeros(len(self.tasks))
        solved_ahead = {}
        if loss.is_quadratic:
            solved_ahead = self._solve_ridge(weights, loss, start, goal)
            self.steps += 1  # a direct solve counts as one step

        def solve(k: int, task: Task, whole: Matrix) -> Convergence:
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return Convergence()
            dual = loss.dual(task.target, task.weights)
            measure = partial(_objective_and_gap, loss, dual, task)
            point = solved_ahead.get(k)
            if point is None or (point.violation >= goal and point.steps < self.limit):
                matrix = _of_task(whole, task)
                first = _start_of(start, task, k)
                if point is not None:  # rounding, or an indefinite kernel, left it short
                    first = point.a
                elif loss.is_quadratic and self._can_factorise(len(matrix)):
                    first = self._solve_linear_system(matrix, loss, dual)
                point = solve_pairs(matrix, dual, first, goal, self.limit, self._progress(measure))
            coef[task.index, k] = point.a
            intercept[k] = point.intercept
            objective, gap = measure(point)
            return Convergence(objective, gap, point.steps, converged=point.violation < goal)

        by_task = self._each_task(weights, solve, threads=not self._shares_factorisation)
        return self._solution(weights, coef, intercept, by_task)

    def scores(self, solution: Solution, rows: Array) -> Array:
        if len(solution.weights) == 1:
            matrix = self.gram.combine(solution.weights[0])
            return matrix.dot(solution.coef, rows) + solution.intercept

        def column(k: int, task: Task, whole: Matrix) -> Array:
            return whole.dot(solution.coef[:, k], rows)

        return np.column_stack(self._each_task(solution.weights, column)) + solution.intercept

    def _each_task(
        self, weights: Array, work: Callable[[int, Task, Matrix], Result], threads: bool = True
    ) -> list[Result]:
        """Call work(position, task, combined kernel on all rows) for each task."""
        gram = self.gram
        if len(weights) > 1:
            return [work(k, task, gram.combine(weights[k])) for k, task in enumerate(self.tasks)]
        matrix = gram.combine(weights[0])
        return gram.resources.map(
            lambda k: work(k, self.tasks[k], matrix),
            range(len(self.tasks)),
            threads=threads and len(gram) > MOST_ROWS_WITHOUT_THREADS,
        )

    # Quadratic losses

    def _solve_linear_system(self, matrix: Matrix, loss: Loss, dual: Dual) -> Array:
        """The optimum of a quadratic loss, corrected once for the rounding of the solve."""
        system = self._system(matrix, loss, dual, np.ones(len(matrix)))
        assert system is not None
        coef = system.solve(dual.target[:, None])[:, 0]
        residual = dual.target - matrix.dot(coef) - dual.ridge * coef
        coef += system.solve(residual[:, None])[:, 0]
        return coef

    def _solve_ridge(
        self, weights: Array, loss: Loss, start: Array | None, tol: float
    ) -> dict[int, DualIterate]:
        """Solve the tasks of a quadratic loss that have no use for a `NewtonSystem`.

        Those are the ones too large for it, those on some of the rows, and large ones with a start.
        Tasks on the same rows are solved together, as a batch.
        """
        gram = self.gram
        direct, iterated = self._ridge_batches(len(weights) == 1, has_start=start is not None)

        def mix_of(batch: list[int]) -> Array:
            return weights[batch[0] % len(weights)]

        def solve_directly(batch: list[int]) -> list[DualIterate]:
            rows = self.tasks[batch[0]].rows
            assert rows is not None
            return solve_by_cholesky(gram.combine(mix_of(batch)), rows, self._duals(batch, loss))

        threads = len(weights) == 1 and len(gram) > MOST_ROWS_WITHOUT_THREADS and len(direct) > 1
        if threads:
            gram.combine(weights[0])  # once, for all threads
        found = gram.resources.map(solve_directly, direct, threads=threads)
        for batch in iterated:
            found.append(self._iterate_ridge(batch, mix_of(batch), loss, start, tol))

        by_task: dict[int, DualIterate] = {}
        for batch, points in zip(direct + iterated, found, strict=True):
            by_task.update(zip(batch, points, strict=False))  # a failed factorisation gives none
        return by_task

    def _ridge_batches(
        self, shares_weights: bool, has_start: bool
    ) -> tuple[list[list[int]], list[list[int]]]:
        """The batches of tasks for Cholesky's method, and those for conjugate gradients."""
        if shares_weights:
            batches = _on_same_rows(self.tasks)
        else:
            batches = [[k] for k in range(len(self.tasks))]
        direct = []
        iterated = []
        for batch in batches:
            task = self.tasks[batch[0]]
            size = len(task.target)
            if size == 0:
                continue
            is_on_some_rows = task.rows is not None
            iterating_is_quicker = size > _LARGEST_CHOLESKY and (is_on_some_rows or has_start)
            if iterating_is_quicker or not self._can_factorise(size):
                iterated += [batch[part] for part in spans(len(batch), _TASKS_AT_ONCE)]
            elif is_on_some_rows:
                direct.append(batch)
        return direct, iterated

    def _iterate_ridge(
        self, batch: list[int], mix: Array, loss: Loss, start: Array | None, tol: float
    ) -> list[DualIterate]:
        """Solve a batch of tasks by conjugate gradients."""
        gram = self.gram
        task = self.tasks[batch[0]]
        duals = self._duals(batch, loss)
        make_solver = partial(RidgeSolver, duals=duals, tol=tol)
        if task.rows is None or len(task.rows) > _MOST_ROWS * len(gram):
            solver = gram.derived(mix, loss, make_solver)
            rows = task.index
        else:
            solver = make_solver(gram.combine(mix).take(task.rows))
            rows = slice(None)
        first = np.column_stack([duals[0].feasible(_start_of(start, task, k)) for k in batch])
        watch = self._progress(partial(_objective_and_gap, loss, duals[0], task))
        return solver.solve(rows, duals, first, tol, self.limit, watch)

    def _duals(self, batch: list[int], loss: Loss) -> list[Dual]:
        return [loss.dual(self.tasks[k].target, self.tasks[k].weights) for k in batch]

    # The Newton system at the optimum, which gives leave-one-out scores and the Hessian

    def factorises(self) -> bool:
        return self._shares_factorisation and self._can_factorise(len(self.gram))

    @cached_property
    def _shares_factorisation(self) -> bool:
        """Whether all tasks have one factorisation, which threads would each make again."""
        return self.loss.is_quadratic and all(task.rows is None for task in self.tasks)

    def _can_factorise(self, size: int) -> bool:
        resources = self.gram.resources
        at_once = min(len(self.tasks), resources.n_threads)
        has_room = resources.memory.allows(at_once * 1.5 * NewtonSystem.bytes_for(size))
        return size <= _LARGEST_FACTORISATION and has_room

    def _can_factorise_free_rows(self, solution: Solution, loss: Loss) -> bool:
        most_free = 0
        for k, task in enumerate(self.tasks):
            free = loss.dual(task.target, task.weights).free(solution.coef[task.index, k])
            most_free = max(most_free, len(free))
        return self._can_factorise(most_free)

    def _system(
        self, matrix: Matrix, loss: Loss, dual: Dual, a: Array, rows: Array | None = None
    ) -> NewtonSystem | None:
        """The system on a task's free rows, which are `rows` of matrix; None if it has none."""
        if rows is None and self._has_shared_system(matrix, loss):
            assert self._shared is not None
            return self._shared[2]
        self._shared = None  # the next one needs its memory
        free = dual.free(a)
        if not len(free):
            return None
        system = NewtonSystem(matrix, free if rows is None else rows[free], dual.curvature(a, free))
        if self._shares_factorisation:
            self._shared = (matrix, loss, system)
        return system

    def _has_shared_system(self, matrix: Matrix, loss: Loss) -> bool:
        if self._shared is None:
            return False
        shared_matrix, shared_loss, _ = self._shared
        return shared_matrix is matrix and shared_loss == loss

    def leave_one_out(self, solution: Solution, strength: float) -> Array | None:
        """The scores without each row, by one Newton step from the optimum.

        They are exact for least squares, and close for the other losses.
        """
        loss = self.loss.at(strength)
        if not self._can_factorise_free_rows(solution, loss):
            return None

        def held_out(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            a = solution.coef[:, k]
            intercept = solution.intercept[k]
            if 0 < len(task.target) <= _MOST_ROWS_TO_REFINE and not dual.has_curvature:
                a, intercept = self._refined(matrix, task, dual, a)
            scores = matrix.dot(a) + intercept
            system = self._system(matrix, loss, dual, a[task.index], task.rows)
            shifts = a * np.clip(_spans(matrix, system, a), 0, 1e100)
            # With a single free row its span is unbounded; no refit moves a score that far.
            reach = np.ptp(scores) + np.ptp(task.target)
            return scores - np.clip(shifts, -reach, reach)

        threads = not self._shares_factorisation
        return np.column_stack(self._each_task(solution.weights, held_out, threads))

    def _refined(self, whole: Matrix, task: Task, dual: Dual, coef: Array) -> tuple[Array, float]:
        """Tighter coefficients and their intercept, for few rows and a dual with no curvature.

        There the spans depend on exactly which rows are free. Within tol that depends on the
        solver's path, and so on the order of the rows.
        """
        matrix = _of_task(whole, task)
        point = solve_pairs(matrix, dual, coef[task.index], self.tol / 1e4, 100 * len(matrix))
        refined = np.zeros(len(coef))
        refined[task.index] = point.a
        return refined, point.intercept

    def hessian(self, solution: Solution, strength: float, kernels: Array) -> Array | None:
        loss = self.loss.at(strength)
        has_room = self.gram.resources.memory.allows(24 * len(kernels) * solution.coef.size)
        if not (has_room and self._can_factorise_free_rows(solution, loss)):
            return None
        products = self.gram.times(solution.coef, kernels)

        def whitened(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            system = self._system(matrix, loss, dual, solution.coef[task.index, k], task.rows)
            if system is None:
                return np.zeros((0, len(products)))
            return system.whiten(products[:, system.free, k].T)

        threads = not self._shares_factorisation
        factor = np.vstack(self._each_task(solution.weights, whitened, threads))
        return factor.T @ factor


def _of_task(whole: Matrix, task: Task) -> Matrix:
    return whole if task.rows is None else whole.take(task.rows)


def _start_of(start: Array | None, task: Task, position: int) -> Array | None:
    return None if start is None else start[task.index, position]


def _on_same_rows(tasks: list[Task]) -> list[list[int]]:
    """The tasks' positions, grouped by their rows and row weights."""
    groups: dict[tuple[bytes | None, bytes], list[int]] = {}
    for position, task in enumerate(tasks):
        rows = None if task.rows is None else task.rows.tobytes()
        groups.setdefault((rows, task.weights.tobytes()), []).append(position)
    return list(groups.values())


def _spans(matrix: Matrix, system: NewtonSystem | None, a: Array) -> Array:
    """How far each support row's own score moves, for each unit of its coefficient, without it."""
    by_row = np.zeros(len(a))
    if system is None:
        bounded = np.flatnonzero(a)
    else:
        by_row[system.free] = system.spans
        bounded = np.setdiff1d(np.flatnonzero(a), system.free, assume_unique=True)
    if len(bounded):
        by_row[bounded] = matrix.diagonal(bounded)
        if system is not None:
            block = matrix.block(system.free, bounded)
            by_row[bounded] = system.outside_spans(block, by_row[bounded], matrix.resources)
    return by_row


def _objective_and_gap(
    loss: Loss, dual: Dual, task: Task, point: DualIterate
) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    fitted = dual.target - point.residual
    half_norm = point.a @ fitted / 2
    objective = dual.target @ point.a - dual.penalty(point.a) - half_norm
    risk = task.weights @ loss.value(task.target, fitted + point.intercept)
    return objective, half_norm + risk + dual.total * point.intercept - objective
