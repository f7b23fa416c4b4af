"""Solving one dual: rounds of compiled pair steps, each on the rows that can still move."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._runtime import compiled
from kernelweave._solvers.losses import Dual

# Compiled code cannot see Ctrl-C, so one call does at most this many row visits.
_WORK_PER_CALL = 10**8
# Rows are set aside once the violation is this share of the targets' range.
_SHRINK_AT = 0.3
# A larger working set needs fewer passes over the kernel, and costs more to fill.
_WORKING_SET, _LARGE_WORKING_SET = 750, 2000


@dataclass
class Point:
    """Dual variables with their residual, target − Ka, and what it took to reach them."""

    a: Array
    residual: Array
    intercept: float = 0.0
    violation: float = np.inf
    steps: int = 0


Watch = Callable[[Point, int], None] | None  # called after each round, with the steps that it took


def step_limit(max_iter: int | None, n_rows: int) -> int:
    return max(5 * 10**6, 500 * n_rows) if max_iter is None or max_iter == -1 else max_iter


def solve_pairs(
    matrix: Matrix, dual: Dual, start: Array | None, tol: float, limit: int, watch: Watch = None
) -> Point:
    """Run until no pair violates optimality by tol, or for `limit` steps."""
    a = dual.feasible(start)
    point = Point(a, dual.target - matrix.dot(a) if a.any() else dual.target.astype(np.float64))
    _Rounds(matrix, dual, point, watch).run(tol, limit)
    return point


@dataclass
class _Rounds:
    matrix: Matrix
    dual: Dual
    point: Point
    watch: Watch
    shrunk: bool = False

    def run(self, tol: float, limit: int) -> None:
        point, matrix = self.point, self.matrix
        recent = np.arange(0)
        goal = 0.97 * tol  # a margin for the compiled loop's rounding
        while True:
            matrix.resources.check()
            rises, falls = assess(self.dual, point)
            if point.violation < tol or point.steps >= limit:
                return
            before, left, known = point.steps, limit - point.steps, None
            if (rows := self._worth_shrinking(rises, falls)) is not None:
                moved, known = self._solve_part(rows, max(tol, point.violation / 1000), left)
            elif isinstance(matrix, StoredMatrix):
                rows, moved = np.arange(len(rises)), self._step_on_all(goal, left)
            else:
                rows = self._working_set(rises, falls, recent)
                steps = min(20 * len(rows), left)
                moved = self._step(rows, max(goal, 0.3 * point.violation), steps)
            change = np.zeros(len(rises))
            change[rows] = moved - point.a[rows]
            if not change.any():  # rounding, or an indefinite kernel, leaves no step to take
                return
            point.a[rows], recent = moved, np.flatnonzero(change)
            if known is not None and matrix.recomputes:
                others = np.delete(np.arange(len(change)), rows)
                point.residual[rows] = known
                point.residual[others] -= matrix.dot(change, others)
            else:
                point.residual -= matrix.dot(change)
            if self.watch is not None:
                assess(self.dual, point)
                self.watch(point, point.steps - before)

    def _step_on_all(self, goal: float, left: int) -> Array:
        n_rows, pause = len(self.matrix), _SHRINK_AT * np.ptp(self.dual.target) / 2
        if n_rows > 3000 and self.point.violation > pause and not self.shrunk:
            goal = max(goal, pause)  # long rows come from slow memory, so look at shrinking early
        steps = max(n_rows, self.point.steps // 2, 2 * 10**6 // n_rows)
        return self._step(None, goal, min(steps, left))

    def _step(self, rows: Array | None, goal: float, steps: int) -> Array:
        index, point = slice(None) if rows is None else rows, self.point
        moved, terms = point.a[index].copy(), self.dual.take(index).terms
        kernel, steps = self.matrix.square(rows), min(steps, _WORK_PER_CALL // len(moved))
        point.steps += compiled.pairs.pair_steps(
            kernel, terms, self.dual.epsilon, moved, point.residual[index], goal, steps
        )
        return moved

    def _worth_shrinking(self, rises: Array, falls: Array) -> Array | None:
        """The rows that are free or near to moving, if a smaller problem on them would pay."""
        point, n_rows = self.point, len(rises)
        if n_rows <= 600 or point.violation > _SHRINK_AT * np.ptp(self.dual.target) > 0:
            return None
        reach = point.violation / 4
        centre = np.clip(point.intercept, falls.min(), rises.max())
        rows = np.flatnonzero((rises > centre - reach) | (falls < centre + reach))
        if isinstance(self.matrix, StoredMatrix):
            most = n_rows // (3 if self.shrunk or n_rows <= 3000 else 2)
        else:
            most = 7 * n_rows // 10 if self.matrix.recomputes else min(n_rows // 3, 1500)
        return rows if len(rows) < most else None

    def _solve_part(self, rows: Array, tol: float, steps: int) -> tuple[Array, Array]:
        """The new a and residual of these rows, the others held still."""
        point = self.point
        matrix = self.matrix.shrunk(rows, tol / max(np.abs(point.a).max(), 1e-300))
        part = Point(point.a[rows], point.residual[rows])
        rounds = _Rounds(matrix, self.dual.take(rows), part, watch=None, shrunk=True)
        rounds.run(tol, min(steps, 100 * len(rows)))
        point.steps += part.steps
        return part.a, part.residual

    def _working_set(self, rises: Array, falls: Array, recent: Array) -> Array:
        """The worst violators, a sample of free rows, and either a sample of the many rows that
        wait at a bound or, later on, free rows that just moved.

        The worst violators resemble each other. Alone they have no good partners, and the rounds
        zigzag for ten times as long.
        """
        size, memory = min(_WORKING_SET, len(rises)), self.matrix.resources.memory
        size = max(
            size, min(_LARGE_WORKING_SET, len(rises) // (6 if self.matrix.recomputes else 32))
        )
        while size > 16 and not memory.allows(24 * size**2 * self.matrix.resources.n_sharing):
            size = size * 3 // 4
        if size == len(rises):
            return np.arange(size)
        random = np.random.default_rng(self.point.steps)
        chosen, free = np.zeros(len(rises), bool), rises == falls
        centre, margin = self.point.intercept, self.point.violation / 20
        waiting = np.flatnonzero(~free & ((rises > centre + margin) | (falls < centre - margin)))
        if len(waiting) > size:
            pools = [(np.flatnonzero(free), size // 8), (waiting, 2 * size // 3)]
        else:
            pools = [(np.flatnonzero(free), size // 3), (recent[free[recent]], size // 3)]
        for pool, most in pools:
            chosen[random.choice(pool, min(len(pool), most), replace=False, shuffle=False)] = True
        half = (size - np.count_nonzero(chosen)) // 2
        keys = [np.where(chosen, np.inf, slopes) for slopes in (-rises, falls)]
        for key in keys:
            chosen[np.argpartition(key, half)[:half]] = True
        return np.flatnonzero(chosen)


def assess(dual: Dual, point: Point) -> tuple[Array, Array]:
    """Set the point's violation and intercept; return each row's slopes upward and downward."""
    rises, falls = compiled.pairs.slopes(dual.terms, dual.epsilon, point.a, point.residual)
    top, bottom = rises.max(), falls.min()
    point.violation = top - bottom
    if (free := rises[rises == falls]).size:
        point.intercept = free.mean()
    else:  # any value between the two is optimal; with one class, only one of them exists
        ends = [end for end in (top, bottom) if abs(end) < compiled.pairs.BLOCKED / 2]
        point.intercept = sum(ends) / max(len(ends), 1)
    return rises, falls
