"""The low-rank route: choices are made on a pool, and only the last solve sees every row."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._checks import warn
from kernelweave._data.identity import row_ranks
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import assign_folds
from kernelweave._fit.routes.base import KernelRoute, Pool
from kernelweave._fit.routes.landmarks import Nystrom
from kernelweave._fit.routes.pool import draw_pool
from kernelweave._fit.search import Search
from kernelweave._fit.shard import Shard
from kernelweave._fit.trial import Trial
from kernelweave._model.basis import CombinedKernel
from kernelweave._model.features import Features
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._runtime import sizes
from kernelweave._solvers import table
from kernelweave._solvers.base import Convergence, Solution
from kernelweave._solvers.couplings import view_terms
from kernelweave._solvers.low_rank.base import LowRankSolver
from kernelweave.weights._base import LearnedWeights

_ROWS_AT_ONCE = 500
_MOST_FOLD_ROWS = 4000


class LowRank(KernelRoute):
    """The route on which the model is built on landmarks, which are rows of the pool."""

    solvers: ClassVar[table.Solvers[LowRankSolver]] = table.LOW_RANK
    _nystrom: Nystrom  # from `approximate` on

    def transform(self) -> Pool:
        self.data = replace(self.data, shards=self.data.shards.derive(Shard.hashed))
        rows = draw_pool(self.data.shards, self.data.n_strata, self._pool_rows, self.request.seed)
        weights = rows.weights
        if any(self.data.transforms.uses_labels):
            weights = np.where(self.reserved(rows), 0.0, weights)
        return self._pool(rows, weights)

    @property
    def _pool_rows(self) -> int:
        return sizes.pool_rows(self.rank)

    @property
    def needs_float64(self) -> bool:
        n_rows = self.data.shards.n_rows
        return not sizes.features_repay_float32(n_rows * min(self.rank, n_rows))

    def reserved(self, rows: Shard) -> Array:
        """The rows that the fit will be calibrated on, as it cannot make its features again."""
        if self.data.shards.n_rows <= sizes.TUNING_ROWS:
            return super().reserved(rows)
        return self._calibration_fold(rows.targets, row_ranks(rows.sample, self.request.seed))

    def _calibration_fold(self, pool: Targets, ranks: Array) -> Array:
        """A mask of the pool's rows, whose groups and repeats are at most a tenth of all rows."""
        n_folds = 10
        are_mostly_distinct = ranks.max() >= 0.9 * len(ranks)
        if pool.groups is None and are_mostly_distinct:
            n_folds = max(int(10 * pool.weights.sum() / self.data.summary.mass), 2)
        n_folds = max(n_folds, len(ranks) // _MOST_FOLD_ROWS)
        return assign_folds(ranks, pool.strata, pool.groups, n_folds) == 1

    def approximate(self, search: Search, learned: LearnedWeights) -> Search:
        intercept = self.objective.loss.allows_centring
        self._nystrom = Nystrom(search.whole, learned.weights, self.rank, intercept=intercept)
        return search.moved_to(self._nystrom.approximation())

    def solve(
        self, pool: Pool, search: Search, tuned: LearnedWeights
    ) -> tuple[Model, HeldOut | None]:
        nystrom = self._nystrom
        held_out = None
        if self.request.holds_out:
            held_out, tuned = search.held_out(tuned)
        search.close()
        fold = None
        if held_out is None and self._is_worth_a_second_fit(pool):
            fold = np.flatnonzero(self._calibration_fold(pool.rows.targets, nystrom.pool.ranks))
        transformed = replace(pool.rows, sample=nystrom.pool.gram.sample)
        solution, scores = self._solve_primal(pool, tuned, transformed, fold)
        if scores is not None:
            held_out = HeldOut(pool.rows.targets, scores[fold], fold)
        return self._low_rank_model(pool, solution, tuned), held_out

    def _low_rank_model(self, pool: Pool, solution: Solution, tuned: LearnedWeights) -> Model:
        nystrom = self._nystrom
        predictor, record = self._expansion(
            nystrom.gram, nystrom.rows, solution, tuned, collapse=False
        )
        record.rank = len(record.support)
        self._announce_rank(record.rank)
        record = record.listing(nystrom.pool.builder.offered)
        return self.model(pool.transforms, pool.outcome, predictor, record)

    def _solve_primal(
        self, pool: Pool, tuned: LearnedWeights, rows: Shard, fold: Array | None
    ) -> tuple[Solution, Array | None]:
        """The solution on every row, and the scores of some transformed `rows` of the pool by one
        that lacks a `fold` of them.
        """
        assert tuned.strength is not None
        nystrom = self._nystrom
        resources = self.request.resources
        loss = self.objective.loss.at(tuned.strength)
        solver_type = self.solvers.select(loss, self.request.name)
        shards = self.data.shards
        if pool.transforms:
            shards = shards.derive(Shard.transformed, pool.transforms)

        n_tasks = len(nystrom.pool.solver.tasks)
        tasks_share_features = len(nystrom.features) == 1
        solutions = []
        scores = []
        for position, features in enumerate(nystrom.features):
            solver = solver_type(
                shards=shards,
                pool=rows,
                features=features,
                tasks=list(range(n_tasks)) if tasks_share_features else [position],
                loss=loss,
                tol=self.objective.tol,
                max_iter=self.objective.max_iter,
                resources=resources,
            )
            if fold is not None:
                resources.announce("Calibrating")
                without_fold = solver.fit(left_out=rows.units[fold])
                scores.append(self._scores(features, without_fold, rows.sample))
            resources.announce("Fitting")
            solutions.append(solver.fit())
            del solver  # the next one needs its memory

        weights = np.concatenate(nystrom.mixes)
        if tasks_share_features and len(weights) > 1:  # each view has a score for every task
            weights = weights.repeat(n_tasks, axis=0)
        solution = Solution(
            weights=weights,
            coef=np.hstack([one.coef for one in solutions]),
            intercept=np.concatenate([one.intercept for one in solutions]),
            convergence=sum((one.convergence for one in solutions), Convergence()),
        )
        return solution, np.hstack(scores) if scores else None

    def _scores(self, features: Features, solution: Solution, sample: Sample) -> Array:
        """The scores that a solution on these features gives some rows, as (n_rows, n_tasks)."""
        n_mixes = len(features.mixes)
        coef = solution.coef.reshape(features.n_landmarks, n_mixes, -1)
        intercept = solution.intercept.reshape(n_mixes, -1)
        scores = np.zeros((len(sample), *intercept.shape))
        for part in spans(len(sample), _ROWS_AT_ONCE):
            rows = sample.take(part)
            values = features.kernel_values(rows, features.dtype, self.request.resources)
            scores[part] = np.einsum("vtr,rvk->tvk", values, coef, optimize=True) + intercept
        return view_terms(scores, features.present(sample)).sum(axis=1)

    def _announce_rank(self, rank: int) -> None:
        if self.request.rank == "auto":
            warn(
                f"With so many rows, rank='auto' fitted a low-rank model on {rank:,} "
                "landmarks, and for this estimator it cannot check that they are enough. A higher "
                "rank is slower and often more accurate, and rank=None is exact. Set either to "
                "silence this."
            )

    def combined_kernel(
        self, pool: Pool, trial: Trial, learned: LearnedWeights
    ) -> tuple[CombinedKernel, int]:
        """The weighted kernel against every given row, even one of weight 0, and its rank."""
        assert self.data.given is not None
        everyone = pool.transforms(self.data.given.sample)
        (features,) = Nystrom(trial, learned.weights, self.rank, intercept=False).features
        onto = features.onto(everyone, self.request.resources)
        return CombinedKernel(features.basis, features.mixes[0], onto), features.n_landmarks


class OnCluster(LowRank):
    """The low-rank route on shards that Dask's workers hold. The pool comes to this process."""

    solvers = table.CLUSTER

    def _announce_rank(self, rank: int) -> None:
        """A fit on a cluster is never exact, so its rank is no surprise."""
