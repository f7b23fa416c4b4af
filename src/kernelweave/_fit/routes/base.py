"""What a route is, and what the routes of kernel machines share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._fit.objective import Objective
from kernelweave._fit.request import Request
from kernelweave._fit.search import Search
from kernelweave._fit.shard import Shard
from kernelweave._fit.training_data import TrainingData
from kernelweave._gram.gram import Gram
from kernelweave._kernels.base_kernels import KernelList
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.model import FitRecord, Model, Predictor
from kernelweave._outcomes.outcome import HeldOut, Outcome
from kernelweave._runtime import sizes
from kernelweave._solvers.base import Solution
from kernelweave._transforms.stage import Transforms
from kernelweave.weights._base import LearnedWeights


@dataclass(frozen=True)
class Pool:
    """The rows on which a fit makes its choices, and the fitted transforms that they go through."""

    rows: Shard
    transforms: Transforms

    @property
    def outcome(self) -> Outcome:
        return self.rows.targets.outcome


@dataclass
class Route:
    """The way of one fit through its data. This plainest route pools all the rows."""

    request: Request
    data: TrainingData

    def transform(self) -> Pool:
        """Take the rows to choose on, and fit the transforms to them."""
        rows = self.data.rows
        return self._pool(rows, rows.weights)

    def _pool(self, rows: Shard, weights: Array) -> Pool:
        """These rows, with the transforms fitted to them under these weights."""
        return Pool(rows, self.data.transforms.fitted(rows.sample, rows.targets.y, weights))

    def model(
        self, transforms: Transforms, outcome: Outcome, predictor: Predictor, record: FitRecord
    ) -> Model:
        """The model with these parts, and with what is known of the training rows."""
        return Model(
            layout=self.data.layout,
            transforms=transforms,
            outcome=outcome,
            predictor=predictor,
            always_present=self.data.summary.always_present,
            record=record,
            ranges=self.data.summary.ranges,
        )


@dataclass
class KernelRoute(Route, ABC):
    """A route of a kernel machine. All that differs between exact, low rank and batches is here."""

    objective: Objective
    # Whether wide views may be screened by the labels.
    screens: ClassVar[bool] = True
    # Whether the kernels can be built again, more precisely, once the strength has been chosen.
    can_rebuild_kernels: ClassVar[bool] = False

    @property
    def needs_float64(self) -> bool:
        """Whether the kernels are in float64 whatever the tolerance."""
        return False

    def reserved(self, rows: Shard) -> Array:
        """A mask of the pool's rows whose labels neither transforms nor screening may see."""
        return np.zeros(len(rows), bool)

    def warm_start(self, n_scores: int) -> Array | None:
        """Coefficients on the pool's rows for the solver to start from, if there are any."""
        return None

    @abstractmethod
    def approximate(self, search: Search, learned: LearnedWeights) -> Search:
        """The search on the kernels that the model will have, which c must be chosen on."""

    @abstractmethod
    def solve(
        self, pool: Pool, search: Search, tuned: LearnedWeights
    ) -> tuple[Model, HeldOut | None]:
        """The model on every row, and held-out scores if the request needs them."""

    # What the routes have in common

    @property
    def rank(self) -> int:
        """The most landmarks that a low-rank model may have."""
        if self.request.rank is not None and self.request.rank != "auto":
            return int(self.request.rank)
        loss = self.objective.loss
        n_mixes = len(self.data.layout.names) if loss.scores_each_view else 1
        return sizes.automatic_rank(loss.family, n_mixes, self.request.resources.memory)

    def record(self, kernels: KernelList, weights: Array) -> FitRecord:
        """The record of a fit that gave these kernels these weights."""
        n_views = len(self.data.layout.names)
        return FitRecord.of(kernels, weights, n_views, self.data.n_given, self.data.summary.mass)

    def _is_worth_a_second_fit(self, pool: Pool) -> bool:
        """Whether to fit again for held-out scores. For offsets alone, only unequal classes are."""
        if self.request.calibrate or not self.request.holds_out:
            return self.request.calibrate
        _, counts = np.unique(pool.rows.targets.strata, return_counts=True)
        return bool(counts.max() > 1.5 * counts.min())

    def _expansion(
        self, gram: Gram, rows: Array, solution: Solution, tuned: LearnedWeights, collapse: bool
    ) -> tuple[Predictor, FitRecord]:
        """The predictor and the record of a solution on a Gram, whose rows lie at `rows`.

        With `collapse`, linear kernels become planes.
        """
        assert tuned.strength is not None
        loss = self.objective.loss
        gram.release()
        expansion, support = Expansion.of(gram, solution, loss.allows_centring, collapse)

        weights = solution.weights.mean(axis=0)
        if self.objective.per_class_weights:
            n_scores = solution.coef.shape[1]
            weights = np.broadcast_to(solution.weights, (n_scores, gram.n_kernels)).copy()
        record = self.record(gram.kernels, weights)
        record.support = rows[support]
        record.dual_coef = solution.coef[support].T
        record.chosen = self.objective.chosen(tuned.strength)
        record.objective = float(solution.convergence.objective)
        record.gap = float(solution.convergence.relative_gap)
        record.steps = int(solution.convergence.steps)
        record.converged = bool(solution.convergence.converged and tuned.converged)
        if not record.converged:
            warn(
                f"The fit stopped early, after {record.steps:,} steps, with a relative duality gap "
                f"of {record.gap:.1e}. Raise max_iter or tol, lower c or C, or bring the kernels "
                "to unit scale with scale='standard' and normalize='trace'.",
                ConvergenceWarning,
            )
        if loss.scores_each_view:
            return ViewMean(expansion, self.data.layout.table_views()), record
        return expansion, record
