"""The fit of a loss on a combined kernel: transforms, kernels, weights, strength, and the solve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelweave._arrays import Array
from kernelweave._checks import check_number, listing, warn
from kernelweave._data.identity import row_ranks
from kernelweave._fit.low_rank.pool import draw_pool, pool_size
from kernelweave._fit.low_rank.solver import LowRankSolver, automatic_rank, calibration_fold
from kernelweave._fit.low_rank.stream import learn_batch
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.routes import BATCHES, EXACT, LOW_RANK
from kernelweave._fit.search import TUNING_ROWS, Search, Selection
from kernelweave._fit.shard import Shard
from kernelweave._fit.trial import Trial
from kernelweave._gram.build import GramBuilder, KernelSettings
from kernelweave._gram.gram import Gram
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.model import FitRecord, Predictor
from kernelweave._outcomes.outcome import Targets
from kernelweave._solvers.machine import CoupledMachine, Fit, Machine, MarginMachine, Task
from kernelweave._transforms.screening import Labels
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import Weighting
from kernelweave.weights._resolve import Fixed, resolve_weighting

# With fewer low-rank features than this in all, float32 saves too little to be worth its rounding.
_FLOAT32_ENTRIES = 4 * 10**6
_MODEST_STRENGTH = 100


@dataclass
class KernelMethod:
    """`loss` is a function of the strength, which the estimator calls `strength_name`.

    `strengths` ascend. If `relative`, they are in standard deviations of the target.
    """

    family: str
    loss: Any
    strength_name: str | None
    strengths: list[float]
    kernels: Any
    normalize: str | None
    weights: Any = "uniform"
    per_class_weights: bool = False
    tol: float = 1e-3
    max_iter: int | None = None
    warm_start: bool = False
    relative: bool = False
    centred: bool = True
    machine: ClassVar[Callable[..., Machine]] = MarginMachine
    low_rank: ClassVar[type[LowRankSolver]] = LowRankSolver
    dictionary: ClassVar[Dictionary] = Dictionary.FULL  # for weights="auto"

    def __post_init__(self) -> None:
        check_number("tol", self.tol, above=0)
        if self.max_iter not in (None, -1):
            check_number("max_iter", self.max_iter, at_least=1, whole=True)

    def solve(self, job: Job) -> Solution:
        if job.route == BATCHES:
            return learn_batch(self, job)
        job, pool = self.pool(job)
        weighting, strengths = self.weighting(job), self.strengths_for(pool.targets)
        job.outcome.check(pool.targets, self.loss(strengths[0]))
        # Few fits end at a strength that needs float64, so the default tries without it first.
        is_default = isinstance(weighting, Automatic) and job.route == EXACT
        modest = [one for one in strengths if is_default and one <= _MODEST_STRENGTH] or strengths
        search = Search(self.trial(job, pool, weighting, modest), job.shards.n_rows)
        start = self._warm_start(job, search.whole.machine)
        choice = search.choose_weights(weighting, strengths, self.per_class_weights, start)

        offered = search.whole.builder.offered
        solver: Search | LowRankSolver = search
        if job.route != EXACT:
            solver = self.low_rank(job, search.whole, choice, self.rank(job), self.centred)
            search = Search(solver.approximation(), job.shards.n_rows)
        choice = search.choose_strength(choice)
        if choice.strengths[0] > modest[-1] and search.gram.dtype == np.float32:
            del solver, search
            solver = search = Search(self.trial(job, pool, weighting, strengths), job.shards.n_rows)
            choice = search.choose_strength(Selection(choice.learned, strengths[len(modest) :]))
        held_out = search.held_out(choice) if job.plan.holds_out else None
        del search  # at low rank, this frees the pool's kernels
        # For offsets alone a second large fit is made only where the classes are unequal.
        sizes = np.unique(pool.targets.strata, return_counts=True)[1]
        wanted = job.plan.calibrate or (job.plan.holds_out and sizes.max() > 1.5 * sizes.min())
        fit, fold = solver.solve(choice, hold_out=bool(wanted) and held_out is None)
        fit.converged &= choice.learned.converged

        solver.gram.release()
        expansion, support = Expansion.of(solver.gram, fit, self.centred, job.route == EXACT)
        record = self._record(job, solver.gram, fit, choice, solver.rows[support], support)
        predictor = self.predictor(job, expansion)
        return Solution(
            job.outcome, job.transforms, predictor, record.listing(offered), held_out or fold
        )

    def weighting(self, job: Job) -> Weighting:
        return resolve_weighting(self.weights, job.layout.names, job.outcome.offers)

    def strengths_for(self, targets: Targets) -> list[float]:
        unit = float(targets.outcome.scales(targets).mean()) if self.relative else 1
        return type(self.strengths)(unit * strength for strength in self.strengths)

    def rank(self, job: Job) -> int:
        n_mixes = len(job.layout.names) if self.machine is CoupledMachine else 1
        rank = job.plan.rank
        return automatic_rank(n_mixes, job.resources.memory) if rank == "auto" else int(rank)

    def pool(self, job: Job) -> tuple[Job, Shard]:
        """The rows that everything is chosen on, and the job with its transforms fitted there."""
        if job.route == EXACT:
            outcome, pool = job.outcome.for_exact_fit(job.shards.n_rows), job.rows
            job = replace(job, outcome=outcome)
            pool = replace(pool, targets=replace(pool.targets, outcome=outcome))
        else:
            job = replace(job, shards=job.shards.derive(Shard.hashed))
            pool = draw_pool(job.shards, job.n_strata, pool_size(self.rank(job)), job.plan.seed)
        weights = pool.targets.weights
        if any(job.transforms.uses_labels):
            weights = weights * ~self._reserved(job, pool)
        transforms = job.transforms.fitted(pool.sample, pool.targets.y, weights)
        return replace(job, transforms=transforms), pool

    def _reserved(self, job: Job, pool: Shard) -> Array:
        """A mask of the rows whose labels no transform may see. A low-rank fit cannot afford to
        make its features again, so those are the rows that it will be calibrated on.
        """
        if job.route == EXACT or job.shards.n_rows <= TUNING_ROWS:
            return np.zeros(len(pool), bool)
        return calibration_fold(pool.targets, row_ranks(pool.sample, job.plan.seed), job.mass)

    def trial(self, job: Job, rows: Shard, weighting: Weighting, strengths: list[float]) -> Trial:
        # Scores are sums of kernel values times coefficients that can be as large as the strength.
        largest = self.largest_coefficient(strengths) * rows.targets.weights.mean()
        precision = min(self.tol, weighting.tightest_tol()) / max(largest, 8)
        n_rows, is_low_rank = job.shards.n_rows, job.route not in (EXACT, BATCHES)
        if is_low_rank and n_rows * min(self.rank(job), n_rows) <= _FLOAT32_ENTRIES:
            precision = 0.0
        plan = job.plan
        settings = KernelSettings(
            job.layout, self.kernels, plan.scale, self.normalize, precision, plan.seed, self.centred
        )
        if isinstance(weighting, Automatic):
            settings.dictionaries = (self.dictionary,)
        elif isinstance(weighting, Fixed) and weighting.values is not None:
            settings.dictionaries = Dictionary.BASIC, Dictionary.BY_VIEW, self.dictionary
            settings.suit = weighting.suits
        builder = GramBuilder(settings, job.transforms, job.resources)
        job.resources.announce("Building kernels")

        def labels() -> Labels:
            return rows.labels(row_ranks(rows.sample, plan.seed), ~self._reserved(job, rows)[None])

        screens = job.outcome.offers and job.route != BATCHES
        gram = builder.build(rows.sample, rows.targets.weights, labels if screens else None)

        def make_machine(gram: Gram, tasks: list[Task]) -> Machine:
            tol = self.tol * job.outcome.tolerance_unit(tasks)
            return type(self).machine(gram, tasks, self.loss, tol, self.max_iter)

        return Trial(rows, gram, builder, make_machine, plan.seed)

    def largest_coefficient(self, strengths: list[float]) -> float:
        return strengths[-1]

    def chosen(self, strength: float) -> dict[str, Any]:
        return {} if self.strength_name is None else {self.strength_name: strength}

    def predictor(self, job: Job, expansion: Expansion) -> Predictor:
        return expansion

    def _warm_start(self, job: Job, machine: Machine) -> Array | None:
        """The last fit's coefficients on the present rows. The solver discards infeasible ones."""
        if not (self.warm_start and job.route == EXACT and job.earlier is not None):
            return None
        record, rows = job.earlier.record, job.rows.rows
        if len(record.dual_coef) != machine.n_scores or not np.isin(record.support, rows).all():
            return None
        coef = np.zeros((len(rows), machine.n_scores))
        coef[rows.searchsorted(record.support)] = record.dual_coef.T
        return coef

    def _record(
        self, job: Job, gram: Gram, fit: Fit, choice: Selection, rows: Array, support: Array
    ) -> FitRecord:
        weights = fit.weights.mean(axis=0)
        if self.per_class_weights:
            weights = np.broadcast_to(fit.weights, (fit.coef.shape[1], gram.n_kernels)).copy()
        record = FitRecord.of(gram.kernels, weights, len(job.layout.names), job.n_given, job.mass)
        record.support, record.dual_coef = rows, fit.coef[support].T
        record.rank = None if job.route == EXACT else len(support)
        record.chosen = self.chosen(choice.strengths[0])
        record.objective, record.gap = float(fit.objective), float(fit.relative_gap)
        record.steps, record.converged = int(fit.steps), bool(fit.converged)
        if job.route == LOW_RANK and job.plan.rank == "auto":
            warn(
                f"With so many rows, rank='auto' fitted a low-rank model on {record.rank:,} "
                "landmarks. A higher rank is slower and often more accurate, and rank=None is "
                "exact. Set either to silence this."
            )
        if not record.converged:
            warn(
                f"The fit stopped early, after {record.steps:,} steps, with a relative duality gap "
                f"of {record.gap:.1e}. Raise max_iter or tol, lower c or C, or bring the kernels "
                "to unit scale with scale='standard' and normalize='trace'.",
                ConvergenceWarning,
            )
        return record


class CoupledMethod(KernelMethod):
    """A score for each view, tied together while they are learned, as in MVMED and SVM-2K."""

    machine = CoupledMachine

    def pool(self, job: Job) -> tuple[Job, Shard]:
        job, pool = super().pool(job)
        strata, present = pool.targets.strata, job.layout.views_present(pool.sample)
        for name, rows in zip(job.layout.names, present.T, strict=True):
            if rows.any() and len(lacking := np.setdiff1d(strata, strata[rows])):
                warn(
                    f"No training row of class {listing(job.outcome.decode(lacking))} has view "
                    f"{name!r}, so that view's own score cannot learn the class, and misleads the "
                    "others. Drop the view, or use MKMEDClassifier."
                )
        return job, pool

    def predictor(self, job: Job, expansion: Expansion) -> Predictor:
        return ViewMean(expansion, job.layout.table_views())
