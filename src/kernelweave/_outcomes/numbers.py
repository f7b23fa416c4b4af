"""Regression, of one target or several."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_array

from kernelweave._arrays import Array, Index, alike_columns, reciprocal, spans
from kernelweave._checks import check_length, warn
from kernelweave._data.by_row import unmasked
from kernelweave._outcomes.error_scale import Departure, ErrorScale
from kernelweave._outcomes.events import is_survival
from kernelweave._outcomes.outcome import (
    MOST_QUANTILES,
    HeldOut,
    Outcome,
    Tally,
    Targets,
    even_quantiles,
    has_columns,
    refuse_records,
)
from kernelweave._solvers.base import Task
from kernelweave._solvers.losses import BaseLoss, EpsilonInsensitive

_LARGEST_TARGET = 1e25
# Among this many rows or more, one that holds this share of the variance is an outlier.
_FEWEST_FOR_OUTLIER = 30
_OUTLIER_SHARE = 0.7
_CELLS_AT_ONCE = 2**15  # of the targets, which keeps the temporary arrays small


@dataclass
class Numbers(Outcome):
    """Numeric targets, encoded as (n_rows, n_targets). Each counts alike, whatever its units.

    If it `takes_gaps`, NaN marks a row that one of several targets lacks.
    """

    offers = frozenset({"targets"})
    is_gaussian = True

    n_targets: int = 0  # 0 until it is known
    flat: bool = True  # whether y had one dimension
    # Quantiles of the held-out absolute errors over their `scale`, at equal steps, as
    # (n_steps, n_targets). The files of earlier releases have no scale, and no `never_negative`.
    errors: Array | None = None
    scale: ErrorScale | None = None
    never_negative: Array | None = None  # for each target, in all the training rows

    # The rest matter during a fit only.
    takes_gaps: bool = False
    learns_shrinkage: bool = False

    def read(self, y: Any, n_rows: int) -> Array:
        refuse_records(y)
        if is_survival(y):
            raise ValueError(
                "y has a time and an event, and regression would ignore the censoring. Use "
                "MKLSurvival; or, to predict both columns as numbers, pass them as an array."
            )
        try:
            y = unmasked(y)
            finite = "allow-nan" if self.takes_gaps and has_columns(y) else True
            y = check_array(
                y, ensure_2d=False, dtype=np.float64, ensure_all_finite=finite, input_name="y"
            )
        except ValueError as error:
            raise ValueError(f"Cannot use y as numeric targets: {error}") from None
        check_length(y, n_rows, "y")
        if (y > _LARGEST_TARGET).any() or (y < -_LARGEST_TARGET).any():
            raise ValueError("y is on too large a scale. Divide it by a power of ten.")
        return y

    def tally(self, y: Array, weights: Array) -> Tally:
        values = y.reshape(len(y), -1)
        counts = (weights > 0)[:, None]
        return replace(
            super().tally(y, weights),
            has_negatives=np.asarray((values < 0).any(axis=0, where=counts)),
            has_values=~np.asarray(np.isnan(values).all(axis=0, where=counts)),
        )

    def learn(self, tally: Tally) -> Self:
        flat = not tally.shape
        count = 1 if flat else tally.shape[0]
        if self.n_targets not in (0, count):
            raise ValueError(f"y has {count} targets, but the model has {self.n_targets}.")
        if not np.all(tally.has_values):
            raise ValueError(f"Column {np.argmin(tally.has_values)} of y has no value. Drop it.")
        so_far = self.never_negative if self.n_targets else np.ones(count, bool)
        never_negative = None if so_far is None else so_far & np.logical_not(tally.has_negatives)
        return replace(self, n_targets=count, flat=flat, never_negative=never_negative)

    def continuing(self, earlier: Self) -> Self:
        return earlier

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        values = y.reshape(len(y), -1)
        return Targets(self, values, weights * ~np.isnan(values).all(axis=1), groups)

    def decode(self, values: Array) -> Array:
        return values[:, 0] if self.flat else values

    @property
    def n_tasks(self) -> int:
        return self.n_targets

    def check(self, targets: Targets, loss: BaseLoss) -> None:
        for _, part in _without_gaps(targets):
            if isinstance(loss, EpsilonInsensitive):
                fault = _wide_tube(part.values, loss.epsilon)
            else:
                fault = _outlier(part.values, part.weights)
            if fault:
                warn(fault)
                return

    def tasks(self, targets: Targets) -> list[Task]:
        tasks = []
        for y, gaps in zip(targets.values.T, np.isnan(targets.values).T, strict=True):
            if gaps.any():
                tasks.append(Task(np.flatnonzero(~gaps), y[~gaps], targets.weights[~gaps]))
            else:
                tasks.append(Task(None, np.ascontiguousarray(y), targets.weights))
        return tasks

    def of_task(self, targets: Targets, task: Task) -> Targets:
        return replace(targets.take(task.index), values=task.target[:, None])

    def standardised(self, targets: Targets) -> Array:
        """A gap gets its target's mean, which favours no kernel."""
        filled = np.where(np.isnan(targets.values), self.neutral_scores(targets), targets.values)
        return filled * reciprocal(_deviations(targets))

    def scales(self, targets: Targets) -> Array:
        deviations = _deviations(targets)
        return np.where(deviations > 0, deviations, 1)

    def neutral_scores(self, targets: Targets) -> Array:
        return _means(targets.values, targets.weights)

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
        factors = self.shrinkage(targets, scores)
        if factors is not None:
            scores = factors * scores + (1 - factors) * self.neutral_scores(targets)
        errors = (scores - targets.values) * reciprocal(_deviations(targets))
        return float(_means(errors**2, targets.weights).mean())

    def shrinkage(self, targets: Targets, scores: Array) -> Array | None:
        """The slope of each target on its scores, from 0 to 1.

        One C cannot suit a target of noise and a clear one, so this makes up for it.
        """
        if not self.learns_shrinkage or targets.values.shape[1] == 1:
            return None
        means = self.neutral_scores(targets)
        truth = targets.values - means
        gaps = np.isnan(truth)
        claims = np.where(gaps, np.nan, scores - means)
        sizes = _means(claims**2, targets.weights)
        slopes = _means(claims * truth, targets.weights) * reciprocal(sizes)
        errors = _means((truth - slopes * claims) ** 2, targets.weights)
        doubts = errors * reciprocal(sizes * (~gaps).sum(axis=0))
        # A shortfall that chance explains is shrunk away, as by James and Stein.
        shortfalls = np.where(sizes > 0, np.maximum(1 - slopes, 0), 0)
        return 1 - np.clip(shortfalls - doubts * reciprocal(shortfalls), 0, 1)

    @property
    def needs_held_out(self) -> bool:
        return self.learns_shrinkage

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        kept = replace(self, takes_gaps=False, learns_shrinkage=False)
        if not calibrate:
            return replace(kept, errors=None, scale=None)
        if held_out is None:
            return kept
        targets = held_out.targets.take(held_out.index)
        # All targets get as many knots and quantiles as the one with the fewest rows can fill.
        n_rows = int((~np.isnan(targets.values)).sum(axis=0).min())
        if not n_rows:
            return kept
        scale = ErrorScale.blank(n_rows, _deviations(targets))
        quantiles = np.empty((min(n_rows, MOST_QUANTILES), self.n_targets))
        for (rows, columns), part in _without_gaps(targets):
            predictions = self._possible(held_out.scores[np.ix_(rows, columns)], columns)
            errors = np.abs(predictions - part.values)
            own = scale.learn(columns, predictions, errors, part.weights)
            relative = errors * reciprocal(own(predictions))
            quantiles[:, columns] = even_quantiles(relative, part.weights, len(quantiles))
        return replace(kept, errors=quantiles, scale=scale)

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

    def _possible(self, values: Array, columns: Index = slice(None)) -> Array:
        """The values, but none below 0 for a target that never was."""
        if self.never_negative is None:
            return values
        return np.where(self.never_negative[columns], np.maximum(values, 0), values)


