"""Cox's model on a kernel: minimise ½ a'Ka + C L(Ka).

L is the negative log partial likelihood, with Efron's handling of ties. With r = w exp(f), and for
each time with d events: R the sum of r over the rows at risk, D that over the events, and W the
events' weight,

    L(f) = Σ_times (W / d) Σ_{j < d} log(R − jD/d) − Σ_events w f
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.machine import Fit, Machine, Solved

_MEMORY, _MOST_STEPS = 25, 3000
_WIDEST_RISK = 600.0  # in logarithms; a lower risk would underflow


class PartialLikelihood:
    """`target` is (n_rows, 2): each row's time, and 1 for an event or 0 for censoring."""

    def __init__(self, target: Array, weights: Array) -> None:
        self.times, self._places = np.unique(target[:, 0], return_inverse=True)
        self._weights, self._observed = weights, weights * target[:, 1]
        events = np.flatnonzero(self._observed)
        self._events = events = events[np.argsort(self._places[events], kind="stable")]
        self._at = at = self._places[events]
        counts, self.deaths = self._by_time(at), self._by_time(at, weights[events])
        self._gone = (np.arange(len(at)) - at.searchsorted(at)) / counts[at]  # j / d
        self._shares = self.deaths[at] / counts[at]

    def _by_time(self, places: Array, values: Array | None = None) -> Array:
        return np.bincount(places, values, len(self.times))

    def _risks(self, scores: Array) -> tuple[Array, Array]:
        """r, and R at each time, both over that of the highest score."""
        risks = self._weights * np.exp(np.maximum(_below_highest(scores), -_WIDEST_RISK))
        return risks, self._by_time(self._places, risks)[::-1].cumsum()[::-1]

    def __call__(self, scores: Array) -> tuple[float, Array]:
        """L and its gradient, which is each row's expected events less its observed ones."""
        (risks, at_risk), at, events = self._risks(scores), self._at, self._events
        sums = at_risk[at] - self._gone * self._by_time(at, risks[events])[at]
        hazards = self._shares / sums
        exposure = self._by_time(at, hazards).cumsum()[self._places]
        exposure[events] -= self._by_time(at, hazards * self._gone)[at]
        value = self._shares @ np.log(sums) - self._observed @ _below_highest(scores)
        return float(value), risks * exposure - self._observed

    def log_baseline(self, scores: Array) -> tuple[Array, Array]:
        """The times of events, and Breslow's log cumulative hazard at a score of 0."""
        seen = self.deaths > 0
        hazards = (self.deaths[seen] / self._risks(scores)[1][seen]).cumsum()
        return self.times[seen], np.log(hazards) - scores.max()


def _below_highest(scores: Array) -> Array:
    """There may be none: if all rows are alike, one fold holds them all out."""
    return scores - scores.max(initial=-inf)


def solve_cox(
    times_kernel: Callable[[Array], Array],
    likelihood: PartialLikelihood,
    strength: float,
    start: Array,
    tol: float,
    limit: int,
) -> tuple[Array, Solved]:
    """The coefficients a, by L-BFGS in the kernel's own inner product.

    Each vector is held above its product with K, so a step costs one such product. The objective is
    strongly convex there, and half the gradient's squared length is the duality gap.
    """

    def objective(point: Array) -> tuple[float, Array]:
        value, slopes = likelihood(point[1])
        # Only an indefinite kernel makes a'Ka negative, and the objective would have no floor.
        return abs(point[0] @ point[1]) / 2 + strength * value, point[0] + strength * slopes

    def lifted(vector: Array) -> Array:
        return np.stack([vector, times_kernel(vector)])

    point, history = lifted(start), deque[tuple[Array, Array, float]](maxlen=_MEMORY)
    value, slopes = objective(point)
    gradient, steps, limit = lifted(slopes), 0, min(limit, _MOST_STEPS)
    # The gap bounds the squared error of the scores, so they end within about tol of the optimum.
    while (gap := abs(gradient[0] @ gradient[1]) / 2) > tol**2 and steps < limit:
        direction, length = _direction(gradient, history), 1.0
        descent = gradient[0] @ direction[1]
        while (tried := objective(point + length * direction))[0] > value + 1e-4 * length * descent:
            if (length := length / 3) < 1e-12:
                break
        if not tried[0] < value:  # rounding has the last word
            break
        step, before, steps = length * direction, gradient, steps + 1
        point, value, gradient = point + step, tried[0], lifted(tried[1])
        if (curvature := step[0] @ (change := gradient - before)[1]) > 0:
            history.append((step, change, curvature))
    converged = steps < limit and gap <= tol * max(abs(value), 1)
    return point[0], (value - gap, gap, steps, converged)


def _direction(gradient: Array, history: deque[tuple[Array, Array, float]]) -> Array:
    if not history:
        return -gradient / max(np.abs(gradient[1]).max(), 1)
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(step[1] @ direction[0] / curvature)
        direction -= shares[-1] * change
    _, change, curvature = history[-1]
    direction *= curvature / (change[0] @ change[1])
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - change[1] @ direction[0] / curvature) * step
    return direction


@dataclass
class Cox:
    """The loss, which has no dual that separates by row and so needs a machine of its own."""

    strength: float


class CoxMachine(Machine):
    """One score, the log relative risk. It has no intercept, as only its differences matter."""

    def fit(self, weights: Array, strength: float, start: Array | None, tol: float = inf) -> Fit:
        (task,), matrix = self.tasks, self.gram.combine(weights[0])
        coef = np.zeros((len(self.gram), 1))

        def times_kernel(vector: Array) -> Array:
            self.gram.resources.check()
            coef[task.index, 0] = vector
            return matrix.dot(coef[:, 0])[task.index]

        likelihood = PartialLikelihood(task.target, task.weights)
        first = (coef if start is None or abs(start.sum()) > 1e-6 else start)[task.index, 0].copy()
        limits = min(tol, self.tol), self.limit
        coef[task.index, 0], solved = solve_cox(times_kernel, likelihood, strength, first, *limits)
        return self._as_fit(weights, coef, np.zeros(1), [solved])

    def scores(self, fit: Fit, rows: Array) -> Array:
        return self.gram.combine(fit.weights[0]).dot(fit.coef[:, 0])[rows, None]

    def working_response(self, fit: Fit) -> tuple[Array, Array]:
        """Each row's expected events stand for the curvature, as in a Poisson model."""
        (task,), scores = self.tasks, self.scores(fit, np.arange(len(self.gram)))[:, 0]
        slopes = PartialLikelihood(task.target, task.weights)(scores)[1]
        expected = np.maximum(slopes + task.target[:, 1] * task.weights, 1e-9)
        return scores - slopes / expected, expected
