"""A coupled dual on a working set: the rows whose kernels are in memory."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.couplings import CoupledDual

# Compiled code cannot see Ctrl-C, so one round does at most this many row visits.
_WORK_PER_ROUND = 10**8
# Easy problems end within this many steps a row, and momentum would only delay them.
_PLAIN_STEPS = 4
_MOST_MOMENTUM = 0.95
_TRANSFERS_PER_VIEW = 4


class CycleSet:
    """Sweeps of compiled steps, with Nesterov's momentum from one sweep to the next.

    Where views must agree at many rows, the dual is as ill-conditioned as interpolation, and steps
    on two rows crawl. Momentum restarts whenever a sweep loses ground.
    """

    def __init__(
        self, rows: Array, squares: list[Array], dual: CoupledDual, resources: Resources
    ) -> None:
        self.rows, self._dual, self._resources = rows, dual, resources
        self._squares = [np.ascontiguousarray(square, squares[0].dtype) for square in squares]
        self._addresses = np.array([square.ctypes.data for square in self._squares], np.intp)
        self._previous, self._streak = np.zeros(dual.caps.shape), 0

    def improve(
        self, start: Array, fitted: Array, tol: float, limit: int, steps_so_far: int
    ) -> tuple[Array, int]:
        """Better coefficients than `start`, whose scores are `fitted`, and the steps taken."""
        dual, coef, edges = self._dual, with_sums(start), _edges(start)
        scores = np.zeros(coef.shape[::-1], self._squares[0].dtype)
        scores[1:] = fitted.T
        limit = min(limit, 1 + _WORK_PER_ROUND // ((len(coef) + 200) * (2 + len(edges) // 2)))
        problem = self._addresses, dual.total.terms, dual.limits, dual.epsilon, edges
        if steps_so_far < _PLAIN_STEPS * len(coef):
            steps = compiled.cycles.cycle_steps(*problem, coef, scores, tol, limit)
            return coef[:, 1:], steps

        sweep = max(int(np.count_nonzero(start)) * 3 // 4, 500)
        steps, value = 0, dual.linear_value(start)
        for _ in range(max(limit // sweep, 1)):
            self._push(coef, scores)
            taken = compiled.cycles.cycle_steps(*problem, coef, scores, tol, min(sweep, limit))
            steps += max(taken, 1)  # a push counts, so that every round nears the limit
            if taken < sweep:
                break
            before, moved = value, coef[:, 1:]
            value = dual.linear_value(moved) - np.vdot(moved - start, scores[1:].T + fitted) / 2
            self._streak = self._streak + 1 if value > before else 0
        return coef[:, 1:], steps

    def _push(self, coef: Array, scores: Array) -> None:
        """Go on in the direction of the last sweep, as far as each row's bounds allow."""
        previous, self._previous = self._previous, coef[:, 1:].copy()
        if self._streak < 2:
            return
        momentum = min((self._streak - 1) / (self._streak + 2), _MOST_MOMENTUM)
        push = np.ascontiguousarray(momentum * (self._previous - previous).T)
        compiled.moves.shorten(self._dual.total.terms, self._dual.limits, coef, push)
        # The factors on the rows that are nearest to 1 and bring each view's sum back to 0.
        factors = 1 - np.linalg.lstsq(push @ push.T, push.sum(axis=1))[0] @ push
        if factors.min() < 0.1:
            return
        push *= factors * (0.999 / factors.max())
        if (abs(push.sum(axis=1)) > 1e-12 * abs(push).sum(axis=1)).any():
            return
        coef[:] = with_sums(self._previous + push.T)
        for out, square, change in zip(scores[1:], self._squares, push, strict=True):
            out += StoredMatrix(square, self._resources).dot(change)


def with_sums(coef: Array) -> Array:
    """The coefficients as the compiled code holds them: after a column of their sums."""
    out = np.empty((len(coef), coef.shape[1] + 1))
    out[:, 0], out[:, 1:] = coef @ np.ones(coef.shape[1]), coef
    return out


def spokes(n_views: int) -> Array:
    """The edges from node 0 to each view."""
    return np.column_stack([np.zeros(n_views, np.intp), np.arange(1, n_views + 1)])


def _edges(coef: Array) -> Array:
    """The spokes, then the pairs of views; of very many, those that share most support rows."""
    n_views, support = coef.shape[1], (coef != 0).astype(float)
    pairs = np.column_stack(np.triu_indices(n_views, 1))
    if len(pairs) > (most := _TRANSFERS_PER_VIEW * n_views):
        shared = (support.T @ support)[pairs[:, 0], pairs[:, 1]]
        pairs = pairs[np.argsort(-shared, kind="stable")[:most]]
    return np.ascontiguousarray(np.vstack([spokes(n_views), pairs + 1]))
