"""The stages of EMKL: centres, the views' shares, the widths with δ and α, and the model."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from kernelweave._arrays import Array, is_sparse
from kernelweave._checks import is_auto, listing, warn
from kernelweave._data.identity import row_hashes, row_ranks
from kernelweave._data.sampling import assign_folds, rows_for_every_view
from kernelweave._fit.driver import learn
from kernelweave._fit.emkl.least_squares import SCORED_ROWS, DesignMatrix, LeaveOut, NormalEquations
from kernelweave._fit.emkl.penalty import logdet_step, symmetrised, wanted_distances
from kernelweave._fit.emkl.rows import DistinctRows
from kernelweave._fit.emkl.widths import read_bandwidths, rule_widths
from kernelweave._fit.fusion import fused_view_weights
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool, Route
from kernelweave._fit.training_data import TrainingData
from kernelweave._gram.build import training_views
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._kernels.fitting import feature_base_kernels
from kernelweave._kernels.formulas import BY_NAME, Exponential
from kernelweave._kernels.specification import by_view, choose_kernels
from kernelweave._model.model import FitRecord, Model
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._phrases import phrase_of
from kernelweave._runtime import sizes
from kernelweave._solvers.losses import SquaredError
from kernelweave.weights._base import LearnedWeights
from kernelweave.weights._resolve import resolve_weighting

_ALPHAS = [10 ** (power / 2) for power in range(-10, 7)]  # for rows of weight 1
_MOST_STRETCH = 16
# Each stretch of the widths costs a fit, so past these sizes a smaller problem chooses it.
_STRETCH_CENTRES = 1000
_STRETCH_ROWS = 4000
_REFERENCE_ROWS = 4000
_STAND_IN_ROWS = 20_000  # where a mean stands in only for a view that new rows lack
_FOLDS = 5
_VECTORS = 8  # with a number for each row, besides one for each view
# Square matrices of the centres' size that are alive at once, without and with the LogDet step.
_MATRICES = 9
_LOGDET_MATRICES = 15


@dataclass(frozen=True, kw_only=True)
class EMKLMethod:
    """Least squares on a kernel for each training row, with the estimator's parameters.

    `alphas` and `rho` are None where they are automatic. `rule` gives the widths of the views that
    a dict of `bandwidth` leaves out. A fit that `is_fold` only gives another its held-out scores.
    """

    kernel: Any
    bandwidth: Any
    rule: str
    alphas: list[float] | None
    deltas: list[float]
    rho: float | None
    weights: Any
    is_fold: bool = False

    def check(self, request: Request) -> None:
        if request.on_cluster:
            refuse_lazy(request.name)

    def route(self, request: Request, data: TrainingData) -> Route:
        data.outcome.check(data.rows.targets, SquaredError())
        return Route(request, data)

    def build_kernels(self, route: Route, pool: Pool) -> "EMKLLearner":
        return EMKLLearner(self, route, pool)

    def sentences(self, model: Model) -> Iterator[str]:
        """How it fitted this model, for a methods paragraph."""
        rank = model.record.rank
        centres = "every training sample (full rank)"
        if rank is not None:
            centres = f"each of {rank:,} landmarks (low rank)"
        yield f"A basis function of its own width was centred on {centres}."
        if len(model.layout.names) > 1:
            weighting = resolve_weighting(self.weights, model.layout.names, model.outcome.offers)
            yield f"The views' weights were {phrase_of(weighting)}."
        alpha = "fixed in advance" if len(self.alphas or _ALPHAS) == 1 else "tuned"
        yield (
            f"The model minimised {phrase_of(SquaredError())}, plus a quadratic penalty whose "
            f"weight alpha was {alpha}."
        )


@dataclass
class Candidate:
    """The model at some settings, with its held-out scores and their loss, if it was scored."""

    model: Model
    held_out: HeldOut | None = None
    loss: float = 0.0


class EMKLLearner:
    """The centres of one EMKL fit, and the scaled views in which distances to them are taken."""

    def __init__(self, method: EMKLMethod, route: Route, pool: Pool) -> None:
        self._method = method
        self._route = route
        self._pool = pool
        self._request = route.request
        self._resources = route.request.resources
        self._sample = pool.transforms(pool.rows.sample)
        layout = route.data.layout
        seed = route.request.seed

        self._bandwidths = read_bandwidths(
            method.bandwidth, method.rule, layout, route.data.n_given, pool.rows.rows
        )
        named = by_view("kernel", method.kernel, layout, "rbf")
        self._kernels = list(map(_distance_kernel, named))
        reference = rows_for_every_view(self._sample, _REFERENCE_ROWS, seed)
        views = training_views(layout, self._sample, pool.rows.weights, reference, pool.transforms)
        by_name = dict(zip(layout.names, self._kernels, strict=True))
        choices = choose_kernels(layout, views, by_name, route.request.scale, Dictionary.BASIC)
        self._representations, kernels = feature_base_kernels(
            self._sample, views, choices, centred=False, seed=seed, screened={}
        )
        self._names = [kernel.name for kernel in kernels]

        widths_by_row = [widths for widths in self._bandwidths if isinstance(widths, np.ndarray)]
        self._distinct = DistinctRows.of(self._sample, pool.rows.targets, widths_by_row, seed)
        mean_weight = self._distinct.targets.weights.mean()
        self._alphas = method.alphas or [alpha * mean_weight for alpha in _ALPHAS]
        self._intercept = pool.outcome.neutral_scores(self._distinct.targets)
        self._centres = self._distinct.centres(self._affordable_centres())
        # A mask of the views whose widths are to be stretched.
        self._stretchy = np.array([is_auto(bandwidth) for bandwidth in self._bandwidths])

    def weigh(self) -> LearnedWeights:
        """The share of each view. Any that must be learned are learned on a sample."""
        weights = self._method.weights
        n_views = len(self._representations)
        if isinstance(weights, str) and weights == "uniform":
            return LearnedWeights(np.full(n_views, 1 / n_views))
        some = self._distinct.sampled(sizes.TUNING_ROWS)
        kept = np.union1d(some.rows, rows_for_every_view(self._sample, n_views, self._request.seed))
        rows = self._pool.rows.take(kept)
        rows.weights[kept.searchsorted(some.rows)] = some.targets.weights
        data = self._route.data.with_rows(rows, self._resources)
        return LearnedWeights(fused_view_weights(self._request, data, weights))

    def tune(self, weights: LearnedWeights) -> Candidate:
        """The best of the widths, δ and α. Scoring any of them solves its model, in closed form."""
        shares = weights.weights
        stretch = 1.0
        if self._stretchy.any():
            n_rows = len(self._distinct.rows)
            if len(self._centres) <= _STRETCH_CENTRES and n_rows <= _STRETCH_ROWS:
                return self._best_stretch(shares)[1]
            stretch = self._smaller()._best_stretch(shares)[0]
        leave_out = None
        has_choice = len(self._alphas) > 1 or len(self._method.deltas) > 1
        if self._request.holds_out or has_choice:
            leave_out = LeaveOut(self._distinct, self._centres)
        return self._best_on(self._basis(shares).stretched(self._stretchy, stretch), leave_out)

    def solve(self, tuned: Candidate) -> tuple[Model, HeldOut | None]:
        """The model that tuning chose, which is solved already."""
        if self._method.is_fold:
            return tuned.model, None
        self._warn_of(tuned.model.record)
        if not self._request.holds_out:
            return tuned.model, None
        if any(self._route.data.transforms.uses_labels):
            return tuned.model, self._refitted_scores()
        return tuned.model, tuned.held_out

    def _warn_of(self, record: FitRecord) -> None:
        if self._request.rank == "auto" and record.rank is not None:
            warn(
                f"An exact fit on {len(self._pool.rows):,} rows would take too long or too much "
                f"memory, so rank='auto' uses {record.rank:,} landmarks (see rank_). Set rank to a "
                "number to choose it and silence this, or to None for the exact fit."
            )
        if not record.converged:
            warn(
                f"The LogDet step stopped short of its optimum after {record.steps} steps. Use a "
                "smaller delta or a larger rho.",
                ConvergenceWarning,
            )

    def _refitted_scores(self) -> HeldOut:
        """Scores by folds, as the closed form cannot take a row's label out of a transform."""
        rows = self._pool.rows
        ranks = row_ranks(rows.sample, self._request.seed)
        folds = assign_folds(ranks, rows.targets.strata, rows.targets.groups, _FOLDS)
        scores = np.zeros((len(rows), self._pool.outcome.n_tasks))
        for fold in np.unique(folds):
            training = rows.take(np.flatnonzero(folds != fold))
            route = Route(self._request, self._route.data.with_rows(training, self._resources))
            model, _ = learn(replace(self._method, is_fold=True), route)
            held_out = np.flatnonzero(folds == fold)
            sample = model.transforms(rows.sample.take(held_out))
            scores[held_out] = model.predictor.scores(sample, self._resources)
        return HeldOut(rows.targets, scores)

    # The number of centres

    def _affordable_centres(self) -> int:
        memory = self._resources.memory
        device_memory = self._resources.device.memory
        # These lower an automatic rank, but fewer landmarks could not make room for them.
        vectors = 8 * (_VECTORS + len(self._representations)) * len(self._sample)
        if not memory.could_hold(2 * vectors):
            vectors = memory.total // 2

        def fits(count: int) -> bool:
            on_host = memory.allows(self._host_bytes(count) + vectors)
            return on_host and device_memory.allows(self._device_bytes(count))

        count = sizes.emkl_rank(self._request.rank, self._distinct.n_points, fits)
        what = f"EMKL with {count:,} basis functions"
        remedy = "set rank to a smaller number of landmarks"
        memory.require(self._host_bytes(count), what, remedy)
        device_memory.require(self._device_bytes(count), what, remedy)
        return count

    def _host_bytes(self, n_centres: int) -> float:
        """The most that a fit holds at once, with room for its blocks of rows."""
        matrices = _LOGDET_MATRICES if any(self._method.deltas) else _MATRICES
        per_centre = matrices * n_centres + 3 * self._numbers_per_row()
        n_scored = min(len(self._distinct.rows), SCORED_ROWS) + n_centres
        scores = (len(self._alphas) + 6) * n_scored * len(self._intercept)
        return 8 * (n_centres * per_centre + scores) / 0.9

    def _device_bytes(self, n_centres: int) -> float:
        """The part of that which is on the device: the centres, S'WS and a term of it."""
        return 8 * n_centres * (3 * n_centres + self._numbers_per_row()) / 0.8

    def _numbers_per_row(self) -> float:
        """How many numbers a row takes, over all its scaled views."""
        total = 0.0
        for representation, table in zip(self._representations, self._sample.tables, strict=True):
            assert isinstance(table, np.ndarray | sparse.csr_array)
            n_rows, n_columns = table.shape
            if representation.is_sparse and is_sparse(table):
                total += 2 * table.nnz / n_rows
            else:
                total += n_columns
        return total

    # The widths

    def _basis(self, shares: Array) -> RowBasis:
        """The kernels on the centres, with the widths that are given or that a rule sets."""
        rows = self._distinct.rows[self._centres]
        centres = self._sample.take(rows)
        widths = np.ones(centres.present.shape)
        means = np.zeros_like(widths)
        basis = RowBasis(self._representations, centres, widths, means, shares, self._kernels)
        for view, bandwidth in enumerate(self._bandwidths):
            present = np.flatnonzero(centres.present[view])
            if isinstance(bandwidth, np.ndarray):
                widths[view] = bandwidth[rows]
            elif not isinstance(bandwidth, str):
                widths[view] = bandwidth
            elif len(present):
                hashes = row_hashes(centres.only([view]))[present]
                measure = self._kernels[view]._measure
                widths[view, present] = rule_widths(
                    bandwidth, measure, basis.operands[view], present, hashes, self._resources
                )
        return basis

    def _best_stretch(self, shares: Array) -> tuple[float, Candidate]:
        """Double the automatic widths for as long as that lowers the held-out loss."""
        basis = self._basis(shares)
        leave_out = LeaveOut(self._distinct, self._centres)
        stretch = 1.0
        best = self._best_on(basis, leave_out)
        while stretch < _MOST_STRETCH:
            wider = self._best_on(basis.stretched(self._stretchy, 2 * stretch), leave_out)
            if wider.loss >= best.loss:
                break
            stretch *= 2
            best = wider
        return stretch, best

    def _smaller(self) -> Self:
        """The same fit on fewer rows and centres."""
        small = copy(self)
        small._distinct = self._distinct.sampled(_STRETCH_ROWS)
        small._centres = small._distinct.centres(min(len(self._centres), _STRETCH_CENTRES))
        return small

    # δ and α

    @property
    def _rank(self) -> int | None:
        """The number of centres, unless every distinct row is one."""
        return len(self._centres) if len(self._centres) < self._distinct.n_points else None

    def _design(self, basis: RowBasis) -> DesignMatrix:
        """The basis functions at the distinct rows, once their means have been learned."""
        rows = self._distinct.rows
        targets = self._distinct.targets
        some = self._distinct.sampled(_STAND_IN_ROWS if self._sample.present.all() else len(rows))
        basis.learn_means(self._sample, some.rows, some.targets.weights, self._resources)

        def centred_targets(which: Array) -> Array:
            return _task_targets(targets.take(which)) - self._intercept

        return DesignMatrix(
            basis, self._sample, rows, targets.weights, centred_targets, self._resources
        )

    def _best_on(self, basis: RowBasis, leave_out: LeaveOut | None) -> Candidate:
        """The best model on these basis functions. Without `leave_out` there is only one."""
        resources = self._resources
        size = len(basis)
        resources.announce(f"Fitting on {size:,} landmarks" if self._rank else "Fitting")
        design = self._design(basis)
        equations = NormalEquations.of(design, np.arange(len(self._distinct.rows)))
        start, rho = resources.interruptibly(
            size, symmetrised, design.values(self._centres), self._method.rho
        )
        distances = wanted_distances(basis) if any(self._method.deltas) else np.empty(0)

        def with_delta(delta: float) -> Candidate:
            penalty = resources.interruptibly(
                size, logdet_step, start, distances, delta, resources.check
            )
            alpha = self._alphas[0]
            loss = 0.0
            held_out = None
            if leave_out is not None:
                scores = leave_out.scores(design, equations, penalty.matrix, self._alphas)
                scores += self._intercept
                losses = [_squared_error(leave_out.targets, one) for one in scores]
                best = int(np.argmin(losses))
                alpha = self._alphas[best]
                loss = losses[best]
                held_out = HeldOut(leave_out.targets, scores[best].copy())
            coef = resources.interruptibly(size, equations.solve, penalty.matrix, alpha)
            record = FitRecord(
                kernel_names=self._names,
                kernel_weights=basis.view_shares,
                view_weights=basis.view_shares.tolist(),
                n_rows=self._route.data.n_given,
                mass=self._route.data.summary.mass,
                rank=self._rank,
                chosen={"alpha": float(alpha), "delta": delta, "rho": rho},
                support=self._pool.rows.rows[self._distinct.rows[self._centres]],
                dual_coef=coef.T.copy(),
                objective=equations.minimum(coef),  # in closed form, so there is no gap
                steps=penalty.steps,
                converged=penalty.converged,
            )
            predictor = RowExpansion(basis, np.ascontiguousarray(coef), self._intercept)
            model = self._route.model(self._pool.transforms, self._pool.outcome, predictor, record)
            return Candidate(model, held_out, loss)

        return min(map(with_delta, self._method.deltas), key=lambda candidate: candidate.loss)


def _distance_kernel(given: Any) -> Exponential:
    """The kernel that a name or an object stands for, if it is one whose width EMKL can set."""
    kernel = BY_NAME[given]() if isinstance(given, str) and given in BY_NAME else given
    if not isinstance(kernel, Exponential):
        names = [name for name, kind in BY_NAME.items() if issubclass(kind, Exponential)]
        raise ValueError(
            f"kernel holds {given!r}, but EMKL needs one kernel for each view that decays with a "
            f"distance: {listing(names, 10)}."
        )
    if kernel.gamma is not None:
        raise ValueError(f"kernel holds {given!r}, but each row has its own gamma. Use bandwidth.")
    return copy(kernel)


def _task_targets(targets: Targets) -> Array:
    return np.column_stack([task.target for task in targets.tasks()])


def _squared_error(targets: Targets, scores: Array) -> float:
    errors = (scores - _task_targets(targets)) / targets.outcome.scales(targets)
    return float(np.average(errors**2, axis=0, weights=targets.weights).sum())
