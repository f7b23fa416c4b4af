"""Newton's method on the primal, for one task:  minimise ½‖w‖² + Σ weight L(Φw + b).

Corners of the loss are rounded, less and less. The Hessian comes from a sample of rows, and
L-BFGS corrects it until a new one is worth its cost. Every point also gives a lower bound through
the dual variables that it implies, so the gap is on the true loss.

A task is a generator that yields the points it wants evaluated, so that many tasks share a pass.
"""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.base import relative
from kernelweave._solvers.low_rank.curvature import CurvatureSample
from kernelweave._solvers.low_rank.passes import Iterate

_MEMORY = 20  # the steps that L-BFGS remembers
_SKETCH = 6  # random directions, which estimate the rows' leverage
_MOST_TRIALS = 30  # in one line search
_SLOW = 5  # steps without progress, after which no effort is spared
_MANY_STEPS = 20


@dataclass
class Evaluation:
    """The objective at an iterate, and what that says of the optimum.

    `value` and `gradient` are those of the rounded objective. The true one is `upper` here and at
    least `lower` everywhere. `rounding` is the part of that gap that the rounding causes, and
    `settled` is the predicted decrease below which the rounding may be reduced.
    """

    iterate: Iterate
    value: float
    gradient: Array
    upper: float
    lower: float
    rounding: float
    settled: float
    sample: CurvatureSample


@dataclass
class Incumbent:
    """The best point so far, and the bounds on the optimum."""

    point: Array
    smoothing: float
    upper: float = np.inf
    lower: float = -np.inf
    steps: int = 0

    @property
    def gap(self) -> float:
        """The relative gap between the bounds."""
        if not np.isfinite(self.upper):
            return np.inf
        return relative(self.upper - self.lower, self.lower)


class Newton:
    """The descent of one task to a relative gap of `goal`, in at most `limit` steps.

    It gives up after `most_idle` steps without progress, as happens once rounding dominates.
    `factorise` gives R with R'R near the inverse Hessian, at the cost of `hessian_cost` passes.
    """

    def __init__(
        self,
        start: Iterate,
        goal: float,
        limit: int,
        most_idle: int,
        factorise: Callable[[Evaluation], Array],
        hessian_cost: Callable[[CurvatureSample], float],
    ) -> None:
        self._start = start
        self._goal = goal
        self._limit = limit
        self._most_idle = most_idle
        self._factorise = factorise
        self._hessian_cost = hessian_cost

        self._best = Incumbent(start.point, start.smoothing)
        self._root: Array | None = None
        self._memory: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
        self._age = np.inf  # the passes since the root was made
        self._idle = 0  # the steps since the gap or the objective last fell
        self._passes = 0  # those of the last line search
        self._is_uneven = False  # whether a few rows seem to hold the curvature
        self._earlier: tuple[Array, float] | None = None  # an optimum, and its smoothing

    def run(self) -> Generator[Iterate, Evaluation, Incumbent]:
        """Yield each point to evaluate, and return the best."""
        best = self._best
        here = yield self._start
        lowest = here.value
        while not self._is_finished_after(here):
            best.steps += 1
            worth = self._hessian_cost(here.sample) if self._idle < _SLOW else 0
            is_stale = self._age >= worth
            if self._idle >= _SLOW or best.steps > _MANY_STEPS:
                self._is_uneven = True
            if self._root is None or (is_stale and worth < 1):
                yield from self._renew_root(here)
            direction = self._direction(here.gradient)

            if self._should_sharpen(here, direction):
                here = yield from self._sharpen(here, direction)
                lowest = here.value
                continue

            if is_stale and self._age > 0:
                yield from self._renew_root(here)
                direction = self._direction(here.gradient)
            there, self._passes = yield from _line_search(here, direction)
            if there is None:
                if self._age == 0:  # not even a new Hessian finds a lower point
                    break
                self._age = np.inf
                continue

            self._remember(here, there)
            least_gain = 1e-3 * min(best.upper - best.lower, abs(best.upper))
            if there.value <= lowest - least_gain:
                self._idle = 0
            self._age += self._passes
            lowest = min(lowest, there.value)
            here = there
        self._root = None
        return best

    def _is_finished_after(self, here: Evaluation) -> bool:
        """Take this point's bounds into account, and say whether to stop."""
        best = self._best
        gap_before = best.upper - best.lower
        best.lower = max(best.lower, here.lower)
        if here.upper < best.upper:
            best.point = here.iterate.point
            best.smoothing = here.iterate.smoothing
            best.upper = here.upper
        if best.upper - best.lower < 0.99 * gap_before:
            self._idle = 0
        else:
            self._idle += 1
        # A relative gap never closes on an optimum of zero, but the smoothing runs out.
        is_sharp = here.iterate.smoothing < 1e-15 * self._start.smoothing
        is_hopeless = self._idle > self._most_idle or is_sharp
        return best.gap <= self._goal or best.steps >= self._limit or is_hopeless

    # The Hessian

    def _renew_root(self, here: Evaluation) -> Generator[Iterate, Evaluation, None]:
        """Factorise the Hessian of a sample of the rows.

        Under a weak penalty a few outlying rows can hold all the curvature in some direction, and
        a sample that misses them is no guide. If the rows seem so uneven, one more pass draws them
        by their leverage under the old root, which a random sketch estimates.
        """
        if self._is_uneven and self._root is not None and here.sample.threshold > 0:
            signs = np.random.default_rng(0).choice([-1, 1], (_SKETCH, len(self._root)))
            sketch = signs.astype(self._root.dtype) @ self._root
            here = yield replace(here.iterate, threshold=0.0, sketch=sketch)
        self._root = None  # the next one needs its memory
        self._root = self._factorise(here)
        self._age = 0
        self._memory.clear()

    def _remember(self, here: Evaluation, there: Evaluation) -> None:
        step = there.iterate.point - here.iterate.point
        change = there.gradient - here.gradient
        self._memory.append((step, change))
        if not step @ change > 0:
            self._memory.pop()

    def _direction(self, gradient: Array) -> Array:
        """Minus the L-BFGS estimate of the inverse Hessian times the gradient."""
        root = self._root
        assert root is not None
        rest = -gradient
        shares = []
        for step, change in reversed(self._memory):
            share = step @ rest / (step @ change)
            rest = rest - share * change
            shares.append(share)
        direction = ((root @ rest.astype(root.dtype)) @ root).astype(np.float64)
        if self._memory:
            step, change = self._memory[-1]
            predicted = np.square(root @ change.astype(root.dtype)).sum(dtype=float)
            direction *= step @ change / predicted
        for (step, change), share in zip(self._memory, reversed(shares), strict=True):
            direction += (share - change @ direction / (step @ change)) * step
        return direction

    # The rounding of the loss's corners

    @property
    def _allowed_rounding(self) -> float:
        """The part of the gap that may be left to the rounding."""
        return self._goal * abs(self._best.upper) / 2

    def _is_thorough(self, here: Evaluation) -> bool:
        """Whether this rounding is solved to the end, as it is while Hessians are cheap and whole.

        That finds the rows at the corners, which a rough solution loses as the corners narrow.
        """
        return self._age == 0 and here.sample.threshold == 0

    def _should_sharpen(self, here: Evaluation, direction: Array) -> bool:
        """Whether the rounding is too coarse for the goal, and little is left to gain under it."""
        if not here.rounding > self._allowed_rounding:
            return False
        if self._is_thorough(here):
            settled = 1e-4 * here.settled
        elif self._age == 0 or self._passes == 1:
            settled = here.settled
        else:  # the root cannot be trusted to predict the decrease
            settled = 0.0
        is_stuck = self._idle > _SLOW and 2 * here.rounding > here.upper - here.lower
        return bool(is_stuck or -here.gradient @ direction < settled)

    def _sharpen(
        self, here: Evaluation, direction: Array
    ) -> Generator[Iterate, Evaluation, Evaluation]:
        """Go on with less smoothing, from a guess: the optimum moves almost linearly with it."""
        smoothing = here.iterate.smoothing
        optimum = here.iterate.point + direction
        less = smoothing * np.clip(np.sqrt(self._allowed_rounding / here.rounding / 2), 0.25, 0.6)
        if self._is_thorough(here):
            near = yield replace(here.iterate, smoothing=0.999 * smoothing)
            drift = self._direction(near.gradient - here.gradient)
            self._earlier = (optimum + drift, near.iterate.smoothing)
        guess = optimum
        if self._earlier is not None:
            earlier_optimum, earlier_smoothing = self._earlier
            ahead = (smoothing - less) / (earlier_smoothing - smoothing)
            guess = optimum + ahead * (optimum - earlier_optimum)
        there = yield Iterate(here.iterate.task, guess, less, here.sample.threshold / 8)

        self._earlier = (optimum, smoothing)
        self._age += 2
        self._idle = 0
        self._passes = 0
        self._memory.clear()
        return there


