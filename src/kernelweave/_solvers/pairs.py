"""Solving one dual: rounds of compiled pair steps, each on the rows that can still move."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._runtime import compiled, sizes
from kernelweave._solvers.losses import Dual

# Compiled code cannot see Ctrl-C, so one call does at most this many row visits.
_WORK_PER_CALL = 10**8
# Rows are set aside once the violation is this share of the targets' range.
_SHRINK_AT = 0.3
# A larger working set needs fewer passes over the kernel, and costs more to fill.
_WORKING_SET = 750
_LARGE_WORKING_SET = 2000
# Rows of a stored kernel that are longer than this come from slow memory.
_LONG_ROWS = 3000


@dataclass
class DualIterate:
    """Dual variables with their residual, target − Ka, and what it took to reach them."""

    a: Array
    residual: Array
    intercept: float = 0.0
    violation: float = np.inf
    steps: int = 0


# Called after each round, with the steps that it took.
Watch = Callable[[DualIterate, int], None] | None


def step_limit(max_iter: int | None, n_rows: int) -> int:
    """The most steps of one solve. Without `max_iter`, more than any solvable problem takes."""
    if max_iter is None or max_iter == -1:
        return max(5 * 10**6, 500 * n_rows)
    return max_iter


def solve_pairs(
    matrix: Matrix, dual: Dual, start: Array | None, tol: float, limit: int, watch: Watch = None
) -> DualIterate:
    """Run until no pair violates optimality by tol, or for `limit` steps."""
    a = dual.feasible(start)
    residual = dual.target.astype(np.float64)
    if a.any():
        residual -= matrix.dot(a)
    point = DualIterate(a, residual)
    _Rounds(matrix, dual, point, watch).run(tol, limit)
    return point


@dataclass
class _Rounds:
    """The outer loop, which improves `point` in place. If `shrunk`, it has some rows of another."""

    matrix: Matrix
    dual: Dual
    point: DualIterate
    watch: Watch
    shrunk: bool = False

    def run(self, tol: float, limit: int) -> None:
        point = self.point
        recent = np.arange(0)  # the rows that the last round moved
        goal = 0.97 * tol  # a margin for the compiled loop's rounding
        while True:
            self.matrix.resources.check()
            rises, falls = assess(self.dual, point)
            if point.violation < tol or point.steps >= limit:
                return
            steps_before = point.steps
            steps_left = limit - point.steps
            part_residual = None
            rows = self._worth_shrinking(rises, falls)
            if rows is not None:
                part = self._solve_part(rows, max(tol, point.violation / 1000), steps_left)
                moved = part.a
                part_residual = part.residual
            elif isinstance(self.matrix, StoredMatrix):
                rows = np.arange(len(rises))
                moved = self._step_on_all(goal, steps_left)
            else:
                rows = self._working_set(rises, falls, recent)
                steps = min(20 * len(rows), steps_left)
                moved = self._step(rows, max(goal, 0.3 * point.violation), steps)

            change = np.zeros(len(rises))
            change[rows] = moved - point.a[rows]
            if not change.any():  # rounding, or an indefinite kernel, leaves no step to take
                return
            point.a[rows] = moved
            recent = np.flatnonzero(change)
            if part_residual is not None and self.matrix.recomputes:
                others = np.delete(np.arange(len(change)), rows)
                point.residual[rows] = part_residual
                point.residual[others] -= self.matrix.dot(change, others)
            else:
                point.residual -= self.matrix.dot(change)
            if self.watch is not None:
                assess(self.dual, point)
                self.watch(point, point.steps - steps_before)

    def _step_on_all(self, goal: float, steps_left: int) -> Array:
        """The new a of all rows, after a round on the whole stored matrix."""
        n_rows = len(self.matrix)
        pause = _SHRINK_AT * np.ptp(self.dual.target) / 2
        if n_rows > _LONG_ROWS and self.point.violation > pause and not self.shrunk:
            goal = max(goal, pause)  # look at shrinking early
        steps = max(n_rows, self.point.steps // 2, 2 * 10**6 // n_rows)
        return self._step(None, goal, min(steps, steps_left))

    def _step(self, rows: Array | None, goal: float, steps: int) -> Array:
        """The new a of these rows, or of all, after one call of the compiled loop."""
        point = self.point
        index = slice(None) if rows is None else rows
        moved = point.a[index].copy()
        terms = self.dual.take(index).terms
        kernel = self.matrix.square(rows)
        steps = min(steps, _WORK_PER_CALL // len(moved))
        point.steps += compiled.pairs.pair_steps(
            kernel, terms, self.dual.epsilon, moved, point.residual[index], goal, steps
        )
        return moved

    def _worth_shrinking(self, rises: Array, falls: Array) -> Array | None:
        """The rows that are free or near to moving, if a smaller problem on them would pay."""
        point = self.point
        threshold = _SHRINK_AT * np.ptp(self.dual.target)
        is_too_early = threshold > 0 and point.violation > threshold
        if len(rises) <= 600 or is_too_early:
            return None
        reach = point.violation / 4
        centre = np.clip(point.intercept, falls.min(), rises.max())
        rows = np.flatnonzero((rises > centre - reach) | (falls < centre + reach))
        return rows if len(rows) < self._largest_part() else None

    def _largest_part(self) -> int:
        """The rows below which a smaller problem repays gathering its kernel."""
        n_rows = len(self.matrix)
        if isinstance(self.matrix, StoredMatrix):
            if self.shrunk or n_rows <= _LONG_ROWS:
                return n_rows // 3
            return n_rows // 2
        if self.matrix.recomputes:
            return 7 * n_rows // 10
        return min(n_rows // 3, 1500)

    def _solve_part(self, rows: Array, tol: float, steps: int) -> DualIterate:
        """Solve for these rows, the others held still."""
        point = self.point
        matrix = self.matrix.shrunk(rows, tol / max(np.abs(point.a).max(), 1e-300))
        part = DualIterate(point.a[rows], point.residual[rows])
        rounds = _Rounds(matrix, self.dual.take(rows), part, watch=None, shrunk=True)
        rounds.run(tol, min(steps, 100 * len(rows)))
        point.steps += part.steps
        return part

    def _working_set_size(self) -> int:
        n_rows = len(self.matrix)
        in_proportion = n_rows // 6 if self.matrix.recomputes else n_rows // 32
        wanted = max(min(_WORKING_SET, n_rows), min(_LARGE_WORKING_SET, in_proportion))
        return sizes.working_set_rows(wanted, bytes_per_pair=24, resources=self.matrix.resources)

    def _working_set(self, rises: Array, falls: Array, recent: Array) -> Array:
        """The worst violators, a sample of free rows, and either a sample of the many rows that
        wait at a bound or, later on, free rows that just moved.

        The worst violators resemble each other. Alone they have no good partners, and the rounds
        zigzag for ten times as long.
        """
        size = self._working_set_size()
        if size == len(rises):
            return np.arange(size)
        free = rises == falls
        centre = self.point.intercept
        margin = self.point.violation / 20
        violates = (rises > centre + margin) | (falls < centre - margin)
        waiting = np.flatnonzero(violates & ~free)
        if len(waiting) > size:
            pools = [(np.flatnonzero(free), size // 8), (waiting, 2 * size // 3)]
        else:
            pools = [(np.flatnonzero(free), size // 3), (recent[free[recent]], size // 3)]

        random = np.random.default_rng(self.point.steps)
        chosen = np.zeros(len(rises), bool)
        for pool, most in pools:
            drawn = random.choice(pool, min(len(pool), most), replace=False, shuffle=False)
            chosen[drawn] = True
        half = (size - np.count_nonzero(chosen)) // 2
        best_to_raise = np.argpartition(np.where(chosen, np.inf, -rises), half)[:half]
        best_to_lower = np.argpartition(np.where(chosen, np.inf, falls), half)[:half]
        chosen[best_to_raise] = True
        chosen[best_to_lower] = True
        return np.flatnonzero(chosen)


def assess(dual: Dual, point: DualIterate) -> tuple[Array, Array]:
    """Set the point's violation and intercept; return each row's slopes upward and downward."""
    rises, falls = compiled.pairs.slopes(dual.terms, dual.epsilon, point.a, point.residual)
    top = rises.max()
    bottom = falls.min()
    point.violation = top - bottom
    free_slopes = rises[rises == falls]
    if free_slopes.size:
        point.intercept = free_slopes.mean()
    else:  # any value between the two is optimal; with one class, only one of them exists
        ends = [end for end in (top, bottom) if abs(end) < compiled.pairs.BLOCKED / 2]
        point.intercept = sum(ends) / max(len(ends), 1)
    return rises, falls


def assessed_columns(
    duals: list[Dual], coef: Array, residuals: Array, steps: int = 0
) -> list[DualIterate]:
    """An assessed iterate for each dual, from a copy of its column of these two arrays."""
    points = []
    for dual, a, residual in zip(duals, coef.T, residuals.T, strict=True):
        point = DualIterate(a.copy(), residual.copy(), steps=steps)
        assess(dual, point)
        points.append(point)
    return points
