"""`weights="auto"`. docs/methods.md gives its steps."""

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.optimize import minimize

from kernelweave._arrays import Array, reciprocal
from kernelweave.weights._base import LearnedWeights, Problem, Weighting, summing_to_one
from kernelweave.weights._costs import residual_loss
from kernelweave.weights._gaussian_process import GaussianProcess

_PRUNED_SHARE = 0.04
_FEW_ROWS = 75
_LITTLE_NOISE = 0.1  # of the targets' variance
_SIGNIFICANT = 4.0
_HELD_OUT_NOISE = 0.03  # held-out errors want more noise than the likelihood, and get few steps
# The held-out loss, in nats a row, that speed may cost for each doubling of the rows, once they
# are some times as many as the sample's.
_LOSS_PER_DOUBLING, _FREE_GROWTH = 1.5e-3, 4
_ABSENT = -25.0  # the logarithm of a variance of nothing
_LEAST_GAIN = 4.5  # in nats, for each view that saw the labels: its weights gain some by chance


class Automatic(Weighting):
    """A blend of the most likely weights and those of least held-out error.

    The first are the steadier; the second aim at the decision rather than at the targets' values.
    Kernels that saw the labels would win both unfairly, so they are added last, by folds.
    """

    uses_model = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array | LearnedWeights:
        supervised = problem.uses_labels
        process = GaussianProcess(problem, supervised, smoothed=True)
        weights = np.zeros(len(supervised))
        if not supervised.all():
            if problem.groups is None:
                weights = _blend(process, problem)
            else:
                weights = process.optimise(process.held_out, 6)
            weights = process.pruned(weights, _PRUNED_SHARE)
            weights = _with_fewer_distances(problem, process, weights)
        return with_supervised(problem, process, weights) if supervised.any() else weights


def _blend(process: GaussianProcess, problem: Problem) -> Array:
    informative = process.significance(process.targets) > _SIGNIFICANT
    # A product also matches what its factors do, so it must earn its place on their residuals.
    if (plain := informative & [len(factors) == 1 for factors in problem.factors]).any():
        informative = plain
    likely = _likely_among_relevant(process, informative, problem.units > 0)
    # Where little is left unexplained, the likelihood is decisive and needs no hedging.
    errors, spread = ((process.share @ x**2).sum() for x in (process.residuals(), process.targets))
    doubt = min(errors / max(_LITTLE_NOISE * spread, 1e-12), 1)
    process.tried_noise = np.maximum(process.tried_noise, _HELD_OUT_NOISE * doubt)
    # From the square root, useless kernels start low and the merely redundant get a chance.
    is_small_part = problem.n_training_rows > _FREE_GROWTH * process.size  # of the fit's time
    accurate = process.optimise(process.held_out, 5 if is_small_part else 2, np.sqrt(likely), 0.2)
    # On few rows the best view wins partly by luck, and the plain average is the safer bet.
    average = process.evenly(informative | (not informative.any()))
    return likely + doubt * (accurate + 2 * (_FEW_ROWS / process.size) ** 2 * average)


def _likely_among_relevant(process: GaussianProcess, informative: Array, units: Array) -> Array:
    """The most likely weights of the views that explain the targets, or what those leave over.

    Among many useless views, some would fit the noise by chance.
    """
    relevant: Any = units[units @ informative].any(axis=0) | (not informative.any())
    # Few steps suffice, and stopping early also keeps the weights from fitting chance.
    likely = process.optimise(process.likelihood, 6, process.evenly(relevant))
    if not relevant.all():
        late = ~relevant & (process.significance(process.residuals()) > _SIGNIFICANT)
        if late.any():
            relevant |= units[units @ late].any(axis=0)
            likely = process.optimise(process.likelihood, 6, process.evenly(relevant))
    return likely * relevant


