"""A Gaussian process on the targets, whose covariance is Σ β_k K_k plus noise.

It stands in for the real model when weights are chosen: it has one solution in closed form for
all classes, and exact gradients in every weight at the cost of one pass over the kernels.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError
from scipy.optimize import minimize

from kernelweave._arrays import Array, reciprocal, spans
from kernelweave._solvers.newton_system import inverse_root
from kernelweave.weights._base import Problem, summing_to_one

# Given W, with W'W the inverse covariance: a cost in nats, and its gradient in the covariance.
Cost = Callable[[Array], tuple[float, Array]]

_LEAST_NOISE = 1e-4
# The cost, in nats, of explaining all the variance by kernels. Without it, a kernel that is
# nearly the identity is as good a home for the noise as the noise term.
_KERNEL_PRICE = 2.0
_TELLING = 0.25  # of the held-out errors' variance


class Process:
    def __init__(self, problem: Problem) -> None:
        assert problem.targets is not None
        self.gram, self.size = problem.gram, len(problem.gram)
        self._room = self.gram.resources.memory.reserve(
            5 * self.gram.dtype.itemsize * self.size**2, "Learning weights"
        )
        self.share = problem.row_weights / problem.row_weights.sum()
        targets = problem.targets - self.share @ problem.targets
        self.spread = np.sqrt((self.share @ targets**2).mean()) or 1.0
        self.targets = (targets / self.spread).astype(self.gram.dtype)
        # Each kernel starts at unit variance, whatever its normalisation.
        share = self.share.astype(self.gram.dtype)
        variances = self.gram.inner(np.diag(share) - np.outer(share, share))
        self._scales = reciprocal(variances * (variances > 1e-12 * variances.max()))
        self._noise = np.minimum(1 / (self.share * self.size), 1e6)
        self._root, groups = np.eye(self.size, dtype=self.gram.dtype), problem.groups
        self._tried = np.zeros(self.gram.n_kernels)  # the weights behind `_root`
        self._same_group = None if groups is None else groups[:, None] == groups

    def optimise(self, cost: Cost, steps: int, start: Array | None = None) -> Array:
        """Weights that sum to 1, by L-BFGS in their logarithms and those of the noise."""
        count, dtype = self.gram.n_kernels, self.gram.dtype
        floor = _LEAST_NOISE * (10 if dtype == np.float32 else 1)

        def objective(logs: Array) -> tuple[float, Array]:
            values = np.exp(logs)
            weights = values[:count] * self._scales
            matrix = self.gram.combine(weights).square()
            covariance = matrix + dtype.type(1)  # the constant stands for the intercept
            covariance[np.diag_indices(self.size)] += (values[count] + floor) * self._noise
            if self._same_group is not None:
                covariance += dtype.type(values[-1]) * self._same_group
            try:
                with self.gram.resources.threaded_blas(self.size):
                    self._root, self._tried = inverse_root(covariance), weights
                    value, pull = cost(self._root)
            except LinAlgError:  # an indefinite kernel: the line search will step back
                return 1e3, np.zeros_like(logs)
            slopes = [*self.gram.inner(pull) * self._scales, pull.diagonal() @ self._noise]
            if self._same_group is not None:
                slopes.append(pull.sum(where=self._same_group, dtype=np.float64))
            signal = values[:count].sum() / values.sum()
            prices = _KERNEL_PRICE * ((np.arange(len(logs)) < count) - signal) / values.sum()
            return (value + _KERNEL_PRICE * signal) / self.size, (
                slopes + prices
            ) * values / self.size

        shares = np.ones(count) if start is None else start * reciprocal(self._scales)
        noises = [0.1] * (1 if self._same_group is None else 2)
        logs = np.log(np.append(summing_to_one(shares) + 1e-9, noises))
        limits = {"maxiter": steps, "maxfun": steps + 5, "ftol": 1e-5, "gtol": 1e-7}
        found = minimize(
            objective,
            logs,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-25, 6)] * len(logs),
            options=limits,
        )
        return summing_to_one(np.exp(found.x[:count]) * self._scales)

    def significance(self, targets: Array) -> Array:
        """How much better each kernel matches these columns than it would shuffled ones, as z."""
        root = np.sqrt(self.share)
        targets = (targets - self.share @ targets) * root[:, None]

        def moments(stack: Array, rows: slice, columns: slice) -> Array:
            mass = np.outer(root[rows], root[columns])
            if rows == columns:  # a row's likeness to itself says nothing
                np.fill_diagonal(mass, 0)
            mass, flat = mass.astype(stack.dtype), stack.reshape(len(stack), -1)
            ideal = (mass * (targets[rows] @ targets[columns].T)).astype(stack.dtype).ravel()
            squares = np.square(mass).ravel()
            return np.stack([flat @ ideal, [np.square(tile) @ squares for tile in flat]])

        fits, sizes = self.gram.total(moments)
        chance = np.sqrt(2 * sizes * ((targets.T @ targets) ** 2).sum()) / self.size
        return fits * reciprocal(chance)

    def evenly(self, kernels: Array) -> Array:
        """Weights that sum to 1, and give the kernels in this mask equal variance."""
        return summing_to_one(kernels * self._scales)

    def residuals(self) -> Array:
        """Each row's error if it were left out, at the weights last tried."""
        root = self._root
        return root.T @ (root @ self.targets) / np.einsum("ij,ij->j", root, root)[:, None]

    def without_trifles(self, weights: Array, share: float) -> Array:
        """Zero for the lightest kernels that together hold this share, to speed up the model."""
        shares = summing_to_one(weights * reciprocal(self._scales))
        ordered = np.sort(shares)
        least = ordered[np.cumsum(ordered).searchsorted(share)]
        kept = (shares >= least * (1 - 1e-6)) | self._telling()
        return summing_to_one(np.where(kept, weights, 0))

    def _telling(self) -> Array:
        """A mask of the kernels whose part of the fit is not small beside its errors. Where there
        is little noise, a light kernel can carry much of the signal.
        """
        solved, variances = self._root.T @ (self._root @ self.targets), np.zeros(len(self._tried))
        for columns in spans(solved.shape[1], 8):
            parts = self.gram.times(solved[:, columns]) * self._tried[:, None, None]
            parts -= (self.share @ parts)[:, None]
            variances += np.einsum("t,ktc,ktc->k", self.share, parts, parts)
        return variances > _TELLING * (self.share @ self.residuals() ** 2).sum()
