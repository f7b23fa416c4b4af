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
from kernelweave._solvers.pairs import DualIterate, Watch, assessed_columns

Product = Callable[[Array], Array]

_MOST_ITERATIONS = 1000
_NEAR_THE_END = 30  # times tol


class RidgeSolver:
    """Conjugate gradients for any problem on most rows of one matrix.

    It is made for these `duals` and this `tol`. Another problem's ridge must be no smaller than
    about theirs. A fold and the whole fit then share the preconditioner and the stored kernel.
    """

    def __init__(self, matrix: Matrix, duals: list[Dual], tol: float) -> None:
        ridge = 1 / np.mean(1 / duals[0].ridge)
        nystrom = Nystrom(matrix, ridge)
        self._matrix = matrix
        self._nystrom = nystrom

        # Taking the head out doubles the cost of a tile, so it is done only where rounding shows.
        spread = max(dual.target.std() for dual in duals)
        longest = spread * np.sqrt(len(matrix)) / ridge  # of the solutions
        self._head = nystrom.head
        block = nystrom.remainder
        size = nystrom.remainder_size
        if np.finfo(nystrom.dtype).eps * nystrom.size * longest < tol / 10:
            self._head = np.zeros((len(matrix), 0))
            block = matrix.block
            size = nystrom.size
        # A quick product is off by at most about this, times the length of the vector.
        self._rounding = 10 * np.finfo(nystrom.dtype).eps * size
        self._remainder: Triangle | None = None
        if not isinstance(matrix, StoredMatrix):
            self._remainder = Triangle(block, len(matrix), matrix.resources)
            self._remainder.store(nystrom.dtype)

    def solve(
        self, rows: Index, duals: list[Dual], start: Array, tol: float, limit: int, watch: Watch
    ) -> list[DualIterate]:
        """A solution for each of these duals on `rows`, which differ only in their targets.

        It ends short of `tol` after `limit` iterations, or if the kernel proves indefinite.
        `watch` sees the first solution.
        """
        ridge = duals[0].ridge[:, None]
        targets = np.column_stack([dual.target for dual in duals])
        precisions = np.zeros(len(self._matrix))
        precisions[rows] = 1 / duals[0].ridge
        self._nystrom.weigh(precisions)
        precondition = partial(self._on_rows, rows, self._nystrom.solve)
        times = partial(self._on_rows, rows, self._times)
        exactly_times = partial(self._on_rows, rows, self._exactly_times)

        fitted = times(start) if start.any() else np.zeros(start.shape)
        # Once some of its rows are taken away, a solution can be a far worse start than zero.
        beats_zero = np.vecdot(start.T, (2 * targets - fitted - ridge * start).T) > 0
        a = beats_zero * start
        residual = targets - beats_zero * fitted
        ones = precondition(np.ones_like(ridge))
        direction = np.zeros(a.shape)
        response = np.zeros(a.shape)
        steps = 0
        limit = min(limit, _MOST_ITERATIONS)
        # Quick products make the residual drift, at some rate, as `a` moves from where it was
        # last exact. That is put right near the end, when `a` has little way left to go.
        anchor = np.zeros_like(a)
        drift_rate = None
        while True:
            slopes = residual - ridge * a
            violations = np.ptp(slopes, axis=0)
            distance = np.linalg.norm(a - anchor)
            ends = violations.max() < 0.9 * tol or steps >= limit
            rate = self._rounding if drift_rate is None else drift_rate
            drift_is_slight = rate * distance <= tol / 20
            if ends and drift_is_slight:
                return assessed_columns(duals, a, residual, steps)
            is_near_the_end = violations.max() < _NEAR_THE_END * tol
            if ends or (is_near_the_end and drift_rate is None and not drift_is_slight):
                drifted = residual
                residual = targets - exactly_times(a)
                drift_rate = np.abs(residual - drifted).max() / distance
                anchor = a.copy()
                continue

            slopes -= slopes.mean(axis=0)
            steepest = precondition(slopes)
            steepest -= ones * (steepest.sum(axis=0) / ones.sum())
            # Of the formulas for the next direction, this one bears a residual that was replaced.
            steepest -= np.vecdot(steepest.T, response.T) * direction
            unsolved = violations >= tol / 2
            direction = steepest
            direction[:, ~unsolved] = 0
            product = times(direction)
            response = product + ridge * direction
            curvature = np.vecdot(direction.T, response.T)
            if not (curvature[unsolved] > 0).all():  # the kernel is indefinite
                limit = steps
                continue
            length = np.vecdot(direction.T, slopes.T) * reciprocal(curvature)
            response *= reciprocal(curvature)
            a += length * direction
            residual -= length * product
            steps += 1
            if watch is not None:
                watch(assessed_columns(duals, a, residual, steps)[0], 1)

    def _on_rows(self, rows: Index, product: Product, coef: Array) -> Array:
        """A product with a whole matrix, restricted to these rows and columns."""
        padded = np.zeros((len(self._matrix), coef.shape[1]))
        padded[rows] = coef
        return product(padded)[rows]

    def _times(self, coef: Array) -> Array:
        """K @ coef, through a remainder that may be stored in float32."""
        if self._remainder is None:
            return self._matrix.dot(coef)
        return self._head @ (self._head.T @ coef) + self._remainder.dot(coef)

    def _exactly_times(self, coef: Array) -> Array:
        """K @ coef, in the kernel's own precision."""
        if self._remainder is None or self._nystrom.dtype == np.float64:
            return self._times(coef)
        return Triangle(self._matrix.block, len(self._matrix), self._matrix.resources).dot(coef)