def _without_gaps(targets: Targets) -> Iterator[tuple[tuple[Array, Array], Targets]]:
    """Blocks that hold every value and no gap, each with its rows and its columns."""
    gaps = np.isnan(targets.values)
    for alike in alike_columns(gaps):
        rows = np.flatnonzero(~gaps[:, alike[0]])
        if not len(rows):
            continue
        for part in spans(len(alike), max(_CELLS_AT_ONCE // len(rows), 1)):
            values = targets.values[np.ix_(rows, alike[part])]
            yield (rows, alike[part]), Targets(targets.outcome, values, targets.weights[rows])


def _means(values: Array, weights: Array) -> Array:
    """Each column's weighted mean apart from its gaps, and 0 if it has nothing else."""
    known = ~np.isnan(values)
    each = np.broadcast_to(weights[:, None], values.shape)
    return (values * each).sum(axis=0, where=known) * reciprocal(each.sum(axis=0, where=known))


def _deviations(targets: Targets) -> Array:
    """Each target's standard deviation, which is exactly 0 for a constant."""
    values = targets.values
    squares = values - _means(values, targets.weights)
    squares **= 2
    varies = np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf)
    return np.where(varies, np.sqrt(_means(squares, targets.weights)), 0)


def _wide_tube(values: Array, epsilon: float) -> str | None:
    """The warning that epsilon covers a whole target, if it does."""
    ranges = np.ptp(values, axis=0)
    if not ranges.all() or ranges.min() > 2 * epsilon:
        return None
    return (
        f"epsilon={epsilon:g} covers the range of the target ({ranges.min():.3g}), "
        "so the model is a constant. Set epsilon to about a tenth of the target's "
        "standard deviation, or use loss='squared_error'."
    )


def _outlier(values: Array, weights: Array) -> str | None:
    """The warning that one value dominates a target, if one does."""
    if len(values) < _FEWEST_FOR_OUTLIER:
        return None
    squares = weights[:, None] * (values - np.median(values, axis=0)) ** 2
    is_dominated = squares.max(axis=0) > _OUTLIER_SHARE * squares.sum(axis=0)
    others_vary = np.count_nonzero(squares, axis=0) > 1
    columns = np.flatnonzero(is_dominated & others_vary)
    if not len(columns):
        return None
    column = columns[0]
    outlier = values[squares[:, column].argmax(), column]
    return (
        f"One target, {outlier:.6g}, holds most of the targets' variance, and so dominates the "
        "fit. Check that it is no mistake, transform y, or use "
        "MKLRegressor(loss='epsilon_insensitive')."
    )
