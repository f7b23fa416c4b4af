"""Regression, of one target or several."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_array

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_length, warn
from kernelweave._data.by_row import unmasked
from kernelweave._outcomes.error_scale import Departure, ErrorScale
from kernelweave._outcomes.events import is_survival
from kernelweave._outcomes.outcome import (
    HeldOut,
    Outcome,
    Tally,
    Targets,
    even_quantiles,
    refuse_records,
)
from kernelweave._solvers.base import Task
from kernelweave._solvers.losses import BaseLoss, EpsilonInsensitive

_LARGEST_TARGET = 1e25
# Among this many rows or more, one that holds this share of the variance is an outlier.
_FEWEST_FOR_OUTLIER = 30
_OUTLIER_SHARE = 0.7


@dataclass
class Numbers(Outcome):
    """Numeric targets, encoded as (n_rows, n_targets). Each counts alike, whatever its units."""

    offers = frozenset({"targets"})

    n_targets: int = 0  # 0 until it is known
    flat: bool = True  # whether y had one dimension
    # Quantiles of the held-out absolute errors over their `scale`, at equal steps, as
    # (n_steps, n_targets). The files of earlier releases have no scale, and no `never_negative`.
    errors: Array | None = None
    scale: ErrorScale | None = None
    never_negative: Array | None = None  # for each target, in all the training rows

    def read(self, y: Any, n_rows: int) -> Array:
        refuse_records(y)
        if is_survival(y):
            warn("y has a time and an event, and regression ignores censoring. Use MKLSurvival.")
        try:
            y = check_array(unmasked(y), ensure_2d=False, dtype=np.float64, input_name="y")
        except ValueError as error:
            raise ValueError(f"Cannot use y as numeric targets: {error}") from None
        check_length(y, n_rows, "y")
        if np.abs(y).max() > _LARGEST_TARGET:
            raise ValueError("y is on too large a scale. Divide it by a power of ten.")
        return y

    def tally(self, y: Array, weights: Array) -> Tally:
        has_negatives = (y.reshape(len(y), -1)[weights > 0] < 0).any(axis=0)
        return replace(super().tally(y, weights), has_negatives=has_negatives)

    def learn(self, tally: Tally) -> Self:
        flat = not tally.shape
        count = 1 if flat else tally.shape[0]
        if self.n_targets not in (0, count):
            raise ValueError(f"y has {count} targets, but the model has {self.n_targets}.")
        so_far = self.never_negative if self.n_targets else np.ones(count, bool)
        never_negative = None if so_far is None else so_far & np.logical_not(tally.has_negatives)
        return replace(self, n_targets=count, flat=flat, never_negative=never_negative)

    def continuing(self, earlier: Self) -> Self:
        return earlier

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        return Targets(self, y.reshape(len(y), -1), weights, groups)

    def decode(self, values: Array) -> Array:
        return values[:, 0] if self.flat else values

    @property
    def n_tasks(self) -> int:
        return self.n_targets

    def check(self, targets: Targets, loss: BaseLoss) -> None:
        if isinstance(loss, EpsilonInsensitive):
            _warn_of_wide_tube(targets.values, loss.epsilon)
        elif len(targets.values) >= _FEWEST_FOR_OUTLIER:
            _warn_of_outlier(targets.values, targets.weights)

    def tasks(self, targets: Targets) -> list[Task]:
        return [Task(None, np.ascontiguousarray(y), targets.weights) for y in targets.values.T]

    def of_task(self, targets: Targets, task: Task) -> Targets:
        return replace(targets, values=task.target[:, None])

    def standardised(self, targets: Targets) -> Array:
        return targets.values * reciprocal(_deviations(targets))

    def scales(self, targets: Targets) -> Array:
        deviations = _deviations(targets)
        return np.where(deviations > 0, deviations, 1)

    def neutral_scores(self, targets: Targets) -> Array:
        return np.average(targets.values, axis=0, weights=targets.weights)

    def tolerance_unit(self, tasks: list[Task]) -> float:
        """The target's own unit, as in LIBSVM, unless the target is very small or very large."""
        unit = 1.0
        for task in tasks:
            spread = task.target.std() if len(task.target) else 0
            if spread > 0:
                unit = min(unit, spread)
        largest = max(np.abs(task.target).max(initial=0) for task in tasks)
        return max(unit, largest / 1e6)

    def loss(self, targets: Targets, scores: Array) -> float:
        errors = (scores - targets.values) * reciprocal(_deviations(targets))
        return float(np.average((errors**2).mean(axis=1), weights=targets.weights))

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        if held_out is None or not len(held_out.scores):
            return self if calibrate else replace(self, errors=None, scale=None)
        targets = held_out.targets.take(held_out.index)
        predictions = self._possible(held_out.scores)
        errors = np.abs(predictions - targets.values)
        scale = ErrorScale.of(predictions, errors, targets.weights, _deviations(targets))
        relative = errors * reciprocal(scale(predictions))
        return replace(self, errors=even_quantiles(relative, targets.weights), scale=scale)

    @property
    def error_scale(self) -> ErrorScale | None:
        return self.scale

    def _errors_at(self, coverage: float) -> Array:
        """Each target's conformal quantile of `errors`, if they are enough to have one."""
        if self.errors is None:
            raise ValueError(
                "This model has no held-out errors to make intervals from: it was fitted with "
                "calibrate=False, on too few rows, or by an earlier release. Fit it again."
            )
        count = len(self.errors)
        rank = int(np.ceil(coverage * (count + 1)))
        if coverage > count / (count + 1):
            most = np.floor(1000 * count / (count + 1)) / 1000
            message = (
                f"The held-out errors of {count} rows support a coverage of at most {most:g}, "
                f"and not {coverage:g}. Ask for less, or fit on more rows."
            )
            if self.scale is not None:
                raise ValueError(message)
            warn(message)  # an earlier release's file gives the bounds that it gave
        return self.errors[min(rank, count) - 1]

    def interval(self, scores: Array, coverage: float, departure: Departure) -> Array:
        """The lower and the upper bounds around these scores."""
        predictions = self._possible(scores)
        width = self._errors_at(coverage)
        if self.scale is not None:
            sizes = self.scale(predictions)
            added = departure.added_deviation(sizes, self.scale.deviations)
            width = np.hypot(width * sizes * departure.stretch, ndtri((1 + coverage) / 2) * added)
        bounds = [self._possible(predictions - width), predictions + width]
        return self.decode(np.stack(bounds, axis=-1))

    def _possible(self, values: Array) -> Array:
        """The values, but none below 0 for a target that never was."""
        if self.never_negative is None:
            return values
        return np.where(self.never_negative, np.maximum(values, 0), values)


