"""The fit of `KernelFusion`, which stops once it has the kernel weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.low_rank.solver import LowRankSolver
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.routes import EXACT
from kernelweave._fit.search import Search, Selection
from kernelweave._fit.shard import Shard
from kernelweave._gram.gram import Gram
from kernelweave._model.basis import Basis, CombinedKernel
from kernelweave._model.model import FitRecord
from kernelweave._outcomes.outcome import Outcome
from kernelweave._runtime.shards import LocalShards

_STRENGTH = 4.0


class FusionMethod(KernelMethod):
    """Weightings that need a model, as LpNorm and Grid do, get the outcome's usual loss."""

    def __init__(self, kernels: Any, normalize: str | None, weights: Any) -> None:
        is_automatic = isinstance(normalize, str) and normalize == "auto"
        self.shifts = is_automatic and isinstance(kernels, str) and kernels == "auto"
        normalize = "trace" if is_automatic else normalize
        super().__init__("fusion", None, None, [_STRENGTH], kernels, normalize, weights)

    def weigh(self, job: Job) -> tuple[Job, Search, Selection, FitRecord]:
        weighting = self.weighting(job)
        if weighting.uses_model and not job.outcome.offers:
            raise ValueError(f"{type(weighting).__name__} needs y. Use weights='uniform'.")
        self.loss = job.outcome.usual_loss
        job, pool = self.pool(job)
        search = Search(self.trial(job, pool, weighting, self.strengths), len(pool))
        choice = search.choose_weights(weighting, self.strengths)
        search.gram.release()
        sizes = len(job.layout.names), job.n_given, job.mass
        return job, search, choice, FitRecord.of(search.gram.kernels, choice.weights[0], *sizes)

    def solve(self, job: Job) -> Solution:
        job, search, choice, record = self.weigh(job)
        gram, (mix,) = search.gram, choice.weights
        assert job.given is not None
        everyone = job.transforms(job.given.sample)  # rows of weight 0 keep their columns
        if job.route == EXACT:
            if len(gram) < len(everyone):
                gram = Gram(gram.kernels, everyone, gram.reference, gram.dtype, gram.resources)
            gram.rows(mix != 0)
            basis, kept = Basis.of(gram, job.given.rows, mix != 0, cancels=False)
            kernel = CombinedKernel(basis, mix[kept], None)
        else:
            (features,) = LowRankSolver(job, search.whole, choice, self.rank(job), False).features
            onto, record.rank = features.onto(everyone, job.resources), features.n_landmarks
            kernel = CombinedKernel(features.basis, features.mixes[0], onto)
        if self.shifts and not job.outcome.offers:
            kernel.shift = _lift(kernel)
        return Solution(
            Outcome(), job.transforms, kernel, record.listing(search.whole.builder.offered)
        )

    def largest_coefficient(self, strengths: list[float]) -> float:
        """The kernel is for other estimators to use, so it keeps every digit."""
        return float("inf")


def fused_view_weights(job: Job, rows: Shard, weights: Any) -> Array:
    """The shares that `KernelFusion` with these `weights` gives to an RBF kernel on each view."""
    job = replace(job, route=EXACT, shards=LocalShards(rows, len(rows), job.resources))
    *_, record = FusionMethod("rbf", "trace", weights).weigh(job)
    return np.array(record.view_weights)


def _lift(kernel: CombinedKernel) -> float:
    """A constant that leaves no negative value, as `SpectralClustering` needs of an affinity.

    The automatic kernels are positive, and centring takes mean_i + mean_j − grand mean from them.
    """
    kernels, means = kernel.basis.kernels, kernel.basis.means
    assert means is not None
    return float(kernel.mix @ (kernels.factors**2 * (2 * means.max(axis=1) - kernels.grand_means)))
