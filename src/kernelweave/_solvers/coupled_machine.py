"""All the tasks of a model that has a score for each view."""

from collections.abc import Callable

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._solvers.couplings import CoupledDual, Coupling
from kernelweave._solvers.cycles import CoupledPoint, CycleSolver
from kernelweave._solvers.machine import Fit, Machine, Task, relative

_SCRATCH_SHARE = 0.35


class CoupledMachine(Machine):
    """A fit has a column for each view and task: all tasks of the first view, then the next's.

    The weights that `fit` is given mix the kernels within each view, where they come to sum to 1.
    """

    loss: Callable[[float], Coupling]

    def __init__(
        self,
        gram: Gram,
        tasks: list[Task],
        coupling: Callable[[float], Coupling],
        tol: float,
        max_iter: int | None,
    ) -> None:
        super().__init__(gram, tasks, tol, max_iter)
        self.loss, kernels = coupling, gram.kernels
        self.n_views = 1 + max(channel.view for channel in kernels.channels)
        self._membership = kernels.view_shares(self.n_views)
        self._present = gram.sample.present[kernels.sources].T @ self._membership > 0

    @property
    def n_scores(self) -> int:
        return self.n_views * len(self.tasks)

    def mixes(self, weights: Array) -> Array:
        mixes = self._membership.T * weights
        return mixes / mixes.sum(axis=1, keepdims=True)

    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = np.inf) -> Fit:
        coupling, resources, goal = self.loss(strength), self.gram.resources, min(tol, self.tol)
        mixes = self.mixes(weights)
        matrices = self.gram.combine_each(mixes)
        coef = np.zeros((len(self.gram), self.n_views, len(self.tasks)))
        intercepts = np.zeros(coef.shape[1:])

        def solve(k: int) -> tuple[float, float, int, bool]:
            task = self.tasks[k]
            if not len(task.target):  # a fold can hold out all of a pair of classes
                return 0.0, 0.0, 0, True
            present = self._present[task.index]
            dual = coupling.dual(task.target, task.weights, present)
            first = None if start is None else start[task.index, k :: len(self.tasks)]

            def watch(point: CoupledPoint, steps: int) -> None:
                objective, gap = _values(coupling, dual, task, present, point)
                resources.advance(steps, relative(gap, objective))

            shown = watch if resources.shows_progress else None
            own = matrices if task.rows is None else [whole.take(task.rows) for whole in matrices]
            point = CycleSolver(own, dual).solve(first, goal, self.limit, shown)
            coef[task.index, :, k], intercepts[:, k] = point.coef, point.intercepts
            objective, gap = _values(coupling, dual, task, present, point)
            return objective, gap, point.steps, point.violation < goal

        # Each view's row cache takes most of what is free, so together they would leave no scratch.
        cached = not all(isinstance(matrix, StoredMatrix) for matrix in matrices)
        size = int(max(resources.memory.free, 0) * _SCRATCH_SHARE) if cached else 0
        scratch = resources.memory.reserve(size, "Scratch space")
        results = np.array(resources.map(solve, range(len(self.tasks)), threads=len(coef) > 200))
        del scratch
        objective, gap, steps = results[:, :3].sum(axis=0)
        flat, self.steps = coef.reshape(len(coef), -1), self.steps + int(steps)
        mixes, converged = mixes.repeat(len(self.tasks), axis=0), bool(results[:, 3].all())
        return Fit(mixes, flat, intercepts.ravel(), objective, gap, int(steps), converged)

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


def _values(
    coupling: Coupling, dual: CoupledDual, task: Task, present: Array, point: CoupledPoint
) -> tuple[float, float]:
    """The dual objective, and the primal's excess over it."""
    half_norm = (point.coef * point.fitted).sum() / 2
    objective = dual.linear_value(point.coef) - half_norm
    risk = task.weights @ coupling.value(task.target, point.fitted + point.intercepts, present)
    return objective, half_norm + risk - objective
