"""Solving one coupled dual: rounds of compiled steps, each on the rows that can still move."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._runtime import compiled, sizes
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.couplings import CoupledDual

# Compiled code cannot see Ctrl-C, so one round does at most this many row visits.
_WORK_PER_ROUND = 10**8
# Easy problems end within this many steps a row, and momentum would only delay them.
_PLAIN_STEPS = 4
_MOST_MOMENTUM = 0.95
_TRANSFERS_PER_VIEW = 4
_LARGEST_SET = 2000
_CACHE_SHARE = 0.7  # of the free memory, for the kernel rows of all views
# A smaller set of rows pays for gathering its kernels if it is below this share, of enough rows.
_SHRINK_SHARE = 0.5
_SHRINK_ROWS = 300


class CycleSet:
    """Sweeps of compiled steps, with Nesterov's momentum from one sweep to the next.

    Where views must agree at many rows, the dual is as ill-conditioned as interpolation, and steps
    on two rows crawl. Momentum restarts whenever a sweep loses ground.
    """

    def __init__(
        self, rows: Array, squares: list[Array], dual: CoupledDual, resources: Resources
    ) -> None:
        self.rows = rows
        self._dual = dual
        self._resources = resources
        self._squares = [np.ascontiguousarray(square, squares[0].dtype) for square in squares]
        self._addresses = np.array([square.ctypes.data for square in self._squares], np.intp)
        self._previous = np.zeros(dual.caps.shape)
        self._streak = 0  # sweeps in a row that gained

    def improve(
        self, start: Array, fitted: Array, tol: float, limit: int, steps_so_far: int
    ) -> tuple[Array, int]:
        """Better coefficients than `start`, whose scores are `fitted`, and the steps taken."""
        dual = self._dual
        coef = with_sums(start)
        edges = _edges(start)
        scores = np.zeros(coef.shape[::-1], self._squares[0].dtype)
        scores[1:] = fitted.T
        work_per_step = (len(coef) + 200) * (2 + len(edges) // 2)
        limit = min(limit, 1 + _WORK_PER_ROUND // work_per_step)

        def take_steps(most: int) -> int:
            return compiled.cycles.cycle_steps(
                addresses=self._addresses,
                terms=dual.total.terms,
                limits=dual.limits,
                epsilon=dual.epsilon,
                edges=edges,
                coef=coef,
                scores=scores,
                tol=tol,
                limit=most,
            )

        if steps_so_far < _PLAIN_STEPS * len(coef):
            steps = take_steps(limit)
            return coef[:, 1:], steps

        sweep = max(int(np.count_nonzero(start)) * 3 // 4, 500)
        steps = 0
        value = dual.linear_value(start)
        for _ in range(max(limit // sweep, 1)):
            self._push(coef, scores)
            taken = take_steps(min(sweep, limit))
            steps += max(taken, 1)  # a push counts, so that every round nears the limit
            if taken < sweep:
                break
            before = value
            moved = coef[:, 1:]
            value = dual.linear_value(moved) - np.vdot(moved - start, scores[1:].T + fitted) / 2
            self._streak = self._streak + 1 if value > before else 0
        return coef[:, 1:], steps

    def _push(self, coef: Array, scores: Array) -> None:
        """Go on in the direction of the last sweep, as far as each row's bounds allow."""
        previous = self._previous
        self._previous = coef[:, 1:].copy()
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
    out[:, 0] = coef @ np.ones(coef.shape[1])
    out[:, 1:] = coef
    return out


def spokes(n_views: int) -> Array:
    """The edges from node 0 to each view."""
    return np.column_stack([np.zeros(n_views, np.intp), np.arange(1, n_views + 1)])


def _edges(coef: Array) -> Array:
    """The spokes, then the pairs of views; of very many, those that share most support rows."""
    n_views = coef.shape[1]
    support = (coef != 0).astype(float)
    pairs = np.column_stack(np.triu_indices(n_views, 1))
    most = _TRANSFERS_PER_VIEW * n_views
    if len(pairs) > most:
        shared = (support.T @ support)[pairs[:, 0], pairs[:, 1]]
        pairs = pairs[np.argsort(-shared, kind="stable")[:most]]
    return np.ascontiguousarray(np.vstack([spokes(n_views), pairs + 1]))


