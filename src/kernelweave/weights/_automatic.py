"""`weights="auto"`. docs/methods.md gives its steps."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave.weights._base import LearnedWeights, Problem, Weighting
from kernelweave.weights._gaussian_process import GaussianProcess
from kernelweave.weights._supervised import with_supervised

_PRUNED_SHARE = 0.04  # the lightest kernels that together hold this much are dropped
_LITTLE_NOISE = 0.1  # of the targets' variance
_SIGNIFICANT = 4.0  # in standard deviations of chance
_HELD_OUT_NOISE = 0.03  # held-out errors want more noise than the likelihood, and get few steps
# The held-out loss, in nats a row, that speed may cost for each doubling of the rows, once they
# are some times as many as the sample's.
_LOSS_PER_DOUBLING = 1.5e-3
_FREE_GROWTH = 4


class Automatic(Weighting):
    """A blend of the most likely weights and those of least held-out error.

    The first are the steadier; the second aim at the decision rather than at the targets' values.
    Kernels that saw the labels would win both unfairly, so they are added last, by folds.
    """

    _phrase = "learned by kernelweave's automatic weighting, from a Gaussian process on the targets"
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
                weights = process.optimise(process.held_out, steps=6)
            weights = process.pruned(weights, _PRUNED_SHARE)
            weights = _with_fewer_distances(problem, process, weights)
        if supervised.any():
            return with_supervised(problem, process, weights)
        return weights


def _blend(process: GaussianProcess, problem: Problem) -> Array:
    """The most likely weights, hedged with the most accurate ones."""
    informative = process.significance(process.targets) > _SIGNIFICANT
    # A product also matches what its factors do, so it must earn its place on their residuals.
    is_base = np.array([len(factors) == 1 for factors in problem.factors])
    if (informative & is_base).any():
        informative &= is_base
    if not informative.any():  # with nothing to go by, every kernel is a candidate
        informative[:] = True
    likely = _likely_among_relevant(process, informative, problem.units > 0)

    # Where little is left unexplained, the likelihood is decisive and needs no hedging.
    unexplained = (process.share @ process.residuals() ** 2).sum()
    variance = (process.share @ process.targets**2).sum()
    doubt = min(unexplained / max(_LITTLE_NOISE * variance, 1e-12), 1)
    process.raise_noise_to(_HELD_OUT_NOISE * doubt)
    # More steps are affordable where the sample takes a small part of the fit's time.
    steps = 5 if problem.n_training_rows > _FREE_GROWTH * process.size else 2
    # From the square root, useless kernels start low and the merely redundant get a chance.
    accurate = process.optimise(process.held_out, steps, start=np.sqrt(likely), least_gain=0.2)
    return likely + doubt * accurate


def _likely_among_relevant(process: GaussianProcess, informative: Array, units: Array) -> Array:
    """The most likely weights of the views that explain the targets, or what those leave over.

    Among many useless views, some would fit the noise by chance.
    """

    def with_their_units(kernels: Array) -> Array:
        return np.asarray(units[units @ kernels].any(axis=0))

    relevant = with_their_units(informative)
    # Few steps suffice, and stopping early also keeps the weights from fitting chance.
    likely = process.optimise(process.likelihood, steps=6, start=process.evenly(relevant))
    if not relevant.all():
        late = ~relevant & (process.significance(process.residuals()) > _SIGNIFICANT)
        if late.any():
            relevant |= with_their_units(late)
            likely = process.optimise(process.likelihood, steps=6, start=process.evenly(relevant))
    return np.where(relevant, likely, 0)


def _with_fewer_distances(problem: Problem, process: GaussianProcess, weights: Array) -> Array:
    """Weights that are quicker to use on many rows.

    Each group of kernels costs a pass over all pairs of rows. The lightest are dropped in turn, for
    as long as the held-out loss holds.
    """
    doublings = np.log2(problem.n_training_rows / process.size / _FREE_GROWTH)
    allowed = _LOSS_PER_DOUBLING * process.size * doublings
    if allowed <= 0:
        return weights
    limit = process.cost_with(process.held_out, weights) + allowed
    views = problem.view_shares
    products = [[k] for k, factors in enumerate(problem.factors) if len(factors) > 1]
    # The prior gives every kernel some weight, so a sum would favour the groups with many.
    for group in sorted(problem.cost_groups + products, key=lambda group: weights[group].max()):
        # The group's weight goes to the other kernels of its view.
        shares_a_view = views @ views[group[0]] > 0
        heirs = np.where(shares_a_view, weights, 0)
        heirs[group] = 0
        if not (weights[group].any() and heirs.any()):
            continue
        fewer = weights + heirs * (weights[group].sum() / heirs.sum())
        fewer[group] = 0
        if process.cost_with(process.held_out, fewer) <= limit:
            weights = fewer
    return weights
