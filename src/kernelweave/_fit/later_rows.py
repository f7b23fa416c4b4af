"""The errors of predicting later rows from earlier ones, for each column of dates.

The model is not fitted again. Ridge regression on its kernel, on a sample of the rows, stands in
for it: with the rows in order of time, one Cholesky factor gives the forecast of every row from
every earlier date. The same rows in random order show how much of the error is not due to time.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.special import ndtri

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.converters.base import DATE
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.request import Request
from kernelweave._fit.routes.pool import draw_pool
from kernelweave._fit.shard import Shard
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.geometry import doubly_centred
from kernelweave._model.later_errors import LaterErrors, days_of
from kernelweave._model.model import Model
from kernelweave._model.uncertainty import geometry_of
from kernelweave._outcomes.error_scale import ErrorScale
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Shards

_MOST_ROWS = 1000
_FEWEST_ROWS = 30
_ORIGINS = np.linspace(0.4, 0.95, 12)  # the shares of the rows that the forecasts start from
_RIDGES = 10.0 ** np.arange(-4, 2)  # for a kernel whose mean diagonal is 1
_INTERCEPT_VARIANCE = 100
_N_HORIZONS = 4
_LEVEL = 0.9  # the errors are compared at this quantile, which no few outliers decide
# Later errors are clearly the larger past this ratio, and so many times 1 / √rows more.
_CLEAR_RATIO = 1.1
_CHANCE = 3.0
_FARTHEST = 10  # times the longest horizon that was tried

Column: TypeAlias = tuple[int, int]  # a table, and a position in it
Growth: TypeAlias = tuple[Array, Array]  # horizons, and the variances that time adds at them


def later_errors(
    model: Model, scale: ErrorScale, request: Request, data: TrainingData
) -> list[LaterErrors]:
    """How the errors grow after each column of dates in which they clearly do.

    A sample of all the rows shows what drifts slowly. It lacks the close neighbours in time that
    flatter the held-out errors, so the latest rows are tried too.
    """
    columns = _date_columns(data.layout)
    geometry = geometry_of(model) if columns else None
    if geometry is None or data.shards.n_rows < _FEWEST_ROWS:
        return []
    resources = request.resources
    size = sizes.tuning_rows(_MOST_ROWS, data.shards.n_rows, resources.memory)
    everyone = data.shards.derive(Shard.hashed)

    def forecaster_on(shards: Shards[Shard]) -> _Forecaster | None:
        rows = draw_pool(shards, data.n_strata, size, request.seed).without_repeats()
        shuffled = np.random.default_rng(request.seed).permutation(len(rows))
        rows = rows.take(np.argsort(rows.priorities(request.seed))[shuffled])
        prepared = geometry.rows(model.transforms(rows.sample), resources)
        return _Forecaster.of(geometry.between(prepared, prepared, resources), rows)

    overall = forecaster_on(everyone)
    found = []
    for column in columns:
        latest = np.sort(everyone.total(_latest_days, column, size + 1))[-size - 1 :]
        growths = [_as_random_walk(_growth(overall, column, scale))]
        if len(latest) > size:
            recent = everyone.derive(_since, column, latest[1]).recounted()
            growths.append(_growth(forecaster_on(recent), column, scale))
        found += [LaterErrors(*column, float(latest[-1]), *one) for one in growths if one]
    return found


def moved_on(later: LaterErrors, batch: TrainingData) -> LaterErrors:
    """The same errors, for a model that has also learned from this batch."""
    days = batch.shards.total(_latest_days, (later.table, later.column), 1)
    return replace(later, last=max([later.last, *days]))


def _date_columns(layout: Layout) -> list[Column]:
    return [
        (table, column)
        for table, view in enumerate(layout.table_views().tolist())
        for column, kind in enumerate(layout.view_kinds(view) or ())
        if kind == DATE
    ]


def _latest_days(shard: Shard, resources: Resources, column: Column, count: int) -> list[float]:
    days = days_of(shard.sample, *column)
    return np.sort(days[~np.isnan(days)])[-count:].tolist()


def _since(shard: Shard, resources: Resources, column: Column, day: float) -> Shard:
    return shard.take(np.flatnonzero(days_of(shard.sample, *column) >= day))


@dataclass
class _Forecaster:
    """A Gaussian process on rows that are in random order."""

    covariance: Array
    targets: Array
    sample: Sample

    @classmethod
    def of(cls, kernel: Array, rows: Shard) -> "_Forecaster | None":
        """With the ridge that predicts best. There is none if the kernel is far from definite."""
        kernel = doubly_centred(kernel)
        kernel *= reciprocal(kernel.diagonal().mean(keepdims=True))
        kernel += _INTERCEPT_VARIANCE
        targets = rows.targets
        scales = targets.outcome.scales(targets)
        means = targets.outcome.neutral_scores(targets)
        values = np.where(np.isnan(targets.values), means, targets.values)
        best = None
        least = np.inf
        for ridge in _RIDGES[::-1]:
            noise = np.diag(ridge * rows.weights.mean() / rows.weights)
            forecaster = cls(kernel + noise, values, rows.sample)
            try:
                factor, innovations = forecaster._factorised(np.arange(len(rows)))
            except LinAlgError:
                break
            errors = factor.diagonal()[:, None] * innovations / scales
            loss = np.abs(errors[len(rows) // 2 :]).mean()
            if loss >= least:
                break
            best = forecaster
            least = loss
        return best

    def _factorised(self, order: Array) -> tuple[Array, Array]:
        """The covariance's factor, and what each row adds to those before it, standardised."""
        factor = cholesky(self.covariance[np.ix_(order, order)], lower=True, check_finite=False)
        centred = self.targets[order] - self.targets.mean(axis=0)
        return factor, solve_triangular(factor, centred, lower=True, check_finite=False)

    def errors(self, order: Array, origins: Array, scale: ErrorScale) -> Array:
        """For each origin in turn, the errors over their scale on the rows from there on."""
        factor, innovations = self._factorised(order)
        found = []
        for origin in origins:
            errors = factor[origin:, origin:] @ innovations[origin:]
            forecasts = self.targets[order[origin:]] - errors
            found.append(np.abs(errors) * reciprocal(scale(forecasts)))
        return np.concatenate(found)


