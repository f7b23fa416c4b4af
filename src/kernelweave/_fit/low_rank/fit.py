"""The whole low-rank fit.

The kernels' statistics, their weights and c come from a pool of a few thousand rows, by the same
search as in an exact fit. The landmarks are rows of the pool. Only the last step sees every row.
"""

from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sampling import fold_numbers
from kernelweave._fit.goals import Classification
from kernelweave._fit.low_rank.features import Features, NystromGram
from kernelweave._fit.low_rank.landmarks import choose_landmarks
from kernelweave._fit.low_rank.machine import PrimalMachine, require_room, working_bytes
from kernelweave._fit.low_rank.newton import Solution
from kernelweave._fit.low_rank.shards import Shard, Shards
from kernelweave._fit.search import Outcome, Search
from kernelweave._fit.trial import Trial
from kernelweave._runtime.memory import Budget
from kernelweave._solvers.coupled_machine import view_terms
from kernelweave._solvers.machine import Fit
from kernelweave.weights._base import Weighting
from kernelweave.weights._resolve import Fixed

_LEAST_POOL, _POOL_PER_LANDMARK = 4000, 3
_AUTOMATIC_RANK = 1500
# On fewer rows than this the gap is tightened in proportion. That is cheap there, and makes the
# scores about as precise as the exact solver's at the same tol.
_MANY_ROWS = 50_000


def automatic_rank(n_mixes: int, memory: Budget) -> int:
    rank = max(_AUTOMATIC_RANK // n_mixes, 200)
    while rank > 50 and not memory.could_hold(2 * working_bytes(rank * n_mixes, np.dtype("f4"))):
        rank = rank * 4 // 5
    return rank


def pool_size(rank: int) -> int:
    return max(_LEAST_POOL, _POOL_PER_LANDMARK * rank)


def draw_pool(shards: Shards[Shard], rank: int, seed: int) -> tuple[Shards[Shard], Shard]:
    """The shards with their keys, and the pool, which is all the rows if they are few."""
    shards = shards.derive(Shard.with_keys, seed)
    return shards, shards.total(Shard.draw, pool_size(rank) / shards.n_rows)


@dataclass
class LowRankSearch:
    """`trial` is on the pool's rows. `centred` says that the coefficients sum to zero."""

    shards: Shards[Shard]
    pool: Shard
    trial: Trial
    rank: int
    centred: bool
    tol: float
    max_iter: int | None

    def run(
        self, weighting: Weighting, strengths: list[float], per_task: bool, calibrate: bool
    ) -> tuple[Outcome, Array]:
        """The outcome, whose Gram is that of the landmarks, and their positions in the data."""
        resources, n_rows = self.trial.gram.resources, self.shards.n_rows
        size = min(self.rank, n_rows) * self.trial.machine.n_scores // len(self.trial.machine.tasks)
        require_room(self.rank, size, self.trial.gram.dtype, resources.memory)
        search = Search(self.trial, weighting, strengths, per_task, n_rows)
        trial, weights, strengths = search.weights_alone()
        trial.gram.release()
        del search

        resources.announce("Choosing landmarks")
        mixes = [trial.machine.mixes(row[None]) for row in weights]
        mean = np.concatenate(mixes).mean(axis=0)
        chosen = choose_landmarks(trial.gram, mean, trial.goal.weights, self.rank, trial.seed)
        landmarks = trial.gram.take(chosen)
        features = [Features.of(landmarks, own, intercept=self.centred) for own in mixes]

        strength, sharpness = strengths[0], None
        if len(strengths) > 1 or (calibrate and len(self.pool) == n_rows):
            approximations = {
                mix.tobytes(): (own_features, v)
                for own, own_features in zip(mixes, features, strict=True)
                for v, mix in enumerate(own)
            }
            tuning = trial.on(NystromGram.of(trial.gram, approximations), trial.goal)
            search = Search(tuning, Fixed(), strengths, per_task, n_rows)
            _, strength, scores = search.choose(weights)
            if calibrate and len(self.pool) == n_rows:
                sharpness = search.calibrate_on_sample(weights, strength, scores)
            del search, tuning

        held_out = self._held_out() if calibrate and sharpness is None else None
        fit, scores = self._fit(features, np.concatenate(mixes), strength, held_out)
        if held_out is not None:
            assert isinstance(trial.goal, Classification)
            sharpness = trial.goal.calibrate(scores, held_out)[0]
        fit.converged &= trial.weights_converged
        return Outcome(landmarks, fit, strength, sharpness), self.pool.rows[chosen]

    def _held_out(self) -> Array:
        """Rows of the pool whose groups and repeats are at most about a tenth of all rows."""
        pool, n_folds = self.pool, 10
        assert pool.keys is not None
        if pool.goal.groups is None and len(np.unique(pool.keys)) > 0.9 * len(pool):
            n_folds = max(10 * len(pool) // self.shards.n_rows, 2)
        return np.flatnonzero(fold_numbers(pool.keys, pool.goal, n_folds) == 1)

    def _fit(
        self, features: list[Features], mixes: Array, strength: float, held_out: Array | None
    ) -> tuple[Fit, Array]:
        """The model, and these rows' scores from one that was fitted without them."""
        exact, resources = self.trial.machine, self.trial.gram.resources
        n_tasks, goal = (
            len(exact.tasks),
            self.tol * np.clip(self.shards.n_rows / _MANY_ROWS, 0.01, 1),
        )
        shared = len(features) == 1
        parts, solutions, scores, steps = [], list[Solution](), [], 0
        for k, own in enumerate(features):
            tasks = list(range(n_tasks)) if shared else [k]
            machine = PrimalMachine(
                self.shards, self.pool, own, tasks, exact.loss(strength), resources
            )
            if held_out is not None:
                resources.announce("Calibrating")
                machine.fit(10 * max(goal, 1e-3), self.max_iter, self.pool.units[held_out])
                scores.append(self._scores(own, *machine.coefficients(), held_out))
            resources.announce("Fitting")
            machine.fit(goal, self.max_iter)
            parts.append(machine.coefficients())
            solutions += machine.solutions.values()
            steps += machine.steps
            del machine

        coef, intercept = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
        lower = sum(solution.lower for solution in solutions)
        gap = sum(solution.upper for solution in solutions) - lower
        weights = mixes if not shared or len(mixes) == 1 else mixes.repeat(n_tasks, axis=0)
        fit = Fit(weights, coef.reshape(len(coef), -1), intercept.ravel(), lower, gap, steps, True)
        fit.converged = fit.relative_gap <= self.tol
        return fit, np.hstack(scores) if scores else np.zeros((0, n_tasks))

    def _scores(self, features: Features, coef: Array, intercept: Array, rows: Array) -> Array:
        sample, resources = self.pool.sample.take(rows), self.trial.gram.resources
        scores = np.zeros((len(rows), *intercept.shape))
        for part in spans(len(rows), 500):
            values = features.kernel_values(sample.take(part), features.dtype, resources)
            scores[part] = np.einsum("vtr,rvk->tvk", values, coef, optimize=True) + intercept
        return view_terms(scores, features.present(sample)).sum(axis=1)
