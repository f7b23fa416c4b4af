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
Setting = float | str | dict[str, float] | Array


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
    """The dual problem of one task, as arrays.

        minimise ½ a'Ka − target'a + Σ φ_t(a_t), with lower ≤ a ≤ upper and Σ a = total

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
        terms[0] = lower
        terms[1] = upper
        terms[2] = ridge
        terms[3] = barrier
        return cls(target, terms)

    @property
    def ridge(self) -> Array:
        return self.terms[2]

    @property
    def has_curvature(self) -> bool:
        """Whether any row has a ridge or a barrier."""
        return bool(self.terms[2:].any())

    def take(self, rows: Index) -> Self:
        terms = np.ascontiguousarray(self.terms[:, rows])
        return replace(self, target=self.target[rows], terms=terms)

    def penalty(self, a: Array) -> float:
        """Σ φ_t(a_t)."""
        lower, upper, ridge, barrier = self.terms
        value = self.epsilon * np.abs(a).sum() + ridge @ (a * a) / 2
        rows = np.flatnonzero(barrier * a)
        if len(rows):
            value -= barrier[rows] @ np.log1p(-a[rows] / (lower[rows] + upper[rows]))
        return float(value)

    def free(self, a: Array) -> Array:
        """The rows that are at no bound and no kink."""
        lower, upper, _, _ = self.terms
        inside = (a > lower) & (a < upper)
        if self.epsilon:
            inside &= a != 0
        return np.flatnonzero(inside)

    def curvature(self, a: Array, rows: Array) -> Array:
        """φ'' at these free rows."""
        lower, upper, ridge, barrier = self.terms[:, rows]
        if not barrier.any():
            return ridge
        return ridge + barrier / (lower + upper - a[rows]) ** 2

    def best(self, scores: Array, smoothing: float) -> tuple[Array, Array, float, float]:
        """The best dual variables for these scores, once the loss's corners are rounded.

        At each row a maximises a (target − scores) − φ(a) − ½ extra a², where `extra` spreads any
        corner over scores `smoothing` apart. Returns a, minus its derivative in the scores, the
        maximum, and that without `extra`.
        """
        lower, upper, ridge, barrier = self.terms
        residual = self.target - scores
        reach = np.maximum(upper, -lower)
        if barrier.any():
            corner = barrier / reach  # a barrier already smooths the corner, over this width
            sides = np.sign(lower + upper)
            extra = np.maximum(smoothing - corner, 0) / reach
            stiffness = ridge + extra
            excess = np.maximum(sides * residual, corner) - stiffness * reach
            room = 2 * barrier / (excess + np.sqrt(excess * excess + 4 * stiffness * barrier))
            free = sides * residual > corner
            a = sides * np.maximum(reach - room, 0) * free
            curvature = free / (stiffness + barrier / (room * room))
        else:
            extra = smoothing / reach
            stiffness = ridge + extra
            excess = residual
            if self.epsilon:
                excess = residual - np.clip(residual, -self.epsilon, self.epsilon)
            unbounded = excess / stiffness
            a = np.clip(unbounded, lower, upper)
            free = a == unbounded
            if self.epsilon:
                free &= a != 0
            curvature = free / stiffness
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
                margin = 0.9 if barrier.any() else 1  # a barrier is infinite at its bound
                return np.clip(start * room * margin, lower, upper)
        if self.total == 0:
            return np.zeros(len(lower))
        return np.clip(self.total - (np.cumsum(upper) - upper), 0, upper)


@dataclass(frozen=True)
class BaseLoss:
    """What a fit needs to know of any loss. `strength` is the c or C that multiplies it."""

    strength: float = 1.0
    # The names, in `table.py`, of the solvers that it can use.
    solvers: ClassVar[tuple[str, ...]]
    # Its row in `_runtime/sizes.py`, which says up to how many rows it is fitted exactly.
    family: ClassVar[str]
    # Whether it is a sum with one term for each row.
    separates_by_row: ClassVar[bool] = True
    # Whether each view has a score of its own, in place of one on the combined kernel.
    scores_each_view: ClassVar[bool] = False
    # Whether the model stays the same if the kernels are centred in feature space.
    allows_centring: ClassVar[bool] = True
    # Whether the scores grow with the number of rows, and do not stay near the targets.
    scores_grow_with_rows: ClassVar[bool] = False

    def at(self, strength: float) -> Self:
        """The same loss at another strength."""
        return replace(self, strength=strength)

    def for_views(self, names: list[str]) -> Self:
        """The loss on a model with these views, which it may refuse."""
        return self

    @property
    def largest_coefficient(self) -> float:
        """About how large the dual coefficient of a row of weight 1 can be."""
        return self.strength

    def reported(self, strength_name: str) -> dict[str, Setting]:
        """What the estimator shows of it, such as `c_`, by name."""
        return {strength_name: self.strength}


class Loss(BaseLoss, ABC):
    """A loss L of one score, in the primal ½‖w‖² + Σ_t weight_t L(target_t, f(x_t))."""

    solvers: ClassVar[tuple[str, ...]] = ("dual", "primal", "stochastic")
    family = "margin"
    # Whether the optimum solves one linear system.
    is_quadratic: ClassVar[bool] = False

    @abstractmethod
    def dual(self, target: Array, weights: Array) -> Dual:
        """The dual problem on rows with these targets and weights."""

    @abstractmethod
    def value(self, target: Array, scores: Array) -> Array:
        """L at each row."""

    def respond(
        self, target: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        """The loss, rounded, at scores of one column. Only a coupling has a use for `present`."""
        dual = self.dual(target, weights)
        a, curvature, rounded, bound = dual.best(scores[:, 0], smoothing)
        true = float(weights @ self.value(target, scores[:, 0]))
        return Response(a[:, None], curvature[:, None, None], rounded, true, bound, dual.total)


def _one_sided(labels: Array, caps: ByRow, ridge: ByRow = 0.0, barrier: ByRow = 0.0) -> Dual:
    """The dual of a loss on the margin, whose variables have their labels' signs, up to `caps`."""
    lower = np.where(labels < 0, -caps, 0.0)
    upper = np.where(labels > 0, caps, 0.0)
    return Dual.of(labels, lower, upper, ridge, barrier)


