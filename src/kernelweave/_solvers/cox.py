"""Cox's model on a kernel: minimise ½ a'Ka + C L(Ka).

L is the negative log partial likelihood, with Efron's handling of ties. With r = w exp(f), and for
each time with d events: R the sum of r over the rows at risk, D that over the events, and W the
events' weight,

    L(f) = Σ_times (W / d) Σ_{j < d} log(R − jD/d) − Σ_events w f
"""

from collections import deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.base import Convergence, ExactSolver, Solution
from kernelweave._solvers.losses import BaseLoss

_MEMORY = 25  # the steps that L-BFGS remembers
_MOST_STEPS = 3000
_WIDEST_RISK = 600.0  # in logarithms; a lower risk would underflow


class PartialLikelihood:
    """L on some rows, as a function of their scores.

    `target` is (n_rows, 2): each row's time, and 1 for an event or 0 for censoring.
    """

    def __init__(self, target: Array, weights: Array) -> None:
        self.times, self._places = np.unique(target[:, 0], return_inverse=True)
        self._weights = weights
        self._observed = weights * target[:, 1]

        events = np.flatnonzero(self._observed)
        self._events = events[np.argsort(self._places[events], kind="stable")]
        self._event_places = self._places[self._events]
        at = self._event_places
        counts = self._by_time(at)
        self.deaths = self._by_time(at, weights[self._events])
        self._gone = (np.arange(len(at)) - at.searchsorted(at)) / counts[at]  # j / d
        self._shares = self.deaths[at] / counts[at]  # W / d

    def _by_time(self, places: Array, values: Array | None = None) -> Array:
        return np.bincount(places, values, len(self.times))

    def _risks(self, scores: Array) -> tuple[Array, Array]:
        """r, and R − jD/d at each event, both over that of the highest score."""
        risks = self._weights * np.exp(np.maximum(_below_highest(scores), -_WIDEST_RISK))
        at_risk = self._by_time(self._places, risks)[::-1].cumsum()[::-1]
        at = self._event_places
        return risks, at_risk[at] - self._gone * self._by_time(at, risks[self._events])[at]

    def __call__(self, scores: Array) -> tuple[float, Array]:
        """L and its gradient, which is each row's expected events less its observed ones."""
        risks, sums = self._risks(scores)
        at = self._event_places
        hazards = self._shares / sums
        exposure = self._by_time(at, hazards).cumsum()[self._places]
        exposure[self._events] -= self._by_time(at, hazards * self._gone)[at]
        value = self._shares @ np.log(sums) - self._observed @ _below_highest(scores)
        return float(value), risks * exposure - self._observed

    def log_baseline(self, scores: Array) -> tuple[Array, Array]:
        """The times of events, and the log cumulative hazard at a score of 0.

        It is Breslow's, with Efron's handling of ties. Without that, survival is overstated.
        """
        seen = self.deaths > 0
        _, sums = self._risks(scores)
        hazards = self._by_time(self._event_places, self._shares / sums)[seen].cumsum()
        return self.times[seen], np.log(hazards) - scores.max()


def _below_highest(scores: Array) -> Array:
    """The scores less the highest. There may be none, where one fold holds out every row."""
    return scores - scores.max(initial=-inf)


class _Step(NamedTuple):
    """A step of L-BFGS, the change in the gradient over it, and their inner product."""

    step: Array
    change: Array
    curvature: float