class _Probe(NamedTuple):
    """The objective's value and slope at some length along a line."""

    length: float
    value: float
    slope: float


def _line_search(
    here: Evaluation, direction: Array
) -> Generator[Iterate, Evaluation, tuple[Evaluation | None, int]]:
    """A point along the direction that is lower by enough, and the passes that it took.

    Slopes decide where they can, as differences of values drown in rounding first.
    """
    start = here.iterate
    first_slope = float(here.gradient @ direction)
    low = _Probe(0.0, here.value, first_slope)
    high = None
    found = None
    length = 1.0
    for passes in range(1, _MOST_TRIALS + 1):
        point = start.point + length * direction
        there = yield Iterate(start.task, point, start.smoothing, here.sample.threshold / 8)
        slope = float(there.gradient @ direction)
        if slope > 0:
            is_lower = there.value <= here.value + 0.2 * length * first_slope
            if slope < -0.1 * first_slope or is_lower:
                return there, passes
            high = _Probe(length, there.value, slope)
        elif slope > 0.8 * first_slope:
            return there, passes
        else:
            low = _Probe(length, there.value, slope)
            found = there
        length = 4 * length if high is None else _between(low, high)
    return found, _MOST_TRIALS


def _between(low: _Probe, high: _Probe) -> float:
    """The length at which the cubic through two probes is least, kept away from both."""
    width = high.length - low.length
    mean_slope = np.clip((high.value - low.value) / width, low.slope, high.slope)
    bulge = low.slope + high.slope - 3 * mean_slope
    root = np.sqrt(max(bulge * bulge - low.slope * high.slope, 0))
    share = 1 - (high.slope + root - bulge) / max(high.slope - low.slope + 2 * root, 1e-300)
    return low.length + width * float(np.clip(share, 0.02, 0.9))
