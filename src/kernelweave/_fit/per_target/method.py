"""The stages of `per_target_weights`. Targets with the same mix share its factorisation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelweave._arrays import Array, alike_columns
from kernelweave._data.identity import merge_repeats
from kernelweave._fit.kernel_method import KernelLearner, KernelMethod
from kernelweave._fit.per_target.mixes import choose_mixes
from kernelweave._fit.per_target.paths import Paths
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool
from kernelweave._fit.routes.exact import Exact
from kernelweave._fit.search import Search
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.model import Model
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._runtime import sizes
from kernelweave._solvers.base import Convergence, Solution
from kernelweave.weights._base import LearnedWeights
from kernelweave.weights._fixed import Fixed

_FEW_TARGETS = 8  # the weighting can afford to run for each of these


class _Unscreened(Exact):
    """The exact route in float64, with no kernel that saw the labels, so no fold needs its own."""

    screens = False
    needs_float64 = True


@dataclass(frozen=True)
class PerTargetMethod:
    """A kernel `machine` of the squared error, with weights and a strength for each target."""

    machine: KernelMethod

    def check(self, request: Request) -> None:
        if request.on_cluster:
            refuse_lazy("per_target_weights=True")
        if request.rank not in (None, "auto"):
            raise ValueError(
                "per_target_weights=True has no low-rank fit. Set rank=None, or let the targets "
                "share their weights."
            )

    def route(self, request: Request, data: TrainingData) -> Exact:
        objective = replace(self.machine.objective, per_class_weights=True)
        most = sizes.most_exact_rows(objective.loss.family, data.outcome.n_tasks, False)
        if request.rank == "auto" and data.shards.n_rows > most:
            raise ValueError(
                f"per_target_weights=True has no low-rank fit, which more than {most:,} rows "
                "would get. Set rank=None for a slow exact one, or let the targets share their "
                "weights."
            )
        if any(data.transforms.uses_labels):
            raise ValueError(
                "per_target_weights=True cannot hold rows out of a transform that may use the "
                "labels. Transform X first, or let the targets share their weights."
            )
        return _Unscreened(request, data, objective)

    def build_kernels(self, route: Exact, pool: Pool) -> "PerTargetLearner":
        return PerTargetLearner(route, pool, self.machine.build_kernels(route, pool))

    def sentences(self, model: Model) -> Iterator[str]:
        yield from self.machine.sentences(model)
        yield "Each target had its own kernel weights and its own C."


@dataclass
class _Tuned:
    """Every target's solution, its C, and its held-out scores if they are wanted."""

    solution: Solution
    strengths: Array
    held_out: HeldOut | None


class PerTargetLearner:
    """The stages on the kernels of a learner that would `share` its weights among the targets."""

    def __init__(self, route: Exact, pool: Pool, share: KernelLearner) -> None:
        self._route = route
        self._pool = pool
        self._weighting = share.weighting
        self._path = share.path
        self._trial = share.search.whole
        self._targets = pool.rows.targets
        self._resources = route.request.resources
        if self._weighting.adds_products:
            raise ValueError("per_target_weights=True takes no weighting that adds products.")

        # A repeat would vouch for the row held out, and one heavier row gives the same model.
        identities = self._targets.identities(self._trial.ranks)
        rows, weights = merge_repeats(identities, self._targets.weights)
        ridges = 0.5 / np.array(self._path.strengths)
        self._paths = Paths(self._trial.gram, self._targets, rows, weights, ridges)

    def weigh(self) -> LearnedWeights:
        n_targets = self._pool.outcome.n_tasks
        columns = np.arange(n_targets)
        gram = self._trial.gram
        if isinstance(self._weighting, Fixed) or gram.n_kernels == 1:
            return LearnedWeights(np.tile(self._learn(columns[:1]), (n_targets, 1)))
        if n_targets <= _FEW_TARGETS:
            return LearnedWeights(np.array([self._learn(one) for one in columns[:, None]]))

        sample = self._paths
        size = sizes.tuning_rows(sizes.TUNING_ROWS, len(sample.rows), self._resources.memory)
        if size < len(sample.rows):
            random = np.random.default_rng(self._trial.seed)
            by_content = np.argsort(self._trial.ranks[sample.rows], kind="stable")
            sample = sample.take(np.sort(random.choice(by_content, size, replace=False)))
        gram.keep()
        # A product across views is no unit of its own, but the weighting may use it.
        units = gram.kernels.units()
        is_base = units[:, : len(gram.kernels.base_kernels)].any(axis=1)
        return LearnedWeights(choose_mixes(units[is_base], sample.costs, self._learn))

    def _learn(self, columns: Array) -> Array:
        """The weights that these targets would get if they were the only ones."""
        trial = self._trial
        outcome = Numbers(len(columns), flat=False)
        targets = replace(self._targets, outcome=outcome, values=self._targets.values[:, columns])
        own = replace(trial, rows=replace(trial.rows, targets=targets))
        known = np.flatnonzero(~np.isnan(targets.values).all(axis=1))
        if len(known) < len(trial.gram):
            own = own.take(known)
        search = Search(own, len(known), may_stop_early=False)
        (weights,) = search.choose_weights(self._weighting, self._path, False, None).weights
        return weights

    def tune(self, weights: LearnedWeights) -> _Tuned:
        """Each target's C. Its held-out error comes with the solution, which is kept."""
        self._resources.announce("Fitting")
        values = self._targets.values
        rows = self._paths.rows
        memory = self._resources.memory
        coef = memory.empty(values.shape, np.float64, "The targets' coefficients")
        coef[:] = 0
        scores = memory.empty((len(rows), values.shape[1]), np.float64, "The held-out scores")
        intercept = np.empty(values.shape[1])
        strengths = np.empty(values.shape[1])
        objective = 0.0
        for columns in alike_columns(weights.weights.T):
            for part, fits in self._paths.fits(weights.weights[columns[0]], columns):
                cells = np.ix_(rows, part)
                truth = np.nan_to_num(values[cells])
                coef[cells] = fits.coef
                scores[:, part] = truth - fits.residuals
                intercept[part] = fits.intercepts
                strengths[part] = np.array(self._path.strengths)[fits.choices]
                objective += float(np.vdot(truth, fits.coef)) / 2
        self._paths.release()

        solution = Solution(weights.weights, coef, intercept, Convergence(objective, steps=1))
        held_out = HeldOut(self._targets, scores, rows if len(rows) < len(values) else None)
        can_hold_out = self._route.request.holds_out and len(rows) > 1
        return _Tuned(solution, strengths, held_out if can_hold_out else None)

    def solve(self, tuned: _Tuned) -> tuple[Model, HeldOut | None]:
        solution = tuned.solution
        learned = LearnedWeights(solution.weights, strength=self._path.strengths[0])
        model = self._route.model_of(self._pool, self._trial, solution, learned, tuned.strengths)
        model.record.chosen = {"C": tuned.strengths}
        return model, tuned.held_out
