"""Solving one dual: rounds of compiled pair steps, each on the rows that can still move."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelweave import _compiled
from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._solvers.losses import Dual

# Compiled code cannot see Ctrl-C, so one call does at most this many row visits.
_WORK_PER_CALL = 10**8
_WORKING_SET = 1024


@dataclass
class Point:
    """Dual variables with their residual, target − Ka, and what it took to reach them."""

    a: Array
    residual: Array
    intercept: float = 0.0
    violation: float = np.inf
    steps: int = 0


def step_limit(max_iter: int | None, n_rows: int) -> int:
    return max(5 * 10**6, 500 * n_rows) if max_iter is None or max_iter == -1 else max_iter


def solve_pairs(
    matrix: Matrix,
    dual: Dual,
    start: Array | None,
    tol: float,
    limit: int,
    watch: Callable[[Point, int], None] | None = None,
) -> Point:
    """Run until no pair violates optimality by tol, or for `limit` steps."""
    a = dual.feasible(start)
    point = Point(a, dual.target - matrix.dot(a) if a.any() else dual.target.astype(np.float64))
    stalled = False
    while True:
        matrix.resources.check()
        rises, falls = assess(dual, point)
        if point.violation < tol or point.steps >= limit or stalled:
            return point
        rows, goal, budget = _plan_round(matrix, point, rises, falls, tol)
        budget = min(
            budget, _WORK_PER_CALL // len(a if rows is None else rows), limit - point.steps
        )
        part = slice(None) if rows is None else rows
        moved, terms = a[part].copy(), dual.take(part).terms
        steps = _compiled.pairs.pair_steps(
            matrix.square(rows),
            terms,
            dual.epsilon,
            moved,
            point.residual[part],
            goal,
            max(budget, 1),
        )
        change = np.zeros(len(a))
        change[part] = moved - a[part]
        a[part] = moved
        point.residual -= matrix.dot(change)
        point.steps += steps
        stalled = not change.any()
        if watch is not None:
            watch(point, steps)


def assess(dual: Dual, point: Point) -> tuple[Array, Array]:
    """Set the point's violation and intercept; return each row's slopes upward and downward."""
    rises, falls = _compiled.pairs.slopes(dual.terms, dual.epsilon, point.a, point.residual)
    top, bottom = rises.max(), falls.min()
    point.violation = top - bottom
    if (free := rises[rises == falls]).size:
        point.intercept = free.mean()
    else:  # any value between the two is optimal; with one class, only one of them exists
        ends = [end for end in (top, bottom) if abs(end) < _compiled.pairs.BLOCKED / 2]
        point.intercept = sum(ends) / max(len(ends), 1)
    return rises, falls


def _plan_round(
    matrix: Matrix, point: Point, rises: Array, falls: Array, tol: float
) -> tuple[Array | None, float, int]:
    """The rows to work on (None for all), the violation to reach, and the most steps to take."""
    n_rows, goal = len(rises), 0.97 * tol  # a margin for the compiled loop's rounding
    movable = np.flatnonzero((rises > falls.min()) | (falls < rises.max()))
    if isinstance(matrix, StoredMatrix):
        small = len(movable) < n_rows // 2 and n_rows > 600
        if small and matrix.resources.memory.allows(2 * len(movable) ** 2 * matrix.dtype.itemsize):
            return movable, max(goal, point.violation / 50), 50 * len(movable)
        return None, goal, max(n_rows // 3, point.steps // 2, 2 * 10**6 // n_rows)
    size = _WORKING_SET
    while size > 16 and not matrix.resources.memory.allows(4 * size**2 * matrix.dtype.itemsize):
        size //= 2
    if len(movable) > size:
        half = size // 2
        movable = np.union1d(
            np.argpartition(-rises, half)[:half], np.argpartition(falls, half)[:half]
        )
    return movable, max(goal, point.violation / 10), 20 * size
