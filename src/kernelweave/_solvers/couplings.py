"""The losses that tie several views' scores together, each with its dual as data for `cycles`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.losses import MED, Dual, EpsilonInsensitive, Hinge, Response


@dataclass
class CoupledDual:
    """minimise ½ Σ_v g_v'K_v g_v − y's + Σ_t [φ_t(s_t) + epsilon e_t], with Σ_t g_tv = 0.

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
        sums, reach = signed.sum(axis=1), self.reach[:, None]
        if (sums < -1e-9 * abs(start).max()).any():  # the labels have changed
            return zeros
        limits = (signed, self.caps + reach), (-signed, reach), (sums, upper - lower)
        room = min(
            (bounds / np.where(values > 0, values, 1)).min(where=values > 0, initial=np.inf)
            for values, bounds in limits
        )
        if barrier.any():
            return start * (1 if room > 1 else 0.9 * room)
        return start * min(room, 1)


class Coupling(ABC):
    """The primal is ½ Σ_v ‖w_v‖² + Σ_t weight_t L(y_t, the scores of the views that row t has).

    `present` and `scores` are (n_rows, n_views).
    """

    @abstractmethod
    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual: ...

    @abstractmethod
    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        """L at each row."""

    @abstractmethod
    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response: ...


@dataclass(frozen=True)
class SharedMargin(Coupling):
    """MVMED: L is MED's loss at the smallest of the views' margins."""

    c: float

    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual:
        total = MED(self.c).dual(labels, weights)
        # Any cap beyond the pole of their sum leaves the views' variables free.
        return CoupledDual(total, present * (2 * self.c * weights[:, None]), np.zeros(len(labels)))

    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        margins = (labels[:, None] * scores).min(axis=1, where=present, initial=1)
        return MED(self.c).value(labels, labels * margins)

    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        """The smallest margin is rounded to −t log Σ exp(−margin / t), whose slopes sum to 1."""
        margins, temperature = np.where(present, labels[:, None] * scores, np.inf), smoothing / 4
        least = margins.min(axis=1)
        shares = np.exp((least[:, None] - margins) / temperature)
        sums = shares.sum(axis=1)
        shares /= sums[:, None]
        soft = labels * (least - temperature * np.log(sums))
        a, curvature, rounded, bound = MED(self.c).dual(labels, weights).best(soft, smoothing)
        coef, switching = a[:, None] * shares, np.abs(a) / temperature
        curvature = (curvature - switching)[:, None, None] * shares[:, :, None] * shares[:, None]
        np.einsum("tvv->tv", curvature)[:] += switching[:, None] * shares
        true = float(weights @ self.value(labels, scores, present))
        return Response(coef, curvature, rounded, true, bound + a @ soft - np.vdot(coef, scores))


@dataclass(frozen=True)
class Agreement(Coupling):
    """SVM-2K: L = Σ_v C_v max(0, 1 − y f_v) + D max(0, |f_A − f_B| − ε)

    The usual dual has g_A = yα_A − β and g_B = yα_B + β. Given g, its best β is the smallest that
    keeps both α within [0, C]. That is the excess, so α and β need no variables of their own.
    """

    C: tuple[float, float]
    D: float
    epsilon: float

    def dual(self, labels: Array, weights: Array, present: Array) -> CoupledDual:
        caps = present * weights[:, None] * self.C
        total = Hinge(1.0).dual(labels, caps.sum(axis=1))
        return CoupledDual(total, caps, self.D * weights * present.all(axis=1), self.epsilon)

    def value(self, labels: Array, scores: Array, present: Array) -> Array:
        hinges = (Hinge(1.0).value(labels[:, None], scores) * present) @ self.C
        apart = np.maximum(abs(scores[:, 0] - scores[:, 1]) - self.epsilon, 0)
        return hinges + self.D * apart * present.all(axis=1)

    def respond(
        self, labels: Array, weights: Array, scores: Array, present: Array, smoothing: float
    ) -> Response:
        disagreement = EpsilonInsensitive(self.D, self.epsilon)
        terms = [
            (Hinge(self.C[0]), labels, [1.0, 0.0], present[:, 0]),
            (Hinge(self.C[1]), labels, [0.0, 1.0], present[:, 1]),
            (disagreement, 0 * labels, [1.0, -1.0], present.all(axis=1)),
        ]
        true = float(weights @ self.value(labels, scores, present))
        whole = Response(np.zeros(scores.shape), np.zeros((len(scores), 2, 2)), 0.0, true, 0.0)
        for loss, target, along, rows in terms[: 3 if self.D else 2]:
            dual = loss.dual(target[rows], weights[rows])
            a, curvature, rounded, bound = dual.best(scores[rows] @ along, smoothing)
            whole.coef[rows] += np.outer(a, along)
            whole.curvature[rows] += curvature[:, None, None] * np.outer(along, along)
            whole.rounded, whole.bound = whole.rounded + rounded, whole.bound + bound
        return whole
