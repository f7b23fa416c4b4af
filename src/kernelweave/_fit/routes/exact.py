"""The exact route: every row is in the pool, and may be a support row."""

from dataclasses import replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.routes.base import KernelRoute, Pool
from kernelweave._fit.search import Search
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._model.basis import Basis, CombinedKernel
from kernelweave._model.expansion import Expansion
from kernelweave._model.model import Model, Predictor
from kernelweave._model.process import Process
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._solvers.base import Solution
from kernelweave._solvers.losses import SquaredError
from kernelweave.weights._base import LearnedWeights


class Exact(KernelRoute):
    """The route on which the dual is solved on the kernels between all the rows."""

    can_rebuild_kernels = True

    def transform(self) -> Pool:
        rows = self.data.rows
        outcome = self.data.outcome.for_exact_fit(len(rows))
        rows = replace(rows, targets=replace(rows.targets, outcome=outcome))
        return self._pool(rows, rows.weights)

    def warm_start(self, n_scores: int) -> Array | None:
        """The last fit's coefficients on the present rows. The solver discards infeasible ones."""
        if not self.objective.warm_start or self.request.earlier is None:
            return None
        record = self.request.earlier.record
        rows = self.data.rows.rows
        if len(record.dual_coef) != n_scores or not np.isin(record.support, rows).all():
            return None
        coef = np.zeros((len(rows), n_scores))
        coef[rows.searchsorted(record.support)] = record.dual_coef.T
        return coef

    def approximate(self, search: Search, learned: LearnedWeights) -> Search:
        return search

    def solve(
        self, pool: Pool, search: Search, tuned: LearnedWeights
    ) -> tuple[Model, HeldOut | None]:
        held_out = None
        if self.request.holds_out:
            held_out, tuned = search.held_out(tuned)
        hold_out = held_out is None and self._is_worth_a_second_fit(pool)
        solution, by_folds = search.solve(tuned, hold_out)
        assert tuned.strength is not None
        model = self.model_of(pool, search.whole, solution, tuned, tuned.strength)
        return model, held_out or by_folds

    def model_of(
        self,
        pool: Pool,
        trial: Trial,
        solution: Solution,
        tuned: LearnedWeights,
        strength: float | Array,
    ) -> Model:
        """The model of a solution on the whole trial, at one strength or at one for each task."""
        gram = trial.gram
        predictor, record = self._expansion(gram, pool.rows.rows, solution, tuned, collapse=True)
        record = record.listing(trial.builder.offered)
        model = self.model(pool.transforms, pool.outcome, predictor, record)
        model.process = self._process(pool, trial, tuned.weights, strength, predictor)
        return model

    def _process(
        self,
        pool: Pool,
        trial: Trial,
        weights: Array,
        strength: float | Array,
        predictor: Predictor,
    ) -> Process | None:
        """The Gaussian process behind a ridge regression, where the model can keep its rows."""
        is_ridge = isinstance(self.objective.loss, SquaredError)
        if not is_ridge or not pool.outcome.is_gaussian or self.request.precomputed:
            return None
        assert isinstance(predictor, Expansion)
        n_views = len(self.data.layout.names)
        stored = set() if predictor.basis is None else set(predictor.basis.kernels.sources)
        # This is the way to a file without the rows of views that are linear or have no weight.
        if not self.request.calibrate and len(stored) < n_views:
            return None
        targets = pool.rows.targets
        ridge = 0.5 / strength
        return Process.of(trial.gram, weights, targets, ridge, trial.seen, n_views, predictor.basis)

    def combined_kernel(
        self, pool: Pool, trial: Trial, learned: LearnedWeights
    ) -> tuple[CombinedKernel, None]:
        """The weighted kernel against every given row, even one of weight 0, and its rank."""
        given = self.data.given
        assert given is not None
        gram = trial.gram
        if len(gram) < len(given):
            everyone = pool.transforms(given.sample)
            gram = Gram(gram.kernels, everyone, gram.reference, gram.dtype, gram.resources)
        (mix,) = learned.weights
        used = mix != 0
        gram.rows(used)
        basis, kept = Basis.of(gram, given.rows, used, cancels=False)
        return CombinedKernel(basis, mix[kept], None), None
