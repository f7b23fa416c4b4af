"""The fit of `KernelFusion`, which stops once it has the kernel weights."""

from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.low_rank.solver import LowRankSolver
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.routes import EXACT
from kernelweave._fit.search import Search
from kernelweave._gram.gram import Gram
from kernelweave._model.basis import Basis, CombinedKernel
from kernelweave._model.model import FitRecord
from kernelweave._outcomes.outcome import Outcome


class FusionMethod(KernelMethod):
    """Weightings that need a model get the outcome's usual loss, at the one strength."""

    def solve(self, job: Job) -> Solution:
        weighting = self.weighting(job)
        if weighting.uses_model and not job.outcome.offers:
            raise ValueError(f"{type(weighting).__name__} needs y. Use weights='uniform'.")
        self.loss = job.outcome.usual_loss
        job, pool = self.pool(job)
        search = Search(self.trial(job, pool, weighting, self.strengths), len(pool))
        choice = search.choose_weights(weighting, self.strengths, False, None)
        gram, (mix,) = search.gram, choice.weights
        gram.release()
        record = FitRecord.of(gram.kernels, mix, len(job.layout.names), job.n_given, job.mass)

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
        return Solution(Outcome(), job.transforms, kernel, record)

    def largest_coefficient(self, strengths: list[float]) -> float:
        """The kernel is for other estimators to use, so it keeps every digit."""
        return float("inf")
