"""All the tasks of a low-rank model, whose Newton steps share each pass over the rows."""

from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgError

from kernelweave._arrays import Array, spans
from kernelweave._data.sampling import representative_rows
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.newton import Incumbent, PrimalPoint, descend
from kernelweave._fit.low_rank.passes import CurvatureSample, Embedded, Iterate, Request, Sums
from kernelweave._fit.shard import Shard
from kernelweave._runtime.memory import Budget
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Shards
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.dense import inverse_root
from kernelweave._solvers.losses import Loss, OneClass

_ROWS_PER_FEATURE = 8  # in the sample behind a Hessian
_STEP_LIMIT = 1000
_MOST_IDLE, _MOST_IDLE_IN_SINGLE = 40, 12


def working_bytes(size: int, dtype: np.dtype) -> int:
    """For the whiteners, a Hessian and its factorisation, given the number of features."""
    return (24 + 2 * dtype.itemsize) * size**2


def require_room(rank: int, size: int, dtype: np.dtype, memory: Budget) -> None:
    memory.require(working_bytes(size, dtype), f"rank={rank}", "lower the rank")


class PrimalMachine:
    """Solves all the tasks of a model on one set of features, together.

    `pool` is a sample of the rows, which sets where each task starts.
    """

    def __init__(
        self,
        shards: Shards[Shard],
        pool: Shard,
        features: Features,
        tasks: list[int],
        loss: Loss | Coupling,
        resources: Resources,
    ) -> None:
        self._features, self._loss, self._resources = features, loss, resources
        self._ends = np.cumsum([whitener.shape[1] + 1 for whitener in features.whiteners])
        size, n_rows = int(self._ends[-1]), shards.n_rows
        self._n_rows, self.steps = n_rows, 0
        self._sample_size = int(np.clip(n_rows // 16, _ROWS_PER_FEATURE * size, 30 * size)) + 2000

        self._shards, self._n_tasks = shards, len(tasks)
        self._embed()
        self._last: tuple[Array, Array, Array] | None = None

        in_pool = pool.targets.tasks()
        self._units, self.solutions = dict[int, float](), dict[int, Incumbent]()
        for k in tasks:
            target, start = in_pool[k].target, np.zeros(size)
            centre = np.average(target, weights=in_pool[k].weights) if len(target) else 0.0
            start[self._ends - 1] = centre
            self._units[k] = float(np.abs(target - centre).max(initial=0)) or 1.0
            if isinstance(loss, OneClass):  # its scores grow with the number of rows
                rows = representative_rows(pool.sample, 500, 0)
                some = features.transform(pool.sample.take(rows), resources)
                mass = loss.strength * in_pool[k].weights.mean() * n_rows
                self._units[k] = mass * float(np.square(some[0]).sum(axis=1).mean()) or 1.0
            self.solutions[k] = Incumbent(start, self._units[k])

    def _embed(self) -> None:
        features, memory, n_tasks = self._features, self._resources.memory, self._n_tasks
        size = int(self._ends[-1])
        each, room = size**2 * features.dtype.itemsize, working_bytes(size, features.dtype)
        self._at_once = n_tasks
        if not memory.allows(room + 2 * each * n_tasks):
            self._at_once = int(np.clip((memory.free - room) // (2 * each), 1, n_tasks))
        self._room = memory.reserve(room + each * (self._at_once - 1), "The low-rank solver")
        whiten = self._n_rows < 3 * self._sample_size * n_tasks
        self._rows = self._shards.derive(Embedded, features, whiten)

    def fit(self, goal: float, max_iter: int | None, left_out: Array | None = None) -> None:
        """Bring each of `solutions` to this relative gap, from where it is.

        Nearly dependent landmarks get large coefficients, whose float32 rounding can hide the
        optimum. Tasks that stall so go on in float64, if there is room.
        """
        limit = _STEP_LIMIT if max_iter in (None, -1) else int(max_iter or 0)
        request = Request(self._loss, [], self._sample_size, left_out)
        self._solve_all(list(self.solutions), request, goal, limit)
        stalled = [k for k, end in self.solutions.items() if end.gap > goal and end.steps < limit]
        if stalled and self._can_widen():
            del self._rows, self._room
            self._features = replace(self._features, single=False)
            self._embed()
            spent = max(self.solutions[k].steps for k in stalled)
            self._solve_all(stalled, request, goal, limit - spent)

    def _can_widen(self) -> bool:
        needed = 1.3 * working_bytes(int(self._ends[-1]), np.dtype(np.float64))
        return self._features.single and self._resources.memory.could_hold(needed)

    def _solve_all(self, tasks: list[int], request: Request, goal: float, limit: int) -> None:
        for batch in spans(len(tasks), self._at_once):
            self._solve(tasks[batch], request, goal, limit)
        self._last = None

    def _solve(self, tasks: list[int], request: Request, goal: float, limit: int) -> None:
        def hessian_cost(sample: CurvatureSample) -> float:
            # Timed on a CPU: a pass is worth 100 operations an entry, shared among the tasks.
            size, share = self._ends[-1], 1 / len(tasks) + 0.05
            cost = (2 * len(sample.rows) + 3 * size) * size**2
            return min(cost / (100 * share * size * self._n_rows + 1e8), 15)

        runs, iterates = {}, {}
        most_idle = _MOST_IDLE_IN_SINGLE if self._can_widen() else _MOST_IDLE
        for k in tasks:
            start = Iterate(k, self.solutions[k].point, self.solutions[k].smoothing)
            runs[k] = descend(start, goal, limit, most_idle, self._factorise, hessian_cost)
            iterates[k] = next(runs[k])
        while iterates:
            asked = list(iterates.values())
            sums = self._rows.total(Embedded.sums, replace(request, iterates=asked))
            for k, iterate in enumerate(asked):
                point = self._point(iterate, sums, k)
                try:
                    iterates[iterate.task] = runs[iterate.task].send(point)
                except StopIteration as stop:
                    self.solutions[iterate.task] = stop.value
                    self.steps += stop.value.steps
                    del iterates[iterate.task]
            self._resources.advance(1, Incumbent(iterate.point, 0, point.upper, point.lower).gap)

    def _point(self, iterate: Iterate, sums: Sums, k: int) -> PrimalPoint:
        (rounded, true, bound, total), intercepts = sums.values[k], self._ends - 1
        weights = iterate.point.copy()
        weights[intercepts] = 0
        penalty = weights @ weights / 2 + total * iterate.point[-1]
        gradient = weights + sums.gradients[k]
        gradient[-1] += total
        # The dual needs the coefficients to have a fixed sum. Missing it lowers the bound by the
        # miss times the intercept's distance from its optimum, taken as the scale of the scores.
        missed = np.abs(gradient[intercepts])
        unit = self._units[iterate.task]
        slack = (gradient @ gradient - missed @ missed) / 2 + missed.sum() * unit
        upper, rounding = penalty + true, max(true - bound, 0)
        lower = upper - rounding - slack
        settled = min(rounding, abs(bound - rounded)) / 10
        value, sample = penalty + rounded, sums.samples[k]
        return PrimalPoint(iterate, value, gradient, upper, lower, rounding, settled, sample)

    def _factorise(self, point: PrimalPoint) -> Array:
        rows, curvature, last = point.sample.rows, point.sample.weighted, self._last
        if last and np.array_equal(last[0], rows) and np.array_equal(last[1], curvature):
            return last[2]  # as for all the tasks of a quadratic loss
        self._last = last = None
        hessian = self._rows.total(Embedded.hessian, rows, curvature)
        diagonal, intercepts = hessian.diagonal() + 1, self._ends - 1
        # Nothing penalises an intercept, so this limits its step when no row has curvature.
        floor = np.abs(point.gradient[intercepts]) / point.iterate.smoothing / 10
        diagonal[intercepts] = np.maximum(hessian.diagonal()[intercepts], floor) + 1e-12
        jitter = 4 * np.finfo(self._features.dtype).eps
        while True:
            np.fill_diagonal(hessian, diagonal * (1 + jitter))
            try:
                root = inverse_root(hessian, self._resources)
            except LinAlgError:
                if not jitter < 1e3:
                    raise ValueError("The combined kernel is not finite.") from None
                jitter *= 30
            else:
                root = root.astype(self._features.dtype, copy=False)
                self._last = rows, curvature, root
                return root

    def coefficients(self) -> tuple[Array, Array]:
        """The landmarks' (n_landmarks, n_mixes, n_tasks), and the intercepts."""
        points = np.array([solution.point for solution in self.solutions.values()]).T
        pairs = zip(self._features.whiteners, np.split(points, self._ends[:-1]), strict=True)
        coef = np.stack([whitener @ point[:-1] for whitener, point in pairs], axis=1)
        return coef, points[self._ends - 1]
