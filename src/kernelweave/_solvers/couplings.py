"""The losses that tie several views' scores together, each with its dual as data for `cycles`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import listing
from kernelweave._solvers.losses import (
    MED,
    BaseLoss,
    Dual,
    EpsilonInsensitive,
    Hinge,
    Loss,
    Response,
    Setting,
)


@dataclass
class CoupledDual:
    """The dual problem of one task with a score for each view, as arrays.

        minimise ½ Σ_v g_v'K_v g_v − y's + Σ_t [φ_t(s_t) + epsilon e_t], with Σ_t g_tv = 0

    `total` gives y, φ and the bounds of s = Σ_v g_v. The excess e_t is the farthest that any
    y_t g_tv lies outside [0, caps[t, v]], and may not pass reach[t]. Coefficients g and `caps`
    are (n_rows, n_views).
    """

    total: Dual
    caps: Array
    reach: Array
    epsilon: float = 0.0

    def take(self, rows: Array) -> Self:
        return type(self)(self.total.take(rows), self.caps[rows], self.reach[rows], self.epsilon)

    @cached_property
    def limits(self) -> Array:
        """Each row's label, reach and boxes, as the compiled loop reads them."""
        ends = self.total.target[:, None] * self.caps
        boxes = np.stack([np.minimum(ends, 0), np.maximum(ends, 0)], axis=2)
        return np.column_stack([self.total.target, self.reach, boxes.reshape(len(ends), -1)]).copy()

    def linear_value(self, coef: Array) -> float:
        """The dual objective, to be maximised, without its kernel terms."""
        sums = coef @ np.ones(coef.shape[1])
        value = self.total.target @ sums - self.total.penalty(sums)
        if self.epsilon:
            signed = np.ascontiguousarray(coef.T) * self.total.target
            excess = np.maximum(-signed, signed - self.caps.T).max(axis=0, initial=0)
            value -= self.epsilon * excess.sum()
        return float(value)

    def feasible(self, start: Array | None) -> Array:
        """`start`, shrunk to fit if it must be, or else zeros."""
        zeros = np.zeros(self.caps.shape)
        if start is None or (abs(start.sum(axis=0)) > 1e-9 * abs(start).sum(axis=0)).any():
            return zeros
        lower, upper, _, barrier = self.total.terms
        signed = self.total.target[:, None] * start
        sums = signed.sum(axis=1)
        if (sums < -1e-9 * abs(start).max()).any():  # the labels have changed
            return zeros
        reach = self.reach[:, None]
        room = min(
            _room(signed, self.caps + reach),
            _room(-signed, reach),
            _room(sums, upper - lower),
        )
        if room > 1:
            return start.copy()
        margin = 0.9 if barrier.any() else 1  # a barrier is infinite at its bound
        return start * (margin * room)


def _room(values: Array, bounds: Array) -> float:
    """The largest factor by which the values can grow before one passes its bound."""
    positive = values > 0
    return (bounds / np.where(positive, values, 1)).min(where=positive, initial=np.inf)


def view_terms(scores: Array, present: Array) -> Array:
    """The terms of the mean over the views that each row has, as (n_rows, n_views, n_tasks).

    `scores` has a solution's columns, and `present` is (n_rows, n_views).
    """
    n_rows, n_views = present.shape
    shares = present * reciprocal(present.sum(axis=1, keepdims=True, dtype=float))
    return scores.reshape(n_rows, n_views, -1) * shares[:, :, None]


class Coupling(BaseLoss, ABC):
    """A loss L of the scores of all the views that a row has.

    The primal is ½ Σ_v ‖w_v‖² + Σ_t weight_t L(y_t, scores). `present` and `scores` are
    (n_rows, n_views).
    """

    solvers = ("coupled dual", "primal")
    family = "coupled"
    scores_each_view = True

    @abstractmethod
    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual:
        """The dual problem on rows with these labels, weights and views."""

    @abstractmethod
    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        """L at each row."""

    @abstractmethod
    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        """The loss at these scores, with its corners rounded over a width of `smoothing`."""


