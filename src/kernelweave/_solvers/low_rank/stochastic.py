"""Stochastic gradient descent on the low-rank primal, preconditioned and averaged.

The features are turned onto their principal axes, where one step size for each axis is nearly a
Newton step. With t the weight of the rows met so far, n that of one pass, and h the loss's mean
curvature, a few rows move the weights by

    gain (Σ coef z − (their weight / n) w) / (t / n + t h variances)

The model is an average of these steps' results, in which the later ones count for more.
"""

from copy import copy
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import BaseLoss, Loss
from kernelweave._solvers.low_rank.base import FeatureMap, TrainingRows

_GAIN = 3.0
_RECENCY = 4.0  # how much more the latest step counts in the average than in a plain mean
_SMOOTHING = 0.1  # of the targets' scale
_STEPS_TO_DOUBLE = 200  # in which the rows met so far double; longer steps could diverge
_ROWS_AT_ONCE = 1024


@dataclass
class AveragedPoint:
    """Where the descent stands, for all tasks.

    A row's coordinates z are its features less `means`, and then 1. `points` and `averages` are
    (n_coordinates, n_tasks). `curvatures` is h for each task, and `mass` is t.
    """

    means: Array
    variances: Array
    points: Array
    averages: Array
    curvatures: Array
    mass: float


Point = TypeVar("Point", bound=AveragedPoint)


@dataclass(eq=False)
class StochasticSolver:
    """A solver that meets each batch of rows once.

    `units` is the scale of each task's scores, and `per_pass` the weight of one pass, n.
    """

    features: FeatureMap
    loss: BaseLoss
    units: Array
    per_pass: float
    resources: Resources

    def after(self, start: Point, batch: TrainingRows, order: Array, offsets: Array) -> Point:
        """The point after one pass over a batch, in the order given. `start` is left as it is.

        `offsets`, (n_rows, n_tasks), is the part of the rows' scores that is not being learned.
        """
        point = copy(start)
        point.points = start.points.copy()
        point.averages = start.averages.copy()
        for part in spans(len(batch), _ROWS_AT_ONCE):
            rows = order[part]
            self._learn_block(point, batch.take(rows), offsets[rows])
        return point

    def _learn_block(self, point: AveragedPoint, block: TrainingRows, offsets: Array) -> None:
        (values,) = self.features.transform(block.sample, self.resources)
        coordinates = np.column_stack([values - point.means, np.ones(len(block))])
        if not np.isfinite(coordinates.sum()):
            raise ValueError("A row is on a far larger scale than the earlier ones.")
        assert isinstance(self.loss, Loss)
        respond = _Responder(block, self.loss, _SMOOTHING * float(self.units.min()))
        weights = block.weights
        if not point.curvatures.any():
            _, curvature = respond(slice(None), coordinates @ point.points + offsets)
            point.curvatures = curvature.sum(axis=0) / weights.sum()

        rows_so_far = point.mass / weights.mean()
        rows_per_step = int(np.clip(rows_so_far / _STEPS_TO_DOUBLE, 8, 256))
        for rows in spans(len(block), rows_per_step):
            z = coordinates[rows]
            coef, curvature = respond(rows, z @ point.points + offsets[rows])
            self._step(point, z, coef, curvature, weights[rows].sum())

    def _step(
        self, point: AveragedPoint, z: Array, coef: Array, curvature: Array, mass: float
    ) -> None:
        """Move by a few rows, which weigh `mass` together."""
        point.mass += float(mass)
        share = min(_RECENCY * mass / point.mass, 1)
        latest = curvature.sum(axis=0) / mass
        point.curvatures = point.curvatures + share * (latest - point.curvatures)
        stiffness = 1 / self.per_pass + np.outer(point.variances, point.curvatures)
        rates = _GAIN / point.mass / stiffness
        # A row unlike the others would overshoot its own target, so it takes an implicit step.
        damped = coef / (1 + (z * z) @ rates * np.maximum(curvature, np.abs(coef) / self.units))
        point.points[:-1] /= 1 + rates[:-1] * (mass / self.per_pass)
        point.points += rates * (z.T @ damped)
        point.averages += share * (point.points - point.averages)


class _Responder:
    """The rounded loss on a block of rows, for all tasks at once."""

    def __init__(self, block: TrainingRows, loss: Loss, smoothing: float) -> None:
        tasks = block.tasks()
        shape = (len(block), len(tasks))
        self._loss = loss
        self._smoothing = smoothing
        self._targets = np.ones(shape)
        self._weights = np.ones(shape)
        self._in_task = np.zeros(shape, bool)
        for k, task in enumerate(tasks):
            self._targets[task.index, k] = task.target
            self._weights[task.index, k] = task.weights
            self._in_task[task.index, k] = True

    def __call__(self, rows: slice, scores: Array) -> tuple[Array, Array]:
        """Minus the loss's slope, and its curvature, at the scores of some of the rows."""
        dual = self._loss.dual(self._targets[rows].ravel(), self._weights[rows].ravel())
        coef, curvature, _, _ = dual.best(scores.ravel(), self._smoothing)
        in_task = self._in_task[rows]
        return in_task * coef.reshape(in_task.shape), in_task * curvature.reshape(in_task.shape)
