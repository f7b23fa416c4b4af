"""The whole EMKL fit: centres, widths, the choice of δ and α, the solve and its calibration."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Table, squared_norms
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.emkl.held_out import SCORED_ROWS, HeldOut
from kernelweave._fit.emkl.least_squares import Design, NormalEquations
from kernelweave._fit.emkl.penalty import logdet_step, symmetrised, wanted_distances
from kernelweave._fit.emkl.rows import DistinctRows
from kernelweave._fit.emkl.widths import Bandwidth, rule_widths
from kernelweave._fit.goals import Classification, Goal
from kernelweave._gram.build import training_views
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.specification import feature_members
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._runtime.resources import Resources

_ALPHAS = [10 ** (power / 2) for power in range(-10, 7)]  # for rows of weight 1
# Each stretch of the widths costs a fit, so past these sizes a smaller problem chooses it.
_MOST_STRETCH, _STRETCH_CENTRES, _STRETCH_ROWS = 16, 1000, 4000
_MOST_EXACT, _AUTOMATIC_RANK, _LEAST_AUTOMATIC_RANK = 4000, 2000, 100
_REFERENCE_ROWS = 4000
_STAND_IN_ROWS = 20_000  # where a mean stands in only for a view that new rows lack
_VECTORS = 8  # with a number for each row, besides one for each view
# Square matrices of the centres' size that are alive at once, without and with the LogDet step.
_MATRICES, _LOGDET_MATRICES = 9, 15


@dataclass
class Settings:
    """The estimator's arguments, checked. `alphas` and `rho` are None where they are automatic."""

    bandwidths: list[Bandwidth]
    alphas: list[float] | None
    deltas: list[float]
    rho: float | None
    rank: Any
    scale: Any
    calibrate: bool
    seed: int


@dataclass
class Outcome:
    """`support` holds the centres' positions in the sample. Without tuning, `loss` is 0."""

    expansion: RowExpansion
    support: Array
    alpha: float
    delta: float
    rho: float
    objective: float
    steps: int
    converged: bool
    loss: float
    sharpness: float | None