@dataclass(frozen=True)
class MED(Loss):
    """The loss of maximum entropy discrimination, which follows from its prior on the margins.

    With u = 1 − y f, the exponential prior gives a hinge with no corner: L = cu − 1 − log(cu) for
    u > 1/c. The Gaussian one, N(1, 1/c), gives L = ½ c u² for u > 0. At a small c that lets nearly
    every row have a say, which suits a weak signal. The first needs c > 1, so "auto" is the first
    there and the second elsewhere, and one path of c passes through both.
    """

    margin_prior: str = "exponential"

    @property
    def _phrase(self) -> str:
        priors = {
            "exponential": "an exponential prior on the margins",
            "gaussian": "a Gaussian prior on the margins",
            "auto": "a prior on the margins that is exponential for c above 1, and else Gaussian",
        }
        return f"the loss of maximum entropy discrimination under {priors[self.margin_prior]}"

    @property
    def _is_gaussian(self) -> bool:
        if self.margin_prior == "auto":
            return self.strength <= 1
        return self.margin_prior == "gaussian"

    def reported(self, strength_name: str) -> dict[str, Setting]:
        prior = "gaussian" if self._is_gaussian else "exponential"
        return {strength_name: self.strength, "margin_prior": prior}

    def dual(self, target: Array, weights: Array) -> Dual:
        if self._is_gaussian:
            return _one_sided(target, np.inf, ridge=1 / (self.strength * weights))
        return _one_sided(target, self.strength * weights, barrier=weights)

    def value(self, target: Array, scores: Array) -> Array:
        shortfall = np.maximum(1 - target * scores, 0)
        if self._is_gaussian:
            return self.strength * shortfall**2 / 2
        excess = np.maximum(self.strength * shortfall - 1, 0)
        return excess - np.log1p(excess)


class Hinge(Loss):
    """The loss of a support vector machine: L = C max(0, 1 − y f)."""

    _phrase = "the hinge loss of a support vector machine"

    def dual(self, target: Array, weights: Array) -> Dual:
        return _one_sided(target, self.strength * weights)

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(1 - target * scores, 0)


class SquaredHinge(Loss):
    """The hinge, squared: L = C max(0, 1 − y f)²."""

    _phrase = "the squared hinge loss"

    def dual(self, target: Array, weights: Array) -> Dual:
        return _one_sided(target, np.inf, ridge=0.5 / (self.strength * weights))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(1 - target * scores, 0) ** 2


class SquaredError(Loss):
    """The loss of ridge regression with alpha = 1 / 2C: L = C (y − f)²."""

    _phrase = "the squared error loss"
    family = "regression"
    is_quadratic = True

    def dual(self, target: Array, weights: Array) -> Dual:
        return Dual.of(target, -np.inf, np.inf, ridge=0.5 / (self.strength * weights))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * (target - scores) ** 2


@dataclass(frozen=True)
class EpsilonInsensitive(Loss):
    """The loss of support vector regression: L = C max(0, |y − f| − ε)."""

    epsilon: float = 0.0
    family = "regression"

    @property
    def _phrase(self) -> str:
        return f"the ε-insensitive loss (ε = {self.epsilon:g})"

    def dual(self, target: Array, weights: Array) -> Dual:
        caps = self.strength * weights
        return replace(Dual.of(target, -caps, caps), epsilon=float(self.epsilon))

    def value(self, target: Array, scores: Array) -> Array:
        return self.strength * np.maximum(np.abs(target - scores) - self.epsilon, 0)


class OneClass(Loss):
    """The loss of a one-class SVM, scaled as in LIBSVM: L = max(0, −f) + ν b.

    `strength` is ν, and the ν b term is the dual's `total` times b.
    """

    _phrase = "the loss of a one-class support vector machine"
    solvers = ("dual", "primal")
    family = "one-class"
    allows_centring = False  # it separates the rows from the origin
    scores_grow_with_rows = True

    def dual(self, target: Array, weights: Array) -> Dual:
        return replace(Dual.of(target, 0.0, weights), total=self.strength * weights.sum())

    def value(self, target: Array, scores: Array) -> Array:
        return np.maximum(-scores, 0)
