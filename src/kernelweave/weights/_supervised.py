"""Weights for the kernels whose transforms saw the labels, which only folds can judge fairly."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.optimize import minimize

from kernelweave._arrays import Array, reciprocal
from kernelweave.weights._base import Problem, summing_to_one
from kernelweave.weights._costs import residual_loss
from kernelweave.weights._gaussian_process import GaussianProcess

_ABSENT = -25.0  # the logarithm of a variance of nothing
_LEAST_GAIN = 4.5  # in nats, for each view that saw the labels: its weights gain some by chance
_LIGHT = 0.02  # of the largest share
_NATS_PER_UNIT = 10  # of the objective, which sets the length of the optimiser's first step
_FAILED = 1e9  # the objective where the covariance is not positive definite


def with_supervised(problem: Problem, process: GaussianProcess, base: Array) -> Array:
    """The mix of `base` and the kernels that saw the labels with the least cross-validated loss.

    If they gain no more than chance would, the result is `base` itself.
    """
    supervised = problem.uses_labels
    scales = process.all_scales[supervised]
    count = len(scales)
    base_variance = base @ reciprocal(process.all_scales)
    has_base = base_variance > 0
    if has_base:
        unit_base = base / base_variance
        base_kernel = problem.gram.matrix(unit_base)
    else:
        unit_base = base
        base_kernel = np.zeros((process.size, process.size), problem.gram.dtype)
    loss = _CrossValidatedLoss(problem, process, base_kernel)

    first_noise = process.noise_variances[0]  # beside a signal of 1
    start = np.log([*[0.5 / count] * count, 0.5, first_noise])
    found = minimize(
        loss.with_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(_ABSENT, np.log(max(first_noise, 1)) + 2)] * len(start),
        options={"maxiter": 8, "maxfun": 10, "ftol": 3e-4},
    )
    variances = np.exp(found.x)
    signals = variances[:-1]  # of each kernel, and then of the base
    varies = np.append(scales > 0, has_base)
    shares = summing_to_one(np.where(varies, signals, 0))

    if has_base:
        # The base alone, as it was and with the noise that the mix has.
        absent = np.full(count, _ABSENT)
        as_it_was = loss.value(np.append(absent, np.log([1, first_noise])))
        with_new_noise = loss.value(np.append(absent, np.log([signals.sum(), variances[-1]])))
        gain = (min(as_it_was, with_new_noise) - found.fun) * _NATS_PER_UNIT
        n_views = problem.view_shares[supervised].any(axis=0).sum()
        chance = _LEAST_GAIN * n_views
        if gain <= chance:
            return base
        shares[:-1] *= 1 - (chance / gain) ** 2  # a narrow win may be luck
        shares[-1] = 1 - shares[:-1].sum()

    light = shares <= _LIGHT * shares.max()
    without_light = loss.value(np.where([*light, False], _ABSENT, found.x))
    if (without_light - found.fun) * _NATS_PER_UNIT < 1:
        shares[light] = 0
    weights = shares[-1] * unit_base
    weights[supervised] = shares[:-1] * scales
    return summing_to_one(weights)


@dataclass
class _FoldFit:
    """The process fitted on the rows `train`, whose covariance with the others is `across`."""

    train: Array
    factor: tuple[Array, bool]
    across: Array
    coef: Array


class _CrossValidatedLoss:
    """The process's loss on held-out folds, each with kernels that did not see its labels.

    It is a function of `logs`: the logarithms of the variances of those kernels, of the base, and
    of the noise.
    """

    def __init__(self, problem: Problem, process: GaussianProcess, base_kernel: Array) -> None:
        self._process = process
        self._folds = problem.folds()
        self._scales = process.all_scales[problem.uses_labels]
        self._dtype = problem.gram.dtype
        self._base = base_kernel

    def value(self, logs: Array) -> float:
        try:
            fits = self._fit_folds(np.exp(logs))
        except LinAlgError:
            return _FAILED
        value, _ = self._loss(fits)
        return value / _NATS_PER_UNIT

    def with_gradient(self, logs: Array) -> tuple[float, Array]:
        variances = np.exp(logs)
        gradient = np.zeros(len(logs))
        try:
            fits = self._fit_folds(variances)
        except LinAlgError:
            return _FAILED, gradient
        value, slopes = self._loss(fits)
        for (rows, gram), fit in zip(self._folds, fits, strict=True):
            adjoint = np.zeros_like(fit.coef)  # a change D of the covariance adds <adjoint, D coef>
            adjoint[rows] = -slopes[rows]
            right = fit.across.T @ slopes[rows].astype(self._dtype)
            adjoint[fit.train] = cho_solve(fit.factor, right, check_finite=False)
            gradient[:-2] += np.tensordot(gram.times(fit.coef), adjoint) * self._scales
            gradient[-2] += np.vdot(adjoint, self._base @ fit.coef)
            gradient[-1] += np.vdot(adjoint, self._process.row_noise[:, None] * fit.coef)
        return value / _NATS_PER_UNIT, gradient * variances / _NATS_PER_UNIT

    def _fit_folds(self, variances: Array) -> list[_FoldFit]:
        process = self._process
        weights = variances[:-2] * self._scales
        base_variance = self._dtype.type(variances[-2])
        noise = np.append(variances[-1], process.noise_variances[1:])
        fits = []
        for rows, gram in self._folds:
            gram.keep()
            matrix = base_variance * self._base + gram.matrix(weights)
            covariance = process.covariance(matrix, noise)
            train = np.delete(np.arange(process.size), rows)
            within = covariance.take(train, axis=0).take(train, axis=1)
            # Transposed, it is in the order that LAPACK reads.
            factor = cho_factor(within.T, lower=True, overwrite_a=True, check_finite=False)
            coef = np.zeros_like(process.targets)
            coef[train] = cho_solve(factor, process.targets[train], check_finite=False)
            fits.append(_FoldFit(train, factor, covariance[rows].take(train, axis=1), coef))
        return fits

    def _loss(self, fits: list[_FoldFit]) -> tuple[float, Array]:
        """The loss in nats, and its gradient in the held-out residuals."""
        residuals = self._process.targets.astype(float)
        for (rows, _), fit in zip(self._folds, fits, strict=True):
            residuals[rows] -= fit.across @ fit.coef[fit.train]
        value, slopes, _ = residual_loss(self._process.standardised, residuals)
        return value, slopes
