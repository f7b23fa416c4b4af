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
from kernelweave._solvers.softmax import fit_softmax
from kernelweave.weights._base import Problem, summing_to_one

# Given W, with W'W the inverse covariance: a cost in nats, and its gradient in the covariance.
Cost = Callable[[Array], tuple[float, Array]]

_LEAST_NOISE = 1e-4
# A penalty, in nats, on the share of the variance that the kernels explain. Without it, a kernel
# that is nearly the identity would fit the noise as well as the noise term does.
_SIGNAL_PENALTY = 2.0
_PRIOR_PER_KERNEL, _PRIOR_IN_ALL = 0.3, 16.0
_INFLUENTIAL = 0.25  # of the held-out errors' variance


class GaussianProcess:
    def __init__(
        self, problem: Problem, ignored: Array | bool = False, smoothed: bool = False
    ) -> None:
        """The kernels in the mask `ignored` get no weight. With `smoothed`, the others' shares have
        a Dirichlet prior, so that weak evidence does not stake everything on a few.
        """
        self._smoothed = smoothed
        assert problem.targets is not None
        self.gram, self.size = problem.gram, len(problem.gram)
        self._problem = problem
        self._room = problem.reserve(5 * self.gram.dtype.itemsize * self.size**2)
        self.share = problem.row_weights / problem.row_weights.sum()
        targets = problem.targets - self.share @ problem.targets
        self.spread = np.sqrt((self.share @ targets**2).mean()) or 1.0
        self.targets = (targets / self.spread).astype(self.gram.dtype)
        # Each kernel starts at unit variance, whatever its normalisation.
        share = self.share.astype(self.gram.dtype)
        variances = self.gram.inner(np.diag(share) - np.outer(share, share))
        self.all_scales = reciprocal(variances * (variances > 1e-12 * variances.max()))
        self._scales = self.all_scales * np.logical_not(ignored)
        self.noise = np.minimum(1 / (self.share * self.size), 1e6)
        self._root, groups = np.eye(self.size, dtype=self.gram.dtype), problem.groups
        self._tried = np.zeros(self.gram.n_kernels)  # the weights behind `_root`
        self.tried_noise = np.full(1 + (groups is not None), 0.1)
        self._same_group = None if groups is None else groups[:, None] == groups

    def optimise(self, cost: Cost, steps: int, start: Array | None = None) -> Array:
        """Weights that sum to 1, by L-BFGS in their logarithms and those of the noise."""
        count = self.gram.n_kernels

        def objective(logs: Array) -> tuple[float, Array]:
            values = np.exp(logs)
            try:
                value, gradient = self._evaluate(
                    cost, values[:count] * self._scales, values[count:]
                )
            except LinAlgError:  # an indefinite kernel: the line search will step back
                return 1e3, np.zeros_like(logs)
            slopes = [*self.gram.inner(gradient) * self._scales, gradient.diagonal() @ self.noise]
            if self._same_group is not None:
                slopes.append(gradient.sum(where=self._same_group, dtype=np.float64))
            signal = values[:count].sum() / values.sum()
            penalty_slopes = (
                _SIGNAL_PENALTY * ((np.arange(len(logs)) < count) - signal) / values.sum()
            )
            value += _SIGNAL_PENALTY * signal
            total = values[:count].sum()
            value -= prior @ np.log(values[:count] / total)
            penalty_slopes[:count] += prior.sum() / total - prior / values[:count]
            return value / self.size, (slopes + penalty_slopes) * values / self.size

        shares = np.sign(self._scales) if start is None else start * reciprocal(self._scales)
        used = shares > 0
        prior = used * min(_PRIOR_PER_KERNEL, _PRIOR_IN_ALL / max(used.sum(), 1)) * self._smoothed
        noises = np.full(len(self.tried_noise), 0.1)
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

    @property
    def signal(self) -> float:
        """The kernels' total variance, as last tried."""
        return float(self._tried @ reciprocal(self._scales))

    def cost_with(self, cost: Cost, weights: Array) -> float:
        """The cost of weights that sum to 1, at the signal and noise that were last tried."""
        tried = self._root, self._tried, self.tried_noise
        try:
            return self._evaluate(cost, weights * self._tried.sum(), self.tried_noise)[0]
        except LinAlgError:
            return np.inf
        finally:
            self._root, self._tried, self.tried_noise = tried

    def covariance(self, matrix: Array, noise: Array) -> Array:
        """`noise` has the variance of the rows' noise, and then any of their groups'."""
        floor = _LEAST_NOISE * (10 if matrix.dtype == np.float32 else 1)
        covariance = matrix + matrix.dtype.type(1)  # the constant stands for the intercept
        covariance[np.diag_indices(self.size)] += (noise[0] + floor) * self.noise
        if self._same_group is not None:
            covariance += matrix.dtype.type(noise[1]) * self._same_group
        return covariance

    def _evaluate(self, cost: Cost, weights: Array, noise: Array) -> tuple[float, Array]:
        covariance = self.covariance(self.gram.matrix(weights), noise)
        with self._problem.threaded_blas():
            self._root, self._tried, self.tried_noise = inverse_root(covariance), weights, noise
            return cost(self._root)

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
        return fits * reciprocal(chance) * (self._scales > 0)

    def evenly(self, kernels: Array) -> Array:
        """Weights that sum to 1, and give the kernels in this mask equal variance."""
        return summing_to_one(kernels * self._scales)

    def residuals(self) -> Array:
        """Each row's error if it were left out, at the weights last tried."""
        root = self._root
        return root.T @ (root @ self.targets) / np.einsum("ij,ij->j", root, root)[:, None]

    def pruned(self, weights: Array, share: float) -> Array:
        """Zero for the lightest kernels that together hold this share, to speed up the model."""
        shares = summing_to_one(weights * reciprocal(self._scales))
        ordered = np.sort(shares)
        least = ordered[np.cumsum(ordered).searchsorted(share)]
        kept = (shares >= least * (1 - 1e-6)) | self._influential()
        return summing_to_one(np.where(kept, weights, 0))

    def _influential(self) -> Array:
        """A mask of the kernels whose part of the fit is not small beside its errors. Where there
        is little noise, a light kernel can carry much of the signal.
        """
        solved, variances = self._root.T @ (self._root @ self.targets), np.zeros(len(self._tried))
        for columns in spans(solved.shape[1], 8):
            parts = self.gram.times(solved[:, columns]) * self._tried[:, None, None]
            parts -= (self.share @ parts)[:, None]
            variances += np.einsum("t,ktc,ktc->k", self.share, parts, parts)
        return variances > _INFLUENTIAL * (self.share @ self.residuals() ** 2).sum()


