"""Regression, of one target or several."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.utils import check_array

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_length, warn
from kernelweave._data.by_row import unmasked
from kernelweave._outcomes.events import is_survival
from kernelweave._outcomes.outcome import (
    HeldOut,
    Prediction,
    Supervised,
    Tally,
    Targets,
    even_quantiles,
    refuse_records,
)
from kernelweave._solvers.machine import Task

_FEWEST_FOR_OUTLIER, _WILD_SHARE = 30, 0.7


@dataclass
class Numbers(Supervised):
    """Values are (n_rows, n_targets), and each target counts alike, whatever its units.

    `flat` says that y had one dimension. `n_targets` is 0 until it is known. `errors` holds
    quantiles of the held-out absolute errors at equal steps, as (n_steps, n_targets).
    """

    offers = frozenset({"targets"})
    independence_test = "Kruskal-Wallis"
    n_targets: int = 0
    flat: bool = True
    errors: Array | None = None

    def read(self, y: Any, n_rows: int) -> Array:
        refuse_records(y)
        if is_survival(y):
            warn("y has a time and an event, and regression ignores censoring. Use MKLSurvival.")
        try:
            y = check_array(unmasked(y), ensure_2d=False, dtype=np.float64, input_name="y")
        except ValueError as error:
            raise ValueError(f"Cannot use y as numeric targets: {error}") from None
        check_length(y, n_rows, "y")
        if np.abs(y).max() > 1e25:
            raise ValueError("y is on too large a scale. Divide it by a power of ten.")
        return y

    def learn(self, tally: Tally) -> Self:
        (count,) = tally.shape or (1,)
        if self.n_targets not in (0, count):
            raise ValueError(f"y has {count} targets, but the model has {self.n_targets}.")
        return replace(self, n_targets=count, flat=not tally.shape)

    def continuing(self, earlier: Self) -> Self:
        return earlier

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        return Targets(self, y.reshape(len(y), -1), weights, groups)

    def decode(self, values: Array) -> Array:
        return values[:, 0] if self.flat else values

    @property
    def n_tasks(self) -> int:
        return self.n_targets

    def tasks(self, targets: Targets) -> list[Task]:
        return [Task(None, np.ascontiguousarray(y), targets.weights) for y in targets.values.T]

    def of_task(self, targets: Targets, task: Task) -> Targets:
        return replace(targets, values=task.target[:, None])

    def standardised(self, targets: Targets) -> Array:
        return targets.values * reciprocal(_deviations(targets))

    def scales(self, targets: Targets) -> Array:
        return np.where((deviations := _deviations(targets)) > 0, deviations, 1)

    def neutral_scores(self, targets: Targets) -> Array:
        return np.average(targets.values, axis=0, weights=targets.weights)

    def tolerance_unit(self, tasks: list[Task]) -> float:
        """`tol` is in the target's units, as in LIBSVM, but follows a very small or large one."""
        spreads = [spread for task in tasks if len(task.target) and (spread := task.target.std())]
        largest = max(np.abs(task.target).max(initial=0) for task in tasks)
        return max(min([*spreads, 1]), largest / 1e6)

    def loss(self, targets: Targets, scores: Array) -> float:
        errors = (scores - targets.values) * reciprocal(_deviations(targets))
        return float(np.average((errors**2).mean(axis=1), weights=targets.weights))

    def check(self, targets: Targets, loss: Any) -> None:
        values, weights = targets.values, targets.weights
        if (epsilon := getattr(loss, "epsilon", None)) is not None:
            if ((spans := np.ptp(values, axis=0)) <= 2 * epsilon).any() and spans.all():
                warn(
                    f"epsilon={epsilon:g} covers the range of the target ({spans.min():.3g}), "
                    "so the model is a constant. Set epsilon to about a tenth of the target's "
                    "standard deviation, or use loss='squared_error'."
                )
        elif len(values) >= _FEWEST_FOR_OUTLIER:
            squares = weights[:, None] * (values - np.median(values, axis=0)) ** 2
            wild = squares.max(axis=0) > _WILD_SHARE * squares.sum(axis=0)
            wild &= (squares > 0).sum(axis=0) > 1
            for target in np.flatnonzero(wild)[:1]:
                warn(
                    f"One target, {values[squares[:, target].argmax(), target]:.6g}, holds most of "
                    "the targets' variance, and so dominates the fit. Check that it is no mistake, "
                    "transform y, or use MKLRegressor(loss='epsilon_insensitive')."
                )

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        if held_out is None or not len(held_out.scores):
            return self if calibrate else replace(self, errors=None)
        targets = held_out.targets.take(slice(None) if held_out.rows is None else held_out.rows)
        errors = np.abs(held_out.scores - targets.values)
        return replace(self, errors=even_quantiles(errors, targets.weights))

    def interval(self, scores: Array, coverage: float) -> Array:
        """Each prediction less and plus the conformal quantile of the held-out errors."""
        if self.errors is None:
            raise ValueError(
                "This model has no held-out errors to make intervals from: it was fitted with "
                "calibrate=False, on too few rows, or by an earlier release. Fit it again."
            )
        count = len(self.errors)
        width = self.errors[min(int(np.ceil(coverage * (count + 1))), count) - 1]
        return self.decode(np.stack([scores - width, scores + width], axis=-1))

    def predicted_by(self, estimator: Any, X: Any) -> Prediction:
        values = estimator.predict(X)
        return Prediction(values.reshape(len(values), -1), np.empty((len(values), 0)))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        if self.flat:
            return {"prediction": prediction.values[:, 0]}
        return {f"prediction{k}": values for k, values in enumerate(prediction.values.T, 1)}

    def association(self, column: int) -> str:
        return f" with target {column}" * (self.n_targets > 1)

    def chance(self, values: Array) -> dict[str, float]:
        return {"r2": 0.0}

    def guess(self, values: Array, n_rows: int) -> Prediction:
        return Prediction(np.tile(values.mean(axis=0), (n_rows, 1)), np.empty((n_rows, 0)))

    def metrics(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        errors = truth - prediction.values
        return {
            "r2": self.gains(truth, prediction).mean(),
            "rmse": np.sqrt(np.mean(errors**2)),
            "mae": np.abs(errors).mean(),
        }

    def gains(self, truth: Array, prediction: Prediction) -> Array:
        return 1 - (truth - prediction.values)[:, 0] ** 2 / (truth.var() or np.nan)

    def independence(self, values: Array, categories: Array) -> float:
        return stats.kruskal(*(values[categories == k, 0] for k in np.unique(categories))).pvalue


def _deviations(targets: Targets) -> Array:
    """Each target's standard deviation, which is exactly 0 for a constant."""
    values, weights = targets.values, targets.weights
    centred = values - np.average(values, axis=0, weights=weights)
    return np.sqrt(np.average(centred**2, axis=0, weights=weights)) * (np.ptp(values, axis=0) > 0)
