"""The exact machine for a loss on one combined kernel, with its leave-one-out scores."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import Matrix
from kernelweave._solvers.losses import Dual, Loss
from kernelweave._solvers.machine import Fit, Machine, Task, relative
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.pairs import Point, assess, solve_pairs

Result = TypeVar("Result")

_LARGEST_FACTORISATION = 6000
_FEW_ROWS = 200


class MarginMachine(Machine):
    """Any loss on one combined kernel."""

    knows_leave_one_out = True
    loss: Callable[[float], Loss]

    def __init__(
        self,
        gram: Gram,
        tasks: list[Task],
        loss: Callable[[float], Loss],
        tol: float,
        max_iter: int | None,
    ) -> None:
        super().__init__(gram, tasks, tol, max_iter)
        self.loss = loss
        self._shared: tuple[Matrix, Loss, NewtonSystem] | None = None

    def _each_task(
        self, weights: Array, work: Callable[[int, Task, Matrix], Result], threads: bool = True
    ) -> list[Result]:
        """Call work(position, task, combined kernel on all rows) for each task."""
        if len(weights) > 1:
            return [
                work(k, task, self.gram.combine(weights[k])) for k, task in enumerate(self.tasks)
            ]
        matrix = self.gram.combine(weights[0])
        return self.gram.resources.map(
            lambda k: work(k, self.tasks[k], matrix),
            range(len(self.tasks)),
            threads=threads and len(self.gram) > 200,
        )

    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = np.inf) -> Fit:
        loss, resources, goal = self.loss(strength), self.gram.resources, min(tol, self.tol)
        coef = np.zeros((len(self.gram), len(self.tasks)), order="F")

        def solve(k: int, task: Task, whole: Matrix) -> tuple[float, float, float, int, bool]:
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return 0.0, 0.0, 0.0, 0, True
            dual = loss.dual(task.target, task.weights)
            matrix = whole if task.rows is None else whole.take(task.rows)
            first = None if start is None else start[task.index, k]
            if loss.is_quadratic and self._can_factorise(len(matrix)):
                system = self._system(matrix, loss, dual, np.ones(len(matrix)))
                assert system is not None
                first = system.solve(task.target[:, None])[:, 0]

            def watch(point: Point, steps: int) -> None:
                assess(dual, point)
                resources.advance(steps, relative(*_values(loss, dual, task, point)[::-1]))

            shown = watch if resources.shows_progress else None
            point = solve_pairs(matrix, dual, first, goal, self.limit, shown)
            coef[task.index, k] = point.a
            return (
                point.intercept,
                *_values(loss, dual, task, point),
                point.steps,
                point.violation < goal,
            )

        results = np.array(self._each_task(weights, solve, self._tasks_are_apart(loss)))
        objective, gap, steps = results[:, 1:4].sum(axis=0)
        self.steps += int(steps) + loss.is_quadratic
        return Fit(
            weights, coef, results[:, 0], objective, gap, int(steps), bool(results[:, 4].all())
        )

    def _tasks_are_apart(self, loss: Loss) -> bool:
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
        if not self._tasks_are_apart(loss):
            self._shared = matrix, loss, system
        return system

    def scores(self, fit: Fit, rows: Array) -> Array:
        if len(fit.weights) == 1:
            return self.gram.combine(fit.weights[0]).dot(fit.coef, rows) + fit.intercept
        columns = self._each_task(
            fit.weights, lambda k, _, matrix: matrix.dot(fit.coef[:, k], rows)
        )
        return np.column_stack(columns) + fit.intercept

    def _factorisable(self, fit: Fit, loss: Loss) -> bool:
        return self._can_factorise(
            max(
                len(loss.dual(task.target, task.weights).free(fit.coef[task.index, k]))
                for k, task in enumerate(self.tasks)
            )
        )

    def leave_one_out(self, fit: Fit, strength: float) -> Array | None:
        """One Newton step from the optimum: exact for least squares, and close for the others."""
        loss = self.loss(strength)
        if not self._factorisable(fit, loss):
            return None

        def held_out(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            a, intercept = self._settled(matrix, task, dual, fit.coef[:, k], fit.intercept[k])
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
                    shifts[bounded] = system.outside_spans(
                        matrix.block(free, bounded), shifts[bounded]
                    )
            # With a single free row its span is unbounded; no refit moves a score that far.
            reach = np.ptp(scores) + np.ptp(task.target)
            return scores - np.clip(a * np.clip(shifts, 0, 1e100), -reach, reach)

        return np.column_stack(self._each_task(fit.weights, held_out, self._tasks_are_apart(loss)))

    def _settled(
        self, whole: Matrix, task: Task, dual: Dual, coef: Array, intercept: float
    ) -> tuple[Array, float]:
        """A tighter solution, where the spans hang on just which rows are free.

        That is so on few rows, if the dual has no curvature. Within tol the free rows depend on
        the solver's path, and so on the order of the rows.
        """
        if not 0 < len(task.target) <= _FEW_ROWS or dual.terms[2:].any():
            return coef, intercept
        matrix = whole if task.rows is None else whole.take(task.rows)
        point = solve_pairs(matrix, dual, coef[task.index], self.tol / 1e4, 100 * len(matrix))
        settled = np.zeros(len(coef))
        settled[task.index] = point.a
        return settled, point.intercept

    def hessian(self, fit: Fit, strength: float, kernels: Array) -> Array | None:
        """The objective's curvature in these kernels' weights; None if it would not fit."""
        loss = self.loss(strength)
        room = self.gram.resources.memory.allows(24 * self.gram.n_kernels * fit.coef.size)
        if not (room and self._factorisable(fit, loss)):
            return None
        products = self.gram.times(fit.coef)[kernels]

        def whitened(k: int, task: Task, matrix: Matrix) -> Array:
            dual = loss.dual(task.target, task.weights)
            system = self._system(matrix, loss, dual, fit.coef[task.index, k], task.rows)
            if system is None:
                return np.zeros((0, len(products)))
            return system.whiten(products[:, system.free, k].T)

        factor = np.vstack(self._each_task(fit.weights, whitened, self._tasks_are_apart(loss)))
        return factor.T @ factor


def _values(loss: Loss, dual: Dual, task: Task, point: Point) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    fitted = dual.target - point.residual
    half_norm = point.a @ fitted / 2
    objective = dual.target @ point.a - dual.penalty(point.a) - half_norm
    risk = task.weights @ loss.value(task.target, fitted + point.intercept)
    return objective, half_norm + risk + dual.total * point.intercept - objective