@dataclass
class CoupledIterate:
    """Coupled dual variables with their scores, and what it took to reach them.

    `coef` and `fitted`, which holds K_v g_v, are (n_rows, n_views).
    """

    coef: Array
    fitted: Array
    intercepts: Array
    violation: float = np.inf
    steps: int = 0


# Called after each round, with the steps that it took.
Watch = Callable[[CoupledIterate, int], None] | None


class CycleSolver:
    """The solver of a coupled dual, on one matrix for each view."""

    def __init__(self, matrices: list[Matrix], dual: CoupledDual) -> None:
        self._matrices = matrices
        self._dual = dual
        self._resources = matrices[0].resources
        self._stored = all(isinstance(matrix, StoredMatrix) for matrix in matrices)
        if not self._stored:
            for matrix in matrices:  # or the first would take most of the room
                matrix.limit_cache(self._resources.memory.free * _CACHE_SHARE / len(matrices))
        # Unless rows have a reach, a move between two views equals two moves through node 0, so
        # the test of optimality does not need that edge.
        self._edges = spokes(len(matrices))
        if dual.reach.any():
            self._edges = np.vstack([self._edges, [1, 2]])
        self._set: CycleSet | None = None

    def solve(self, start: Array | None, tol: float, limit: int, watch: Watch) -> CoupledIterate:
        """Run until no cycle violates optimality by tol, or for `limit` steps."""
        coef = self._dual.feasible(start)
        point = CoupledIterate(coef, self._times(coef), np.zeros(len(self._matrices)))
        gains = self._assess(point)
        change = np.zeros(coef.shape)
        while point.violation >= tol and point.steps < limit:
            self._resources.check()
            goal, most_steps = self._plan_round(point, gains, change, tol)
            assert self._set is not None
            rows = self._set.rows
            moved, steps = self._set.improve(
                start=coef[rows],
                fitted=point.fitted[rows] + point.intercepts,
                tol=goal,
                limit=min(most_steps, limit - point.steps),
                steps_so_far=point.steps,
            )
            change = np.zeros(coef.shape)
            change[rows] = moved - coef[rows]
            coef[rows] = moved
            point.fitted += self._times(change)
            point.steps += steps
            gains = self._assess(point)
            if watch is not None:
                watch(point, steps)
            if not change.any():
                break
        return point

    def _times(self, coef: Array) -> Array:
        """Each view's kernel times its column."""
        out = np.zeros(coef.shape)
        for view in np.flatnonzero(coef.any(axis=0)).tolist():
            out[:, view] = self._matrices[view].dot(coef[:, view])
        return out

    def _assess(self, point: CoupledIterate) -> Array:
        """Set the point's violation and intercepts. Return what each move gains at those
        intercepts, with a row for each direction of each edge.
        """
        dual = self._dual
        sources, sinks = self._edges.T
        signs = np.array([[1.0], [-1.0]])  # along an edge, and back
        gains = np.empty((len(self._edges), 2, len(point.coef)))
        compiled.moves.fill_offsets(
            gains, dual.total.terms, dual.limits, dual.epsilon, with_sums(point.coef), self._edges
        )
        scores = np.vstack([np.zeros(len(point.fitted)), point.fitted.T])
        gains += (scores[sources] - scores[sinks])[:, None] * signs
        best = gains.max(axis=2)
        best[best < -compiled.pairs.BLOCKED / 2] = -np.inf
        point.violation, point.intercepts = _potentials(best, len(self._matrices))
        potentials = np.append(0, point.intercepts)
        gains += (potentials[sources] - potentials[sinks])[:, None, None] * signs
        return gains.reshape(-1, len(point.coef))

    def _plan_round(
        self, point: CoupledIterate, gains: Array, change: Array, tol: float
    ) -> tuple[float, int]:
        """Choose the rows; return the violation to reach, and the most steps to take."""
        n_rows = len(point.coef)
        goal = 0.97 * tol  # a margin for the compiled loop's rounding
        movable = gains.max(axis=0) > -point.violation / 2
        movable[gains.argmax(axis=1)] = True
        count = int(np.count_nonzero(movable))
        worthwhile = max(count / _SHRINK_SHARE, _SHRINK_ROWS)
        held = np.arange(0) if self._set is None else self._set.rows
        if movable[held].sum() < count or len(held) > worthwhile:
            self._set = None  # free its memory first
            size = self._affordable_rows()
            all_have_room = self._stored or n_rows <= size
            shrinking_pays = n_rows > worthwhile and count <= size
            if all_have_room and not shrinking_pays:
                held = np.arange(n_rows)
            elif count <= size:
                held = np.flatnonzero(movable)
            else:
                held = _working_set(gains, size, point, np.any(change, axis=1))
            subset = None if len(held) == n_rows else held
            squares = [matrix.square(subset) for matrix in self._matrices]
            self._set = CycleSet(held, squares, self._dual.take(held), self._resources)
        if len(held) == n_rows:
            return goal, max(n_rows // 2, point.steps // 2, 10**6 // n_rows)
        if count <= len(held):
            return max(point.violation / 50, goal), max(20 * len(held), point.steps // 2)
        # Rows left just within tol would be pushed out again by the next round.
        return max(point.violation / 20, goal / 3), 20 * len(held)

    def _affordable_rows(self) -> int:
        copies = len(self._matrices) + 1.5  # gathering needs room too
        bytes_per_pair = copies * self._matrices[0].dtype.itemsize
        return sizes.working_set_rows(_LARGEST_SET, bytes_per_pair, self._resources)


def _potentials(best: Array, n_views: int) -> tuple[float, Array]:
    """The violation and the intercepts, from the best gain along each edge and back.

    No move u → v may gain more than b_v − b_u. A cycle's violation is twice its mean gain.
    """
    violation = best.sum(axis=1).max()
    lowest = best[:n_views, 0]
    highest = -best[:n_views, 1]
    if len(best) > n_views:
        across = best[n_views]
        violation = max(violation, (lowest + across - highest[::-1]).max() * 2 / 3)
        lowest = np.maximum(lowest, (lowest + across)[::-1])
        highest = np.minimum(highest, highest[::-1] - across)
    # Where a view has only one class, only one of its ends exists.
    ends = np.array([lowest, highest])
    known = np.isfinite(ends)
    intercepts = ends.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    return float(violation), intercepts


def _working_set(gains: Array, size: int, point: CoupledIterate, recent: Array) -> Array:
    """The worst violators, then samples of the rows that just moved, of the other violators and
    of the rest that can move.

    The worst violators resemble each other. Alone they have no good partners, and the rounds
    zigzag for tens of times as long.
    """
    random = np.random.default_rng(point.steps)
    share = 2 * size // 5
    best = gains.max(axis=0) / point.violation
    chosen = np.zeros(len(recent), bool)
    n_leading = min(max(share, len(gains)), size)
    chosen[_leading_rows(gains, n_leading)] = True
    for mask, most in ((recent, share), (best > 0.25, size), (best > -0.5, size)):
        pool = np.flatnonzero(mask & ~chosen)
        count = min(len(pool), most, size - int(np.count_nonzero(chosen)))
        chosen[random.choice(pool, count, replace=False, shuffle=False)] = True
    return np.flatnonzero(chosen)


def _leading_rows(gains: Array, size: int) -> Array:
    """The rows that gain most, taken from each direction of each edge in turn."""
    leaders = np.argpartition(-gains, size - 1, axis=1)[:, :size]
    values = np.take_along_axis(gains, leaders, axis=1)
    order = np.argsort(-values, axis=1)
    # The worst edge goes first, in case there are more directions than places.
    violations = values.max(axis=1).reshape(-1, 2).sum(axis=1)
    edges = np.argsort(-violations, kind="stable")
    directions = np.column_stack([2 * edges, 2 * edges + 1]).ravel()
    queue = np.take_along_axis(leaders, order, axis=1)[directions].T.ravel()
    firsts = np.unique(queue, return_index=True)[1]
    return np.sort(queue[np.sort(firsts)[:size]])
