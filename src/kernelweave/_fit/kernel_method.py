"""The stages of a kernel machine: any loss on a weighted sum of kernels, on any route."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from kernelweave._checks import listing, warn
from kernelweave._data.division import TYPED_VIEW_NAMES
from kernelweave._data.identity import row_ranks
from kernelweave._data.layout import Layout
from kernelweave._fit.metric import MetricLearner
from kernelweave._fit.objective import Objective, RegularisationPath
from kernelweave._fit.request import Request
from kernelweave._fit.routes.base import KernelRoute, Pool
from kernelweave._fit.routes.choice import check_request, choose_route
from kernelweave._fit.search import Search
from kernelweave._fit.shard import Shard
from kernelweave._fit.training_data import TrainingData
from kernelweave._fit.trial import Trial
from kernelweave._gram.build import GramBuilder, KernelSettings, Supervision
from kernelweave._gram.gram import Gram
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._phrases import phrase_of
from kernelweave._runtime import sizes
from kernelweave._solvers import table
from kernelweave._solvers.base import ExactSolver, Task
from kernelweave._transforms.screening import Labels
from kernelweave.weights._alignment import Nonlinear
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import LearnedWeights, Weighting
from kernelweave.weights._fixed import Given
from kernelweave.weights._lp_norm import LpNorm
from kernelweave.weights._resolve import resolve_weighting

_MODEST_STRENGTH = 100  # up to which float32 is usually precise enough
_EARLY_STOP_FACTOR = 10  # a solve that stops early is usually more than this far above tol
_NORMALISED = {
    "trace": "Each kernel was centred in feature space and scaled to unit variance.",
    "sphere": "Each kernel was centred in feature space, and each sample scaled to unit length.",
    None: "The kernels were not normalised.",
}


@dataclass(frozen=True)
class KernelMethod:
    """A kernel machine: an objective, and the kernels that it is minimised on.

    `kernels`, `normalize` and `weights` are as the user gave them. `automatic` is the weighting
    that "auto" stands for, and `dictionary` has the kernels that it is offered.
    """

    objective: Objective
    kernels: Any
    normalize: str | None
    weights: Any = "uniform"
    _: KW_ONLY
    automatic: type[Automatic] = Automatic
    dictionary: Dictionary = Dictionary.FULL
    needs_float64: bool = False

    def check(self, request: Request) -> None:
        check_request(request, self.objective.loss)

    def route(self, request: Request, data: TrainingData) -> KernelRoute:
        loss = self.objective.loss.for_views(data.layout.names)
        objective = replace(self.objective, loss=loss)
        most_exact = sizes.most_exact_rows(
            loss.family, data.outcome.n_tasks, objective.may_stop_early
        )
        return choose_route(request, data, objective, most_exact)

    def build_kernels(self, route: KernelRoute, pool: Pool) -> "KernelLearner":
        loss = route.objective.loss
        if loss.scores_each_view:
            _warn_of_views_that_lack_a_class(route.data.layout, pool.rows)
        weighting = self.weighting(route)
        path = self.objective.path.for_targets(pool.rows.targets)
        pool.outcome.check(pool.rows.targets, loss.at(path.strengths[0]))
        return KernelLearner(self, route, pool, weighting, path, route.data.shards.n_rows)

    def weighting(self, route: KernelRoute) -> Weighting:
        """The weighting that the `weights` argument asks for."""
        layout = route.data.layout
        other_views = _automatic_view_names(layout) if route.request.finds_views else []
        return self._weighting(layout, route.data.outcome.offers, other_views)

    def _weighting(self, layout: Layout, offers: frozenset[str], others: list[str]) -> Weighting:
        weighting = resolve_weighting(self.weights, layout.names, offers, others)
        innermost = weighting.weights if isinstance(weighting, Nonlinear) else weighting
        if isinstance(innermost, LpNorm) and not self.objective.loss.separates_by_row:
            raise ValueError(
                "LpNorm needs a loss that separates by row, and Cox's does not. Use weights='auto'."
            )
        return self.automatic() if isinstance(weighting, Automatic) else weighting

    def sentences(self, model: Model) -> Iterator[str]:
        """How it fitted this model, for a methods paragraph."""
        objective = self.objective
        yield _NORMALISED[self.normalize]
        if objective.loss.scores_each_view:
            yield "Each view had its own score on the mean of its kernels, and these were averaged."
        elif len(model.record.kernel_names) > 1:
            weighting = self._weighting(model.layout, model.outcome.offers, [])
            sets = ", with a set for each task" if objective.per_class_weights else ""
            yield f"The kernel weights were {phrase_of(weighting)}{sets}."
        yield (
            f"The model minimised {phrase_of(objective.loss)}, with a ridge penalty. The weight of "
            f"the loss, {objective.strength_name}, was {phrase_of(objective.path)}."
        )
        if model.record.n_fitted is not None:
            yield f"It was fitted to a sample of {model.record.n_fitted:,} of the training rows."
        if model.record.rank is None:
            yield "The kernels were exact, with no low-rank approximation."
        else:
            yield f"The kernels had a Nyström approximation of rank {model.record.rank:,}."


class KernelLearner:
    """The kernels of one fit on its pool, which stands for `n_rows` training rows.

    `weighting` learns their weights, and the strength is chosen from `path`.
    """

    def __init__(
        self,
        method: KernelMethod,
        route: KernelRoute,
        pool: Pool,
        weighting: Weighting,
        path: RegularisationPath,
        n_rows: int,
    ) -> None:
        self._method = method
        self._route = route
        self._pool = pool
        self._n_rows = n_rows
        self.weighting = weighting
        self.path = path
        request = route.request
        self._reserved = route.reserved(pool.rows)
        self._metric = MetricLearner(pool.rows, self._reserved, request.resources, request.seed)

        # The kernels must be precise enough for the largest strength. Few fits end at one that
        # needs float64, so the default counts on a modest one, and `tune` mends a wrong guess.
        self._precise_up_to = path.strengths[-1]
        if isinstance(weighting, Automatic) and route.can_rebuild_kernels:
            modest = [one for one in path.strengths if one <= _MODEST_STRENGTH]
            self._precise_up_to = max(modest, default=self._precise_up_to)
        self.search = self._search()

    def weigh(self) -> LearnedWeights:
        per_task = self._route.objective.per_class_weights
        coef = self._route.warm_start(self.search.whole.solver.n_scores)
        return self.search.choose_weights(self.weighting, self.path, per_task, coef)

    def tune(self, weights: LearnedWeights) -> LearnedWeights:
        self.search = self._route.approximate(self.search, weights)
        tuned = self.search.choose_strength(weights, self.path)
        assert tuned.strength is not None
        if tuned.strength <= self._precise_up_to or self.search.whole.gram.dtype == np.float64:
            return tuned

        strong = [one for one in self.path.strengths if one > self._precise_up_to]
        self._precise_up_to = strong[-1]
        self.search.close()
        self.search = self._search()
        undecided = replace(tuned, strength=None)
        return self.search.choose_strength(undecided, RegularisationPath(strong))

    def solve(self, tuned: LearnedWeights) -> tuple[Model, HeldOut | None]:
        return self._route.solve(self._pool, self.search, tuned)

    def _search(self) -> Search:
        return Search(self._trial(), self._n_rows, self._route.objective.may_stop_early)

    def _trial(self) -> Trial:
        """The pool with its kernels, and the exact solver that the loss selects."""
        route = self._route
        request = route.request
        objective = route.objective
        rows = self._pool.rows
        outcome = self._pool.outcome
        solver_type = table.EXACT.select(objective.loss, request.name)

        def labels() -> Labels:
            return rows.labels(row_ranks(rows.sample, request.seed), ~self._reserved[None])

        def make_solver(gram: Gram, tasks: list[Task]) -> ExactSolver:
            tol = objective.tol * outcome.tolerance_unit(tasks)
            return solver_type(gram, tasks, objective.loss, tol, objective.max_iter)

        builder = GramBuilder(self._settings(), self._pool.transforms, request.resources)
        request.resources.announce("Building kernels")
        is_supervised = route.screens and bool(outcome.offers)
        supervision = Supervision(labels, self._metric) if is_supervised else None
        gram = builder.build(rows.sample, rows.weights, supervision)
        return Trial(rows, gram, builder, make_solver, request.seed, self._metric.seen)

    def _settings(self) -> KernelSettings:
        method = self._method
        layout = self._route.data.layout
        settings = KernelSettings(
            layout=layout,
            kernels=method.kernels,
            scale=self._route.request.scale,
            normalize=method.normalize,
            precision=self._precision(),
            seed=self._route.request.seed,
            centred=self._route.objective.loss.allows_centring,
            finds_families=self._route.request.finds_views or len(layout.names) == 1,
        )
        if isinstance(self.weighting, Automatic):
            return replace(settings, dictionaries=(method.dictionary,))
        if isinstance(self.weighting, Given):  # they may have been learned on either dictionary
            dictionaries = (Dictionary.BASIC, method.dictionary)
            return replace(settings, dictionaries=dictionaries, given=self.weighting)
        return settings

    def _precision(self) -> float:
        """The error that a kernel's value may have. Scores multiply it by their coefficients."""
        if self._method.needs_float64 or self._route.needs_float64:
            return 0.0
        objective = self._route.objective
        loss = objective.loss.at(self._precise_up_to)
        largest = loss.largest_coefficient * self._pool.rows.weights.mean()
        tol = objective.tol
        if objective.may_stop_early and self._n_rows > sizes.TUNING_ROWS:
            tol *= _EARLY_STOP_FACTOR
        return min(tol, self.weighting.tightest_tol()) / max(largest, 8)


def _warn_of_views_that_lack_a_class(layout: Layout, rows: Shard) -> None:
    strata = rows.targets.strata
    for name, present in zip(layout.names, layout.views_present(rows.sample).T, strict=True):
        lacking = np.setdiff1d(strata, strata[present])
        if present.any() and len(lacking):
            warn(
                f"No training row of class {listing(rows.targets.outcome.decode(lacking))} has "
                f"view {name!r}, so that view's own score cannot learn the class, and misleads "
                "the others. Drop the view, or use MKMEDClassifier."
            )


def _automatic_view_names(layout: Layout) -> list[str]:
    """Every name that a view could have, when these columns are divided by their types."""
    return [*TYPED_VIEW_NAMES, *(layout.column_names or [])]
