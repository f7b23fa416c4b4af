"""Ridge regression on more rows than can be factorised, by preconditioned conjugate gradients.

    (K + D) a + b = target,    Σ a = 0

D is the dual's ridge. Every direction is projected onto Σ a = 0, so b is the mean of what is left.
Several targets share each pass over K.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from kernelweave._arrays import Array, Index, reciprocal
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._gram.triangle import Triangle
from kernelweave._solvers.losses import Dual
from kernelweave._solvers.nystrom import Nystrom
from kernelweave._solvers.pairs import Point, Watch, assess

Product = Callable[[Array], Array]

_MOST_ITERATIONS = 1000
_NEAR_THE_END = 30  # times tol


class RidgeSolver:
    """For any problem on most rows of this matrix whose ridge is no smaller than about `ridge`.

    So a fold and the fit on all rows share the preconditioner and the stored kernel.
    """

    def __init__(self, matrix: Matrix, ridge: float) -> None:
        self._matrix, self._nystrom = matrix, Nystrom(matrix, ridge)
        self._remainder: Triangle | None = None
        if not isinstance(matrix, StoredMatrix):
            nystrom = self._nystrom
            self._remainder = Triangle(nystrom.remainder, len(matrix), matrix.resources)
            self._remainder.store(nystrom.dtype)

    def solve(
        self, rows: Index, duals: list[Dual], start: Array, tol: float, limit: int, watch: Watch
    ) -> list[Point]:
        """A point for each of these duals on `rows`, which differ only in their targets.

        It ends short of `tol` after `limit` iterations, or if the kernel proves indefinite.
        `watch` sees the first point.
        """
        ridge, targets = duals[0].ridge[:, None], np.column_stack([dual.target for dual in duals])
        precisions = np.zeros(len(self._matrix))
        precisions[rows] = 1 / duals[0].ridge
        self._nystrom.weigh(precisions)
        precondition, times, exactly_times = (
            partial(self._on_rows, rows, product)
            for product in (self._nystrom.solve, self._times, self._exactly_times)
        )

        def points() -> list[Point]:
            pairs = zip(a.T.copy(), residual.T.copy(), strict=True)
            found = [Point(*pair, steps=steps) for pair in pairs]
            for dual, point in zip(duals, found, strict=True):
                assess(dual, point)
            return found

        a, steps, limit = start.copy(), 0, min(limit, _MOST_ITERATIONS)
        residual = targets - (times(a) if a.any() else 0)
        ones, (direction, response) = precondition(np.ones_like(ridge)), np.zeros((2, *a.shape))
        # Quick products make the residual drift, at some rate, as `a` moves from where it was
        # last exact. That is put right near the end, when `a` has little way left to go.
        anchor, rate = np.zeros_like(a), None
        while True:
            slopes = residual - ridge * a
            violations, distance = np.ptp(slopes, axis=0), np.linalg.norm(a - anchor)
            ends = violations.max() < 0.9 * tol or steps >= limit
            if ends and (not distance or (rate is not None and rate * distance < tol / 20)):
                return points()
            if ends or (rate is None and distance and violations.max() < _NEAR_THE_END * tol):
                drifted, residual = residual, targets - exactly_times(a)
                anchor, rate = a.copy(), np.abs(residual - drifted).max() / distance
                continue
            slopes -= slopes.mean(axis=0)
            steepest = precondition(slopes)
            steepest -= ones * (steepest.sum(axis=0) / ones.sum())
            # Of the formulas for the next direction, this one bears a residual that was replaced.
            steepest -= np.vecdot(steepest.T, response.T) * direction
            direction = steepest * (violations >= tol / 2)
            product = times(direction)
            response = product + ridge * direction
            curvature = np.vecdot(direction.T, response.T)
            if not (curvature[violations >= tol / 2] > 0).all():
                limit = steps
                continue
            length = np.vecdot(direction.T, slopes.T) * reciprocal(curvature)
            response *= reciprocal(curvature)
            a += length * direction
            residual -= length * product
            steps += 1
            if watch is not None:
                watch(points()[0], 1)

    def _on_rows(self, rows: Index, product: Product, coef: Array) -> Array:
        padded = np.zeros((len(self._matrix), coef.shape[1]))
        padded[rows] = coef
        return product(padded)[rows]

    def _times(self, coef: Array) -> Array:
        if self._remainder is None:
            return self._matrix.dot(coef)
        head = self._nystrom.head
        return head @ (head.T @ coef) + self._remainder.dot(coef)

    def _exactly_times(self, coef: Array) -> Array:
        if self._remainder is None or self._nystrom.dtype == np.float64:
            return self._times(coef)
        return Triangle(self._matrix.block, len(self._matrix), self._matrix.resources).dot(coef)