def _with_fewer_distances(problem: Problem, process: GaussianProcess, weights: Array) -> Array:
    """Each group of kernels costs a pass over all pairs of rows. On many rows the lightest are
    dropped in turn, for as long as the held-out loss holds.
    """
    doublings = np.log2(problem.n_training_rows / process.size / _FREE_GROWTH)
    allowed = _LOSS_PER_DOUBLING * process.size * doublings
    if allowed <= 0:
        return weights
    limit, views = process.cost_with(process.held_out, weights) + allowed, problem.view_shares
    products = [[k] for k, factors in enumerate(problem.factors) if len(factors) > 1]
    # The prior gives every kernel some weight, so a sum would favour the groups with many.
    for group in sorted(problem.cost_groups + products, key=lambda group: weights[group].max()):
        heirs = weights * (views @ views[group[0]] > 0)  # the view's other kernels
        heirs[group] = 0
        if weights[group].any() and heirs.any():
            fewer = weights + heirs * (weights[group].sum() / heirs.sum())
            fewer[group] = 0
            weights = fewer if process.cost_with(process.held_out, fewer) <= limit else weights
    return weights


def with_supervised(problem: Problem, process: GaussianProcess, base: Array) -> Array:
    """The mix of `base` and the kernels that saw the labels with the least cross-validated loss."""
    supervised, folds, dtype = problem.uses_labels, problem.folds(), problem.gram.dtype
    variance = base @ reciprocal(process.all_scales)
    unit = base / variance if variance else base
    shared = problem.gram.matrix(unit) if variance else np.zeros((process.size,) * 2, dtype)
    scales, count = process.all_scales[supervised], int(supervised.sum())

    def objective(logs: Array, with_slopes: bool = True) -> tuple[float, Array]:
        """`logs` are those of the kernels' variances, of the base's, and of the noise."""
        values, residuals, solved = np.exp(logs), process.targets.astype(float), []
        noise = np.append(values[-1], process.tried_noise[1:])
        for rows, gram in folds:
            gram.keep()
            matrix = dtype.type(values[-2]) * shared + gram.matrix(values[:count] * scales)
            covariance = process.covariance(matrix, noise)
            train = np.delete(np.arange(process.size), rows)
            within = covariance.take(train, 0).take(train, 1).T
            try:
                factor = cho_factor(within, lower=True, overwrite_a=True, check_finite=False)
            except LinAlgError:
                return 1e9, np.zeros_like(logs)
            across, coef = covariance[rows].take(train, 1), np.zeros_like(process.targets)
            coef[train] = cho_solve(factor, process.targets[train], check_finite=False)
            residuals[rows] -= across @ coef[train]
            solved.append((train, factor, across, coef))
        value, slopes, _ = residual_loss(problem, process.standardised, residuals)
        gradient = np.zeros(len(logs))
        if not with_slopes:
            return value / 10, gradient
        for (rows, gram), (train, factor, across, coef) in zip(folds, solved, strict=True):
            adjoint = np.zeros_like(coef)  # a change D of the covariance adds <adjoint, D coef>
            adjoint[rows] = -slopes[rows]
            right = across.T @ slopes[rows].astype(dtype)
            adjoint[train] = cho_solve(factor, right, check_finite=False)
            gradient[:count] += np.tensordot(gram.times(coef), adjoint) * scales
            gradient[-2] += np.vdot(adjoint, shared @ coef)
            gradient[-1] += np.vdot(adjoint, process.noise[:, None] * coef)
        return value / 10, gradient * values / 10

    first_noise = process.tried_noise[0]  # beside a signal of 1
    start = np.log([*[0.5 / count] * count, 0.5, first_noise])
    options = {"maxiter": 8, "maxfun": 10, "ftol": 3e-4}
    bounds = [(_ABSENT, np.log(max(first_noise, 1)) + 2)] * len(start)
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    variances = np.exp(found.x)
    shares = summing_to_one(variances[:-1] * np.append(scales > 0, variance > 0))
    if variance:  # the base alone, as it was and with the noise that the mix has
        rivals = [1, first_noise], [variances[:-1].sum(), variances[-1]]
        alone = min(
            objective(np.r_[[_ABSENT] * count, np.log(rival)], False)[0] for rival in rivals
        )
        n_views = problem.view_shares[supervised].any(axis=0).sum()
        if (gain := (alone - found.fun) * 10) <= (chance := _LEAST_GAIN * n_views):
            return base
        shares[:-1] *= 1 - (chance / gain) ** 2  # a narrow win may be luck
        shares[-1] = 1 - shares[:-1].sum()
    light = shares <= _PRUNED_SHARE / 2 * shares.max()
    if (objective(np.where([*light, False], _ABSENT, found.x), False)[0] - found.fun) * 10 < 1:
        shares[light] = 0
    weights = shares[-1] * unit
    weights[supervised] = shares[:-1] * scales
    return summing_to_one(weights)
