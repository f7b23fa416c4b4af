"""Variance components, by restricted maximum likelihood (REML).

    target ~ N(intercept, Σ θ_v K_v + θ_noise diag(noise)),    θ ≥ 0

Each step is Newton's, with the average information (Gilmour, Thompson and Cullis 1995) as the
curvature, and is projected onto θ ≥ 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.optimize import nnls

from kernelweave._arrays import Array, reciprocal
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.dense import inverse_from_root, inverse_root

_MOST_STEPS = 100
_MOST_HALVINGS = 12
_LEAST_GAIN = 1e-7  # in nats
_LEAST_NOISE = 1e-8  # of the target's variance, which keeps the covariance invertible
_FLOOR = 0.05  # the quantile of the eigenvalues that is their floor, despite a few repeated rows


@dataclass
class _Point:
    """The restricted log likelihood at some variances, its gradient, and the information."""

    variances: Array
    likelihood: float
    gradient: Array
    information: Array


def variance_shares(
    kernels: list[Array],
    nuggets: dict[int, float],
    noise: Array,
    target: Array,
    resources: Resources,
) -> Array:
    """The share of the target's variance for each centred kernel, and last for the noise.

    `noise` has the rows' relative noise variances. The kernels are rescaled in place.

    θ is the variance of an effect only if the kernel is the effect's true covariance. The kernels
    that are mere approximations have their `nugget` in `nuggets`, by position. Each of them gets
    the variance that its effect has on these rows, and its nugget counts as noise.
    """
    if not len(target) or not np.ptp(target):
        return np.append(np.zeros(len(kernels)), 1)
    target = (target - target.mean()) / target.std()
    for kernel in kernels:
        kernel *= reciprocal(kernel.diagonal().mean(keepdims=True))
    varies = np.array([kernel.any() for kernel in kernels] + [True])

    def at(variances: Array) -> _Point:
        return _evaluate(variances, kernels, noise, target, resources)

    point = at(varies / varies.sum())
    for _ in range(_MOST_STEPS):
        step = _newton_goal(point) - point.variances
        if point.gradient @ step < _LEAST_GAIN:
            break
        tried = (at(point.variances + step / 2**k) for k in range(_MOST_HALVINGS))
        better = next((one for one in tried if one.likelihood > point.likelihood), None)
        if better is None:
            break
        point = better

    variances = point.variances.copy()
    projection, _ = _projection(point.variances, kernels, noise, resources)
    for k, share in nuggets.items():
        with resources.threaded_blas(len(target)):
            realised = _realised_variance(variances[k], kernels[k], projection, target)
        like_noise = min(share * variances[k], realised)
        variances[k] = realised - like_noise
        variances[-1] += like_noise
    return variances / variances.sum()


def nugget(kernel: Array) -> float:
    """The share of a centred kernel that is as the identity, and so says nothing of any other row.

    It is most of a Gaussian kernel on many columns.
    """
    eigenvalues = np.linalg.eigvalsh(kernel)[1:]  # centring made the first 0
    if not eigenvalues.sum() > 0:
        return 0.0
    return float(np.clip(np.quantile(eigenvalues, _FLOOR) / eigenvalues.mean(), 0, 1))


def _realised_variance(variance: float, kernel: Array, projection: Array, target: Array) -> float:
    """The posterior mean of an effect's variance over the rows."""
    product = kernel @ projection
    effect = variance * (product @ target)
    doubt = variance * kernel.trace() - variance**2 * np.vdot(product, kernel)
    return float(effect @ effect + max(doubt, 0)) / len(target)


def _newton_goal(point: _Point) -> Array:
    """The variances, none negative, at which the likelihood's quadratic model is highest."""
    scales = np.sqrt(point.information.diagonal())
    scales = np.maximum(scales, 1e-12 * scales.max())
    # Views with the same kernel make the information singular, and keep equal shares.
    correlations = point.information / np.outer(scales, scales) + 1e-9 * np.eye(len(scales))
    root = cholesky(correlations)
    least = np.append(np.zeros(len(scales) - 1), _LEAST_NOISE)
    pull = solve_triangular(root, point.gradient / scales, trans="T")
    above_least, _ = nnls(root, root @ ((point.variances - least) * scales) + pull)
    return least + above_least / scales


def _projection(
    variances: Array, kernels: list[Array], noise: Array, resources: Resources
) -> tuple[Array, float]:
    """The inverse covariance of the contrasts, and half of its log determinant."""
    # A constant changes no restricted likelihood, and centred kernels lack that direction.
    covariance = np.diag(variances[-1] * noise) + 1 / len(noise)
    for variance, kernel in zip(variances, kernels, strict=False):
        covariance += variance * kernel
    root = inverse_root(covariance, resources)
    projection = inverse_from_root(root, resources)
    sums = projection.sum(axis=1)
    projection -= np.outer(sums, sums / sums.sum())
    return projection, np.log(root.diagonal()).sum() - np.log(sums.sum()) / 2


def _evaluate(
    variances: Array, kernels: list[Array], noise: Array, target: Array, resources: Resources
) -> _Point:
    try:
        projection, log_root = _projection(variances, kernels, noise, resources)
    except LinAlgError:
        return _Point(variances, -np.inf, np.zeros(len(variances)), np.eye(len(variances)))
    coef = projection @ target
    likelihood = log_root - target @ coef / 2

    fitted = np.array([kernel @ coef for kernel in kernels] + [noise * coef])
    traces = [np.vdot(projection, kernel) for kernel in kernels] + [projection.diagonal() @ noise]
    gradient = (fitted @ coef - traces) / 2
    return _Point(variances, likelihood, gradient, fitted @ projection @ fitted.T / 2)
