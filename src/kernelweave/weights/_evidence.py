from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._held_out import held_out_cost
from kernelweave.weights._process import Cost, Process

_TRIFLE = 0.04
_FEW_ROWS, _MANY_ROWS = 75, 10000
_SIGNIFICANT = 4.0


class Evidence(Weighting):
    """The weights under which a Gaussian process finds the targets most likely.

    It maximises the marginal likelihood of the centred targets (one-hot for classes) under the
    covariance Σ β_k K_k + σ²I, and rescales the weights to sum to 1. That likelihood rewards a
    kernel for recognising a group, so with `groups` the error on left-out groups replaces it.
    """

    uses_model = False
    _needs = "targets"

    def learn(self, problem: Problem) -> Array:
        process = Process(problem)
        cost = _surprise(process) if problem.groups is None else held_out_cost(process, problem)
        return process.without_trifles(process.optimise(cost, 30), 1e-3)


class Automatic(Evidence):
    """weights="auto": a blend of the most likely weights and those of least held-out error.

    The first are the steadier; the second aim at the decision rather than at the targets' values.
    On few rows they are drawn towards the plain average of the kernels that show any signal.
    """

    def learn(self, problem: Problem) -> Array:
        process = Process(problem)
        held_out = held_out_cost(process, problem)
        weights = (
            _blend(process, held_out) if problem.groups is None else process.optimise(held_out, 20)
        )
        if (
            problem._training_rows > _MANY_ROWS
            and (cheap := _one_measure_a_view(problem, weights)) is not None
        ):
            weights = process.optimise(held_out, 6, cheap)
        return process.without_trifles(weights, _TRIFLE)


def _blend(process: Process, held_out: Cost) -> Array:
    informative = process.significance(process.targets) > _SIGNIFICANT
    likely = _likely_among_relevant(process, informative)
    # From the square root, useless kernels start low and the merely redundant get a chance.
    accurate = process.optimise(held_out, 6, np.sqrt(likely))
    # On few rows the best view wins partly by luck, and the plain average is the safer bet.
    caution = (_FEW_ROWS / process.size) ** 2
    return (likely + accurate) / 2 + caution * process.evenly(informative | (not informative.any()))


def _one_measure_a_view(problem: Problem, weights: Array) -> Array | None:
    """Each view's automatic weight, moved to its leading representation and distance.

    Every further one costs as much again on all rows. None if there is nothing to move.
    """
    kernels, moved = problem.gram.kernels, weights.copy()
    for unit in kernels.units() > 0:
        groups = [group.members for group in kernels.groups if unit[group.members].all()]
        if len(groups) > 1 and weights[unit].any():
            best = max(groups, key=lambda members: weights[members].sum())
            moved[unit] = 0
            moved[best] = weights[best] * weights[unit].sum() / weights[best].sum()
    return None if np.array_equal(moved, weights) else moved


def _likely_among_relevant(process: Process, informative: Array) -> Array:
    """The most likely weights of the views that explain the targets, or what those leave over.

    Among many useless views, some would fit the noise by chance.
    """
    units, surprise = process.gram.kernels.units() > 0, _surprise(process)
    relevant: Any = units[units @ informative].any(axis=0) | (not informative.any())
    # Few steps suffice, and stopping early also keeps the weights from fitting chance.
    likely = process.optimise(surprise, 15, process.evenly(relevant))
    if not relevant.all():
        late = ~relevant & (process.significance(process.residuals()) > _SIGNIFICANT)
        if late.any():
            relevant |= units[units @ late].any(axis=0)
            likely = process.optimise(surprise, 15, process.evenly(relevant))
    return likely * relevant


def _surprise(process: Process) -> Cost:
    """Twice the negative log likelihood of one column of targets, on average."""
    n_outputs = process.targets.shape[1]

    def cost(root: Array) -> tuple[float, Array]:
        white = root @ process.targets
        solved = root.T @ white
        misfit = np.square(white, dtype=np.float64).sum() / n_outputs
        volume = -2 * np.log(root.diagonal(), dtype=np.float64).sum()
        return misfit + volume, root.T @ root - (solved / n_outputs) @ solved.T

    return cost