def _deviations(targets: Targets) -> Array:
    """Each target's standard deviation, which is exactly 0 for a constant."""
    values = targets.values
    centred = values - np.average(values, axis=0, weights=targets.weights)
    deviations = np.sqrt(np.average(centred**2, axis=0, weights=targets.weights))
    return np.where(np.ptp(values, axis=0) > 0, deviations, 0)


def _warn_of_wide_tube(values: Array, epsilon: float) -> None:
    ranges = np.ptp(values, axis=0)
    if ranges.all() and ranges.min() <= 2 * epsilon:
        warn(
            f"epsilon={epsilon:g} covers the range of the target ({ranges.min():.3g}), "
            "so the model is a constant. Set epsilon to about a tenth of the target's "
            "standard deviation, or use loss='squared_error'."
        )


def _warn_of_outlier(values: Array, weights: Array) -> None:
    squares = weights[:, None] * (values - np.median(values, axis=0)) ** 2
    is_dominated = squares.max(axis=0) > _OUTLIER_SHARE * squares.sum(axis=0)
    others_vary = np.count_nonzero(squares, axis=0) > 1
    columns = np.flatnonzero(is_dominated & others_vary)
    if not len(columns):
        return
    column = columns[0]
    outlier = values[squares[:, column].argmax(), column]
    warn(
        f"One target, {outlier:.6g}, holds most of the targets' variance, and so dominates the "
        "fit. Check that it is no mistake, transform y, or use "
        "MKLRegressor(loss='epsilon_insensitive')."
    )