class SharedMargin(Coupling):
    """The loss of MVMED, which is MED's at the smallest of the views' margins."""

    _phrase = "the smooth hinge loss of the smallest of the views' margins"

    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual:
        total = MED(self.strength).dual(labels, weights)
        # Any cap beyond the pole of their sum leaves the views' variables free.
        caps = present * (2 * self.strength * weights[:, None])
        return CoupledDual(total, caps, reach=np.zeros(len(labels)))

    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        margins = (labels[:, None] * scores).min(axis=1, where=present, initial=1)
        return MED(self.strength).value(labels, labels * margins)

    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        # The smallest margin is rounded to −t log Σ exp(−margin / t), whose slopes sum to 1.
        temperature = smoothing / 4
        margins = np.where(present, labels[:, None] * scores, np.inf)
        least = margins.min(axis=1)
        shares = np.exp((least[:, None] - margins) / temperature)
        sums = shares.sum(axis=1)
        shares /= sums[:, None]
        soft = labels * (least - temperature * np.log(sums))

        dual = MED(self.strength).dual(labels, weights)
        a, curvature, rounded, bound = dual.best(soft, smoothing)
        coef = a[:, None] * shares
        switching = np.abs(a) / temperature
        curvature = (curvature - switching)[:, None, None] * shares[:, :, None] * shares[:, None]
        diagonals = np.einsum("tvv->tv", curvature)  # a view of the array
        diagonals += switching[:, None] * shares
        true = float(weights @ self.value(labels, scores, present))
        return Response(coef, curvature, rounded, true, bound + a @ soft - np.vdot(coef, scores))


@dataclass(frozen=True, kw_only=True)
class Agreement(Coupling):
    """The loss of SVM-2K: L = Σ_v C_v max(0, 1 − y f_v) + D max(0, |f_A − f_B| − ε).

    C_v is the strength, unless `by_view` gives each view its own.

    The usual dual has g_A = yα_A − β and g_B = yα_B + β. Given g, its best β is the smallest that
    keeps both α within [0, C]. That is the excess, so α and β need no variables of their own.
    """

    D: float
    epsilon: float
    by_view: dict[str, float] | None = None

    @property
    def _phrase(self) -> str:
        return (
            f"the views' hinge losses and their disagreement (D = {self.D:g}, ε = {self.epsilon:g})"
        )

    def for_views(self, names: list[str]) -> Self:
        if len(names) != 2:
            other = "MKLClassifier" if len(names) == 1 else "MVMEDClassifier"
            raise ValueError(
                f"SVM-2K needs exactly two views, but got {len(names)} ({listing(names)}). Name "
                f"two in views, or use {other}."
            )
        if self.by_view is None:
            return self
        if set(self.by_view) != set(names):
            raise ValueError(
                f"C names {listing(self.by_view) or 'no view'}, but must name each view "
                f"({listing(names)})."
            )
        return replace(self, by_view={name: self.by_view[name] for name in names})

    @property
    def largest_coefficient(self) -> float:
        return max(self.strength, self.D)

    def reported(self, strength_name: str) -> dict[str, Setting]:
        return {strength_name: self.by_view or self.strength}

    @property
    def _strengths(self) -> list[float]:
        """C_v for the two views, in their order."""
        if self.by_view is None:
            return [self.strength, self.strength]
        return list(self.by_view.values())

    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual:
        caps = present * weights[:, None] * self._strengths
        total = Hinge().dual(labels, caps.sum(axis=1))
        return CoupledDual(total, caps, self.D * weights * present.all(axis=1), self.epsilon)

    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        hinges = (Hinge().value(labels[:, None], scores) * present) @ self._strengths
        apart = np.maximum(abs(scores[:, 0] - scores[:, 1]) - self.epsilon, 0)
        return hinges + self.D * apart * present.all(axis=1)

    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        # Each term is a loss of one combination of the two scores, on the rows that have them.
        first, second = self._strengths
        terms: list[tuple[Loss, Array, list[float], Array]] = [
            (Hinge(first), labels, [1.0, 0.0], present[:, 0]),
            (Hinge(second), labels, [0.0, 1.0], present[:, 1]),
        ]
        if self.D:
            disagreement = EpsilonInsensitive(self.D, self.epsilon)
            has_both = present[:, 0] & present[:, 1]
            terms.append((disagreement, np.zeros(len(labels)), [1.0, -1.0], has_both))

        whole = Response(
            coef=np.zeros(scores.shape),
            curvature=np.zeros((len(scores), 2, 2)),
            rounded=0.0,
            true=float(weights @ self.value(labels, scores, present)),
            bound=0.0,
        )
        for loss, target, along, rows in terms:
            dual = loss.dual(target[rows], weights[rows])
            a, curvature, rounded, bound = dual.best(scores[rows] @ along, smoothing)
            whole.coef[rows] += np.outer(a, along)
            whole.curvature[rows] += curvature[:, None, None] * np.outer(along, along)
            whole.rounded += rounded
            whole.bound += bound
        return whole
