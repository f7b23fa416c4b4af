"""The route of rank="auto" on many rows: low rank, unless held-out rows need the exact kernels.

Its pool is as many rows as an exact fit can afford, and the choices are made on them just as the
exact route makes them. So the two differ only in the last solve, which is where this one checks.
"""

from dataclasses import replace
from sys import getsizeof

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._fit.final_solve import FinalSolve, balanced
from kernelweave._fit.routes.base import Pool
from kernelweave._fit.routes.landmarks import Nystrom
from kernelweave._fit.routes.low_rank import LowRank
from kernelweave._fit.routes.pool import draw_pool
from kernelweave._fit.routes.remainder import remainder_matters, slopes_at
from kernelweave._fit.search import Search
from kernelweave._fit.trial import Trial
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._runtime import sizes
from kernelweave._runtime.shards import LocalShards
from kernelweave._solvers.base import Solution
from kernelweave._solvers.losses import Loss
from kernelweave.weights._base import LearnedWeights

# From the low-rank solution, a solve has only errors at single rows left to mend, and held-out rows
# notice those far less than errors that all rows share.
_SLACK_AFTER_LOW_RANK = 4


class Adaptive(LowRank):
    """The route that ends with a low-rank model of every row, or an exact model of its pool."""

    can_rebuild_kernels = True

    @property
    def _pool_rows(self) -> int:
        row_bytes = getsizeof(self.data.rows) / self.data.shards.n_rows
        return self._affordable(sizes.MOST_ADAPTIVE_ROWS, row_bytes)

    def _affordable(self, n_rows: int, row_bytes: float) -> int:
        return sizes.adaptive_rows(n_rows, row_bytes, self.rank, self.request.resources.memory)

    def approximate(self, search: Search, learned: LearnedWeights) -> Search:
        return search

    def solve(
        self, pool: Pool, search: Search, tuned: LearnedWeights
    ) -> tuple[Model, HeldOut | None]:
        assert tuned.strength is not None
        loss = self.objective.loss.at(tuned.strength)
        assert isinstance(loss, Loss)
        slack = search.finish()
        trial, fold = self._within_budget(search.whole, tuned.weights)
        search.close()

        candidates = self._drawn(trial, sizes.pool_rows(self.rank))
        intercept = loss.allows_centring
        self._nystrom = Nystrom(
            trial.take(*candidates), tuned.weights, self.rank, intercept=intercept
        )
        transformed = replace(trial.rows, sample=trial.gram.sample)
        solution, scores = self._solve_primal(pool, tuned, transformed, np.flatnonzero(fold))
        assert scores is not None
        held_out = HeldOut(trial.targets, scores[fold], np.flatnonzero(fold))

        trial.gram.resources.announce("Checking the rank")
        landmarks = np.flatnonzero(np.isin(trial.rows.rows, self._nystrom.rows))
        slopes = slopes_at(trial, loss, scores, fold)
        if fold.any() and remainder_matters(trial, tuned.weights, landmarks, scores, slopes, fold):
            start = None
            if self._can_start_from_low_rank(trial, loss):
                start = balanced(slopes)
                slack *= _SLACK_AFTER_LOW_RANK
            trial = _for_exact_fit(trial, tuned.weights)
            exact = FinalSolve(trial, replace(tuned, coef=start), slack)
            by_exact = exact.without(fold[None], start)
            if by_exact.loss() < held_out.loss():
                model = self._exact_model(pool, trial, exact.solution, tuned)
                return model, by_exact if self.request.holds_out else None
        model = self._low_rank_model(pool, solution, tuned)
        return model, held_out if self.request.holds_out else None

    def _drawn(self, trial: Trial, size: int) -> tuple[Array, Array]:
        """The positions and the weights of a pool of a trial's rows, in the caller's order."""
        shards = LocalShards(trial.rows, len(trial.rows), self.request.resources)
        drawn = draw_pool(shards, self.data.n_strata, size, self.request.seed)
        _, places, positions = np.intersect1d(drawn.rows, trial.rows.rows, return_indices=True)
        return positions, drawn.weights[places]

    def _within_budget(self, trial: Trial, weights: Array) -> tuple[Trial, Array]:
        """The trial on as many rows as can be scaled for these kernels, and their held-out fold."""
        gram = trial.gram
        fold = self._calibration_fold(trial.targets, trial.ranks)
        bases = gram.kernels.bases_of(weights.sum(axis=0) > 0)
        row_bytes = gram.kernels.bytes_for(gram.sample, gram.dtype, bases) / len(gram)
        size = self._affordable(len(gram), row_bytes)
        if size >= len(gram):
            return trial, fold
        positions, row_weights = self._drawn(trial, size)
        return trial.take(positions, row_weights), fold[positions]

    def _can_start_from_low_rank(self, trial: Trial, loss: Loss) -> bool:
        """Whether the low-rank model's slopes are a good start for the exact solve.

        Several classes get other tasks, a ridge's solver has a low-rank model of its own, and the
        slopes of a sample of the rows add up to another model.
        """
        has_one_task = len(trial.solver.tasks) == 1
        return has_one_task and not loss.is_quadratic and self._has_every_row(trial)

    def _has_every_row(self, trial: Trial) -> bool:
        return bool(np.isclose(trial.targets.weights.sum(), self.data.summary.mass))

    def _exact_model(
        self, pool: Pool, trial: Trial, solution: Solution, tuned: LearnedWeights
    ) -> Model:
        predictor, record = self._expansion(
            trial.gram, trial.rows.rows, solution, tuned, collapse=True
        )
        record = record.listing(trial.builder.offered)
        if not self._has_every_row(trial):
            record.n_fitted = len(trial.gram)
            warn(
                f"An exact fit to {record.n_fitted:,} of the {self.data.shards.n_rows:,} rows "
                "predicted held-out rows better than a low-rank fit to them all, so it is the "
                "model. rank=None fits them all exactly, in a time that grows with their square."
            )
        return self.model(pool.transforms, trial.targets.outcome, predictor, record)

    def _announce_rank(self, rank: int) -> None:
        """Held-out rows have shown that the rank is enough."""


def _for_exact_fit(trial: Trial, weights: Array) -> Trial:
    """The trial with the tasks that suit an exact fit, unless its own tasks have their weights."""
    if len(weights) > 1:
        return trial
    outcome = trial.targets.outcome.for_exact_fit(len(trial.gram))
    return replace(trial, rows=replace(trial.rows, targets=replace(trial.targets, outcome=outcome)))