class Cox(BaseLoss):
    """Cox's loss, C L. It ties each event to all later rows, so it has no dual by row."""

    _phrase = "Cox's loss, the negative log partial likelihood with Efron's ties (Efron, 1977)"
    solvers = ("cox", "low-rank cox")
    family = "survival"
    separates_by_row = False

    def minimise(
        self,
        likelihood: PartialLikelihood,
        times_kernel: Callable[[Array], Array],
        start: Array,
        tol: float,
        limit: int,
    ) -> tuple[Array, Convergence]:
        """The best coefficients a, by L-BFGS in the kernel's own inner product.

        Each vector is held above its product with K, so a step costs one such product. The
        objective is strongly convex there, and half the gradient's squared length is the gap.
        """

        def objective(point: Array) -> tuple[float, Array]:
            coef, scores = point
            value, slopes = likelihood(scores)
            # Only an indefinite kernel makes a'Ka negative, and the objective would have no floor.
            penalty = abs(coef @ scores) / 2
            return penalty + self.strength * value, coef + self.strength * slopes

        def lifted(vector: Array) -> Array:
            return np.stack([vector, times_kernel(vector)])

        limit = min(limit, _MOST_STEPS)
        history: deque[_Step] = deque(maxlen=_MEMORY)
        point = lifted(start)
        value, slopes = objective(point)
        gradient = lifted(slopes)
        gap = abs(_inner(gradient, gradient)) / 2
        steps = 0
        # The gap bounds the squared error of the scores, so they end within about tol.
        while gap > tol**2 and steps < limit:
            direction = _direction(gradient, history)
            descent = _inner(gradient, direction)
            length = 1.0
            new_value, slopes = objective(point + direction)
            while new_value > value + 1e-4 * length * descent:
                length /= 3
                if length < 1e-12:
                    break
                new_value, slopes = objective(point + length * direction)
            if not new_value < value:  # rounding has the last word
                break

            step = length * direction
            new_gradient = lifted(slopes)
            change = new_gradient - gradient
            curvature = _inner(step, change)
            if curvature > 0:
                history.append(_Step(step, change, curvature))
            point = point + step
            value = new_value
            gradient = new_gradient
            gap = abs(_inner(gradient, gradient)) / 2
            steps += 1
        converged = steps < limit and gap <= tol * max(abs(value), 1)
        return point[0], Convergence(value - gap, gap, steps, converged)


def _inner(first: Array, second: Array) -> float:
    """u'Kv, for vectors that are each held above their product with K."""
    return first[0] @ second[1]


def _direction(gradient: Array, history: deque[_Step]) -> Array:
    """Minus the L-BFGS estimate of the inverse Hessian times the gradient."""
    if not history:
        return -gradient / max(np.abs(gradient[1]).max(), 1)
    direction = -gradient
    shares = []
    for step, change, curvature in reversed(history):
        share = _inner(direction, step) / curvature
        direction -= share * change
        shares.append(share)
    latest = history[-1]
    direction *= latest.curvature / _inner(latest.change, latest.change)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - _inner(direction, change) / curvature) * step
    return direction


class CoxSolver(ExactSolver):
    """Solves Cox's model for its one score, the log relative risk.

    It has no intercept, as only the differences between scores matter.
    """

    loss: Cox

    def fit(
        self, weights: Array, strength: float, start: Array | None, tol: float = inf
    ) -> Solution:
        (task,) = self.tasks
        matrix = self.gram.combine(weights[0])
        coef = np.zeros((len(self.gram), 1))

        def times_kernel(vector: Array) -> Array:
            self.gram.resources.check()
            coef[task.index, 0] = vector
            return matrix.dot(coef[:, 0])[task.index]

        first = np.zeros(len(task.target))
        if start is not None and abs(start.sum()) <= 1e-6:  # as it does at any optimum
            first = start[task.index, 0].copy()
        likelihood = PartialLikelihood(task.target, task.weights)
        best, convergence = self.loss.at(strength).minimise(
            likelihood, times_kernel, first, tol=min(tol, self.tol), limit=self.limit
        )
        coef[task.index, 0] = best
        return self._solution(weights, coef, np.zeros(1), [convergence])

    def scores(self, solution: Solution, rows: Array) -> Array:
        return self.gram.combine(solution.weights[0]).dot(solution.coef[:, 0])[rows, None]

    def working_response(self, solution: Solution) -> tuple[Array, Array]:
        (task,) = self.tasks
        scores = self.scores(solution, np.arange(len(self.gram)))[:, 0]
        _, slopes = PartialLikelihood(task.target, task.weights)(scores)
        # Each row's expected events stand for the curvature, as in a Poisson model.
        expected = np.maximum(slopes + task.target[:, 1] * task.weights, 1e-9)
        return scores - slopes / expected, expected
