from kernelweave._arrays import Array
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._gaussian_process import GaussianProcess


class Evidence(Weighting):
    """The weights under which a Gaussian process finds the targets most likely.

    It maximises the marginal likelihood of the centred targets (one-hot for classes) under the
    covariance Σ β_k K_k + σ²I, and rescales the weights to sum to 1. That likelihood rewards a
    kernel for recognising a group, so with `groups` the error on left-out groups replaces it.
    """

    uses_model = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array:
        process = GaussianProcess(problem)
        cost = process.likelihood if problem.groups is None else process.held_out
        return process.pruned(process.optimise(cost, 20, least_gain=0.01), 1e-3)
