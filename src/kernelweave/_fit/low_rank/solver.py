"""A model on landmarks that are rows of the pool. Only its solve sees every row."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sampling import assign_folds
from kernelweave._fit.low_rank.features import Features, NystromGram, choose_landmarks
from kernelweave._fit.low_rank.machine import PrimalMachine, require_room, working_bytes
from kernelweave._fit.plan import Job
from kernelweave._fit.search import Selection
from kernelweave._fit.shard import Shard
from kernelweave._fit.trial import Trial
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._runtime.memory import Budget
from kernelweave._solvers.machine import Fit, view_terms

_AUTOMATIC_RANK = 1500
# On fewer rows than this the gap is tightened in proportion. That is cheap there, and makes the
# scores about as precise as the exact solver's at the same tol.
_MANY_ROWS = 50_000


def automatic_rank(n_mixes: int, memory: Budget) -> int:
    rank = max(_AUTOMATIC_RANK // n_mixes, 200)
    while rank > 50 and not memory.could_hold(2 * working_bytes(rank * n_mixes, np.dtype("f4"))):
        rank = rank * 4 // 5
    return rank


def calibration_fold(pool: Targets, ranks: Array, mass: float) -> Array:
    """A mask of rows of the pool whose groups and repeats are at most a tenth of the whole mass."""
    n_folds = 10
    if pool.groups is None and ranks.max() >= 0.9 * len(ranks):
        n_folds = max(int(10 * pool.weights.sum() / mass), 2)
    return assign_folds(ranks, pool.strata, pool.groups, n_folds) == 1


class LowRankSolver:
    """`gram` is that of the landmarks, and `rows` their positions in the caller's data.

    There is one set of `features` for each row of the kernel weights.
    """

    def __init__(
        self,
        job: Job,
        pool: Trial,
        choice: Selection,
        rank: int,
        intercept: bool,
        every_kernel: bool = False,
    ) -> None:
        self._job, self._pool, machine = job, pool, pool.machine
        pool.gram.release()
        size = min(rank, len(pool.gram)) * machine.n_scores // len(machine.tasks)
        require_room(rank, size, pool.gram.dtype, job.resources.memory)
        job.resources.announce("Choosing landmarks")
        self._mixes = [machine.mixes(row[None]) for row in choice.weights]
        mean = np.concatenate(self._mixes).mean(axis=0)
        chosen = choose_landmarks(
            pool.gram, mean, pool.ranks, pool.targets.weights, rank, pool.seed
        )
        chosen = chosen[np.argsort(pool.rows.rows[chosen])]
        self.gram, self.rows = pool.gram.take(chosen), pool.rows.rows[chosen]
        self.features = [
            Features.of(self.gram, mixes, intercept, every_kernel) for mixes in self._mixes
        ]

    def approximation(self) -> Trial:
        """The pool with the kernels that the features give, for the exact solver to tune on."""
        by_mix = {
            mix.tobytes(): (features, position)
            for mixes, features in zip(self._mixes, self.features, strict=True)
            for position, mix in enumerate(mixes)
        }
        return replace(self._pool, gram=NystromGram.of(self._pool.gram, by_mix))

    def solve(self, choice: Selection, hold_out: bool) -> tuple[Fit, HeldOut | None]:
        """The model, and if asked, some of the pool's scores from one fitted without them."""
        job, resources, exact = self._job, self._job.resources, self._pool.machine
        shards, pool = job.shards, replace(self._pool.rows, sample=self._pool.gram.sample)
        if job.transforms:
            shards = shards.derive(Shard.transformed, job.transforms)
        method: Any = job.plan.method
        tol = method.tol * np.clip(shards.n_rows / _MANY_ROWS, 0.01, 1)
        loss, fold = exact.loss(*choice.strengths), None
        if hold_out:
            fold = np.flatnonzero(calibration_fold(pool.targets, self._pool.ranks, job.mass))
        shared, n_tasks = len(self.features) == 1, len(exact.tasks)
        parts, solutions, scores, steps = [], [], [], 0
        for k, features in enumerate(self.features):
            tasks = list(range(n_tasks)) if shared else [k]
            machine = PrimalMachine(shards, pool, features, tasks, loss, resources)
            if fold is not None:
                resources.announce("Calibrating")
                machine.fit(10 * max(tol, 1e-3), method.max_iter, pool.units[fold])
                scores.append(self._scores(features, *machine.coefficients(), fold))
            resources.announce("Fitting")
            machine.fit(tol, method.max_iter)
            parts.append(machine.coefficients())
            solutions += list(machine.solutions.values())
            steps += machine.steps
            del machine

        coef, intercept = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        lower = sum(solution.lower for solution in solutions)
        gap = sum(solution.upper for solution in solutions) - lower
        mixes = np.concatenate(self._mixes)
        weights = mixes.repeat(n_tasks, axis=0) if shared and len(mixes) > 1 else mixes
        fit = Fit(weights, coef.reshape(len(coef), -1), intercept.ravel(), lower, gap, steps, True)
        fit.converged = fit.relative_gap <= method.tol
        return fit, None if fold is None else HeldOut(pool.targets, np.hstack(scores), fold)

    def _scores(self, features: Features, coef: Array, intercept: Array, rows: Array) -> Array:
        sample, resources = self._pool.gram.sample.take(rows), self._job.resources
        scores = np.zeros((len(rows), *intercept.shape))
        for part in spans(len(rows), 500):
            values = features.kernel_values(sample.take(part), features.dtype, resources)
            scores[part] = np.einsum("vtr,rvk->tvk", values, coef, optimize=True) + intercept
        return view_terms(scores, features.present(sample)).sum(axis=1)
