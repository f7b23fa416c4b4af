"""The stages of `KernelFusion`, whose model is the combined kernel itself."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import is_auto
from kernelweave._fit.kernel_method import KernelLearner, KernelMethod
from kernelweave._fit.objective import Objective, RegularisationPath
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool
from kernelweave._fit.routes.choice import choose_route
from kernelweave._fit.routes.exact import Exact
from kernelweave._fit.routes.low_rank import LowRank
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.basis import CombinedKernel
from kernelweave._model.model import FitRecord, Model
from kernelweave._outcomes.outcome import Outcome
from kernelweave.weights._base import LearnedWeights

_STRENGTH = 4.0


@dataclass(frozen=True)
class FusionMethod:
    """Kernel weights without a machine. The fields are as the user gave them."""

    kernels: Any
    normalize: str | None
    weights: Any

    def check(self, request: Request) -> None:
        if request.on_cluster:
            refuse_lazy(request.name)

    def route(self, request: Request, data: TrainingData) -> Exact | LowRank:
        return choose_route(request, data, _objective(data.outcome), most_exact_rows=inf)

    def build_kernels(self, route: Exact | LowRank, pool: Pool) -> "FusionLearner":
        is_automatic = is_auto(self.normalize)
        machine = KernelMethod(
            objective=route.objective,
            kernels=self.kernels,
            normalize="trace" if is_automatic else self.normalize,
            weights=self.weights,
            needs_float64=True,  # other estimators will use the kernel, so it keeps every digit
        )
        weighting = machine.weighting(route)
        has_labels = bool(pool.outcome.offers)
        if weighting.uses_model and not has_labels:
            raise ValueError(f"{type(weighting).__name__} needs y. Use weights='uniform'.")
        path = route.objective.path
        kernels = KernelLearner(machine, route, pool, weighting, path, n_rows=len(pool.rows))
        is_affinity = is_automatic and is_auto(self.kernels) and not has_labels
        return FusionLearner(kernels, route, pool, is_affinity)


@dataclass
class FusionLearner:
    """The kernels of a fusion. One that `is_affinity` is shifted until no value is negative."""

    kernels: KernelLearner
    route: Exact | LowRank
    pool: Pool
    is_affinity: bool

    def weigh(self) -> LearnedWeights:
        weights = self.kernels.weigh()
        self.kernels.search.whole.gram.release()
        return weights

    def tune(self, weights: LearnedWeights) -> LearnedWeights:
        return weights  # a fusion has no other setting

    def solve(self, tuned: LearnedWeights) -> tuple[Model, None]:
        trial = self.kernels.search.whole
        kernel, rank = self.route.combined_kernel(self.pool, trial, tuned)
        if self.is_affinity:
            kernel.shift = _lift(kernel)
        record = self.record(tuned)
        record.rank = rank
        record = record.listing(trial.builder.offered)
        return self.route.model(self.pool.transforms, Outcome(), kernel, record), None

    def record(self, learned: LearnedWeights) -> FitRecord:
        return self.route.record(self.kernels.search.whole.gram.kernels, learned.weights[0])


def fused_view_weights(request: Request, data: TrainingData, weights: Any) -> Array:
    """The shares that `KernelFusion` with these `weights` gives to an RBF kernel on each view."""
    route = Exact(request, data, _objective(data.outcome))
    learner = FusionMethod("rbf", "trace", weights).build_kernels(route, route.transform())
    return np.array(learner.record(learner.weigh()).view_weights)


def _objective(outcome: Outcome) -> Objective:
    """The model for weightings that need one, as LpNorm and Grid do."""
    return Objective(loss=outcome.usual_loss(), path=RegularisationPath([_STRENGTH]))


def _lift(kernel: CombinedKernel) -> float:
    """A constant that leaves no negative value, as `SpectralClustering` needs of an affinity.

    The automatic kernels are positive, and centring takes mean_i + mean_j − grand mean from them.
    """
    kernels = kernel.basis.kernels
    means = kernel.basis.means
    assert means is not None
    most_taken = 2 * means.max(axis=1) - kernels.grand_means
    return float(kernel.mix @ (kernels.factors**2 * most_taken))
