"""`weights="auto"` for survival: the most probable weights, by Laplace's approximation.

The log risk is a Gaussian process with the covariance Σ β_k K_k. Near its mode the partial
likelihood is that of a working response z with noise 1/h, so the evidence is the density of z under
Σ β_k K_k + diag(1/h). Each log β_k has a normal prior, with one part that its view shares.
"""

import numpy as np
from scipy.linalg import LinAlgError
from scipy.optimize import minimize

from kernelweave._arrays import Array, reciprocal
from kernelweave._solvers.dense import inverse_from_root, inverse_root
from kernelweave.weights._automatic import Automatic, with_supervised
from kernelweave.weights._base import LearnedWeights, Problem
from kernelweave.weights._gaussian_process import GaussianProcess

# The prior: the log risk's variance, how much likelier a linear effect is, and the deviations.
_VARIANCE, _LINEAR_FACTOR, _BY_VIEW, _BY_KERNEL = 0.5, 3.0, 2.0, 1.0
_ROUNDS, _STEPS = 3, 3


class Laplace(Automatic):
    def learn(self, problem: Problem) -> Array | LearnedWeights:
        # The evidence would reward a kernel for recognising a group, or for seeing the labels.
        if problem.groups is not None or (supervised := problem.uses_labels).all():
            return super().learn(problem)
        process = GaussianProcess(problem, supervised)
        if not (variances := _most_probable(problem, process.all_scales * ~supervised)).any():
            return process.evenly(~supervised)
        weights = variances / variances.sum()
        if supervised.any():
            process.optimise(process.likelihood, 3, weights)  # for signal and noise
            if (mixed := with_supervised(problem, process, weights)) is not weights:
                return mixed
        return LearnedWeights(weights, strength=variances.sum())


def _most_probable(problem: Problem, scales: Array) -> Array:
    """β, where `scales` give each kernel unit variance, or are 0 to leave it out."""
    gram, views = problem.gram, problem.view_shares
    shares = views * (np.where(problem.is_linear, _LINEAR_FACTOR, 1) * (scales > 0))[:, None]
    shares = shares @ reciprocal(shares.sum(axis=0))
    centre = _VARIANCE * scales * shares / (shares.sum() or 1)
    loadings = np.hstack([_BY_VIEW * views, _BY_KERNEL * np.eye(len(scales))])

    def objective(deviates: Array, white: Array, roots: Array) -> tuple[float, Array]:
        """With z and the kernels multiplied by √h, the noise is the identity."""
        variances, outer = centre * np.exp(loadings @ deviates), np.outer(roots, roots)
        covariance = (gram.matrix(variances) + 1) * outer
        covariance[np.diag_indices(len(white))] += 1
        try:
            root = inverse_root(covariance, gram.resources)
        except LinAlgError:  # an indefinite kernel: the line search will step back
            return 1e12, np.zeros_like(deviates)
        solved = root.T @ (root @ white)
        gradient = (inverse_from_root(root, gram.resources) - np.outer(solved, solved)) * outer
        volume = -np.log(root.diagonal(), dtype=np.float64).sum()
        value = (float(white @ solved) + deviates @ deviates) / 2 + volume
        return value, gram.inner(gradient) * variances / 2 @ loadings + deviates

    deviates = np.zeros(loadings.shape[1])
    for _ in range(_ROUNDS if centre.any() else 0):
        response, curvatures = problem.working_response(centre * np.exp(loadings @ deviates))
        roots = np.sqrt(curvatures).astype(gram.dtype)
        given = (response * roots).astype(gram.dtype), roots
        bounds, options = [(-3, 3)] * len(deviates), {"maxiter": _STEPS, "maxfun": _STEPS + 2}
        deviates = minimize(
            objective, deviates, given, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        ).x
    return centre * np.exp(loadings @ deviates)