class Search:
    def __init__(
        self, layout: Layout, sample: Sample, goal: Goal, settings: Settings, resources: Resources
    ) -> None:
        self._sample, self._settings, self._resources = sample, settings, resources
        reference = sample.spread_over_views(_REFERENCE_ROWS, settings.seed)
        views = training_views(layout, sample, goal.weights, reference)
        self._channels, members = feature_members(
            layout, sample, views, "rbf", settings.scale, False, settings.seed
        )
        self.kernel_names = [member.name for member in members]
        given = [widths for widths in settings.bandwidths if isinstance(widths, np.ndarray)]
        self._distinct = DistinctRows.of(sample, goal, given, settings.seed)
        goal = self._distinct.goal
        self._alphas = settings.alphas or [alpha * goal.weights.mean() for alpha in _ALPHAS]
        if isinstance(goal, Classification):  # as in the paper, no intercept
            self._intercept = np.zeros(goal.scheme.n_tasks)
        else:
            self._intercept = np.average(goal.values, axis=0, weights=goal.weights)
        self._centres = self._distinct.centres(self._affordable_centres())
        self._stretchy = np.array([isinstance(b, str) and b == "auto" for b in settings.bandwidths])

    @property
    def rank(self) -> int | None:
        """The number of landmarks, or None if every distinct row carries a basis function."""
        return len(self._centres) if len(self._centres) < self._distinct.n_points else None

    def run(self) -> Outcome:
        settings, stretch = self._settings, 1.0
        if self._stretchy.any():
            if len(self._centres) <= _STRETCH_CENTRES and len(self._distinct.rows) <= _STRETCH_ROWS:
                return self._best_stretch()[1]
            stretch = self._smaller()._best_stretch()[0]
        scored = settings.calibrate or len(self._alphas) * len(settings.deltas) > 1
        held_out = HeldOut(self._distinct, self._centres) if scored else None
        return self._fit(self._basis().stretched(self._stretchy, stretch), held_out)

    def _best_stretch(self) -> tuple[float, Outcome]:
        """Doubles the automatic widths for as long as that lowers the held-out loss."""
        basis, held_out = self._basis(), HeldOut(self._distinct, self._centres)
        stretch, best = 1.0, self._fit(basis, held_out)
        while stretch < _MOST_STRETCH:
            outcome = self._fit(basis.stretched(self._stretchy, 2 * stretch), held_out)
            if outcome.loss >= best.loss:
                break
            stretch, best = 2 * stretch, outcome
        return stretch, best

    def _smaller(self) -> Self:
        small = copy(self)
        small._distinct = self._distinct.sampled(_STRETCH_ROWS)
        small._centres = small._distinct.centres(min(len(self._centres), _STRETCH_CENTRES))
        return small

    def _affordable_centres(self) -> int:
        rank, available = self._settings.rank, self._distinct.n_points
        memory, device = self._resources.memory, self._resources.device
        # These lower an automatic rank, but fewer landmarks could not make room for them.
        vectors = 8 * (_VECTORS + len(self._channels)) * len(self._sample)
        vectors = vectors if memory.could_hold(2 * vectors) else memory.total // 2

        def fits(count: int) -> bool:
            on_host = self._bytes(count) + vectors
            return memory.allows(on_host) and device.memory.allows(self._sent(count))

        count = available if rank in (None, "auto") else min(int(rank), available)
        if rank == "auto" and (count > _MOST_EXACT or not fits(count)):
            count = min(count, _AUTOMATIC_RANK)
            while count > _LEAST_AUTOMATIC_RANK and not fits(count):
                count = max(count * 9 // 10, _LEAST_AUTOMATIC_RANK)
        what, remedy = (
            f"EMKL with {count:,} basis functions",
            "set rank to a smaller number of landmarks",
        )
        memory.require(self._bytes(count), what, remedy)
        device.memory.require(self._sent(count), what, remedy)
        return count

    def _bytes(self, n_centres: int) -> float:
        """The most that a fit holds at once, with room for its blocks of rows."""
        matrices = _LOGDET_MATRICES if any(self._settings.deltas) else _MATRICES
        per_centre = 3 * sum(map(_numbers_per_row, self._channels, self._sample.tables))
        scored = min(len(self._distinct.rows), SCORED_ROWS) + n_centres
        scores = (len(self._alphas) + 6) * scored * len(self._intercept)
        return 8 * (n_centres * (matrices * n_centres + per_centre) + scores) / 0.9

    def _sent(self, n_centres: int) -> float:
        """The part of `_bytes` that is on the device: the centres, S'WS and a term of it."""
        per_centre = sum(map(_numbers_per_row, self._channels, self._sample.tables))
        return 8 * n_centres * (3 * n_centres + per_centre) / 0.8

    def _basis(self) -> RowBasis:
        rows = self._distinct.rows[self._centres]
        centres = self._sample.take(rows)
        widths = np.ones(centres.present.shape)
        basis = RowBasis(self._channels, centres, widths, np.zeros_like(widths))
        for view, bandwidth in enumerate(self._settings.bandwidths):
            if not isinstance(bandwidth, str):
                widths[view] = bandwidth[rows] if isinstance(bandwidth, np.ndarray) else bandwidth
            elif len(has := np.flatnonzero(centres.present[view])):
                keys = self._distinct.view_keys[view, self._centres[has]]
                operand = basis.operands[view]
                widths[view, has] = rule_widths(bandwidth, operand, has, keys, self._resources)
        return basis

    def _targets(self, which: Array) -> Array:
        goal = self._distinct.goal.take(which)
        return _signs(goal) if isinstance(goal, Classification) else goal.values - self._intercept

    def _fit(self, basis: RowBasis, held_out: HeldOut | None) -> Outcome:
        """The best model on these basis functions."""
        settings, resources, size = self._settings, self._resources, len(basis)
        rows, weights = self._distinct.rows, self._distinct.goal.weights
        resources.announce(f"Fitting on {size:,} landmarks" if self.rank else "Fitting")
        some = self._distinct.sampled(_STAND_IN_ROWS if self._sample.present.all() else len(rows))
        basis.learn_means(self._sample, some.rows, some.goal.weights, resources)
        design = Design(basis, self._sample, rows, weights, self._targets, resources)
        equations = NormalEquations.of(design, np.arange(len(rows)))
        values = design.values(self._centres)
        start, rho = resources.interruptibly(size, symmetrised, values, settings.rho)
        del values
        distances = wanted_distances(basis) if any(settings.deltas) else np.empty(0)

        def with_delta(delta: float) -> Outcome:
            penalty = resources.interruptibly(
                size, logdet_step, start, distances, delta, resources.check
            )
            alpha, loss, sharpness = self._alphas[0], 0.0, None
            if held_out is not None:
                scores = held_out.scores(design, equations, penalty.matrix, self._alphas)
                scores += self._intercept
                losses = [_squared_error(held_out.goal, own) for own in scores]
                best = int(np.argmin(losses))
                alpha, loss = self._alphas[best], losses[best]
                if settings.calibrate and isinstance(held_out.goal, Classification):
                    sharpness = held_out.goal.calibrate(scores[best])[0]
            coef = resources.interruptibly(size, equations.solve, penalty.matrix, alpha)
            return Outcome(
                RowExpansion(basis, np.ascontiguousarray(coef), self._intercept),
                rows[self._centres],
                float(alpha),
                delta,
                rho,
                equations.minimum(coef),
                penalty.steps,
                penalty.converged,
                loss,
                sharpness,
            )

        return min(map(with_delta, settings.deltas), key=lambda outcome: outcome.loss)


def _numbers_per_row(channel: Channel, table: Table) -> float:
    return 2 * table.nnz / table.shape[0] if channel.is_sparse else table.shape[1]


def _signs(goal: Classification) -> Array:
    return 2 * goal.targets() - 1


def _squared_error(goal: Goal, scores: Array) -> float:
    if isinstance(goal, Classification):
        return float(np.average(squared_norms(scores - _signs(goal)), weights=goal.weights))
    return goal.loss(scores)
