"""A Gaussian process on the targets, whose covariance is Σ β_k K_k plus noise.

It stands in for the real model when weights are chosen: it has one solution in closed form for
all classes, and exact gradients in every weight at the cost of one pass over the kernels.
"""

from dataclasses import dataclass, replace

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

_FIRST_NOISE = 0.3
_LEAST_NOISE = 1e-4
# A penalty, in nats, on the share of the variance that the kernels explain. Without it, a kernel
# that is nearly the identity would fit the noise as well as the noise term does.
_SIGNAL_PENALTY = 2.0
# The Dirichlet prior's counts.
_PRIOR_PER_KERNEL = 0.3
_PRIOR_IN_ALL = 16.0
_INFLUENTIAL = 0.25  # of the held-out errors' variance
_MOST_FACTOR = 10.0  # by which one step changes a variance
_CURVED_COLUMNS = 3
_INFLUENCED_COLUMNS = 8


@dataclass(frozen=True)
class _Tried:
    """The kernels' weights and the noise variances of one covariance, and its inverse root."""

    weights: Array
    noise: Array
    root: Array


class GaussianProcess:
    """The process of one problem. It remembers the covariance that it last accepted.

    The kernels in the mask `ignored` get no weight. With `smoothed`, the others' shares have a
    Dirichlet prior, so that weak evidence does not stake everything on a few.

    `all_scales` are the weights that give each kernel unit variance, whatever its normalisation.
    `row_noise` is each row's multiple of the noise variance.
    """

    def __init__(
        self, problem: Problem, ignored: Array | None = None, smoothed: bool = False
    ) -> None:
        self._smoothed = smoothed
        self.gram = problem.gram
        self.size = len(problem.gram)
        self._room = problem.reserve(5 * self.gram.dtype.itemsize * self.size**2)
        self.standardised = ScaledTargets.of(
            problem.targets, problem.row_weights, problem.classes, self.gram.dtype
        )
        self.share = self.standardised.share
        self.targets = self.standardised.values
        self.likelihood = negative_log_likelihood(self.standardised, self.gram.resources)
        self.held_out = held_out_cost(self.standardised, problem.groups, self.gram.resources)

        share = self.share.astype(self.gram.dtype)
        variances = self.gram.inner(np.diag(share) - np.outer(share, share))
        varies = variances > 1e-12 * variances.max()
        self.all_scales = np.where(varies, reciprocal(variances), 0)
        self._scales = self.all_scales.copy()
        if ignored is not None:
            self._scales[ignored] = 0

        self.row_noise = np.minimum(1 / (self.share * self.size), 1e6)
        groups = problem.groups
        self._same_group = None if groups is None else groups[:, None] == groups
        self._last = _Tried(
            weights=np.zeros(self.gram.n_kernels),
            noise=np.full(1 if groups is None else 2, _FIRST_NOISE),
            root=np.eye(self.size, dtype=self.gram.dtype),
        )

    @property
    def noise_variances(self) -> Array:
        """The last variance of the rows' noise, and then of their groups' if they have any."""
        return self._last.noise

    def raise_noise_to(self, least: float) -> None:
        """Start the next search from at least this much noise."""
        self._last = replace(self._last, noise=np.maximum(self._last.noise, least))

    def optimise(
        self, cost: Cost, steps: int, start: Array | None = None, least_gain: float = 1.0
    ) -> Array:
        """Weights that sum to 1, by Newton's steps in the variances of the kernels and the noise.

        It ends with the first step that promises less than `least_gain`, in nats.
        """
        count = self.gram.n_kernels
        shares = np.sign(self._scales) if start is None else start * reciprocal(self._scales)
        variances = np.append(summing_to_one(shares), self.noise_variances)
        used = np.append(shares > 0, self.noise_variances > 0)
        is_kernel = np.arange(len(used)) < count
        prior = np.zeros(len(used))
        if self._smoothed:
            n_used = max(int(np.count_nonzero(shares > 0)), 1)
            prior[used & is_kernel] = min(_PRIOR_PER_KERNEL, _PRIOR_IN_ALL / n_used)

        best = variances
        least = np.inf
        step = np.where(is_kernel, 0.0, 3)  # an indefinite kernel needs more noise
        for _ in range(steps):
            signal = variances[:count].sum() / variances.sum()
            penalty = _SIGNAL_PENALTY * signal - prior[used] @ np.log(variances[used])
            tried = self._try(variances[:count] * self._scales, variances[count:])
            near = None if tried is None else cost(tried.root)
            if tried is None or near is None or penalty + near.value > least:
                if least < np.inf:  # go back, and take a shorter step
                    step = step / 3
                else:
                    best = variances
                variances = _moved(best, step, count)
                del tried
                continue
            self._last = tried
            best = variances
            least = penalty + near.value

            # From here on, slopes and steps are relative to each variance.
            slopes = self._slopes(near.gradient()) * variances
            slopes[:count] += prior.sum() * variances[:count]
            signal_slopes = np.where(is_kernel, 1 - signal, -signal)
            slopes += _SIGNAL_PENALTY * signal_slopes * variances / variances.sum()
            gradient = np.where(used, slopes - prior, 0)
            # As in an interior point method, this sends a useless kernel to its floor at once.
            diagonal = np.maximum(slopes, prior) + 1e-3
            step = _newton_step(gradient, diagonal, self._curvature(near) * variances)
            del near  # it holds square matrices, and the next step needs their room
            variances = _moved(variances, step, count)
            if -gradient @ step / 2 < least_gain:
                break
        return summing_to_one(variances[:count] * self._scales)

    def _slopes(self, gradient: Array) -> Array:
        """From the gradient in the covariance, that in each variance."""
        slopes = [*self.gram.inner(gradient) * self._scales, gradient.diagonal() @ self.row_noise]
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
        solved = self._solve((self.targets @ mixing).astype(self.gram.dtype))
        changes = [*self.gram.times(solved) * self._scales[:, None, None]]
        changes.append(self.row_noise[:, None] * solved)
        if self._same_group is not None:
            changes.append(self._same_group @ solved)
        columns = np.stack(changes, axis=2, dtype=self.gram.dtype).reshape(self.size, -1)
        factor = near.errors(columns).reshape(len(leading), -1)
        size = leading @ leading + 1e-30
        factor = factor - np.outer(leading, leading @ factor / size)  # the scale changes nothing
        return factor.astype(float) * np.sqrt(rest)

    def cost_with(self, cost: Cost, weights: Array) -> float:
        """The cost of weights that sum to 1, at the signal and noise that were last tried."""
        tried = self._try(weights * self._last.weights.sum(), self._last.noise)
        return np.inf if tried is None else cost(tried.root).value

    def covariance(self, matrix: Array, noise: Array) -> Array:
        """The targets' covariance, given the combined kernel and the `noise_variances`."""
        floor = 10 * _LEAST_NOISE if matrix.dtype == np.float32 else _LEAST_NOISE
        covariance = matrix + matrix.dtype.type(1)  # the constant stands for the intercept
        covariance[np.diag_indices(self.size)] += (noise[0] + floor) * self.row_noise
        if self._same_group is not None:
            covariance += matrix.dtype.type(noise[1]) * self._same_group
        return covariance

    def _try(self, weights: Array, noise: Array) -> _Tried | None:
        """Factorise a covariance; None if an indefinite kernel outweighs the noise."""
        covariance = self.covariance(self.gram.matrix(weights), noise)
        try:
            return _Tried(weights, noise, inverse_root(covariance, self.gram.resources))
        except LinAlgError:
            return None

    def _solve(self, right: Array) -> Array:
        """The last covariance's inverse times these columns."""
        root = self._last.root
        return root.T @ (root @ right)

    def significance(self, targets: Array) -> Array:
        """How much better each kernel matches these columns than it would shuffled ones, as z."""
        root = np.sqrt(self.share)
        targets = (targets - self.share @ targets) * root[:, None]

        def moments(stack: Array, rows: slice, columns: slice) -> Array:
            mass = np.outer(root[rows], root[columns])
            if rows == columns:  # a row's likeness to itself says nothing
                np.fill_diagonal(mass, 0)
            mass = mass.astype(stack.dtype)
            flat = stack.reshape(len(stack), -1)
            ideal = (mass * (targets[rows] @ targets[columns].T)).astype(stack.dtype).ravel()
            squares = np.square(mass).ravel()
            sizes = [np.square(tile) @ squares for tile in flat]
            return np.stack([flat @ ideal, sizes])

        fits, sizes = self.gram.total(moments)
        chance = np.sqrt(2 * sizes * ((targets.T @ targets) ** 2).sum()) / self.size
        return np.where(self._scales > 0, fits * reciprocal(chance), 0)

    def evenly(self, kernels: Array) -> Array:
        """Weights that sum to 1, and give the kernels in this mask equal variance."""
        return summing_to_one(np.where(kernels, self._scales, 0))

    def residuals(self) -> Array:
        """Each row's error if it were left out, at the weights last tried."""
        root = self._last.root
        return self._solve(self.targets) / np.einsum("ij,ij->j", root, root)[:, None]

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
        solved = self._solve(self.targets)
        mixing, rest = _leading_mixtures(solved, _INFLUENCED_COLUMNS)
        parts = self.gram.times(solved @ mixing) * self._last.weights[:, None, None]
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
    gradient = gradient * scales
    factor = factor * scales
    if len(factor) >= len(gradient):
        return -scales * np.linalg.solve(factor.T @ factor + np.eye(len(gradient)), gradient)
    solved = np.linalg.solve(factor @ factor.T + np.eye(len(factor)), factor @ gradient)
    return scales * (solved @ factor - gradient)
