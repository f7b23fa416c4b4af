"""Newton's method on the primal, for one task:  minimise ½‖w‖² + Σ weight L(Φw + b).

Corners of the loss are rounded, less and less. The Hessian comes from a sample of rows, and
L-BFGS corrects it until a new one is worth its cost. Every point also gives a lower bound through
the dual variables that it implies, so the gap is on the true loss.

A task is a generator that yields the points it wants evaluated, so that many tasks share a pass.
"""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.low_rank.passes import CurvatureSample, Iterate
from kernelweave._solvers.machine import relative

_MEMORY = 20
_SKETCH = 6
_MOST_TRIALS = 30  # in one line search
_SLOW = 5  # steps without progress, after which no effort is spared


@dataclass
class PrimalPoint:
    """`value` and `gradient` are those of the rounded objective. The true one is `upper` here and
    at least `lower` everywhere; `rounding` is the part of that gap that the rounding causes, and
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
        return relative(self.upper - self.lower, self.lower) if np.isfinite(self.upper) else np.inf


LineSearch: TypeAlias = Generator[Iterate, PrimalPoint, "tuple[PrimalPoint | None, int]"]


def descend(
    start: Iterate,
    goal: float,
    limit: int,
    most_idle: int,
    factorise: Callable[[PrimalPoint], Array],
    hessian_cost: Callable[[CurvatureSample], float],
) -> Generator[Iterate, PrimalPoint, Incumbent]:
    """`factorise` gives R with R'R near the inverse Hessian, at the cost of `hessian_cost` passes.

    It gives up after `most_idle` steps without progress, as happens once rounding dominates.
    """
    here = yield start
    best, idle, passes, age = Incumbent(start.point, start.smoothing), 0, 0, np.inf
    root: Array | None = None
    uneven, lowest = False, here.value
    memory: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    earlier: tuple[Array, float] | None = None
    while True:
        gap, smoothing = best.upper - best.lower, here.iterate.smoothing
        best.lower = max(best.lower, here.lower)
        if here.upper < best.upper:
            best.point, best.smoothing, best.upper = here.iterate.point, smoothing, here.upper
        idle = 0 if best.upper - best.lower < 0.99 * gap else idle + 1
        # A relative gap never closes on an optimum of zero, but the smoothing runs out.
        hopeless = idle > most_idle or smoothing < 1e-15 * start.smoothing
        if best.gap <= goal or best.steps >= limit or hopeless:
            return best
        best.steps += 1

        worth = hessian_cost(here.sample) if idle < _SLOW else 0
        stale, uneven = age >= worth, uneven or idle >= _SLOW or best.steps > 20
        if root is None or (stale and worth < 1):
            sampled, root = (yield from _resampled(here, root, uneven)), None  # frees the root
            root, age = factorise(sampled), 0
            memory.clear()
        direction, allowed = _direction(here.gradient, root, memory), goal * abs(best.upper) / 2
        # While Hessians are cheap and whole, each rounding is solved to the end: that finds the
        # rows at the corners, which an approximate solution loses as the corners narrow.
        thorough = age == 0 and here.sample.threshold == 0
        settled = here.settled * (1e-4 if thorough else 1 if age == 0 or passes == 1 else 0)
        stuck = idle > _SLOW and 2 * here.rounding > here.upper - here.lower
        if here.rounding > allowed and (stuck or -here.gradient @ direction < settled):
            # The optimum moves almost linearly with the smoothing.
            guess = optimum = here.iterate.point + direction
            less = smoothing * np.clip(np.sqrt(allowed / here.rounding / 2), 0.25, 0.6)
            if thorough:
                near = yield replace(here.iterate, smoothing=0.999 * smoothing)
                drift = _direction(near.gradient - here.gradient, root, memory)
                earlier = optimum + drift, near.iterate.smoothing
            if earlier is not None:
                ahead = (smoothing - less) / (earlier[1] - smoothing)
                guess = optimum + ahead * (optimum - earlier[0])
            here = yield Iterate(start.task, guess, less, here.sample.threshold / 8)
            earlier, age, idle, passes = (optimum, smoothing), age + 2, 0, 0
            lowest = here.value
            memory.clear()
            continue

        if stale and age > 0:
            sampled, root = (yield from _resampled(here, root, uneven)), None  # frees the root
            root, age = factorise(sampled), 0
            memory.clear()
            direction = _direction(here.gradient, root, memory)
        there, passes = yield from _search(here, direction)
        if there is None:
            if age == 0:
                return best
            age = np.inf
            continue
        memory.append((there.iterate.point - here.iterate.point, there.gradient - here.gradient))
        if not memory[-1][0] @ memory[-1][1] > 0:
            memory.pop()
        idle *= there.value > lowest - 1e-3 * min(best.upper - best.lower, abs(best.upper))
        here, age, lowest = there, age + passes, min(lowest, there.value)


def _resampled(
    here: PrimalPoint, root: Array | None, uneven: bool
) -> Generator[Iterate, PrimalPoint, PrimalPoint]:
    """Under a weak penalty a few outlying rows can hold all the curvature in some direction, and
    a sample that misses them is no guide. If the rows seem so `uneven`, one more pass draws them
    by their leverage under the old root, which a random sketch estimates.
    """
    if uneven and root is not None and here.sample.threshold > 0:
        signs = np.random.default_rng(0).choice([-1, 1], (_SKETCH, len(root)))
        here = yield replace(here.iterate, threshold=0.0, sketch=signs.astype(root.dtype) @ root)
    return here


def _direction(gradient: Array, root: Array, memory: deque[tuple[Array, Array]]) -> Array:
    """Minus the L-BFGS estimate of the inverse Hessian times the gradient."""
    rest, shares = -gradient, []
    for step, change in reversed(memory):
        shares.append(step @ rest / (step @ change))
        rest = rest - shares[-1] * change
    direction = ((root @ rest.astype(root.dtype)) @ root).astype(np.float64)
    if memory:
        step, change = memory[-1]
        direction *= step @ change / np.square(root @ change.astype(root.dtype)).sum(dtype=float)
    for (step, change), share in zip(memory, reversed(shares), strict=True):
        direction += (share - change @ direction / (step @ change)) * step
    return direction


def _search(here: PrimalPoint, direction: Array) -> LineSearch:
    """A point along the direction that is lower by enough, and the passes that it took.

    Slopes decide where they can, as differences of values drown in rounding first.
    """
    first, iterate = float(here.gradient @ direction), here.iterate
    low, high, length, found = (0.0, here.value, first), None, 1.0, None
    for passes in range(1, _MOST_TRIALS + 1):
        point = iterate.point + length * direction
        there = yield Iterate(iterate.task, point, iterate.smoothing, here.sample.threshold / 8)
        slope = float(there.gradient @ direction)
        if slope > 0:
            if slope < -0.1 * first or there.value <= here.value + 0.2 * length * first:
                return there, passes
            high = (length, there.value, slope)
        elif slope > 0.8 * first:
            return there, passes
        else:
            low, found = (length, there.value, slope), there
        length = 4 * length if high is None else _between(low, high)
    return found, _MOST_TRIALS


def _between(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """Where the cubic through two (length, value, slope) is least, kept away from both."""
    width = high[0] - low[0]
    bulge = low[2] + high[2] - 3 * np.clip((high[1] - low[1]) / width, low[2], high[2])
    root = np.sqrt(max(bulge * bulge - low[2] * high[2], 0))
    share = 1 - (high[2] + root - bulge) / max(high[2] - low[2] + 2 * root, 1e-300)
    return low[0] + width * float(np.clip(share, 0.02, 0.9))
