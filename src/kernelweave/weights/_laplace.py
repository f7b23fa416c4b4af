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
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import LearnedWeights, Problem
from kernelweave.weights._gaussian_process import GaussianProcess
from kernelweave.weights._supervised import with_supervised

# The prior.
_VARIANCE = 0.5  # of the log risk
_LINEAR_FACTOR = 3.0  # how much likelier a linear effect is
_BY_VIEW = 2.0  # the standard deviation of the part of log β that a view shares
_BY_KERNEL = 1.0  # and of each kernel's own part

_ROUNDS = 3  # each finds the mode again
_STEPS = 3  # in a round


class Laplace(Automatic):
    """The weights of greatest evidence under Cox's partial likelihood, with the C for them."""

    _phrase = "learned by kernelweave's automatic weighting for survival"

    def learn(self, problem: Problem) -> Array | LearnedWeights:
        supervised = problem.uses_labels
        # The evidence would reward a kernel for recognising a group, or for seeing the labels.
        if problem.groups is not None or supervised.all():
            return super().learn(problem)
        process = GaussianProcess(problem, ignored=supervised)
        variances = _most_probable(problem, np.where(supervised, 0, process.all_scales))
        if not variances.any():
            return process.evenly(~supervised)
        weights = variances / variances.sum()
        if supervised.any():
            process.optimise(process.likelihood, steps=3, start=weights)  # for signal and noise
            mixed = with_supervised(problem, process, weights)
            if mixed is not weights:
                return mixed
        return LearnedWeights(weights, strength=variances.sum())


def _most_probable(problem: Problem, scales: Array) -> Array:
    """The most probable β. `scales` give each kernel unit variance, or are 0 to leave it out."""
    gram = problem.gram
    views = problem.view_shares
    odds = np.where(problem.is_linear, _LINEAR_FACTOR, 1)
    odds[scales == 0] = 0
    shares = views * odds[:, None]
    shares = shares @ reciprocal(shares.sum(axis=0))
    centre = _VARIANCE * scales * shares / (shares.sum() or 1)
    loadings = np.hstack([_BY_VIEW * views, _BY_KERNEL * np.eye(len(scales))])

    def objective(deviates: Array, white: Array, roots: Array) -> tuple[float, Array]:
        """The negative log posterior and its gradient.

        `white` is z times `roots`, which are √h. With the kernels scaled alike, the noise is I.
        """
        variances = centre * np.exp(loadings @ deviates)
        outer = np.outer(roots, roots)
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

    if not centre.any():
        return centre
    deviates = np.zeros(loadings.shape[1])
    for _ in range(_ROUNDS):
        response, curvatures = problem.working_response(centre * np.exp(loadings @ deviates))
        roots = np.sqrt(curvatures).astype(gram.dtype)
        white = (response * roots).astype(gram.dtype)
        found = minimize(
            objective,
            deviates,
            args=(white, roots),
            method="L-BFGS-B",
            jac=True,
            bounds=[(-3, 3)] * len(deviates),
            options={"maxiter": _STEPS, "maxfun": _STEPS + 2},
        )
        deviates = found.x
    return centre * np.exp(loadings @ deviates)
