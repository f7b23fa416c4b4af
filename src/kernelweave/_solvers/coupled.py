"""The exact solver of the losses that tie several views' scores together."""

from functools import partial
from math import inf

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.base import (
    MOST_ROWS_WITHOUT_THREADS,
    Convergence,
    ExactSolver,
    Solution,
    Task,
)
from kernelweave._solvers.couplings import CoupledDual, Coupling, view_terms
from kernelweave._solvers.cycles import CoupledIterate, CycleSolver


class CoupledSolver(ExactSolver):
    """Solves the dual of a `Coupling`, with one score for each view and task.

    A solution's columns are all tasks of the first view, and then those of the next. The weights
    that `fit` is given mix the kernels within each view, where they come to sum to 1.
    """

    loss: Coupling

    def __post_init__(self) -> None:
        super().__post_init__()
        kernels = self.gram.kernels
        self._n_views = 1 + max(one.view for one in kernels.representations)
        self._membership = kernels.view_shares(self._n_views)
        self._present = self.gram.sample.present[kernels.sources].T @ self._membership > 0

    @property
    def n_scores(self) -> int:
        return self._n_views * len(self.tasks)

    def mixes(self, weights: Array) -> Array:
        mixes = self._membership.T * weights
        return mixes / mixes.sum(axis=1, keepdims=True)

    def fit(
        self, weights: Array, strength: float, start: Array | None, tol: float = inf
    ) -> Solution:
        coupling = self.loss.at(strength)
        goal = min(tol, self.tol)
        n_rows = len(self.gram)
        n_tasks = len(self.tasks)
        mixes = self.mixes(weights)
        by_view = self.gram.combine_each(mixes)
        coef = np.zeros((n_rows, self._n_views, n_tasks))
        intercepts = np.zeros((self._n_views, n_tasks))

        def solve(k: int) -> Convergence:
            task = self.tasks[k]
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return Convergence()
            present = self._present[task.index]
            dual = coupling.dual(task.target, task.weights, present)
            first = None if start is None else start[task.index, k::n_tasks]
            measure = partial(_objective_and_gap, coupling, dual, task, present)
            matrices = by_view
            if task.rows is not None:
                matrices = [whole.take(task.rows) for whole in by_view]
            cycles = CycleSolver(matrices, dual)
            point = cycles.solve(first, goal, self.limit, self._progress(measure))
            coef[task.index, :, k] = point.coef
            intercepts[:, k] = point.intercepts
            objective, gap = measure(point)
            return Convergence(objective, gap, point.steps, converged=point.violation < goal)

        threads = n_rows > MOST_ROWS_WITHOUT_THREADS
        by_task = self.gram.resources.map(solve, range(n_tasks), threads=threads)
        by_score = mixes.repeat(n_tasks, axis=0)
        return self._solution(by_score, coef.reshape(n_rows, -1), intercepts.ravel(), by_task)

    def scores(self, solution: Solution, rows: Array) -> Array:
        matrices = self.gram.combine_each(solution.weights[:: len(self.tasks)])
        columns = np.split(solution.coef, self._n_views, axis=1)
        parts = [matrix.dot(coef, rows) for matrix, coef in zip(matrices, columns, strict=True)]
        return view_terms(np.hstack(parts) + solution.intercept, self._present[rows]).sum(axis=1)


def _objective_and_gap(
    coupling: Coupling, dual: CoupledDual, task: Task, present: Array, point: CoupledIterate
) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    half_norm = (point.coef * point.fitted).sum() / 2
    objective = dual.linear_value(point.coef) - half_norm
    risk = task.weights @ coupling.value(task.target, point.fitted + point.intercepts, present)
    return objective, half_norm + risk - objective
