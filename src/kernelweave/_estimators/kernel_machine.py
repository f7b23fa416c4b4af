"""The fit that every kernel machine shares, exact or of low rank."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.inputs import Training
from kernelweave._estimators.kernel_estimator import KernelEstimator
from kernelweave._estimators.scoring import ExpansionEstimator
from kernelweave._extras import require
from kernelweave._fit.goals import Goal
from kernelweave._fit.low_rank.fit import LowRankSearch, automatic_rank, draw_pool
from kernelweave._fit.low_rank.shards import LocalShards, Shard
from kernelweave._fit.search import Outcome, Search
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._model.expansion import Expansion
from kernelweave._runtime.dask import is_lazy
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.machine import Machine, Task
from kernelweave.weights._base import Weighting
from kernelweave.weights._resolve import resolve_weighting

# With fewer low-rank features than this in all, float32 saves too little to be worth its rounding.
_FLOAT32_ENTRIES = 4 * 10**6


@dataclass(eq=False, repr=False, kw_only=True)
class KernelMachine(KernelEstimator, ExpansionEstimator):
    """Scores that are sums of kernel values against training rows."""

    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False

    if TYPE_CHECKING:  # not a parameter
        _expansion: Expansion = field(init=False)

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        raise NotImplementedError

    def _most_exact_rows(self) -> int:
        """Up to here rank="auto" is exact. Most rows of a regression are support rows, and cost."""
        return 20_000

    def _n_mixes(self, layout: Layout) -> int:
        return 1

    def _rank(self, layout: Layout, resources: Resources) -> int:
        if isinstance(self.rank, str):
            return automatic_rank(self._n_mixes(layout), resources.memory)
        return int(self.rank)

    @contextmanager
    def _fitting(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> Iterator[tuple[Training, Resources]]:
        with self._resources(verbose=True) as resources:
            if not is_lazy(X):
                yield self._read_training(X, y, sample_weight, groups, resources), resources
                return
            require("distributed", "dask", "Dask input")
            from kernelweave._estimators.partitions import read_partitions

            by_row = {"y": y, "sample_weight": sample_weight, "groups": groups}
            with read_partitions(self, X, by_row, resources) as training:
                yield training, resources

    def _is_exact(self, training: Training) -> bool:
        if training.shards is not None:
            return False
        if not isinstance(self.rank, str):
            return self.rank is None
        few = len(training.sample) <= self._most_exact_rows()
        return few or isinstance(training.layout, KernelLayout)

    def _precision(self, weighting: Weighting, strengths: list[float], goal: Goal) -> float:
        """Scores are sums of kernel values times coefficients as large as the strength."""
        return min(self.tol, weighting._tolerance()) / max(strengths[-1] * goal.weights.mean(), 8)

    def _checked_weighting(self, layout: Layout, goal: Goal) -> tuple[Weighting, bool]:
        """How kernel weights are chosen, and whether each task has its own."""
        check_number("tol", self.tol, above=0)
        if self.max_iter not in (None, -1):
            check_number("max_iter", self.max_iter, at_least=1, whole=True)
        weighting = resolve_weighting(
            getattr(self, "weights", "uniform"), layout.names, goal.offers
        )
        return weighting, bool(getattr(self, "per_class_weights", False))

    def _search(
        self,
        training: Training,
        goal: Goal,
        strengths: list[float],
        resources: Resources,
        calibrate: bool = False,
    ) -> Outcome:
        """Fit the model, and set every fitted attribute that all kernel machines have."""
        weighting, per_task = self._checked_weighting(training.layout, goal)
        seed, precision = self._seed(), self._precision(weighting, strengths, goal)
        here = Shard(training.sample, goal, training.rows)
        if exact := self._is_exact(training):
            gram = self._build_gram(training.layout, here, precision, seed, resources)
            trial = Trial(gram, goal, self._machine, seed)
            start = self._previous_coef(training, trial.machine) if self.warm_start else None
            outcome = Search(trial, weighting, strengths, per_task).run(calibrate, start)
            rows = training.rows
        else:
            search = self._low_rank_search(training, here, precision, seed, resources)
            outcome, rows = search.run(weighting, strengths, per_task, calibrate)

        fit = outcome.fit
        outcome.gram.release()
        self._expansion, support = Expansion.of(
            outcome.gram,
            fit.weights,
            fit.coef,
            fit.intercept,
            cancels=self._centred,
            collapse=exact,
        )
        self._keep_weights(outcome.gram.kernels, fit.weights, training.layout)
        if per_task:
            self.weights_ = np.broadcast_to(
                fit.weights, (fit.coef.shape[1], fit.weights.shape[1])
            ).copy()
        self.support_, self.rank_ = rows[support], None if exact else len(support)
        self.dual_coef_, self.intercept_ = fit.coef[support].T, fit.intercept.copy()
        self.objective_, self.duality_gap_ = float(fit.objective), float(fit.relative_gap)
        self.n_iter_, self.converged_ = fit.steps, bool(fit.converged)
        return outcome

    def _low_rank_search(
        self, training: Training, here: Shard, precision: float, seed: int, resources: Resources
    ) -> LowRankSearch:
        rank, goal = self._rank(training.layout, resources), here.goal
        if training.shards is None:
            shards, pool = draw_pool(LocalShards(here, len(here), resources), rank, seed)
        else:
            shards = training.shards.derive(Shard.with_goal, goal.take(slice(0)))
            shards, pool = shards.derive(Shard.with_keys, seed), here.with_keys(resources, seed)
        precision *= shards.n_rows * min(rank, shards.n_rows) > _FLOAT32_ENTRIES
        gram = self._build_gram(training.layout, pool, precision, seed, resources)
        # Weightings count groups by their codes, which in shards can be huge.
        groups = None if goal.groups is None else np.unique(pool.units, return_inverse=True)[1]
        trial = Trial(gram, replace(pool.goal, groups=groups), self._machine, seed)
        return LowRankSearch(shards, pool, trial, rank, self._centred, self.tol, self.max_iter)

    def _finish(self, training: Training) -> Self:
        self._keep_layout(training)
        if self.rank_ is not None and isinstance(self.rank, str) and training.shards is None:
            warnings.warn(
                f"With so many rows, rank='auto' fitted a low-rank model on {self.rank_:,} "
                "landmarks. A higher rank is slower and often more accurate, and rank=None is "
                "exact. Set either to silence this.",
                stacklevel=3,
            )
        if not self.converged_:
            warnings.warn(
                f"The fit stopped early, after {self.n_iter_:,} steps, with a relative duality gap "
                f"of {self.duality_gap_:.1e}. Raise max_iter or tol, lower c or C, or bring the "
                "kernels to unit scale with scale='standard' and normalize='trace'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _previous_coef(self, training: Training, machine: Machine) -> Array | None:
        """The last fit's coefficients on the present rows. The solver discards infeasible ones."""
        if not self.__sklearn_is_fitted__() or len(self.dual_coef_) != machine.n_scores:
            return None
        if not np.isin(self.support_, training.rows).all():
            return None
        coef = np.zeros((len(training.rows), machine.n_scores))
        coef[training.rows.searchsorted(self.support_)] = self.dual_coef_.T
        return coef
