"""A Gaussian process on the targets, whose covariance is Σ β_k K_k plus noise.

It stands in for the real model when weights are chosen: it has one solution in closed form for
all classes, and exact gradients in every weight at the cost of one pass over the kernels.
"""

import numpy as np
from scipy.linalg import LinAlgError

from kernelweave._arrays import Array, reciprocal
from kernelweave._solvers.dense import inverse_root
from kernelweave.weights._base import Problem, summing_to_one
from kernelweave.weights._costs import (
    Cost,
    Quadratic,
    ScaledTargets,
    held_out_cost,
    negative_log_likelihood,
)

_FIRST_NOISE, _LEAST_NOISE = 0.3, 1e-4
# A penalty, in nats, on the share of the variance that the kernels explain. Without it, a kernel
# that is nearly the identity would fit the noise as well as the noise term does.
_SIGNAL_PENALTY = 2.0
_PRIOR_PER_KERNEL, _PRIOR_IN_ALL = 0.3, 16.0
_INFLUENTIAL = 0.25  # of the held-out errors' variance
_MOST_FACTOR = 10.0  # by which one step changes a variance
_CURVED_COLUMNS, _INFLUENCED_COLUMNS = 3, 8


class GaussianProcess:
    def __init__(
        self, problem: Problem, ignored: Array | bool = False, smoothed: bool = False
    ) -> None:
        """The kernels in the mask `ignored` get no weight. With `smoothed`, the others' shares have
        a Dirichlet prior, so that weak evidence does not stake everything on a few.
        """
        self._smoothed = smoothed
        self.gram, self.size = problem.gram, len(problem.gram)
        self._room = problem.reserve(5 * self.gram.dtype.itemsize * self.size**2)
        self.standardised = targets = ScaledTargets.of(problem)
        self.share, self.targets = targets.share, targets.values
        self.likelihood = negative_log_likelihood(problem, targets)
        self.held_out = held_out_cost(problem, targets)
        # Each kernel starts at unit variance, whatever its normalisation.
        share = self.share.astype(self.gram.dtype)
        variances = self.gram.inner(np.diag(share) - np.outer(share, share))
        self.all_scales = reciprocal(variances * (variances > 1e-12 * variances.max()))
        self._scales = self.all_scales * np.logical_not(ignored)
        self.noise = np.minimum(1 / (self.share * self.size), 1e6)
        self._root, groups = np.eye(self.size, dtype=self.gram.dtype), problem.groups
        self._tried = np.zeros(self.gram.n_kernels)  # the weights behind `_root`
        self.tried_noise = np.full(1 + (groups is not None), _FIRST_NOISE)
        self._same_group = None if groups is None else groups[:, None] == groups

    def optimise(
        self, cost: Cost, steps: int, start: Array | None = None, least_gain: float = 1.0
    ) -> Array:
        """Weights that sum to 1, by Newton's steps in the variances of the kernels and the noise.

        It ends with the first step that promises less than `least_gain`, in nats.
        """
        count = self.gram.n_kernels
        shares = np.sign(self._scales) if start is None else start * reciprocal(self._scales)
        used = np.append(shares > 0, self.tried_noise > 0)
        prior = (shares > 0) * min(_PRIOR_PER_KERNEL, _PRIOR_IN_ALL / used[:count].sum().clip(1))
        prior = np.append(prior * self._smoothed, 0 * self.tried_noise)
        is_kernel = np.arange(len(used)) < count
        best = values = np.append(summing_to_one(shares), self.tried_noise)
        least, step = np.inf, np.where(is_kernel, 0.0, 3)  # an indefinite kernel needs more noise
        for _ in range(steps):
            signal = values[:count].sum() / values.sum()
            kept = self._root, self._tried, self.tried_noise
            near = self._evaluate(cost, values[:count] * self._scales, values[count:])
            value = _SIGNAL_PENALTY * signal - prior[used] @ np.log(values[used])
            if near is None or (value := value + near.value) > least:
                self._root, self._tried, self.tried_noise = kept
                best, step = (best, step / 3) if least < np.inf else (values, step)
                values = _moved(best, step, count)
                continue
            del kept
            slopes = self._slopes(near.gradient()) * values + prior.sum() * values * is_kernel
            slopes += _SIGNAL_PENALTY * (is_kernel - signal) * values / values.sum()
            # As in an interior point method, this sends a useless kernel to its floor at once.
            diagonal, gradient = np.maximum(slopes, prior) + 1e-3, (slopes - prior) * used
            step = _newton_step(gradient, diagonal, self._curvature(near) * values)
            best, least, values, near = values, value, _moved(values, step, count), None
            if -gradient @ step / 2 < least_gain:
                break
        return summing_to_one(values[:count] * self._scales)

    def _slopes(self, gradient: Array) -> Array:
        """From the gradient in the covariance, that in each variance."""
        slopes = [*self.gram.inner(gradient) * self._scales, gradient.diagonal() @ self.noise]
        if self._same_group is not None:
            slopes.append(gradient.sum(where=self._same_group, dtype=np.float64))
        return np.array(slopes)

    def _curvature(self, near: Quadratic) -> Array:
        """Z such that Z'Z is about the cost's Hessian in the variances. For the likelihood that is
        the average information of Gilmour, Thompson and Cullis (1995).
        """
        errors = near.errors(self.targets)
        mixing, rest = _leading_mixtures(errors, _CURVED_COLUMNS)
        leading = (errors @ mixing).ravel()
        solved = self._root.T @ (self._root @ (self.targets @ mixing).astype(self.gram.dtype))
        changes = [*self.gram.times(solved) * self._scales[:, None, None]]
        changes.append(self.noise[:, None] * solved)
        if self._same_group is not None:
            changes.append(self._same_group @ solved)
        columns = np.stack(changes, axis=2, dtype=self.gram.dtype).reshape(self.size, -1)
        factor, size = near.errors(columns).reshape(len(leading), -1), leading @ leading + 1e-30
        factor = factor - np.outer(leading, leading @ factor / size)  # the scale changes nothing
        return factor.astype(float) * np.sqrt(rest)

    def cost_with(self, cost: Cost, weights: Array) -> float:
        """The cost of weights that sum to 1, at the signal and noise that were last tried."""
        tried = self._root, self._tried, self.tried_noise
        near = self._evaluate(cost, weights * self._tried.sum(), self.tried_noise)
        self._root, self._tried, self.tried_noise = tried
        return np.inf if near is None else near.value

    def covariance(self, matrix: Array, noise: Array) -> Array:
        """`noise` has the variance of the rows' noise, and then any of their groups'."""
        floor = _LEAST_NOISE * (10 if matrix.dtype == np.float32 else 1)
        covariance = matrix + matrix.dtype.type(1)  # the constant stands for the intercept
        covariance[np.diag_indices(self.size)] += (noise[0] + floor) * self.noise
        if self._same_group is not None:
            covariance += matrix.dtype.type(noise[1]) * self._same_group
        return covariance

    def _evaluate(self, cost: Cost, weights: Array, noise: Array) -> Quadratic | None:
        """None if an indefinite kernel outweighs the noise."""
        try:
            root = inverse_root(
                self.covariance(self.gram.matrix(weights), noise), self.gram.resources
            )
        except LinAlgError:
            return None
        self._root, self._tried, self.tried_noise = root, weights, noise
        return cost(root)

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
        solved = self._root.T @ (self._root @ self.targets)
        mixing, rest = _leading_mixtures(solved, _INFLUENCED_COLUMNS)
        parts = self.gram.times(solved @ mixing) * self._tried[:, None, None]
        parts -= (self.share @ parts)[:, None]
        variances = np.einsum("t,ktc,ktc->k", self.share, parts, parts) * rest
        return variances > _INFLUENTIAL * (self.share @ self.residuals() ** 2).sum()


def _leading_mixtures(columns: Array, count: int) -> tuple[Array, float]:
    """A few mixtures that stand for many columns, each of which would cost a pass over the kernels;
    and the columns' sum of squares over theirs.
    """
    sizes, mixing = np.linalg.eigh(columns.T @ columns)
    return mixing[:, -count:], float(sizes.sum() / max(sizes[-count:].sum(), 1e-30))


def _moved(values: Array, step: Array, count: int) -> Array:
    """The variances after a relative step, scaled so that the kernels' sum to 1."""
    values = values * np.clip(1 + step, 1 / _MOST_FACTOR, _MOST_FACTOR)
    return values / values[:count].sum()


def _newton_step(gradient: Array, diagonal: Array, factor: Array) -> Array:
    """−(diag(diagonal) + factor' factor)⁻¹ gradient, through the smaller side of the factor."""
    scales = diagonal**-0.5
    gradient, factor = gradient * scales, factor * scales
    if len(factor) >= len(gradient):
        return -scales * np.linalg.solve(factor.T @ factor + np.eye(len(gradient)), gradient)
    solved = np.linalg.solve(factor @ factor.T + np.eye(len(factor)), factor @ gradient)
    return scales * (solved @ factor - gradient)