def negative_log_likelihood(process: GaussianProcess) -> Cost:
    """Twice the negative log likelihood of one column of targets, on average."""
    n_outputs = process.targets.shape[1]

    def cost(root: Array) -> tuple[float, Array]:
        white = root @ process.targets
        solved = root.T @ white
        misfit = np.square(white, dtype=np.float64).sum() / n_outputs
        volume = -2 * np.log(root.diagonal(), dtype=np.float64).sum()
        return misfit + volume, root.T @ root - (solved / n_outputs) @ solved.T

    return cost


def residual_loss(
    process: GaussianProcess, problem: Problem, residuals: Array
) -> tuple[float, Array]:
    """The cost of held-out residuals, and its gradient in them. For classes it is the log loss of
    the best softmax on the held-out scores, and for numbers that of Gaussian errors.
    """
    mass = process.share * process.size
    if problem.classes is None:
        total = mass @ (residuals**2).sum(axis=1) + 1e-12
        return process.size * np.log(total) / 2, process.size * mass[:, None] * residuals / total
    assert problem.targets is not None
    scores = problem.targets - process.spread * residuals
    binary = scores.shape[1] == 1
    fit = fit_softmax(
        np.hstack([1 - scores, scores]) if binary else scores, problem.classes, mass, False
    )
    slopes = np.diff(fit.errors) if binary else fit.errors
    return fit.loss * process.size, -fit.sharpness * process.spread * mass[:, None] * slopes


def held_out_cost(process: GaussianProcess, problem: Problem) -> Cost:
    """The error on rows that the process has not seen, in closed form.

    With P the inverse covariance and A = P @ targets, the residuals of a group g that is left out
    are (P_gg)⁻¹ A_g. Without groups, each row is a group of its own.
    """
    batches = _groups_by_size(problem.groups, process.size)

    def cost(root: Array) -> tuple[float, Array]:
        inverse = root.T @ root
        solved = inverse @ process.targets
        blocks = [np.linalg.inv(inverse[rows[:, :, None], rows[:, None, :]]) for rows in batches]

        def within_groups(matrices: list[Array], columns: Array) -> Array:
            out = np.empty_like(columns)
            for rows, matrix in zip(batches, matrices, strict=True):
                out[rows] = matrix * columns[rows] if rows.shape[1] == 1 else matrix @ columns[rows]
            return out

        residuals = within_groups(blocks, solved)
        value, slopes = residual_loss(process, problem, residuals)
        back = within_groups(blocks, slopes.astype(root.dtype))
        couplings = [back[rows] @ residuals[rows].mT for rows in batches]
        gradient = inverse @ (within_groups(couplings, inverse) - back @ solved.T)
        return value, (gradient + gradient.T) / 2

    return cost


def _groups_by_size(groups: Array | None, n_rows: int) -> list[Array]:
    """The groups' rows, as one (n_groups, size) array for each size."""
    codes = np.arange(n_rows) if groups is None else groups
    sizes = np.bincount(codes)[codes]
    order = np.lexsort((codes, sizes))
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
