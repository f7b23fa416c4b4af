"""The fit of EMKL: centres, widths, the choice of δ and α, and the solve."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelweave._arrays import Array, Table
from kernelweave._checks import warn
from kernelweave._data.identity import row_hashes, row_ranks
from kernelweave._data.sampling import assign_folds, rows_for_every_view
from kernelweave._fit.emkl.least_squares import SCORED_ROWS, DesignMatrix, LeaveOut, NormalEquations
from kernelweave._fit.emkl.penalty import logdet_step, symmetrised, wanted_distances
from kernelweave._fit.emkl.rows import DistinctRows
from kernelweave._fit.emkl.widths import read_bandwidths, rule_widths
from kernelweave._fit.fusion import fused_view_weights
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.search import TUNING_ROWS
from kernelweave._fit.shard import Shard
from kernelweave._gram.build import training_views
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._kernels.specification import choose_kernels, feature_members
from kernelweave._model.model import FitRecord
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._solvers.losses import SquaredError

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
class EMKLMethod:
    """`alphas` and `rho` are None where they are automatic. `rule` gives the widths of the views
    that a dict of `bandwidth` leaves out.
    """

    bandwidth: Any
    rule: str
    alphas: list[float] | None
    deltas: list[float]
    rho: float | None
    weights: Any
    family = "emkl"

    def solve(self, job: Job) -> Solution:
        job.outcome.check(job.rows.targets, SquaredError(1.0))
        solution = _Search(self, job, job.rows).run()
        if job.plan.holds_out and any(job.transforms.uses_labels):
            solution.held_out = self._refitted_scores(job)
        record = solution.record
        if job.plan.rank == "auto" and record.rank is not None:
            warn(
                f"An exact fit on {len(job.rows):,} rows would take too long or too much memory, "
                f"so rank='auto' uses {record.rank:,} landmarks (see rank_). Set rank to a number "
                "to choose it and silence this, or to None for the exact fit."
            )
        if not record.converged:
            warn(
                f"The LogDet step stopped short of its optimum after {record.steps} steps. Use a "
                "smaller delta or a larger rho.",
                ConvergenceWarning,
            )
        return solution if job.plan.holds_out else replace(solution, held_out=None)

    def _refitted_scores(self, job: Job) -> HeldOut:
        """The closed form cannot take a row's label out of a transform, so folds are refitted."""
        rows, targets = job.rows, job.rows.targets
        folds = assign_folds(
            row_ranks(rows.sample, job.plan.seed), targets.strata, targets.groups, 5
        )
        scores = np.zeros((len(rows), job.outcome.n_tasks))
        for held_out in np.unique(folds)[:, None] == folds:
            solution = _Search(self, job, rows.take(np.flatnonzero(~held_out))).run()
            sample = solution.transforms(rows.sample.take(np.flatnonzero(held_out)))
            scores[held_out] = solution.predictor.scores(sample, job.resources)
        return HeldOut(targets, scores)


