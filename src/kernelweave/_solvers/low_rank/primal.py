"""The low-rank solver of every loss that is a sum over rows. Its tasks share each pass."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import LinAlgError

from kernelweave._arrays import Array, spans
from kernelweave._data.sampling import representative_rows
from kernelweave._runtime import sizes
from kernelweave._solvers.base import Convergence, Solution, Task, relative
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.dense import inverse_root
from kernelweave._solvers.losses import Loss
from kernelweave._solvers.low_rank.base import LowRankSolver, point_ends
from kernelweave._solvers.low_rank.curvature import CurvatureSample
from kernelweave._solvers.low_rank.newton import Evaluation, Incumbent, Newton
from kernelweave._solvers.low_rank.passes import Embedded, Iterate, Query, Sums

_ROWS_PER_FEATURE = 8  # in the sample behind a Hessian
_STEP_LIMIT = 1000
# Steps without progress before a task gives up. It does so sooner if float64 can take over.
_MOST_IDLE = 40
_MOST_IDLE_IN_FLOAT32 = 12
# On fewer rows than this the gap is tightened in proportion. That is cheap there, and makes the
# scores about as precise as the exact solver's at the same tol.
_MANY_ROWS = 50_000


@dataclass
class _Factorisation:
    """The inverse root of the Hessian that these rows give, with this curvature at each."""

    rows: Array
    curvature: Array
    root: Array

    def is_of(self, rows: Array, curvature: Array) -> bool:
        return np.array_equal(self.rows, rows) and np.array_equal(self.curvature, curvature)


@dataclass(eq=False)
class PrimalSolver(LowRankSolver):
    """Solves the primal of each task by Newton's method. A fit starts where the last ended."""

    loss: Loss | Coupling

    def __post_init__(self) -> None:
        self._ends = point_ends(self.features)
        self._size = int(self._ends[-1])
        fewest = _ROWS_PER_FEATURE * self._size
        self._sample_size = int(np.clip(self.shards.n_rows // 16, fewest, 30 * self._size)) + 2000
        self._steps = 0  # over all fits
        self._latest: _Factorisation | None = None
        self._embed()

        self._units: dict[int, float] = {}
        self._best: dict[int, Incumbent] = {}
        in_pool = self.pool.tasks()
        for k in self.tasks:
            task = in_pool[k]
            centre = np.average(task.target, weights=task.weights) if len(task.target) else 0.0
            start = np.zeros(self._size)
            start[self._ends - 1] = centre
            self._units[k] = self._size_of_scores(task, centre) or 1.0
            self._best[k] = Incumbent(start, smoothing=self._units[k])

    def _size_of_scores(self, task: Task, centre: float) -> float:
        if not self.loss.scores_grow_with_rows:
            return float(np.abs(task.target - centre).max(initial=0))
        rows = representative_rows(self.pool.sample, 500, 0)
        (values,) = self.features.transform(self.pool.sample.take(rows), self.resources)
        mass = self.loss.strength * task.weights.mean() * self.shards.n_rows
        return mass * float(np.square(values).sum(axis=1).mean())

    def _embed(self) -> None:
        """Reserve the solver's memory, and compute the features where the rows lie."""
        dtype = self.features.dtype
        memory = self.resources.memory
        n_tasks = len(self.tasks)
        self._at_once = sizes.tasks_at_once(n_tasks, self._size, dtype, memory)
        further_hessians = (self._at_once - 1) * self._size**2 * dtype.itemsize
        needed = sizes.low_rank_bytes(self._size, dtype) + further_hessians
        self._room = memory.reserve(needed, "The low-rank solver")
        whiten = self.shards.n_rows < 3 * self._sample_size * n_tasks
        self._embedded = self.shards.derive(Embedded, self.features, whiten)

    def fit(self, left_out: Array | None = None) -> Solution:
        goal = self.tol * np.clip(self.shards.n_rows / _MANY_ROWS, 0.01, 1)
        if left_out is not None:
            goal = 10 * max(goal, 1e-3)
        limit = _STEP_LIMIT if self.max_iter is None or self.max_iter == -1 else int(self.max_iter)
        query = Query(self.loss, [], self._sample_size, left_out)
        self._solve_all(self.tasks, query, goal, limit)

        # Nearly dependent landmarks get large coefficients, whose float32 rounding can hide the
        # optimum. Tasks that stall so go on in float64, if there is room.
        stalled = [k for k, best in self._best.items() if best.gap > goal and best.steps < limit]
        if stalled and self._can_widen():
            del self._embedded, self._room  # the next ones need their memory
            self.features = self.features.in_float64()
            self._embed()
            spent = max(self._best[k].steps for k in stalled)
            self._solve_all(stalled, query, goal, limit - spent)
        return self._solution()

    def _can_widen(self) -> bool:
        if self.features.dtype == np.float64:
            return False
        return sizes.has_room_for_float64(self._size, self.resources.memory)

    def _solve_all(self, tasks: list[int], query: Query, goal: float, limit: int) -> None:
        for batch in spans(len(tasks), self._at_once):
            self._solve_together(tasks[batch], query, goal, limit)
        self._latest = None

    def _solve_together(self, tasks: list[int], query: Query, goal: float, limit: int) -> None:
        """Bring these tasks to a relative gap of `goal`, with one pass for a point of each."""

        def hessian_cost(sample: CurvatureSample) -> float:
            # Timed on a CPU: a pass is worth 100 operations an entry, shared among the tasks.
            share = 1 / len(tasks) + 0.05
            one_pass = 100 * share * self._size * self.shards.n_rows + 1e8
            hessian = (2 * len(sample.rows) + 3 * self._size) * self._size**2
            return min(hessian / one_pass, 15)

        most_idle = _MOST_IDLE_IN_FLOAT32 if self._can_widen() else _MOST_IDLE
        runs = {}
        waiting = {}
        for k in tasks:
            start = Iterate(k, self._best[k].point, self._best[k].smoothing)
            runs[k] = Newton(start, goal, limit, most_idle, self._factorise, hessian_cost).run()
            waiting[k] = next(runs[k])
        while waiting:
            asked = list(waiting.values())
            sums = self._embedded.total(Embedded.sums, replace(query, iterates=asked))
            for position, iterate in enumerate(asked):
                evaluation = self._evaluation(iterate, sums, position)
                try:
                    waiting[iterate.task] = runs[iterate.task].send(evaluation)
                except StopIteration as stop:
                    self._best[iterate.task] = stop.value
                    self._steps += stop.value.steps
                    del waiting[iterate.task]
            gap = relative(evaluation.upper - evaluation.lower, evaluation.lower)
            self.resources.advance(1, gap)

    def _evaluation(self, iterate: Iterate, sums: Sums, position: int) -> Evaluation:
        """The objective at an iterate, from the loss's sums over the rows and the penalty."""
        rounded, true, bound, total = sums.values[position]
        intercepts = self._ends - 1
        weights = iterate.point.copy()
        weights[intercepts] = 0
        penalty = weights @ weights / 2 + total * iterate.point[-1]
        gradient = weights + sums.gradients[position]
        gradient[-1] += total

        # The dual needs the coefficients to have a fixed sum. Missing it lowers the bound by the
        # miss times the intercept's distance from its optimum, taken as the scale of the scores.
        missed = np.abs(gradient[intercepts])
        unit = self._units[iterate.task]
        slack = (gradient @ gradient - missed @ missed) / 2 + missed.sum() * unit
        upper = penalty + true
        rounding = max(true - bound, 0)
        return Evaluation(
            iterate=iterate,
            value=penalty + rounded,
            gradient=gradient,
            upper=upper,
            lower=upper - rounding - slack,
            rounding=rounding,
            settled=min(rounding, abs(bound - rounded)) / 10,
            sample=sums.samples[position],
        )

    def _factorise(self, here: Evaluation) -> Array:
        """R, with R'R near the inverse of the Hessian here."""
        rows = here.sample.rows
        curvature = here.sample.weighted
        if self._latest is not None and self._latest.is_of(rows, curvature):
            return self._latest.root  # as for all the tasks of a quadratic loss
        self._latest = None  # the next one needs its memory

        hessian = self._embedded.total(Embedded.hessian, rows, curvature)
        diagonal = hessian.diagonal() + 1
        # Nothing penalises an intercept, so this limits its step when no row has curvature.
        intercepts = self._ends - 1
        floor = np.abs(here.gradient[intercepts]) / here.iterate.smoothing / 10
        diagonal[intercepts] = np.maximum(hessian.diagonal()[intercepts], floor) + 1e-12
        root = self._inverse_root(hessian, diagonal).astype(self.features.dtype, copy=False)
        self._latest = _Factorisation(rows, curvature, root)
        return root

    def _inverse_root(self, hessian: Array, diagonal: Array) -> Array:
        """The inverse root, with the diagonal raised by as much as rounding makes necessary."""
        jitter = 4 * np.finfo(self.features.dtype).eps
        while True:
            np.fill_diagonal(hessian, diagonal * (1 + jitter))
            try:
                return inverse_root(hessian, self.resources)
            except LinAlgError:
                if not jitter < 1e3:
                    raise ValueError("The combined kernel is not finite.") from None
                jitter *= 30

    def _solution(self) -> Solution:
        """The best points so far, as coefficients of the landmarks."""
        ends = list(self._best.values())
        points = np.array([end.point for end in ends]).T
        by_mix = zip(self.features.whiteners, np.split(points, self._ends[:-1]), strict=True)
        coef = np.hstack([whitener @ point[:-1] for whitener, point in by_mix])
        intercept = points[self._ends - 1].ravel()

        lower = sum(end.lower for end in ends)
        gap = sum(end.upper for end in ends) - lower
        converged = relative(gap, lower) <= self.tol
        convergence = Convergence(lower, gap, self._steps, converged)
        return Solution(self.features.mixes, coef, intercept, convergence)
