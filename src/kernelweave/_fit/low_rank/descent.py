"""Stochastic gradient descent on the low-rank primal, preconditioned and averaged.

The features are turned onto their principal axes, where one step size for each axis is nearly a
Newton step. With t the weight of the rows met so far, n that of one pass, and h the loss's mean
curvature, a few rows move the weights by

    gain (Σ coef z − (their weight / n) w) / (t / n + t h variances)

The model is an average of these steps' results, in which the later ones count for more.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.shard import Shard
from kernelweave._model.expansion import Expansion
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import Loss

_GAIN, _RECENCY = 3.0, 4.0
_SMOOTHING = 0.1  # of the targets' scale
_STEPS_TO_DOUBLE = 200  # in which the rows met so far double; longer steps could diverge
_ROWS_AT_ONCE = 1024


@dataclass
class Descent:
    """A row's coordinates z are its features less `means`, and then 1. `points` and `averages`
    are (n_coordinates, n_tasks). `curvatures` is h for each task, and `mass` is t.
    """

    features: Features
    means: Array
    variances: Array
    points: Array
    averages: Array
    curvatures: Array
    mass: float

    @classmethod
    def imitating(
        cls,
        features: Features,
        samples: list[Sample],
        scores: Array,
        mass: float,
        resources: Resources,
    ) -> Self:
        """The start that comes nearest to these scores of some rows, among them the landmarks."""
        values = np.vstack([features.transform(one, resources)[0] for one in samples], dtype=float)
        means, centre = values.mean(axis=0), scores.mean(axis=0)
        values -= means
        with resources.threaded_blas(len(means)):
            variances, axes = eigh(values.T @ values / len(values), driver="evd")
            turned = replace(features, whiteners=[features.whiteners[0] @ axes])
        variances = np.maximum(variances, 1e-10 * variances.max(initial=1e-100))
        weights = axes.T @ (values.T @ (scores - centre)) / len(values) / variances[:, None]
        points, variances = np.vstack([weights, centre]), np.append(variances, 1)
        curvatures = np.zeros(len(centre))
        return cls(turned, means @ axes, variances, points, points, curvatures, float(mass))

    def expansion(self) -> Expansion:
        features, weights = self.features, self.averages[:-1]
        coef, intercept = features.whiteners[0] @ weights, self.averages[-1] - self.means @ weights
        return Expansion(features.basis, features.mixes, coef, None, intercept, features.single)

    def after(
        self,
        batch: Shard,
        order: Array,
        loss: Loss,
        units: Array,
        per_pass: float,
        resources: Resources,
    ) -> Self:
        """One pass over a batch, in the order given. `units` is the scale of each task's scores."""
        moved = replace(self, points=self.points.copy(), averages=self.averages.copy())
        for part in spans(len(batch), _ROWS_AT_ONCE):
            block = batch.take(order[part])
            values = self.features.transform(block.sample, resources)[0]
            coordinates = np.column_stack([values - self.means, np.ones(len(block))])
            if not np.isfinite(coordinates.sum()):
                raise ValueError("A row is on a far larger scale than the earlier ones.")
            respond, weights = _responder(block, loss, units), block.targets.weights
            if not moved.curvatures.any():
                moved.curvatures = respond(slice(None), coordinates @ moved.points)[1].sum(axis=0)
                moved.curvatures /= weights.sum()
            size = int(np.clip(moved.mass / weights.mean() / _STEPS_TO_DOUBLE, 8, 256))
            for rows in spans(len(block), size):
                z = coordinates[rows]
                coef, curvature = respond(rows, z @ moved.points)
                moved._step(z, coef, curvature, weights[rows].sum(), units, per_pass)
        return moved

    def _step(
        self, z: Array, coef: Array, curvature: Array, mass: float, units: Array, per_pass: float
    ) -> None:
        self.mass += float(mass)
        share = min(_RECENCY * mass / self.mass, 1)
        self.curvatures = self.curvatures + share * (curvature.sum(axis=0) / mass - self.curvatures)
        rates = _GAIN / self.mass / (1 / per_pass + np.outer(self.variances, self.curvatures))
        # A row unlike the others would overshoot its own target, so it takes an implicit step.
        damped = coef / (1 + (z * z) @ rates * np.maximum(curvature, np.abs(coef) / units))
        self.points[:-1] /= 1 + rates[:-1] * (mass / per_pass)
        self.points += rates * (z.T @ damped)
        self.averages += share * (self.points - self.averages)


def _responder(
    block: Shard, loss: Loss, units: Array
) -> Callable[[slice, Array], tuple[Array, Array]]:
    """From some rows' scores to minus the loss's slope and its curvature, for all tasks at once."""
    targets, weights = np.ones((2, len(block), len(units)))
    counts = np.zeros(targets.shape, bool)
    for k, task in enumerate(block.targets.tasks()):
        targets[task.index, k], weights[task.index, k] = task.target, task.weights
        counts[task.index, k] = True

    def respond(rows: slice, scores: Array) -> tuple[Array, Array]:
        dual = loss.dual(targets[rows].ravel(), weights[rows].ravel())
        coef, curvature = dual.best(scores.ravel(), _SMOOTHING * float(units.min()))[:2]
        mask = counts[rows]
        return mask * coef.reshape(mask.shape), mask * curvature.reshape(mask.shape)

    return respond
