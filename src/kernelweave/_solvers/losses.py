"""The losses. Each gives its primal value, and its dual as data for a compiled solver.

A `Loss` is a function of one score. The slope and curvature that the low-rank solver needs follow
from the same data.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from kernelweave._arrays import Array, Index

ByRow = Array | float  # a number for each row, or one for all


@dataclass
class Response:
    """A loss on some rows, with its corners rounded off, at given scores.

    `coef`, (n_rows, n_scores), is minus the slope, and a feasible value of the dual variables.
    `curvature` is (n_rows, n_scores, n_scores). `rounded` is the sum of the rounded loss, `true`
    that of the loss itself, and `bound` what `coef` proves `true` to be at least. The objective
    also has the term `total` times the intercept.
    """

    coef: Array
    curvature: Array
    rounded: float
    true: float
    bound: float
    total: float = 0.0


@dataclass
class Dual:
    """minimise ½ a'Ka − target'a + Σ φ_t(a_t), with lower ≤ a ≤ upper and Σ a = total.

    φ_t(a) = epsilon |a| + ½ ridge_t a² − barrier_t log(1 − a / pole_t), where the pole is the
    bound that is not 0. `terms` stacks lower, upper, ridge and barrier.
    """

    target: Array
    terms: Array
    epsilon: float = 0.0
    total: float = 0.0

    @classmethod
    def of(
        cls, target: Array, lower: ByRow, upper: ByRow, ridge: ByRow = 0.0, barrier: ByRow = 0.0
    ) -> Self:
        terms = np.empty((4, len(target)))
        terms[0], terms[1], terms[2], terms[3] = lower, upper, ridge, barrier
        return cls(target, terms)

    @property
    def ridge(self) -> Array:
        return self.terms[2]

    def take(self, rows: Index) -> Self:
        terms = np.ascontiguousarray(self.terms[:, rows])
        return replace(self, target=self.target[rows], terms=terms)

    def penalty(self, a: Array) -> float:
        """Σ φ_t(a_t)."""
        lower, upper, ridge, barrier = self.terms
        value = self.epsilon * np.abs(a).sum() + ridge @ (a * a) / 2
        if (rows := np.flatnonzero(barrier * a)).size:
            value -= barrier[rows] @ np.log1p(-a[rows] / (lower[rows] + upper[rows]))
        return float(value)

    def free(self, a: Array) -> Array:
        """The rows that are at no bound and no kink."""
        inside = (a > self.terms[0]) & (a < self.terms[1])
        return np.flatnonzero(inside & (a != 0) if self.epsilon else inside)

    def curvature(self, a: Array, rows: Array) -> Array:
        """φ'' at these free rows."""
        lower, upper, ridge, barrier = self.terms[:, rows]
        return ridge + barrier / (lower + upper - a[rows]) ** 2 if barrier.any() else ridge

    def best(self, scores: Array, smoothing: float) -> tuple[Array, Array, float, float]:
        """The a that maximises a (target − scores) − φ(a) − ½ extra a² at each row, where `extra`
        spreads any corner of the loss over scores `smoothing` apart.

        Returns a, minus its derivative in the scores, the maximum, and that without `extra`.
        """
        lower, upper, ridge, barrier = self.terms
        residual, reach = self.target - scores, np.maximum(upper, -lower)
        if barrier.any():  # a barrier already smooths the corner, over a width barrier / reach
            sides = np.sign(lower + upper)
            extra = np.maximum(smoothing - barrier / reach, 0) / reach
            stiffness = ridge + extra
            excess = np.maximum(sides * residual, barrier / reach) - stiffness * reach
            room = 2 * barrier / (excess + np.sqrt(excess * excess + 4 * stiffness * barrier))
            free = sides * residual > barrier / reach
            a = sides * np.maximum(reach - room, 0) * free
            curvature = free / (stiffness + barrier / (room * room))
        else:
            extra = smoothing / reach
            stiffness, excess = ridge + extra, residual
            if self.epsilon:
                excess = residual - np.clip(residual, -self.epsilon, self.epsilon)
            unbounded = excess / stiffness
            a = np.clip(unbounded, lower, upper)
            free = a == unbounded
            curvature = (free & (a != 0) if self.epsilon else free) / stiffness
        bound = float(a @ residual - self.penalty(a))
        return a, curvature, bound - float(extra @ (a * a)) / 2, bound

    def feasible(self, start: Array | None) -> Array:
        """A feasible point: `start`, shrunk to fit if it must be, or else a plain one."""
        lower, upper, _, barrier = self.terms
        if start is not None and abs(start.sum() - self.total) <= 1e-9 * np.abs(start).sum():
            moved = start != 0
            bounds = np.where(start > 0, upper, lower)[moved]
            room = (bounds / start[moved]).min(initial=np.inf)
            if room > 1 or (room == 1 and not barrier.any()):
                return start.copy()
            if room > 0 and self.total == 0:
                return np.clip(start * room * (0.9 if barrier.any() else 1), lower, upper)
        if self.total == 0:
            return np.zeros(len(lower))
        return np.clip(self.total - (np.cumsum(upper) - upper), 0, upper)


@dataclass(frozen=True)
class Loss(ABC):
    """The primal is ½‖w‖² + Σ_t weight_t L(target_t, f(x_t)), and `strength` is c or C."""

    strength: float
    # Whether the optimum solves one linear system.
    is_quadratic: ClassVar[bool] = False

    @abstractmethod
    def dual(self, target: Array, weights: Array) -> Dual: ...

    @abstractmethod
    def value(self, target: Array, scores: Array) -> Array:
        """L at each row."""

    def respond(
        self, target: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        """`scores` has one column. Only a coupling of views has a use for `present`."""
        dual = self.dual(target, weights)
        a, curvature, rounded, bound = dual.best(scores[:, 0], smoothing)
        true = float(weights @ self.value(target, scores[:, 0]))
        return Response(a[:, None], curvature[:, None, None], rounded, true, bound, dual.total)


def _one_sided(labels: Array, caps: ByRow) -> tuple[Array, Array]:
    return np.where(labels < 0, -caps, 0.0), np.where(labels > 0, caps, 0.0)


class MED(Loss):
    """L = cu − 1 − log(cu) for u = 1 − y f > 1/c, and 0 otherwise: a hinge with no corner."""

    def dual(self, target: Array, weights: Array) -> Dual:
        return Dual.of(target, *_one_sided(target, self.strength * weights), barrier=weights)

    def value(self, target: Array, scores: Array) -> Array:
        excess = np.maximum(self.strength * (1 - target * scores) - 1, 0)
        return excess - np.log1p(excess)


class Hinge(Loss):
    """L = C max(0, 1 − y f)"""

    def dual(self, target: Array, weights: Array) -> Dual:
        return Dual.of(target, *_one_sided(target, self.strength * weights))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(1 - target * scores, 0)


class SquaredHinge(Loss):
    """L = C max(0, 1 − y f)²"""

    def dual(self, target: Array, weights: Array) -> Dual:
        return Dual.of(target, *_one_sided(target, np.inf), ridge=0.5 / (self.strength * weights))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(1 - target * scores, 0) ** 2


class SquaredError(Loss):
    """L = C (y − f)²: ridge regression with alpha = 1 / 2C."""

    is_quadratic = True

    def dual(self, target: Array, weights: Array) -> Dual:
        return Dual.of(target, -np.inf, np.inf, ridge=0.5 / (self.strength * weights))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * (target - scores) ** 2


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """L = C max(0, |y − f| − ε)"""

    epsilon: float

    def dual(self, target: Array, weights: Array) -> Dual:
        caps = self.strength * weights
        return replace(Dual.of(target, -caps, caps), epsilon=float(self.epsilon))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(np.abs(target - scores) - self.epsilon, 0)


class OneClass(Loss):
    """L = max(0, −f) + ν b, scaled as in LIBSVM; `strength` is ν. The ν b term is `total` b."""

    def dual(self, target: Array, weights: Array) -> Dual:
        return replace(Dual.of(target, 0.0, weights), total=self.strength * weights.sum())

    def value(self, target: Array, scores: Array) -> Array:
        return np.maximum(-scores, 0)
