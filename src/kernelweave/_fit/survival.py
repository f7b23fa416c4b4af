"""The fit of `MKLSurvival`: Cox's loss on a combined kernel, and then the baseline hazard."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.low_rank.solver import LowRankSolver
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.search import Selection
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._solvers.cox import CoxMachine, PartialLikelihood, solve_cox
from kernelweave._solvers.machine import Fit, step_limit
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import Weighting
from kernelweave.weights._laplace import Laplace
from kernelweave.weights._lp_norm import LpNorm

_AUTOMATIC_RANK = 600
_ROWS_AT_ONCE = 4000


class _LowRankCox(LowRankSolver):
    """The partial likelihood ties every row to the later ones, so all their features are held."""

    def solve(self, choice: Selection, hold_out: bool) -> tuple[Fit, HeldOut | None]:
        job, (features,) = self._job, self.features
        rows, resources, (whitener,) = job.rows, job.resources, features.whiteners
        resources.announce("Fitting")
        shape = len(rows), whitener.shape[1]
        table = resources.memory.empty(shape, features.dtype, "The low-rank features")
        for part in spans(len(rows), _ROWS_AT_ONCE):
            (table[part],) = features.transform(job.transforms(rows.sample.take(part)), resources)
        means = np.einsum("i,ij", rows.targets.weights / rows.targets.weights.sum(), table)
        table -= means.astype(table.dtype)  # the loss ignores a constant, and float32 keeps digits

        def normal(coef: Array) -> Array:
            return coef.astype(table.dtype) @ table

        method: Any = job.plan.method
        likelihood = PartialLikelihood(rows.targets.values, rows.targets.weights)
        tol, limit = method.tol * np.sqrt(len(rows)), step_limit(method.max_iter, len(rows))
        (strength,), start = choice.strengths, np.zeros(len(rows))
        with resources.threaded_blas(len(rows)):
            coef, solved = solve_cox(
                lambda a: table @ normal(a), likelihood, strength, start, tol, limit
            )
        intercept = -means @ normal(coef)[:, None] * features.basis.kernels.centred
        return Fit(choice.weights, whitener @ normal(coef)[:, None], intercept, *solved), None


class CoxMethod(KernelMethod):
    machine = CoxMachine
    low_rank = _LowRankCox
    dictionary = Dictionary.SMOOTH

    def weighting(self, job: Job) -> Weighting:
        weighting = super().weighting(job)
        if isinstance(getattr(weighting, "weights", weighting), LpNorm):
            raise ValueError(
                "LpNorm needs a loss that separates by row, and Cox's does not. Use weights='auto'."
            )
        return Laplace() if isinstance(weighting, Automatic) else weighting

    def rank(self, job: Job) -> int:
        rank = super().rank(job)
        return min(rank, _AUTOMATIC_RANK) if job.plan.rank == "auto" else rank

    def solve(self, job: Job) -> Solution:
        solution, rows = super().solve(job), job.rows
        scores = solution.predictor.scores(solution.transforms(rows.sample), job.resources)
        outcome: Any = solution.outcome
        return replace(solution, outcome=outcome.with_baseline(rows.targets, scores))