class _Search:
    def __init__(self, method: EMKLMethod, job: Job, rows: Shard) -> None:
        self._method, self._job, self._rows, self._resources = method, job, rows, job.resources
        layout, targets, seed = job.layout, rows.targets, job.plan.seed
        self._transforms = rows.fit_transforms(job.transforms)
        self._sample = sample = self._transforms(rows.sample)
        self._bandwidths = read_bandwidths(
            method.bandwidth, method.rule, layout, job.n_given, rows.rows
        )
        reference = rows_for_every_view(sample, _REFERENCE_ROWS, seed)
        views = training_views(layout, sample, targets.weights, reference, self._transforms)
        choices = choose_kernels(layout, views, "rbf", job.plan.scale, Dictionary.BASIC)
        self._channels, members = feature_members(sample, views, choices, False, seed, {})
        self._names = [member.name for member in members]
        given = [widths for widths in self._bandwidths if isinstance(widths, np.ndarray)]
        self._distinct = DistinctRows.of(sample, targets, given, seed)
        targets = self._distinct.targets
        self._alphas = method.alphas or [alpha * targets.weights.mean() for alpha in _ALPHAS]
        self._intercept = job.outcome.neutral_scores(targets)
        self._centres = self._distinct.centres(self._affordable_centres())
        self._shares = self._view_shares()
        self._stretchy = np.array([isinstance(b, str) and b == "auto" for b in self._bandwidths])

    def _view_shares(self) -> Array:
        """Any that must be learned are learned on a sample."""
        weights, job, n_views = self._method.weights, self._job, len(self._channels)
        if isinstance(weights, str) and weights == "uniform":
            return np.full(n_views, 1 / n_views)
        some = self._distinct.sampled(TUNING_ROWS)
        kept = np.union1d(some.rows, rows_for_every_view(self._sample, n_views, job.plan.seed))
        rows = self._rows.take(kept)
        rows.targets.weights[kept.searchsorted(some.rows)] = some.targets.weights
        return fused_view_weights(job, rows, weights)

    def run(self) -> Solution:
        stretch = 1.0
        if self._stretchy.any():
            if len(self._centres) <= _STRETCH_CENTRES and len(self._distinct.rows) <= _STRETCH_ROWS:
                return self._best_stretch()[1]
            stretch = self._smaller()._best_stretch()[0]
        scored = self._job.plan.holds_out or len(self._alphas) * len(self._method.deltas) > 1
        leave_out = LeaveOut(self._distinct, self._centres) if scored else None
        return self._fit(self._basis().stretched(self._stretchy, stretch), leave_out)[1]

    def _best_stretch(self) -> tuple[float, Solution]:
        """Doubles the automatic widths for as long as that lowers the held-out loss."""
        basis, leave_out = self._basis(), LeaveOut(self._distinct, self._centres)
        stretch, best = 1.0, self._fit(basis, leave_out)
        while stretch < _MOST_STRETCH:
            wider = self._fit(basis.stretched(self._stretchy, 2 * stretch), leave_out)
            if wider[0] >= best[0]:
                break
            stretch, best = 2 * stretch, wider
        return stretch, best[1]

    def _smaller(self) -> Self:
        small = copy(self)
        small._distinct = self._distinct.sampled(_STRETCH_ROWS)
        small._centres = small._distinct.centres(min(len(self._centres), _STRETCH_CENTRES))
        return small

    def _affordable_centres(self) -> int:
        rank, available = self._job.plan.rank, self._distinct.n_points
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
        what = f"EMKL with {count:,} basis functions"
        remedy = "set rank to a smaller number of landmarks"
        memory.require(self._bytes(count), what, remedy)
        device.memory.require(self._sent(count), what, remedy)
        return count

    def _bytes(self, n_centres: int) -> float:
        """The most that a fit holds at once, with room for its blocks of rows."""
        matrices = _LOGDET_MATRICES if any(self._method.deltas) else _MATRICES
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
        basis = RowBasis(self._channels, centres, widths, np.zeros_like(widths), self._shares)
        for view, bandwidth in enumerate(self._bandwidths):
            if not isinstance(bandwidth, str):
                widths[view] = bandwidth[rows] if isinstance(bandwidth, np.ndarray) else bandwidth
            elif len(has := np.flatnonzero(centres.present[view])):
                operand, hashes = basis.operands[view], row_hashes(centres.only([view]))[has]
                widths[view, has] = rule_widths(bandwidth, operand, has, hashes, self._resources)
        return basis

    def _targets(self, which: Array) -> Array:
        return _task_targets(self._distinct.targets.take(which)) - self._intercept

    def _fit(self, basis: RowBasis, leave_out: LeaveOut | None) -> tuple[float, Solution]:
        """The best model on these basis functions, after its held-out loss, which is 0 untuned."""
        method, job, resources, size = self._method, self._job, self._resources, len(basis)
        rows, weights = self._distinct.rows, self._distinct.targets.weights
        rank = size if size < self._distinct.n_points else None
        resources.announce(f"Fitting on {size:,} landmarks" if rank else "Fitting")
        some = self._distinct.sampled(_STAND_IN_ROWS if self._sample.present.all() else len(rows))
        basis.learn_means(self._sample, some.rows, some.targets.weights, resources)
        design = DesignMatrix(basis, self._sample, rows, weights, self._targets, resources)
        equations = NormalEquations.of(design, np.arange(len(rows)))
        values = design.values(self._centres)
        start, rho = resources.interruptibly(size, symmetrised, values, method.rho)
        del values
        distances = wanted_distances(basis) if any(method.deltas) else np.empty(0)

        def with_delta(delta: float) -> tuple[float, Solution]:
            penalty = resources.interruptibly(
                size, logdet_step, start, distances, delta, resources.check
            )
            alpha, loss, held_out = self._alphas[0], 0.0, None
            if leave_out is not None:
                scores = leave_out.scores(design, equations, penalty.matrix, self._alphas)
                scores += self._intercept
                losses = [_squared_error(leave_out.targets, one) for one in scores]
                best = int(np.argmin(losses))
                alpha, loss = self._alphas[best], losses[best]
                held_out = HeldOut(leave_out.targets, scores[best].copy())
            coef = resources.interruptibly(size, equations.solve, penalty.matrix, alpha)
            shares = self._shares
            record = FitRecord(self._names, shares, shares.tolist(), job.n_given, job.mass, rank)
            record.chosen = {"alpha": float(alpha), "delta": delta, "rho": rho}
            record.support, record.dual_coef = self._rows.rows[rows[self._centres]], coef.T.copy()
            record.objective = equations.minimum(coef)  # in closed form, so there is no gap
            record.steps, record.converged = penalty.steps, penalty.converged
            predictor = RowExpansion(basis, np.ascontiguousarray(coef), self._intercept)
            return loss, Solution(job.outcome, self._transforms, predictor, record, held_out)

        return min(map(with_delta, method.deltas), key=lambda result: result[0])


def _numbers_per_row(channel: Channel, table: Table) -> float:
    return 2 * table.nnz / table.shape[0] if channel.is_sparse else table.shape[1]


def _task_targets(targets: Targets) -> Array:
    return np.column_stack([task.target for task in targets.tasks()])


def _squared_error(targets: Targets, scores: Array) -> float:
    errors = (scores - _task_targets(targets)) / targets.outcome.scales(targets)
    return float(np.average(errors**2, axis=0, weights=targets.weights).sum())
