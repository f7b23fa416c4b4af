import numpy as np
from scipy.linalg import LinAlgError
from scipy.optimize import minimize

from kernelweave._arrays import Array, reciprocal
from kernelweave._solvers.newton_system import inverse_root
from kernelweave.weights._base import Problem, Weighting, summing_to_one


class Evidence(Weighting):
    """The weights under which a Gaussian process finds the targets most likely."""

    uses_model = False
    _needs = "targets"

    def learn(self, problem: Problem) -> Array:
        gram, targets = problem.gram, problem.targets
        assert targets is not None
        if gram.n_kernels == 1:
            return np.ones(1)
        share = problem.row_weights / problem.row_weights.sum()
        targets = targets - share @ targets
        targets = targets / (np.sqrt((share @ targets**2).mean()) or 1)
        n_rows, n_outputs = targets.shape
        scales = reciprocal(gram.inner(np.diag(share) - np.outer(share, share)))
        noise = 1 / (share * n_rows)

        def cost(logs: Array) -> tuple[float, Array]:
            values = np.exp(logs)
            covariance = gram.combine(values[:-1] * scales).square().astype(np.float64) + 1 / n_rows
            covariance[np.diag_indices(n_rows)] += (values[-1] + 1e-4) * noise
            try:
                root = inverse_root(covariance)
            except LinAlgError:
                return 1e10, np.zeros_like(logs)
            white = root @ targets
            solved = root.T @ white
            pull = root.T @ root - solved @ solved.T / n_outputs
            value = np.vdot(white, white) / n_outputs - 2 * np.log(root.diagonal()).sum()
            slopes = np.append(gram.inner(pull) * scales, pull.diagonal() @ noise)
            return value / n_rows, slopes * values / n_rows

        start = np.log(np.append(np.full(gram.n_kernels, 1 / gram.n_kernels), 0.1))
        found = minimize(
            cost, start, jac=True, method="L-BFGS-B", options={"maxfun": 20, "maxiter": 15}
        )
        return summing_to_one(np.exp(found.x[:-1]) * scales)
