from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._gaussian_process import (
    Cost,
    GaussianProcess,
    held_out_cost,
    negative_log_likelihood,
)

_PRUNED_SHARE = 0.04
_FEW_ROWS, _MANY_ROWS = 75, 10000
_SIGNIFICANT = 4.0


class Evidence(Weighting):
    """The weights under which a Gaussian process finds the targets most likely.

    It maximises the marginal likelihood of the centred targets (one-hot for classes) under the
    covariance Σ β_k K_k + σ²I, and rescales the weights to sum to 1. That likelihood rewards a
    kernel for recognising a group, so with `groups` the error on left-out groups replaces it.
    """

    uses_model = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array:
        process = GaussianProcess(problem)
        cost = (
            negative_log_likelihood(process)
            if problem.groups is None
            else held_out_cost(process, problem)
        )
        return process.pruned(process.optimise(cost, 30), 1e-3)


class Automatic(Evidence):
    """weights="auto": a blend of the most likely weights and those of least held-out error.

    The first are the steadier; the second aim at the decision rather than at the targets' values.
    On few rows they are drawn towards the plain average of the kernels that show any signal.
    """

    def learn(self, problem: Problem) -> Array:
        process = GaussianProcess(problem)
        held_out = held_out_cost(process, problem)
        weights = (
            _blend(process, held_out, problem.units > 0)
            if problem.groups is None
            else process.optimise(held_out, 20)
        )
        if (
            problem.n_training_rows > _MANY_ROWS
            and (cheap := _one_measure_a_view(problem, weights)) is not None
        ):
            weights = process.optimise(held_out, 6, cheap)
        return process.pruned(weights, _PRUNED_SHARE)


def _blend(process: GaussianProcess, held_out: Cost, units: Array) -> Array:
    informative = process.significance(process.targets) > _SIGNIFICANT
    likely = _likely_among_relevant(process, informative, units)
    # From the square root, useless kernels start low and the merely redundant get a chance.
    accurate = process.optimise(held_out, 6, np.sqrt(likely))
    # On few rows the best view wins partly by luck, and the plain average is the safer bet.
    shrinkage = (_FEW_ROWS / process.size) ** 2
    return (likely + accurate) / 2 + shrinkage * process.evenly(
        informative | (not informative.any())
    )


def _one_measure_a_view(problem: Problem, weights: Array) -> Array | None:
    """Each view's automatic weight, moved to its leading representation and distance.

    Every further one costs as much again on all rows. None if there is nothing to move.
    """
    moved = weights.copy()
    for unit in problem.units > 0:
        groups = [members for members in problem.cost_groups if unit[members].all()]
        if len(groups) > 1 and weights[unit].any():
            best = max(groups, key=lambda members: weights[members].sum())
            moved[unit] = 0
            moved[best] = weights[best] * weights[unit].sum() / weights[best].sum()
    return None if np.array_equal(moved, weights) else moved


def _likely_among_relevant(process: GaussianProcess, informative: Array, units: Array) -> Array:
    """The most likely weights of the views that explain the targets, or what those leave over.

    Among many useless views, some would fit the noise by chance.
    """
    cost = negative_log_likelihood(process)
    relevant: Any = units[units @ informative].any(axis=0) | (not informative.any())
    # Few steps suffice, and stopping early also keeps the weights from fitting chance.
    likely = process.optimise(cost, 15, process.evenly(relevant))
    if not relevant.all():
        late = ~relevant & (process.significance(process.residuals()) > _SIGNIFICANT)
        if late.any():
            relevant |= units[units @ late].any(axis=0)
            likely = process.optimise(cost, 15, process.evenly(relevant))
    return likely * relevant
