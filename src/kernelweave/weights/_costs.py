"""How badly a Gaussian process explains its targets. No cost depends on the covariance's scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.by_row import groups_by_size
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.dense import inverse_from_root, product, symmetric_product
from kernelweave._solvers.softmax import fit_softmax


@dataclass
class ScaledTargets:
    """The `given` targets as `values`, centred and divided by their `spread`.

    `share` is each row's part of the weight, and `classes` are as in `Problem`.
    """

    given: Array
    values: Array
    spread: float
    share: Array
    classes: Array | None

    @classmethod
    def of(
        cls, targets: Array | None, row_weights: Array, classes: Array | None, dtype: np.dtype
    ) -> "ScaledTargets":
        assert targets is not None
        share = row_weights / row_weights.sum()
        values = targets - share @ targets
        if classes is None and values.shape[1] > len(values):
            # The costs need only values @ values.T, for which a column for each row is enough.
            values = np.linalg.qr(values.T).R.T
        spread = np.sqrt((share @ values**2).mean()) or 1.0
        return cls(targets, (values / spread).astype(dtype), spread, share, classes)


@dataclass
class Quadratic:
    """A cost near one covariance. It is about half the sum of the squares of `errors(targets)`,
    which is linear. `gradient` gives its exact slopes in the covariance.
    """

    value: float
    errors: Callable[[Array], Array]
    gradient: Callable[[], Array]


Cost = Callable[[Array], Quadratic]  # in nats, given W with W'W the inverse covariance


def negative_log_likelihood(targets: ScaledTargets, resources: Resources) -> Cost:
    """Twice the mean negative log likelihood of a column of targets, at the most likely scale."""
    size = len(targets.values)

    def cost(root: Array) -> Quadratic:
        white = root @ targets.values
        precision = size / (float(np.square(white, dtype=np.float64).sum()) + 1e-12)
        volume = -2 * np.log(root.diagonal(), dtype=np.float64).sum()

        def errors(columns: Array) -> Array:
            return product(root, columns, resources) * precision**0.5

        def gradient() -> Array:
            solved = root.T @ white
            out = inverse_from_root(root, resources)
            out -= np.dot(precision * solved, solved.T)
            return out

        value = volume - size * np.log(precision)
        return Quadratic(value, errors, gradient)

    return cost


def held_out_cost(targets: ScaledTargets, groups: Array | None, resources: Resources) -> Cost:
    """The error on rows that the process has not seen, in closed form.

    With P the inverse covariance and A = P @ targets, the residuals of a group g that is left out
    are (P_gg)⁻¹ A_g. Without groups, each row is a group of its own.
    """
    batches = groups_by_size(groups, len(targets.values))

    def within_groups(matrices: list[Array], columns: Array) -> Array:
        """The product of a block diagonal matrix, with a block for each group, and columns."""
        if len(batches) == 1 and batches[0].shape[1] == 1:  # it is diagonal
            return matrices[0][:, 0] * columns
        out = np.empty_like(columns)
        for rows, matrix in zip(batches, matrices, strict=True):
            out[rows] = matrix @ columns[rows]
        return out

    def cost(root: Array) -> Quadratic:
        inverse = inverse_from_root(root, resources)
        solved = inverse @ targets.values
        blocks = [np.linalg.inv(inverse[rows[:, :, None], rows[:, None, :]]) for rows in batches]
        residuals = within_groups(blocks, solved)
        value, slopes, curvatures = residual_loss(targets, residuals)

        def errors(columns: Array) -> Array:
            unscaled = within_groups(blocks, product(inverse, columns, resources))
            return unscaled * np.sqrt(curvatures)[:, None]

        def gradient() -> Array:
            back = within_groups(blocks, slopes.astype(root.dtype))
            couplings = [back[rows] @ residuals[rows].mT for rows in batches]
            coupled = within_groups([(one + one.mT) / 2 for one in couplings], inverse)
            out = symmetric_product(inverse, coupled, resources)
            # Both halves of a symmetric update, in one product.
            adjoint = inverse @ back
            out -= np.hstack([adjoint, solved]) / 2 @ np.hstack([solved, adjoint]).T
            return out

        return Quadratic(value, errors, gradient)

    return cost


def residual_loss(targets: ScaledTargets, residuals: Array) -> tuple[float, Array, Array]:
    """The cost of held-out residuals, its gradient in them, and about its curvature in each row's.

    For classes it is the log loss of the best softmax on the held-out scores, and for numbers that
    of Gaussian errors.
    """
    size = len(residuals)
    mass = targets.share * size
    if targets.classes is None:
        total = mass @ (residuals**2).sum(axis=1) + 1e-12
        curvatures = size * mass / total
        return size * np.log(total) / 2, curvatures[:, None] * residuals, curvatures
    scores = targets.given - targets.spread * residuals
    is_binary = scores.shape[1] == 1
    logits = np.hstack([1 - scores, scores]) if is_binary else scores
    fit = fit_softmax(logits, targets.classes, mass, with_offsets=False)
    doubts = np.vecdot(abs(fit.errors), 1 - abs(fit.errors))
    if is_binary:
        errors = np.diff(fit.errors)
        doubts *= 2
    else:
        errors = fit.errors
        doubts *= 1 / 3  # a row's doubt lies among a few classes, however many there are
    factor = fit.sharpness * targets.spread
    slopes = -factor * mass[:, None] * errors
    curvatures = factor**2 * mass * doubts
    return fit.loss * size, slopes, curvatures
