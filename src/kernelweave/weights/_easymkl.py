import numpy as np

from kernelweave._checks import check_number
from kernelweave.weights._base import LearnedWeights, Problem, Weighting, summing_to_one


class EasyMKL(Weighting):
    """Weights from one margin problem on the sum of the kernels (Aiolli and Donini 2015).

    It minimises (1 − lam) g'(Σ Q_k)g + lam ‖g‖² over g ≥ 0 that sum to 1 in each class, and makes
    each weight proportional to g'Q_k g. At lam = 1, g picks the two class means; towards 0, the
    nearest points of their convex hulls. For classification only.
    """

    uses_model = False
    on_sample = False
    required_labels = "classes"

    def __init__(self, lam: float = 0.1) -> None:
        self.lam = lam

    def check_parameters(self, n_units: int) -> None:
        check_number("EasyMKL's lam", self.lam, at_least=0, at_most=1)

    def learn(self, problem: Problem) -> LearnedWeights:
        # g is the squared hinge's solution, rescaled. The two ends of lam are limits of it.
        lam = np.clip(self.lam, 1e-5, 1 - 1e-12)
        optimum = problem.solve_svm(np.ones(problem.gram.n_kernels), (1 - lam) / (2 * lam))
        squares = problem.gram.quadratic(optimum.coef / (np.abs(optimum.coef).sum(axis=0) / 2))
        return LearnedWeights(summing_to_one(np.maximum(squares, 0)), converged=optimum.converged)