def _growth(forecaster: _Forecaster | None, column: Column, scale: ErrorScale) -> Growth | None:
    """What time adds to the errors, if it clearly does for any target."""
    if forecaster is None:
        return None
    days = days_of(forecaster.sample, *column)
    dated = np.flatnonzero(~np.isnan(days))
    if len(dated) < _FEWEST_ROWS:
        return None
    in_time = dated[np.argsort(days[dated], kind="stable")]
    days = days[in_time]
    origins = np.unique(days.searchsorted(days[(_ORIGINS * len(days)).astype(int)]))
    origins = origins[origins > 0]  # each is the first row of its date
    if not len(origins):
        return None
    later = forecaster.errors(in_time, origins, scale)
    usual = forecaster.errors(dated, origins, scale)
    ratio = _CLEAR_RATIO + _CHANCE / np.sqrt(len(days) - origins[0])
    is_clear = _size(later) > ratio * _size(usual)
    if not is_clear.any():
        return None

    ahead = np.concatenate([days[origin:] - days[origin - 1] for origin in origins])
    parts = np.array_split(np.argsort(ahead, kind="stable"), _N_HORIZONS)
    horizons = np.array([ahead[part].mean() for part in parts])
    added = np.array([_size(later[part]) ** 2 - _size(usual) ** 2 for part in parts])
    variances = np.maximum.accumulate(np.maximum(added, 0)) * is_clear
    return np.maximum.accumulate(horizons), variances


def _as_random_walk(growth: Growth | None) -> Growth | None:
    """The growth carried on past its longest horizon, in proportion to the time."""
    if growth is None:
        return None
    horizons, variances = growth
    farthest = _FARTHEST * horizons[-1]
    return np.append(horizons, farthest), np.vstack([variances, _FARTHEST * variances[-1]])


def _size(errors: Array) -> Array:
    """The standard deviation of normal errors that have the same upper quantile."""
    return np.quantile(errors, _LEVEL, axis=0) / ndtri((1 + _LEVEL) / 2)
